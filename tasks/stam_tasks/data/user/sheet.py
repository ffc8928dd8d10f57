"""A table as every reader gives it, and its columns by the names that users type."""

import difflib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from stam_tasks.data import numerals
from stam_tasks.data.files import DataError


class Choices(NamedTuple):
    """Columns, as the user named them."""

    target: str | None = None
    drop: Collection[str] = ()
    text: Collection[str] = ()
    keep: Collection[str] = ()


class Sheet(NamedTuple):
    columns: pd.DataFrame
    """Of floats, dates and categories, indexed by line number."""
    target: str
    notes: list[str]
    image_shape: tuple[int, ...] | None = None
    na_is_a_class: bool = False


def listed(items: Sequence[object], most: int = 10) -> str:
    return ", ".join(map(repr, items[:most])) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def find_column(path: Path, names: Sequence[str], wanted: str | None, option: str) -> str:
    """By its name in any letter case, or else by its number, counted from 1."""
    if wanted is None:
        raise DataError(f"Say which column of {path} to predict, with {option}. It has {listed(names, 30)}.")
    matches = (
        [wanted] if wanted in names else [name for name in names if numerals.folded(name) == numerals.folded(wanted)]
    )
    if len(matches) > 1:
        raise DataError(f"{option} {wanted!r} could be {' or '.join(map(repr, matches))} in {path}. Spell it exactly.")
    if not matches and wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    if not matches:
        near = difflib.get_close_matches(wanted, names, 1)
        hint = f" Did you mean {near[0]!r}?" if near else ""
        raise DataError(f"{path} has no column {wanted!r}, which {option} names.{hint} It has {listed(names, 30)}.")
    return matches[0]
