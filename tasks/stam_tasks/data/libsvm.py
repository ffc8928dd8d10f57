"""LIBSVM files: on each line a label, then index:value pairs."""

import io
import itertools
import re
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix

_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_ROW = re.compile(rf"\s*(?:{_NUMBER}(?:\s+qid:\d+)?(?:\s+\d+:{_NUMBER})*)?\s*(?:#.*)?\s*")


def looks_like_libsvm(path: Path) -> bool:
    with path.open(encoding="utf-8-sig") as file:
        lines = [line for line in itertools.islice(iter(lambda: file.readline(10_000), ""), 20) if line.strip()]
    # A header begins with a word. Rows below it may look like pairs by chance, if they hold times of day.
    begins = bool(lines) and re.match(rf"\s*(#|{_NUMBER}(\s|$))", lines[0]) is not None
    return begins and any(re.match(rf"\s*{_NUMBER}(\s+qid:\d+)?\s+\d+:{_NUMBER}(\s|$)", line) for line in lines)


def read_libsvm(path: Path, features: int | None = None) -> tuple[csr_matrix, np.ndarray]:
    """A sparse matrix and its labels. Raises `ValueError`, with the first bad line where it can be told."""
    from sklearn import datasets  # a second to import, which most commands need not pay

    text = path.read_text(encoding="utf-8-sig")
    try:
        parsed = datasets.load_svmlight_file(io.BytesIO(text.encode()), n_features=features)
    except (ValueError, OverflowError) as error:
        for number, line in enumerate(text.splitlines(), 1):
            indices = [int(index) for index in re.findall(r"\s(\d+):", line)]
            if not _ROW.fullmatch(line) or indices != sorted(set(indices)):
                raise ValueError(f"line {number} is not a label and index:value pairs in rising order") from None
        raise ValueError(str(error)) from None
    return parsed[0], parsed[1]
