"""Where a table starts among the rows of a file, and whether its first row is a header."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stam_tasks.data import numerals

Record = list[str]
_TITLE_ROWS, _JUDGED_ROWS, _JUDGED_COLUMNS = 200, 50, 200


class Layout(NamedTuple):
    above: int
    """Records before the table."""
    names: list[str]
    """The header or, without one, the columns' numbers."""
    has_header: bool
    fit: tuple[bool, bool]
    """Whether most rows are of one length, and whether the header has the wanted name."""


def count_values(record: Record) -> int:
    return sum(bool(cell.strip()) for cell in record)


def find_layout(records: Sequence[Record], wanted: str | None) -> Layout | None:
    """From the first records of a file. `wanted` is the name or the number of a column that it should have."""
    rows = [record for record in records if count_values(record)]
    if not rows:
        return None
    length, usual = statistics.median_high(map(len, rows)), statistics.median_high(map(count_values, rows))
    is_number = wanted is not None and wanted.isdecimal() and int(wanted) <= length
    name = None if is_number else wanted
    named = [_has_name(record, name) for record in records[:_TITLE_ROWS]]
    starts = [place for place, record in enumerate(records[:_TITLE_ROWS]) if count_values(record) >= max(2, usual / 2)]
    if not starts:
        return None

    def promise(place: int) -> tuple[bool, bool, bool, int]:
        record = records[place]
        return named[place] and sum(named) < 5, len(record) == length, count_values(record) >= usual - 1, -place

    above = max(starts, key=promise)
    first, below = records[above], [record for record in records[above + 1 :] if count_values(record)][:_JUDGED_ROWS]
    fit = (length > 1 and sum(len(row) == length for row in rows) >= len(rows) / 2, promise(above)[0])
    if fit[1] or _is_header(first, below):
        return Layout(above, [cell.strip() for cell in first], True, fit)
    while above and len(records[above - 1]) == length and any(map(_is_number, records[above - 1])):
        above -= 1  # a row of data with many empty cells
    width = max(place for row in (first, *below) for place, cell in enumerate(row, 1) if cell.strip())
    return Layout(above, [str(place) for place in range(1, width + 1)], False, fit)


def _has_name(record: Record, name: str | None) -> bool:
    return name is not None and numerals.folded(name) in map(numerals.folded, record)


def _is_number(cell: str) -> bool:
    return any(numerals.parse(cell, mark) is not None for mark in ".,")


def _is_header(first: Record, below: Sequence[Record]) -> bool:
    columns = [
        (cell, [row[place] for row in below if place < len(row) and not numerals.is_missing(row[place])])
        for place, cell in enumerate(first[:_JUDGED_COLUMNS])
        if not numerals.is_missing(cell)
    ]
    over_numbers = [top for top, rest in columns if rest and np.mean(list(map(_is_number, rest))) > 0.8]
    if not over_numbers:  # among words, a header's are those that never come again
        return not any(top in rest for top, rest in columns)
    return sum(map(_is_number, over_numbers)) <= len(over_numbers) / 2 or (
        _counts_up(first) and not _counts_up(below[0])
    )


def _counts_up(record: Record) -> bool:
    """As years do, or the names that pandas gives to columns that had none."""
    numbers = [int(cell) for cell in record if cell.strip().isdecimal() and len(cell) < 10]
    is_all = len(numbers) == sum(map(_is_number, record))
    return (
        is_all and len(numbers) > 2 and (numbers[0] == 0 or numbers[0] > 1000) and bool((np.diff(numbers) == 1).all())
    )
