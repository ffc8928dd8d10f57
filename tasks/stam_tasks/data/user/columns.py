"""From cells of text to columns of numbers, dates or categories."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from stam_tasks.data import numerals
from stam_tasks.data.delimited import Cells
from stam_tasks.data.files import DataError
from stam_tasks.data.user.dates import parse_dates
from stam_tasks.data.user.sheet import Choices, Sheet, find_column, listed
from stam_tasks.data.user.strays import is_identifier, total_rows

_SAMPLE_CELLS = 20_000
# With this share of numbers or dates, the rest are taken for slips and reported, rather than the column for text.
_MOSTLY = 0.8


class _Column(NamedTuple):
    values: pd.Series
    slips: pd.Series
    """The words among numbers or dates."""


def sheet_of(path: Path, cells: Cells, choices: Choices) -> Sheet:
    table, names = cells.table, list(cells.table.columns)
    if table.empty:
        raise DataError(f"{path} has a header but no rows.")
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        first, second, *_ = np.flatnonzero(table.columns == twice) + 1
        raise DataError(f"Columns {first} and {second} of {path} are both named {twice!r}. Rename one.")
    target = find_column(path, names, choices.target, "--target")
    dropped, texts, kept = (
        [find_column(path, names, name, f"--{option}") for name in getattr(choices, option)]
        for option in ("drop", "text", "keep")
    )
    if target in dropped:
        raise DataError(f"{target!r} is the target, so --drop cannot name it.")

    decimal = _decimal_mark(path, table.drop(columns=dropped + texts), cells.separator)
    columns = {name: _typed(path, name, table[name], decimal, name in texts or name in dropped) for name in names}
    totals = total_rows(
        [own.values for own in columns.values() if own.values.dtype.kind == "f"],
        [own.values if own.values.dtype == "category" else own.slips for own in columns.values()],
    )
    for name, column in columns.items():
        if len(column.slips) and len(slips := column.slips.drop(totals, errors="ignore")):
            raise DataError(
                f"Line {slips.index[0]} of {path} has {slips.iloc[0]!r} in {name!r}, a column of "
                f"{'numbers' if column.values.dtype.kind == 'f' else 'dates'}. "
                "Correct or empty that cell, or name the column in --text or --drop."
            )
    typed = pd.DataFrame({name: own.values for name, own in columns.items() if name not in dropped}, copy=False)
    typed = typed.drop(totals) if totals else typed
    inputs = [name for name in typed.columns if name != target]
    identifiers = [name for name in inputs if name not in kept and is_identifier(name, typed[name], len(inputs) == 1)]

    notes = [f"Read {len(table):,} rows of {len(names)} columns{', with decimal commas' if decimal == ',' else ''}."]
    remarks = {
        "Left out, as asked: {}.": dropped,
        "Left out as totals or remarks: line(s) {}.": totals,
        "Taken as text, since over a fifth of the cells are words among the numbers: {}.": [
            name for name in inputs if name not in texts and _is_half_numbers(typed[name], decimal)
        ],
        "Left out as row numbers or identifiers, unless --keep names them: {}.": identifiers,
    }
    notes += [*cells.notes, *(note.format(listed(items)) for note, items in remarks.items() if items)]
    return Sheet(typed.drop(columns=identifiers), target, notes, na_is_a_class=target in texts)


def _is_half_numbers(column: pd.Series, decimal: str) -> bool:
    if column.dtype != "category":
        return False
    return sum(numerals.parse(word, decimal) is not None for word in column.head(100)) > len(column.head(100)) / 3


def _decimal_mark(path: Path, table: pd.DataFrame, separator: str) -> str:
    sample = table.head(_SAMPLE_CELLS // max(table.shape[1], 1) + 1).select_dtypes(exclude="float").to_numpy(object)
    try:
        return numerals.decimal_mark(sample.ravel(), separator)
    except ValueError as error:
        raise DataError(f"In {path}, {error}. Save it with commas between columns, or without grouping.") from None


def _typed(path: Path, name: str, cells: pd.Series, decimal: str, is_text: bool) -> _Column:
    if not is_text and (decimal == "." or cells.dtype.kind == "f"):
        with contextlib.suppress(pa.ArrowInvalid):  # plain numbers, at the library's speed
            present = cells if cells.dtype.kind == "f" else cells.mask(cells == "")
            return _Column(pd.Series(np.asarray(pa.array(present).cast(pa.float64())), cells.index), cells.iloc[:0])
    codes, distinct = pd.factorize(cells.astype(str).fillna("") if cells.dtype.kind == "f" else cells)
    words = pd.Index([numerals.tidy(word) for word in distinct], dtype=object)
    as_text = _Column(pd.Series(pd.Categorical(words)[codes], cells.index), cells.iloc[:0])
    is_present = ~words.map(numerals.is_missing).to_numpy(bool)
    if is_text:
        return as_text
    values = _numbers(words, decimal)
    if not _fits(values, is_present, codes):
        try:
            dates = parse_dates(words[is_present])
        except ValueError as error:
            raise DataError(
                f"In {name!r} of {path}, {error}. Write dates as 2024-01-31, or use --text or --drop."
            ) from None
        if dates is None:
            return as_text
        values = pd.Series(dates, np.flatnonzero(is_present)).reindex(range(len(words)))
    if not _fits(values, is_present, codes):
        return as_text
    return _Column(values.iloc[codes].set_axis(cells.index), cells[(values.isna().to_numpy() & is_present)[codes]])


def _numbers(words: pd.Index, decimal: str) -> pd.Series:
    numbers = pd.Series([numerals.parse(word, decimal) for word in words], dtype=float)
    if not any(mark in word for word in words[numbers.isna()] for mark in ".,"):
        return numbers
    # One column may have the other decimal mark.
    others = pd.Series([numerals.parse(word, "," if decimal == "." else ".") for word in words], dtype=float)
    return others if others.count() > numbers.count() else numbers


def _fits(values: pd.Series, is_present: np.ndarray, codes: np.ndarray) -> bool:
    return bool(values.notna().to_numpy()[codes].sum() >= _MOSTLY * is_present[codes].sum())
