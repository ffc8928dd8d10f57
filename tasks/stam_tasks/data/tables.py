"""The small data sets: scikit-learn's digits, and vowel and dna from the LIBSVM collection."""

from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from stam_tasks.data.files import Source, locate, reading
from stam_tasks.data.libsvm import read_libsvm
from stam_tasks.examples import Split, Stored
from stam_tasks.task import Batch

_LIBSVM = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass/"


class Table(NamedTuple):
    source: Source
    rows: int
    features: int
    classes: int


VOWEL = Table(Source("vowel", _LIBSVM, {"vowel.scale": None}), rows=528, features=10, classes=11)
DNA = Table(Source("dna", _LIBSVM, {"dna.scale": None}), rows=2000, features=180, classes=3)


def load_digits() -> Stored:
    """1,797 images of 8×8 pixels in [0, 1]. They ship with scikit-learn."""
    from sklearn import datasets  # a second to import, which most experiments need not pay
    from sklearn.utils import Bunch

    digits = cast(Bunch, datasets.load_digits())
    return Stored(Split(Batch((digits.images / 16).astype(np.float32), digits.target.astype(np.int32))))


def load_table(table: Table, data_dir: Path | None) -> Stored:
    """A LIBSVM training set, its labels renumbered from zero. With no checksum known, its shape is checked."""
    path = locate(table.source, next(iter(table.source.checksums)), data_dir)
    with reading(path):
        parsed = read_libsvm(path, table.features)
        inputs, (classes, labels) = parsed[0].toarray().astype(np.float32), np.unique(parsed[1], return_inverse=True)
        if (len(inputs), len(classes)) != (table.rows, table.classes):
            raise ValueError(
                f"expected {table.rows} rows in {table.classes} classes, found {len(inputs)} in {len(classes)}"
            )
        if not np.isfinite(inputs).all():
            raise ValueError("it holds a value that is not a finite number")
    return Stored(Split(Batch(inputs, labels.astype(np.int32))))
