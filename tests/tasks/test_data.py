import functools
import gzip
import hashlib
import http.server
import io
import struct
import tarfile
import threading

import numpy as np
import pytest

from stam_tasks.data.files import DataError
from stam_tasks.data.formats import CIFAR_TEST, CIFAR_TRAIN
from stam_tasks.data.images import CIFAR10, FASHION_MNIST, MNIST, load_images
from stam_tasks.data.tables import VOWEL, load_table

RANDOM = np.random.default_rng(0)
GREY, COLOUR = (RANDOM.integers(256, size=(10, *shape), dtype=np.uint8) for shape in ((28, 28), (32, 32, 3)))
LABELS = np.array(MNIST.first_labels, np.uint8)


def write_idx(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in zip(MNIST.source.checksums, (GREY, LABELS, GREY[::-1], LABELS[::-1]), strict=True):
        header = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape)
        (folder / name).write_bytes(gzip.compress(header + array.tobytes()))


def write_keras(path, **changes):
    np.savez(path, **{"x_train": GREY, "y_train": LABELS, "x_test": GREY[::-1], "y_test": LABELS[::-1]} | changes)


def assert_is_the_grey_set(examples):
    np.testing.assert_array_equal(examples.split.train.inputs, GREY[:8, ..., None])
    np.testing.assert_array_equal(examples.split.test.targets, LABELS[::-1][:4])
    assert not examples.note


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """MNIST as served from loopback, and the list of requests that arrive."""
    served, requests = tmp_path / "served", []
    write_idx(served)
    monkeypatch.setenv("STAM_CACHE_DIR", str(tmp_path / "cache"))

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *args):
            requests.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        sums = {name: "md5:" + hashlib.md5((served / name).read_bytes()).hexdigest() for name in MNIST.source.checksums}
        source = MNIST.source._replace(url=f"http://127.0.0.1:{server.server_port}/", checksums=sums)
        yield MNIST._replace(source=source), served, requests
        server.shutdown()


def test_files_download_once_with_a_progress_bar(mirror, capsys):
    images, _, requests = mirror
    for _ in range(2):
        assert_is_the_grey_set(load_images(images, None, 8, 4))
    assert len(requests) == 4
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(("damage", "cause"), [("corrupt", "checksum is wrong"), ("remove", "HTTPError")])
def test_a_failed_download_says_which_file_and_where_to_put_it(mirror, tmp_path, damage, cause):
    images, served, _ = mirror
    path = served / "t10k-images-idx3-ubyte.gz"
    path.write_bytes(b"x") if damage == "corrupt" else path.unlink()
    with pytest.raises(DataError, match=rf"{path.name} .*{cause}.*--data-dir DIR.*DIR/mnist"):
        load_images(images, None, 8, 4)
    assert not (tmp_path / "cache/mnist" / path.name).exists()


def test_a_data_dir_never_downloads(mirror, tmp_path):
    images, _, requests = mirror
    with pytest.raises(DataError, match=r"train-images-idx3-ubyte.gz is missing.*mnist.npz"):
        load_images(images, tmp_path, 8, 4)
    assert not requests


@pytest.mark.parametrize("form", ["canonical", "unzipped", "keras"])
def test_every_local_form_gives_the_same_examples(tmp_path, form):
    write_keras(tmp_path / "MNIST.npz") if form == "keras" else write_idx(tmp_path / "MNIST")
    if form == "unzipped":
        for path in list(tmp_path.glob("*/*.gz")):
            path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
            path.unlink()
    assert_is_the_grey_set(load_images(MNIST, tmp_path, 8, 4))


def test_cifar_archive_and_its_truncation(tmp_path):
    records = np.column_stack([LABELS, COLOUR.transpose(0, 3, 1, 2).reshape(10, -1)]).tobytes()
    path = tmp_path / "cifar-10-binary.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        for name in CIFAR_TRAIN + CIFAR_TEST:
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(records)
            archive.addfile(member, io.BytesIO(records))
    path.write_bytes(whole := path.read_bytes())
    with pytest.raises(DataError, match="holds mnist, not cifar10"):
        load_images(CIFAR10, tmp_path, 20, 5)
    examples = load_images(CIFAR10._replace(first_labels=MNIST.first_labels), tmp_path, 20, 5)
    np.testing.assert_array_equal(examples.split.train.inputs, np.concatenate([COLOUR, COLOUR]))
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(DataError, match=f"{path.name} is truncated"):
        load_images(CIFAR10, tmp_path, 20, 5)


@pytest.mark.parametrize("name", ["mnist.npz", "mnist/t10k-images-idx3-ubyte.gz"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_file_is_named(tmp_path, name, kept):
    path = tmp_path / name
    write_keras(path) if name.endswith("npz") else write_idx(path.parent)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(DataError, match=f"{path.name} is truncated"):
        load_images(MNIST, tmp_path, 8, 4)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"x_train": COLOUR}, "shape"),
        ({"x_train": GREY / 255}, "uint8"),
        ({"x_train": GREY[:5], "y_train": LABELS[:5]}, "needs 8 images"),
        ({"y_test": LABELS + 5}, "label from 0 to 9"),
        ({"y_train": np.array(FASHION_MNIST.first_labels)}, "holds fashion-mnist"),
        ({"y_train": np.array([print], object)}, "allow_pickle"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(tmp_path, changes, cause):
    write_keras(tmp_path / "mnist.npz", **changes)
    with pytest.raises(DataError, match=f"mnist.npz .*{cause}"):
        load_images(MNIST, tmp_path, 8, 4)


def test_a_shuffled_copy_is_used_and_noted(tmp_path):
    write_keras(tmp_path / "mnist.npz", y_train=LABELS[::-1])
    assert "not the canonical one" in load_images(MNIST, tmp_path, 8, 4).note


def test_libsvm_file_as_windows_saves_it_and_cut_short(tmp_path):
    table, path = VOWEL._replace(rows=3, features=2, classes=2), tmp_path / "vowel.scale"
    path.write_bytes(b"\xef\xbb\xbf3 1:0.5\r\n\r\n1 2:-1\r\n3 1:1 2:2\r\n")
    inputs, labels = load_table(table, tmp_path).split.train
    assert (inputs.tolist(), labels.tolist()) == ([[0.5, 0], [0, -1], [1, 2]], [1, 0, 1])
    path.write_text("3 1:0.5\n1 2:-1\n")
    with pytest.raises(DataError, match=r"vowel.scale .*expected 3 rows"):
        load_table(table, tmp_path)
