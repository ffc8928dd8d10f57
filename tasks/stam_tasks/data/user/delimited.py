"""A table in a text file, as people save it: the separator, the header's place and each column's kind."""

import csv
import itertools
import statistics
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd

from stam_tasks.data.files import DataError
from stam_tasks.data.user import numerals
from stam_tasks.data.user.limits import check_size
from stam_tasks.data.user.sheet import Sheet, find_column, same_name

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
_SAMPLE_BYTES, _SAMPLE_CELLS = 2**18, 20_000
# With this share of numbers, the rest are taken for slips and reported, rather than the whole column for text.
_MOSTLY = 0.8


class _Layout(NamedTuple):
    separator: str
    above: int
    """Records before the header."""
    names: list[str]
    rows: list[list[str]]
    """The first few."""


def _records(lines: Any, separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _filled(record: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in record)


def _layouts(lines: list[str], target: str | None) -> Iterator[tuple[Any, _Layout]]:
    """A guess for each separator and likely header, with how well it fits."""
    for separator in _SEPARATORS:
        records = list(_records(lines, separator))
        rows = [record for record in records if _filled(record)]
        if not rows:
            return
        width = statistics.median_high(map(_filled, rows))
        for above, header in itertools.islice(enumerate(records), 200):
            if _filled(header) >= max(2, width / 2):
                below = [record for record in records[above + 1 :] if _filled(record)]
                agreeing = np.mean([len(record) == len(header) for record in below] or [0])
                named = any(same_name(cell, target) for cell in header) if target else False
                fit = (named, agreeing > 0.5, _filled(header) >= width - 1, -above)
                yield fit, _Layout(separator, above, [cell.strip() for cell in header], below)


def read_delimited(path: Path, target: str | None, drop: Collection[str], text: Collection[str]) -> Sheet:
    with path.open(encoding="utf-8-sig", newline="") as file:
        sample = file.readlines(_SAMPLE_BYTES)
        sample += itertools.islice(file, 20)  # a very wide table needs some rows too
        guesses = list(_layouts(sample, target))
        if not guesses:
            raise DataError(f"{path} has no header of two or more columns, separated by commas, semicolons or tabs.")
        layout = max(guesses, key=lambda guess: guess[0])[1]
        check_size(path, len(sample) * path.stat().st_size / sum(map(len, sample)), len(layout.names))
        places = _places(path, layout.names)
        target = find_column(path, places, target, "--target")
        dropped = [find_column(path, places, name, "--drop") for name in drop]
        texts = {find_column(path, places, name, "--text") for name in text}
        if target in dropped:
            raise DataError(f"{target!r} is the target, so --drop cannot name it.")
        places = {name: place for name, place in places.items() if name not in dropped}

        lines, blank = _check_rows(path, file, layout)
        decimal = _decimal_mark(path, layout, [place for name, place in places.items() if name not in texts])
        numeric = {name for name in places.keys() - texts if _looks_numeric(layout.rows, places[name], decimal)}
        cells = _read_cells(file, layout, places, numeric, decimal).set_axis(lines)[~blank]

    columns = {
        name: cells.pop(place) if name in texts else _typed(path, name, cells.pop(place), decimal)
        for name, place in places.items()
    }
    form = _SEPARATORS[layout.separator] + " and decimal commas" * (decimal == ",")
    notes = [f"Read {len(lines) - blank.sum():,} rows of {len(layout.names)} columns, with {form}."]
    counts = {
        "Passed over {} line(s) above the header.": layout.above,
        "Passed over {} blank row(s).": int(blank.sum()),
        "Left out {} column(s) without a name.": layout.names.count(""),
    }
    notes += [note.format(count) for note, count in counts.items() if count]
    notes += [f"Left out, as asked: {', '.join(map(repr, dropped))}."] * bool(dropped)
    return Sheet(pd.DataFrame(columns, copy=False), target, notes)


def _places(path: Path, names: list[str]) -> dict[str, int]:
    places: dict[str, int] = {}
    for place, name in enumerate(names):
        if name and places.setdefault(name, place) != place:
            raise DataError(
                f"Columns {places[name] + 1} and {place + 1} of {path} are both named {name!r}. "
                "Rename one, or add a header if there is none."
            )
    return places


def _below_header(file: TextIO, layout: _Layout) -> Any:
    file.seek(0)
    records = _records(iter(file.readline, ""), layout.separator)
    for _ in range(layout.above + 1):
        next(records)
    return records


def _check_rows(path: Path, file: TextIO, layout: _Layout) -> tuple[np.ndarray, np.ndarray]:
    """Each row's line number, and whether it is blank. pandas would pad a short row without a word."""
    width = max(place for place, name in enumerate(layout.names) if name) + 1
    records, lines, blank = _below_header(file, layout), [], []
    line = records.line_num + 1
    for record in records:
        empty = not any(map(str.strip, record))
        if not empty and (len(record) < width or _filled(record[len(layout.names) :])):
            raise DataError(f"Line {line} of {path} has {len(record)} cell(s), but the header has {width}.")
        if records.line_num > line and any(_hides_a_row(cell, layout.separator, width) for cell in record):
            raise DataError(f"A quote on line {line} of {path} is not closed until line {records.line_num}.")
        lines.append(line)
        blank.append(empty)
        line = records.line_num + 1
    if all(blank):
        raise DataError(f"{path} has a header but no rows.")
    return np.array(lines), np.array(blank)


def _hides_a_row(cell: str, separator: str, width: int) -> bool:
    return any(line.count(separator) == width - 1 for line in cell.splitlines()[1:]) and width > 2


def _first_cells(rows: list[list[str]], place: int, count: int) -> list[str]:
    return [row[place] for row in rows[:count] if place < len(row) and not numerals.is_missing(row[place])]


def _decimal_mark(path: Path, layout: _Layout, places: list[int]) -> str:
    count = _SAMPLE_CELLS // max(len(places), 1) + 1
    try:
        cells = (cell for place in places for cell in _first_cells(layout.rows, place, count))
        return numerals.decimal_mark(cells, layout.separator)
    except ValueError as error:
        raise DataError(f"In {path}, {error}. Save it with commas between columns, or without grouping.") from None


def _looks_numeric(rows: list[list[str]], place: int, decimal: str) -> bool:
    return any(numerals.parse(cell, decimal) is not None for cell in _first_cells(rows, place, 20))


def _read_cells(file: TextIO, layout: _Layout, places: dict[str, int], numeric: set[str], decimal: str) -> Any:
    """Plain numbers are parsed by pandas. Other columns stay text, in which "NA" is a word like any other."""
    _below_header(file, layout)
    options: dict[str, Any] = {
        "names": range(max(places.values()) + 1),
        "usecols": list(places.values()),
        "dtype": {place: "category" for name, place in places.items() if name not in numeric},
        "na_values": {place: numerals.MISSING if name in numeric else [""] for name, place in places.items()},
    }
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        return pd.read_csv(
            file,
            sep=layout.separator,
            decimal=decimal,
            header=None,
            index_col=False,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            **options,
        )


def _typed(path: Path, name: str, cells: Any, decimal: str) -> Any:
    if cells.dtype.kind in "iuf":
        return cells.astype(float)
    codes, values = pd.factorize(cells)
    # pandas reads a long file in parts, so a column with one word in it holds numbers and text.
    readings = (
        [numerals.parse(value, mark) if isinstance(value, str) else float(value) for value in values]
        for mark in (decimal, "," if decimal == "." else ".")
    )
    numbers = min(readings, key=lambda reading: reading.count(None))  # one column may have the other decimal mark
    words = [number is None and not numerals.is_missing(value) for value, number in zip(values, numbers, strict=True)]
    is_word = np.array([*words, False])[codes]
    parsed = np.array([*numbers, None], float)[codes]
    count = np.count_nonzero(~np.isnan(parsed))
    if count < _MOSTLY * (count + is_word.sum()):
        return cells.astype("category")
    if is_word.any():
        line = cells.index[is_word.argmax()]
        raise DataError(
            f"Line {line} of {path} has {cells[line]!r} in {name!r}, a column of numbers. "
            "Correct or empty that cell, or name the column in --text or --drop."
        )
    return pd.Series(parsed, cells.index)
