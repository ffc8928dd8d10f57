"""A user's own data file, of any kind that a sweep reads, as one table."""

import csv
import math
import re
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stam_tasks.data.files import DataError
from stam_tasks.data.libsvm import looks_like_libsvm, read_libsvm
from stam_tasks.data.user.delimited import read_delimited
from stam_tasks.data.user.limits import MOST_BYTES, check_size
from stam_tasks.data.user.sheet import Sheet, find_column

_INPUT_NAMES = ("x_train", "x", "inputs", "features", "data", "images", "arr_0")
_TARGET_NAMES = ("y_train", "y", "targets", "target", "labels", "label", "arr_1")


def read_table(path: Path, target: str | None, drop: Collection[str] = (), text: Collection[str] = ()) -> Sheet:
    if not path.is_file():
        raise DataError(f"There is no file {path}.")
    if (size := path.stat().st_size) > MOST_BYTES:
        raise DataError(f"{path} has {size:,} bytes, and the limit is {MOST_BYTES:,}. Sweep a part of it.")
    try:
        if path.suffix.lower() != ".npz" and not looks_like_libsvm(path):
            return read_delimited(path, target, drop, text)
        if drop or text:
            raise DataError(f"--drop and --text name columns, and those of {path} have no names.")
        return _read_npz(path, target) if path.suffix.lower() == ".npz" else _read_sparse(path)
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text, or an .npz. Unpack it, or save it as CSV UTF-8.") from None
    except (ValueError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        raise DataError(f"{path} cannot be read: {str(error).strip().rstrip('.')}.") from None


def _sheet(inputs: np.ndarray, targets: np.ndarray, target: str, note: str) -> Sheet:
    names = [f"feature {number}" for number in range(1, math.prod(inputs.shape[1:]) + 1)]
    columns = pd.DataFrame(inputs.reshape(len(inputs), len(names)), range(1, len(inputs) + 1), names, copy=False)
    columns[target] = targets.astype(float) if targets.dtype.kind in "biuf" else pd.Categorical(targets.astype(str))
    return Sheet(columns, target, [note], inputs.shape[1:] if inputs.ndim > 2 else None)


def _read_sparse(path: Path) -> Sheet:
    inputs, labels = read_libsvm(path)
    check_size(path, *inputs.shape)
    note = (
        f"Read {inputs.shape[0]:,} rows of {inputs.shape[1]} features in the LIBSVM format, whose label is the target."
    )
    return _sheet(inputs.toarray(), labels, "label", note)


def _read_npz(path: Path, target: str | None) -> Sheet:
    with zipfile.ZipFile(path) as zipped:
        if sum(member.file_size for member in zipped.infolist()) > MOST_BYTES:
            raise DataError(f"{path} unpacks to more than the limit of {MOST_BYTES:,} bytes. Sweep a part of it.")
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
        inputs: Any = archive[source]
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
    return _sheet(inputs, targets.ravel(), target, note + f" Not used: {', '.join(map(repr, unused))}." * bool(unused))
