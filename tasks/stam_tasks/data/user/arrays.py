"""Files that hold arrays rather than named columns: `.npz` and LIBSVM."""

import math
import re
from pathlib import Path

import numpy as np
import pandas as pd

from stam_tasks.data.files import DataError
from stam_tasks.data.libsvm import read_libsvm
from stam_tasks.data.limits import check_size
from stam_tasks.data.user.sheet import Sheet, find_column

_INPUT_NAMES = ("x_train", "x", "inputs", "features", "data", "images", "arr_0")
_TARGET_NAMES = ("y_train", "y", "targets", "target", "labels", "label", "arr_1")


def _sheet(inputs: np.ndarray, targets: np.ndarray, target: str, note: str) -> Sheet:
    names = [f"feature {number}" for number in range(1, math.prod(inputs.shape[1:]) + 1)]
    columns = pd.DataFrame(inputs.reshape(len(inputs), len(names)), range(1, len(inputs) + 1), names, copy=False)
    columns = columns if inputs.ndim > 2 else columns.astype(float)
    columns[target] = targets.astype(float) if targets.dtype.kind in "biuf" else pd.Categorical(targets.astype(str))
    return Sheet(columns, target, [note], inputs.shape[1:] if inputs.ndim > 2 else None)


def read_sparse(path: Path) -> Sheet:
    inputs, labels = read_libsvm(path)
    rows, columns = inputs.get_shape()
    check_size(path, rows, columns)
    note = f"Read {rows:,} rows of {columns} features in the LIBSVM format, whose label is the target."
    return _sheet(inputs.toarray(), labels, "label", note)


def read_npz(path: Path, target: str | None) -> Sheet:
    with np.load(path, allow_pickle=False) as archive:
        names = {name.casefold(): name for name in archive.files}
        target = target or next((names[name] for name in _TARGET_NAMES if name in names), None)
        target = find_column(path, archive.files, target, "--target")
        others = [name for name in archive.files if name != target]
        source = next(
            (
                names[name]
                for name in (re.sub("^y", "x", target.casefold()), *_INPUT_NAMES)
                if names.get(name) in others
            ),
            None,
        )
        if source is None and len(others) != 1:
            raise DataError(f"{path} holds {', '.join(map(repr, archive.files))}. Name the inputs 'x'.")
        source = source or others[0]
        inputs: np.ndarray = archive[source]
        targets = archive[target]
    if inputs.dtype.kind not in "biuf" or inputs.ndim == 0:
        raise DataError(
            f"{source!r} in {path} must be an array of real numbers, got {inputs.dtype}{list(inputs.shape)}."
        )
    if targets.shape not in ((len(inputs),), (len(inputs), 1)) or targets.dtype.kind not in "biufUS":
        raise DataError(
            f"{target!r} in {path} must hold one label or number for each of the {len(inputs):,} rows of {source!r}, "
            f"got {targets.dtype}{list(targets.shape)}."
        )
    check_size(path, len(inputs), math.prod(inputs.shape[1:]))
    unused = [name for name in others if name != source]
    note = f"Read {source!r} of shape {inputs.shape}, and {target!r}."
    if unused:
        note += f" Not used: {', '.join(map(repr, unused))}."
    return _sheet(inputs, targets.ravel(), target, note)
