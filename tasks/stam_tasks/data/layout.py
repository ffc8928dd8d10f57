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
    fit: tuple[bool, bool, bool]
    """Whether most rows are of one length, the header has the wanted name, and a row is all numbers."""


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

    def promise(place: int) -> tuple[bool, bool, bool, bool, int]:
        record = records[place]
        is_named, following = named[place] and sum(named) < 5, next(filter(count_values, records[place + 1 :]), [])
        # A title may have the name too, but numbers do not come right after it.
        return (
            is_named,
            is_named and any(map(_is_number, following)),
            len(record) == length,
            count_values(record) >= usual - 1,
            -place,
        )

    above = max(starts, key=promise)
    first, below = records[above], [record for record in records[above + 1 :] if count_values(record)][:_JUDGED_ROWS]
    fit = (
        length > 1 and sum(len(row) == length for row in rows) >= len(rows) / 2,
        promise(above)[0],
        bool(below) and all(map(_is_number, below[0])),
    )
    if fit[1] or _is_header(first, below):
        if all(len(row) == len(first) + 1 for row in below) and [row[0] for row in below[:3]] == ["1", "2", "3"]:
            first = ["", *first]  # R gives its row numbers no cell in the header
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
    if sum(map(_is_number, over_numbers)) <= len(over_numbers) / 2:
        return True
    # Years are numbers too, and so are the names that pandas gives to columns that had none.
    cells = list(filter(_is_number, first))
    numbers = [int(cell) for cell in cells if cell.strip().isdecimal() and len(cell) < 10]
    if len(numbers) != len(cells) or len(numbers) < 2 or (np.diff(numbers) != 1).any():
        return False
    over_fractions = any(
        rest and not any(cell.lstrip(" -").isdecimal() for cell in rest) for top, rest in columns if top in over_numbers
    )
    return over_fractions or (
        len(numbers) > 2 and not 0 < numbers[0] < 1000 and not any(top in rest for top, rest in columns)
    )
