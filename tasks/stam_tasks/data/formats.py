"""The file formats that image sets come in. Each parser raises ValueError on what it cannot use."""

import gzip
import math
import tarfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from stam_tasks.task import Batch

CIFAR_TRAIN = tuple(f"data_batch_{number}.bin" for number in range(1, 6))
CIFAR_TEST = ("test_batch.bin",)
_CIFAR_RECORD = 1 + 3 * 32 * 32


def read_keras(path: Path) -> tuple[Batch, Batch]:
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is not a whole .npz archive")
    with np.load(path, allow_pickle=False) as arrays:
        return Batch(arrays["x_train"], arrays["y_train"]), Batch(arrays["x_test"], arrays["y_test"])


def read_idx(path: Path) -> np.ndarray:
    content = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    if len(content) < 4 or content[:3] != b"\0\0\x08":
        raise ValueError("it is not an IDX file of bytes")
    rank = content[3]
    shape = np.frombuffer(content, ">u4", rank, offset=4).tolist()
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * rank)
    if values.size != math.prod(shape):
        raise ValueError(f"it holds {values.size} values where its header promises {math.prod(shape)}")
    return values.reshape(shape)


def read_cifar(path: Path) -> tuple[Batch, Batch]:
    """The binary version of CIFAR-10: its archive, or the folder that the archive unpacks to."""
    names = CIFAR_TRAIN + CIFAR_TEST
    if path.is_dir():
        files = {name: (path / name).read_bytes() for name in names}
    else:
        files = {}
        with tarfile.open(path) as archive:
            for member in archive:
                if (name := Path(member.name).name) in names and (file := archive.extractfile(member)):
                    files[name] = file.read()
    for name in names:
        if not files.get(name) or len(files[name]) % _CIFAR_RECORD:
            raise ValueError(f"its {name} is missing or cut short")
    if len({len(content) for content in files.values()}) > 1:
        raise ValueError(f"its {min(files, key=lambda name: len(files[name]))} is cut short")
    return _cifar_records(files[name] for name in CIFAR_TRAIN), _cifar_records(files[name] for name in CIFAR_TEST)


def _cifar_records(contents: Iterable[bytes]) -> Batch:
    records = np.frombuffer(b"".join(contents), np.uint8).reshape(-1, _CIFAR_RECORD)
    return Batch(records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0])
