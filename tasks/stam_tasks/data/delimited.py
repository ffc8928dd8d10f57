"""The one reader of delimited text, as people save it. It gives every cell as text, with its line."""

import csv
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from stam_tasks.data.files import DataError
from stam_tasks.data.layout import Layout, Record, count_values, find_layout
from stam_tasks.data.limits import MOST_BYTES, check_size

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_SAMPLE_ROWS, _SAMPLE_CHARACTERS, _BLOCK_ROWS = 2000, 2**18, 500


class Cells(NamedTuple):
    table: pd.DataFrame
    """Its columns have the header's names, and its index the numbers of the lines."""
    notes: list[str]
    separator: str = ","


def read_delimited(source: object, lines: Iterator[str], wanted: str | None, size: int = 0) -> Cells:
    """`wanted` is a column that the table should have, and `size` how many characters are expected."""
    csv.field_size_limit(MOST_BYTES)
    sample, read = [], 0
    for line in lines:
        sample.append(line)
        read += len(line)
        if len(sample) > _SAMPLE_ROWS or (len(sample) > 20 and read > _SAMPLE_CHARACTERS):
            break
    guesses = {mark: find_layout([record for _, record in _records(sample, mark)], wanted) for mark in SEPARATORS}
    if not (layouts := {mark: layout for mark, layout in guesses.items() if layout}):
        raise DataError(f"{source} has no header or rows of two or more columns, separated by commas or the like.")
    separator = max(layouts, key=lambda mark: layouts[mark].fit)
    check_size(source, len(sample) * size / read, len(layouts[separator].names))
    cells = tabulate(source, _records(itertools.chain(sample, lines), separator), layouts[separator], separator)
    return cells._replace(separator=separator)


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[range, Record]]:
    """Each record, with the lines that it takes up."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip().removeprefix("# ") + "\n" for line in lines)
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    for record in reader:
        yield range(start, reader.line_num + 1), record
        start = reader.line_num + 1


def tabulate(source: object, records: Iterable[tuple[range, Record]], layout: Layout, separator: str = ",") -> Cells:
    width = max(place for place, name in enumerate(layout.names, 1) if name)
    blocks: list[list[pa.Array]] = [[] for _ in range(width)]
    cells, lines, remarks, blank = [], [], [], 0

    def store() -> None:
        # As Python's strings, the cells would take several times the memory.
        check_size(source, len(lines), width)
        for place, block in enumerate(blocks):
            block.append(pa.array(cells[place::width], pa.string()))
        cells.clear()

    for span, record in itertools.islice(records, layout.above + layout.has_header, None):
        if not any(map(str.strip, record)):
            blank += 1
            continue
        if len(record) == 1 < width and lines and len(record[0].split()) > 1:
            remarks.append(span[0])  # such as a source, if no row comes after it
            continue
        if remarks:
            raise DataError(f"Line {remarks[0]} of {source} has 1 cell, but the table has {width} columns.")
        if len(record) < width or (len(record) > len(layout.names) and count_values(record[len(layout.names) :])):
            top = "header" if layout.has_header else "first row"
            raise DataError(f"Line {span[0]} of {source} has {len(record)} cell(s), but the {top} has {width}.")
        if len(span) > 1 and any(_hides_a_row(cell, separator, width) for cell in record):
            raise DataError(f"A quote on line {span[0]} of {source} is not closed until line {span[-1]}.")
        cells += record[:width]
        lines.append(span[0])
        if len(lines) % _BLOCK_ROWS == 0:
            store()
    store()

    columns = pa.table([pa.chunked_array(block, pa.string()) for block in blocks], list(map(str, range(width))))
    table = columns.to_pandas(types_mapper=pd.ArrowDtype).set_axis(layout.names[:width], axis=1)
    counts = {
        "Passed over {} line(s) above the table.": layout.above,
        "Passed over {} line(s) below the table.": len(remarks),
        "Passed over {} blank row(s).": blank,
        "Left out {} column(s) without a name.": layout.names.count(""),
    }
    notes = [] if layout.has_header else ["There is no header, so the columns are numbered from 1."]
    notes += [note.format(count) for note, count in counts.items() if count]
    return Cells(table.loc[:, table.columns != ""].set_axis(np.array(lines, int)), notes)


def _hides_a_row(cell: str, separator: str, width: int) -> bool:
    return any(line.count(separator) == width - 1 for line in cell.splitlines()[1:]) and width > 2
