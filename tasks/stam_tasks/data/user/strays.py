"""What a table holds besides its data: rows of totals, and columns that only number the rows."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

_TOTAL = re.compile(r"(?i)^(sub-?|grand )?totals?\b|\btotals?\W*$")
_SUMMARY = re.compile(r"(?i)\W*((sub-?|grand )?total[es]?|sum(me)?|gesamt|mean|average|avg)\W*")
_STATISTIC = re.compile(r"(?i)\W*(all|count|n|median|min(imum)?|max(imum)?|std?\.? ?(dev)?|sd)\W*")
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|uid|rowid)\W*$|^(id[\W_]|unnamed|#$))|[a-z]I[Dd]$")
_PERHAPS_IDENTIFIER = re.compile(
    r"(?i)((?<![aeiou])id|eid|(^|[\W_])(idx|index|key|no|nr|num|number|ref|row|serial|sku|invoice))\W*$"
)
_TIME = re.compile(r"(?i:(^|[\W_])(t|time|date|year|yr|jahr|month|week|day|hour|age|step|epoch)s?($|[\W_]))|^x$")
_MOST_TOTALS, _LONGEST_FOOT = 1000, 12


def total_rows(numbers: Sequence[pd.Series], texts: Sequence[pd.Series]) -> list[int]:
    """The lines that sum up others: a foot of totals, statistics and remarks, and totals elsewhere that add up."""
    if not numbers:
        return []
    lines = numbers[0].index
    end = len(lines) - _foot_length(numbers, texts)
    labelled = {line for text in texts for line in _lines_like(_TOTAL.search, text)[:_MOST_TOTALS]}
    is_labelled = lines[:end].isin(labelled)
    places = np.union1d(np.flatnonzero(is_labelled), [0])
    starts = np.concatenate([[0], np.where(is_labelled[places], places + 1, 0)[:-1]])
    matches = np.zeros(len(places), int)
    for column in numbers:
        values = column.to_numpy()[:end]
        data = np.where(is_labelled, 0, np.nan_to_num(values, posinf=0, neginf=0))
        sums, counts = (np.concatenate([[0], np.cumsum(own)]) for own in (data, data != 0))
        is_part = np.isclose(values[places], sums[places] - sums[starts], 1e-4, 0) & (
            counts[places] - counts[starts] > 1
        )
        matches += _is_sum(values[places], data[1:]) | (is_labelled[places] & is_part & (values[places] != 0))
    return [*map(int, lines[places[_is_enough(matches, len(numbers))]]), *map(int, lines[end:])]


def _lines_like(pattern: Callable[[str], object], text: pd.Series) -> pd.Index:
    return text.index[text.isin([word for word in text.dropna().unique() if pattern(word)])]


def _is_sum(candidates: np.ndarray, data: np.ndarray) -> np.ndarray:
    """A true sum stands well above every term, which makes a coincidence rare."""
    return np.isclose(candidates, data.sum(), 5e-3, 0) & (np.abs(candidates) > 2 * np.abs(data).max(initial=0))


def _is_enough(matches: np.ndarray, columns: int) -> np.ndarray:
    """Other columns may hold means or nothing. But among very many, one matches by chance."""
    return matches > columns // 20


def _foot_length(numbers: Sequence[pd.Series], texts: Sequence[pd.Series]) -> int:
    last = numbers[0].index[-min(_LONGEST_FOOT, len(numbers[0]) // 2 + 1) :]
    tail = np.column_stack([column.to_numpy()[-len(last) :] for column in numbers])
    words = [own for text in texts if len(own := text[text.index.isin(last)])]
    summaries, statistics = (
        last.isin([line for own in words for line in _lines_like(pattern.fullmatch, own.drop_duplicates(keep=False))])
        for pattern in (_SUMMARY, _STATISTIC)
    )
    is_remark: np.ndarray = (np.isfinite(tail).sum(1) == 0) & (
        sum(last.isin(own.index[own != ""]).astype(int) for own in words) == 1
    )
    # A label that the data has too, such as a class that is called "Total", proves nothing.
    summaries &= ~last.isin([line for text in texts for line in _repeated(text, last)])
    for length in range(len(last), 0, -1):
        foot, part = tail[-length:], slice(-length, None)
        if length > 3 and not (summaries | statistics | is_remark)[part].all():
            continue  # only a short foot may lack labels
        data = (column.to_numpy()[:-length] for column in numbers)
        sums = [_is_sum(cells, own[np.isfinite(own)]) for cells, own in zip(foot.T, data, strict=True)]
        is_sum = _is_enough(np.sum(sums, axis=0), len(numbers))
        is_named = (summaries | statistics)[part]
        is_sure = summaries[part].any() or is_sum.any() or is_named.sum() > 1 or is_remark[part].all()
        # Whatever comes just after a sum of all the rows is no row of data either.
        if is_sum[0] or (is_sure and (is_named | is_remark[part] | is_sum).all()):
            return length
    return 0


def _repeated(text: pd.Series, last: pd.Index) -> pd.Index:
    """The last lines whose summary word also stands further up."""
    if not len(own := _lines_like(_SUMMARY.fullmatch, text[text.index.isin(last)])):
        return own
    return own[text.loc[own].isin(text[~text.index.isin(last)].unique()).to_numpy()]


def is_identifier(name: str, column: pd.Series, is_only_input: bool) -> bool:
    """Whole numbers that never repeat, if they are named like an identifier, or count the rows and are not a time."""
    if column.dtype.kind != "f":
        return False
    values = column.dropna().to_numpy()
    if len(values) < 2 or not (values == values.round()).all() or column.nunique() <= 0.95 * len(values):
        return False
    steps = np.diff(values)
    is_sorted, is_dense = (steps > 0).all() or (steps < 0).all(), np.ptp(values) < 3 * len(values)
    if _IDENTIFIER.search(name) or (_PERHAPS_IDENTIFIER.search(name) and (is_sorted or is_dense)):
        return True
    return bool(is_sorted and np.mean(steps == 1) > 0.8) and not is_only_input and not _TIME.search(name)
