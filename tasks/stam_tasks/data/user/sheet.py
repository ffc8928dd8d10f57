"""A table as every reader gives it, and its columns by the names that users type."""

import difflib
import itertools
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from stam_tasks.data.files import DataError
from stam_tasks.data.user import numerals


class Sheet(NamedTuple):
    columns: Any
    """A pandas table of float and categorical columns, indexed by line number."""
    target: str
    notes: list[str]
    image_shape: tuple[int, ...] | None = None


def same_name(first: str, second: str) -> bool:
    return numerals.tidy(first).casefold() == numerals.tidy(second).casefold()


def find_column(path: Path, names: Collection[str], wanted: str | None, option: str) -> str:
    listed = ", ".join(map(repr, itertools.islice(names, 30))) + ", …" * (len(names) > 30)
    if wanted is None:
        raise DataError(f"Say which column of {path} to predict, with {option}. It has {listed}.")
    matches = [wanted] if wanted in names else [name for name in names if same_name(name, wanted)]
    if len(matches) > 1:
        raise DataError(f"{option} {wanted!r} could be {' or '.join(map(repr, matches))} in {path}. Spell it exactly.")
    if not matches:
        near = difflib.get_close_matches(wanted, names, 1)
        hint = f" Did you mean {near[0]!r}?" if near else ""
        raise DataError(f"{path} has no column {wanted!r}, which {option} names.{hint} It has {listed}.")
    return matches[0]
