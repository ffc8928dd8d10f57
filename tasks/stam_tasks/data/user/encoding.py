"""From a table to examples: the kind of task, a validation split, and inputs of unit size."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from stam_tasks.data import numerals
from stam_tasks.data.files import DataError
from stam_tasks.data.limits import check_size
from stam_tasks.data.user.dates import date_inputs
from stam_tasks.data.user.sheet import Sheet, listed
from stam_tasks.examples import Split, Stored
from stam_tasks.task import Batch

Kind = Literal["classification", "regression"]
_FEWEST_ROWS, _VALIDATION_SHARE, _MOST_VALIDATION_ROWS = 10, 0.2, 20_000
_MOST_NUMBERED_CLASSES, _MOST_CLASSES, _MOST_CATEGORIES = 30, 1000, 50
_BLOCK_CELLS = 10**7


class Encoded(NamedTuple):
    examples: Stored
    outputs: int
    notes: list[str]


def hold_out(classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train and to validate on: the same for every seed and optimizer, with a like share of each class."""
    order = np.random.default_rng(0).permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    count = min(math.ceil(_VALIDATION_SHARE * len(order)), _MOST_VALIDATION_ROWS)
    held = ((np.arange(count) + 0.5) * len(order) / count).astype(int)
    return np.sort(np.delete(order, held)), np.sort(order[held])


def encode(path: Path, sheet: Sheet, kind: Kind | None = None) -> Encoded:
    notes, table = list(sheet.notes), sheet.columns.drop(columns=sheet.target)
    labels = _cleaned(path, sheet.columns[sheet.target], sheet.na_is_a_class)
    if labels.dtype == "category" and labels.nunique() == 1:  # then NA can only be the other class
        labels = _cleaned(path, sheet.columns[sheet.target], na_is_a_word=True)
    labelled = np.flatnonzero(labels.notna())
    if unlabelled := len(table) - len(labelled):
        notes.append(f"Left out {unlabelled:,} row(s) with an empty {sheet.target!r}.")
    if len(labelled) < _FEWEST_ROWS:
        raise DataError(f"{path} has {len(labelled)} row(s) with a {sheet.target!r}; a sweep needs {_FEWEST_ROWS}.")
    targets, outputs, note = _targets(path, labels.iloc[labelled], kind)
    train, validation = hold_out(targets if outputs > 1 else np.zeros(len(targets)))
    order, count = np.concatenate([train, validation]), len(train)
    targets = targets[order] if outputs > 1 else _scaled(targets[order, None], count)
    if sheet.image_shape is None:
        inputs, remarks = _inputs(path, table, labelled[order], count)
    else:
        inputs, remarks = _pixels(path, table.to_numpy()[labelled[order]], count, sheet.image_shape), []
    notes += [note, *remarks]
    notes.append(
        f"Trains on {count:,} rows, which alone set the standardisation, and validates on {len(validation):,}."
    )
    parts = (Batch(inputs[part], targets[part]) for part in (slice(count), slice(count, None)))
    return Encoded(Stored(Split(*parts)), outputs, notes)


def _cleaned(path: Path, column: pd.Series, na_is_a_word: bool = False) -> pd.Series:
    """Text gets one spelling for each word, in which case counts only between single letters. Numbers are checked."""
    if column.dtype.kind == "f" and (huge := column.abs() > 1e150).any():
        line = column.index[huge][0]
        raise DataError(f"Row or line {line} of {path} has {column[line]} in {column.name!r}. Correct or empty it.")
    if column.dtype != "category":
        return column
    first: dict[str, str] = {}
    empty = ("", "?") if na_is_a_word else numerals.MISSING_AMONG_WORDS
    words = (word for word in column.unique() if word.casefold() not in empty)
    spellings = {word: first.setdefault(word if len(word) == 1 else word.casefold(), word) for word in words}
    return column.astype(object).map(spellings).astype("category")


def _targets(path: Path, cells: pd.Series, kind: Kind | None) -> tuple[np.ndarray, int, str]:
    name, is_numeric = cells.name, cells.dtype.kind == "f"
    if cells.dtype.kind == "M":
        raise DataError(f"{name!r} in {path} holds dates, which cannot be the target. Give a number of days instead.")
    codes, distinct = pd.factorize(cells)
    labels = [f"{value:g}" if is_numeric else value for value in distinct[: _MOST_CLASSES + 1]]
    if len(labels) < 2:
        raise DataError(f"{name!r} in {path} has a single class, {labels[0]!r}, so there is nothing to learn.")
    if kind is None:
        few = len(labels) <= min(_MOST_NUMBERED_CLASSES, len(cells) // 3)
        counted = not is_numeric or len(labels) == 2 or (few and (cells == cells.round()).all())
        kind = "classification" if counted else "regression"
    if kind == "regression":
        if not is_numeric:
            raise DataError(f"{name!r} in {path} holds text, such as {labels[0]!r}, so it cannot be a regression.")
        return cells.to_numpy(float), 1, f"Regression on {name!r}, standardised; the loss is the mean squared error."
    if len(labels) > min(_MOST_CLASSES, len(cells) // 2):
        raise DataError(
            f"{name!r} in {path} has too many different values to be classes, such as {labels[0]!r} and "
            f"{labels[1]!r}. The limit is {_MOST_CLASSES:,}, and two rows to a class."
        )
    note = f"Classification of {name!r} into {len(labels)} classes ({listed(sorted(labels))}), by cross-entropy."
    return codes.astype(np.int32), len(labels), note


def _scaled(numbers: np.ndarray, count: int) -> np.ndarray:
    """Standardised by the first `count` rows. An empty cell gets their mean, and a further input that marks it."""
    steps = make_pipeline(StandardScaler(), SimpleImputer(strategy="constant", fill_value=0, add_indicator=True))
    return np.asarray(steps.fit(numbers[:count]).transform(numbers), np.float32)


def _inputs(path: Path, table: pd.DataFrame, rows: np.ndarray, count: int) -> tuple[np.ndarray, list[str]]:
    columns = {str(name): _cleaned(path, column) for name, column in table.items()}
    used = {name: column for name, column in columns.items() if _teaches(column.iloc[rows[:count]])}
    if not used:
        raise DataError(f"{path} has no column to learn from: besides the target, none varies and repeats.")
    texts = {name: column for name, column in used.items() if column.dtype == "category"}
    dates = {name: date_inputs(column) for name, column in used.items() if column.dtype.kind == "M"}
    numbers = [column for column in used.values() if column.dtype.kind == "f"]
    numbers += [part for parts in dates.values() for _, part in parts.items() if _teaches(part.iloc[rows[:count]])]
    width = len(numbers) + sum(min(column.nunique(), _MOST_CATEGORIES) + 1 for column in texts.values())
    check_size(path, len(rows), width, " once its text is encoded")

    def blocks() -> Iterator[np.ndarray]:
        step = max(_BLOCK_CELLS // len(rows), 1)  # a few columns at a time, since scikit-learn copies them in float64
        for start in range(0, len(numbers), step):
            yield _scaled(np.column_stack([own.to_numpy()[rows] for own in numbers[start : start + step]]), count)
        for column in texts.values():
            # In order of appearance, so that the spelling does not matter. A word seen once could only be memorised.
            codes = pd.factorize(column)[0][rows, None]
            encoder = OneHotEncoder(
                min_frequency=2,
                max_categories=_MOST_CATEGORIES + 1,
                handle_unknown="infrequent_if_exist",
                sparse_output=False,
            )
            yield np.asarray(encoder.fit(codes[:count]).transform(codes), np.float32)

    empty = {name: int(missing) for name, column in used.items() if (missing := column.isna().to_numpy()[rows].sum())}
    remarks = {
        "Text columns have one input for each common value, and one for the rest: {}.": list(texts),
        "Dates become the time that has passed, and the place in the year, the week and the day: {}.": list(dates),
        f"{sum(empty.values()):,} empty cell(s) get the mean or no category, and an input that marks them: {{}}.": list(
            empty
        ),
        "Left out, as constant or never repeating: {}.": [name for name in columns if name not in used],
    }
    return np.hstack(list(blocks())), [note.format(listed(names)) for note, names in remarks.items() if names]


def _teaches(column: pd.Series) -> bool:
    if column.dtype == "category":
        return column.nunique(dropna=False) > 1 and column.nunique() < int(column.count())
    return bool(column.min() < column.max()) or 0 < int(column.count()) < len(column)


def _pixels(path: Path, values: np.ndarray, count: int, shape: tuple[int, ...]) -> np.ndarray:
    """One scale for all, since a pixel that is nearly always dark would otherwise be magnified."""
    pixels = values.astype(np.float32)
    if np.isnan(pixels).any():
        raise DataError(f"The inputs in {path} hold NaN, in {np.isnan(pixels).sum():,} place(s).")
    pixels -= pixels[:count].mean()
    pixels /= pixels[:count].std() or 1
    return pixels.reshape(len(pixels), *shape)
