"""MNIST, Fashion-MNIST and CIFAR-10."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from stam_tasks.data.files import Source, find, locate, reading
from stam_tasks.data.formats import read_cifar, read_idx, read_keras
from stam_tasks.examples import Split, Stored
from stam_tasks.task import Batch


class ImageSet(NamedTuple):
    source: Source
    shape: tuple[int, int, int]
    first_labels: tuple[int, ...]
    """How the canonical training set begins, to tell the sets apart and to notice a shuffled copy."""


def _idx_checksums(*sums: str) -> dict[str, str]:
    names = (f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1"))
    return {name: f"md5:{md5}" for name, md5 in zip(names, sums, strict=True)}


MNIST = ImageSet(
    Source(
        "mnist",
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        _idx_checksums(
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    (28, 28, 1),
    (5, 0, 4, 1, 9, 2, 1, 3, 1, 4),
)
FASHION_MNIST = ImageSet(
    Source(
        "fashion-mnist",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        _idx_checksums(
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
    ),
    (28, 28, 1),
    (9, 0, 0, 3, 0, 2, 7, 2, 5, 5),
)
CIFAR10 = ImageSet(
    Source(
        "cifar10",
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-binary.tar.gz": "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
    ),
    (32, 32, 3),
    (6, 9, 9, 4, 1, 1, 2, 7, 8, 3),
)


class _Part(NamedTuple):
    examples: Batch
    images_file: Path
    labels_file: Path


def load_images(images: ImageSet, data_dir: Path | None, train_size: int, test_size: int) -> Stored:
    """The first examples of each part, as bytes with channels last. A `test_size` of 0 leaves that part out."""
    train, test = _read(images, data_dir)
    split = Split(_checked(train, images, train_size), _checked(test, images, test_size) if test_size else None)
    first_labels = tuple(np.ravel(train.examples.targets)[:10].tolist())
    if first_labels == images.first_labels:
        return Stored(split)
    with reading(train.labels_file):
        for other in (MNIST, FASHION_MNIST):
            if first_labels == other.first_labels:
                raise ValueError(f"it holds {other.source.name}, not {images.source.name}")
    note = f"This copy of {images.source.name} is not the canonical one, so scores differ from the published ones."
    return Stored(split, note)


def _read(images: ImageSet, data_dir: Path | None) -> list[_Part]:
    source = images.source
    keras_name = f"{source.name}.npz"
    alternative = f", or put {keras_name} (Keras's layout) beside that folder"
    if data_dir and (path := find(data_dir, keras_name, f"{source.name}/{keras_name}")):
        with reading(path):
            return [_Part(part, path, path) for part in read_keras(path)]
    if source.name == "cifar10":
        unpacked = data_dir and find(
            data_dir,
            "cifar10/cifar-10-batches-bin/test_batch.bin",
            "cifar-10-batches-bin/test_batch.bin",
            "cifar10/test_batch.bin",
        )
        path = unpacked.parent if unpacked else locate(source, next(iter(source.checksums)), data_dir, alternative)
        with reading(path):
            return [_Part(part, path, path) for part in read_cifar(path)]
    paths = [locate(source, name, data_dir, alternative) for name in source.checksums]
    arrays = []
    for path in paths:
        with reading(path):
            arrays.append(read_idx(path))
    return [_Part(Batch(*arrays[first : first + 2]), *paths[first : first + 2]) for first in (0, 2)]


def _checked(part: _Part, images: ImageSet, size: int) -> Batch:
    pixels, labels = part.examples.inputs, np.ravel(part.examples.targets)
    with reading(part.images_file):
        if pixels.dtype != np.uint8 or pixels.shape[1:] + (1,) * (4 - pixels.ndim) != images.shape:
            raise ValueError(f"expected uint8 images of shape {images.shape}, found {pixels.dtype} {pixels.shape}")
        if len(pixels) < size:
            raise ValueError(f"the experiment needs {size} images of a part that has {len(pixels)}")
    with reading(part.labels_file):
        if len(labels) != len(pixels) or not np.isin(labels, np.arange(10)).all():
            raise ValueError(f"expected one label from 0 to 9 for each of {len(pixels)} images")
    return Batch(pixels[:size].reshape(size, *images.shape).copy(), labels[:size].astype(np.int32))


def halve_resolution(examples: Stored) -> Stored:
    """Average each 2×2 block of pixels."""

    def halve(batch: Batch) -> Batch:
        count, height, width, channels = batch.inputs.shape
        blocks = batch.inputs.reshape(count, height // 2, 2, width // 2, 2, channels)
        return Batch(blocks.mean(axis=(2, 4), dtype=np.float32).round().astype(np.uint8), batch.targets)

    train, test = examples.split
    return Stored(Split(halve(train), test and halve(test)), examples.note)
