"""What a table holds besides its data: rows of totals, and columns that only number the rows."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

_TOTAL = re.compile(r"(?i)^(sum|summe|gesamt|mean|average|avg)\W*$|^(sub-?|grand )?totals?\b|\btotals?\W*$")
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uid|idx|index|key|no|nr|num|number|ref|row|serial)\W*$|^(id[\W_]|unnamed|rowid|#$))|[a-z]I[Dd]$"
)
_TIME = re.compile(r"(?i)(^|[\W_])(t|x|time|year|month|week|day|hour|age|step|epoch)s?($|[\W_])")
_MOST_TOTALS = 1000


def total_rows(numbers: Sequence[pd.Series], texts: Sequence[pd.Series]) -> list[int]:
    """The lines that sum up others. A label such as "Total" is enough at the foot; elsewhere the sums must agree."""
    if not numbers:
        return []
    lines, labelled, unique = numbers[0].index, set(), set()
    for text in filter(len, texts):
        for label in filter(_TOTAL.search, text.unique()):
            own = text.index[text == label]
            labelled.update(own[:_MOST_TOTALS])
            unique.update(own if len(own) == 1 else ())
    totals = set()
    while len(totals) < len(lines) and (foot := lines[-1 - len(totals)]) in unique:
        totals.add(foot)
    places = lines.get_indexer(pd.Index(sorted((labelled | {lines[0], lines[-1]}) - totals)))
    at, is_data = lines[places].isin(labelled), ~lines.isin(labelled | totals)
    starts = np.concatenate([[0], np.maximum.accumulate(np.where(at, places + 1, 0))])[: len(places)]
    agree, differ = np.zeros((2, len(places)), bool)
    for column in numbers:
        values = column.to_numpy()
        data = np.where(is_data & np.isfinite(values), values, 0)
        sums, counts = (np.concatenate([[0], np.cumsum(own)]) for own in (data, data != 0))
        is_whole = np.isclose(values[places], sums[-1] - data[places], 1e-4, 0) & (counts[-1] > 3)
        is_part = np.isclose(values[places], sums[places] - sums[starts], 1e-4, 0) & (
            counts[places] - counts[starts] > 1
        )
        agree |= (is_whole | (at & is_part)) & (values[places] != 0)
        differ |= ~is_whole & ~np.isnan(values[places]) & (counts[-1] > 3)
    return sorted(map(int, totals.union(lines[places[agree & (at | ~differ)]])))


def is_identifier(name: str, column: pd.Series, is_only_input: bool) -> bool:
    """Whole numbers that never repeat, if they are named like an identifier, or count the rows and are not a time."""
    if column.dtype.kind != "f":
        return False
    values = column.to_numpy()
    if not (values == values.round()).all():
        return False
    if _IDENTIFIER.search(name):
        return column.nunique() > 0.95 * len(column)
    steps = np.diff(values)
    return bool((steps > 0).all() and np.mean(steps == 1) > 0.8) and not is_only_input and not _TIME.search(name)
