"""From a table to examples: the kind of task, a validation split, and inputs of unit size."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from stam_tasks.data.files import DataError
from stam_tasks.data.user.limits import check_size
from stam_tasks.data.user.numerals import tidy
from stam_tasks.data.user.sheet import Sheet
from stam_tasks.examples import Split, Stored
from stam_tasks.task import Batch

Kind = Literal["classification", "regression"]
_FEWEST_ROWS, _VALIDATION_SHARE, _MOST_VALIDATION_ROWS = 10, 0.2, 20_000
_MOST_NUMBERED_CLASSES, _MOST_CLASSES, _MOST_CATEGORIES = 30, 1000, 50


class Encoded(NamedTuple):
    examples: Stored
    outputs: int
    notes: list[str]


def hold_out(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train and to validate on: the same for every seed and optimizer."""
    order = np.random.default_rng(0).permutation(rows)
    held = min(math.ceil(_VALIDATION_SHARE * rows), _MOST_VALIDATION_ROWS)
    return np.sort(order[held:]), np.sort(order[:held])


def encode(path: Path, sheet: Sheet, kind: Kind | None = None) -> Encoded:
    notes, table = list(sheet.notes), sheet.columns
    column = table[sheet.target]
    labelled = np.flatnonzero(_words(column)[0] >= 0 if _is_text(column) else column.notna())
    if unlabelled := len(table) - len(labelled):
        notes.append(f"Left out {unlabelled:,} row(s) with an empty {sheet.target!r}.")
    if len(labelled) < _FEWEST_ROWS:
        raise DataError(f"{path} has {len(labelled)} row(s) with a {sheet.target!r}; a sweep needs {_FEWEST_ROWS}.")
    train, validation = hold_out(len(labelled))
    rows, count = labelled[np.concatenate([train, validation])], len(train)

    targets, outputs, note = _targets(path, sheet.target, table[sheet.target].iloc[rows], count, kind)
    features = {name: _Feature.of(path, name, table[name].iloc[rows], count) for name in table if name != sheet.target}
    if sheet.image_shape is None:
        inputs = _inputs(path, table, rows, features)
    else:
        inputs = _pixels(path, table.drop(columns=sheet.target).to_numpy()[rows], count, sheet.image_shape)
        features = {}
    notes += [note, *_describe(features)]
    notes.append(
        f"Trains on {count:,} rows, which alone set the standardisation, and validates on {len(validation):,}."
    )
    parts = (Batch(inputs[part], targets[part]) for part in (slice(count), slice(count, None)))
    return Encoded(Stored(Split(*parts)), outputs, notes)


def _is_text(cells: Any) -> bool:
    return isinstance(cells.dtype, pd.CategoricalDtype)


def _words(cells: Any) -> tuple[np.ndarray, list[str]]:
    """Codes in order of appearance, −1 for an empty cell or "?". Case counts only between single letters."""
    codes, spellings = pd.factorize(cells)
    spellings = [tidy(str(word)) for word in spellings]
    merged, _ = pd.factorize(
        np.array([None if w in "?" else w if len(w) == 1 else w.casefold() for w in spellings], object)
    )
    first = dict(zip(merged[::-1], spellings[::-1], strict=True))
    return np.append(merged, -1)[codes], [first[code] for code in range(merged.max(initial=-1) + 1)]


def _numbers(path: Path, name: str, cells: Any) -> np.ndarray:
    values = cells.to_numpy(float)
    if (endless := np.abs(values) > 1e150).any():
        line = cells.index[endless].min()
        raise DataError(f"Row or line {line} of {path} has {cells[line]} in {name!r}. Correct or empty that cell.")
    return values


def _targets(path: Path, name: str, cells: Any, count: int, kind: Kind | None) -> tuple[np.ndarray, int, str]:
    values = None if _is_text(cells) else _numbers(path, name, cells)
    if values is None:
        codes, labels = _words(cells)
    else:
        codes, distinct = pd.factorize(values)
        labels = [f"{value:g}" for value in distinct[: _MOST_CLASSES + 1]]
    if len(labels) < 2:
        raise DataError(f"{name!r} in {path} has a single class, {labels[0]!r}, so there is nothing to learn.")
    if kind is None:
        few = len(labels) <= min(_MOST_NUMBERED_CLASSES, len(cells) // 3)
        counted = values is None or len(labels) == 2 or (few and (values == values.round()).all())
        kind = "classification" if counted else "regression"
    if kind == "regression":
        if values is None:
            raise DataError(f"{name!r} in {path} holds text, such as {labels[0]!r}, so it cannot be a regression.")
        standard = (values - values[:count].mean()) / (values[:count].std() or values.std())
        note = f"Regression on {name!r}, standardised; the loss is the mean squared error."
        return standard.astype(np.float32)[:, None], 1, note
    if len(labels) > min(_MOST_CLASSES, len(cells) // 2):
        raise DataError(
            f"{name!r} in {path} has too many different values to be classes, such as {labels[0]!r} and "
            f"{labels[1]!r}. The limit is {_MOST_CLASSES:,}, and two rows to a class."
        )
    note = f"Classification of {name!r} into {len(labels)} classes ({_listed(sorted(labels))}), by cross-entropy."
    return codes.astype(np.int32), len(labels), note


class _Feature(NamedTuple):
    """What the training rows say of a column. Its values are not kept, since they would double the memory."""

    empty: int
    marked: bool
    """Whether being empty tells some training rows from others."""
    mean: float = 0.0
    deviation: float = 0.0
    common: Any = None
    """For text, the codes that get an input each."""
    rare: int = 0

    @classmethod
    def of(cls, path: Path, name: str, cells: Any, count: int) -> "_Feature":
        if not _is_text(cells):
            values = _numbers(path, name, cells)
            known = values[:count][~np.isnan(values[:count])]
            varies = len(known) and known.min() < known.max()
            return cls(
                int(np.isnan(values).sum()), 0 < len(known) < count, *(known.mean(), known.std()) if varies else ()
            )
        codes, words = _words(cells)
        counts = np.bincount(codes[:count] + 1, minlength=len(words) + 1)[1:]
        # A word seen once, such as a name or a number plate, could only be memorised.
        common = np.argsort(-counts, kind="stable")[: min(_MOST_CATEGORIES, np.count_nonzero(counts > 1))]
        common = common[: 0 if len(words) == 1 and (codes == 0).all() else None]
        return cls(int((codes < 0).sum()), 0 < int(counts.sum()) < count, common=common, rare=len(words) - len(common))

    @property
    def width(self) -> int:
        own = bool(self.deviation) if self.common is None else len(self.common)
        return own + self.marked

    def inputs(self, cells: Any) -> Iterator[np.ndarray]:
        if self.common is None:
            values = (cells.to_numpy(float) - self.mean) / (self.deviation or 1)
            empty = np.isnan(values)
            yield from [np.where(empty, 0, values)] * bool(self.deviation)
        else:
            codes = _words(cells)[0]
            empty = codes < 0
            yield from (codes == code for code in self.common)
        if self.marked:
            yield empty


def _inputs(path: Path, table: Any, rows: np.ndarray, features: dict[str, _Feature]) -> np.ndarray:
    width = sum(feature.width for feature in features.values())
    if not width:
        raise DataError(f"{path} has no column to learn from: besides the target, none varies and repeats.")
    check_size(path, len(rows), width, " once its text is encoded")
    inputs = np.empty((width, len(rows)), np.float32)
    columns = (c for name, kept in features.items() if kept.width for c in kept.inputs(table[name].iloc[rows]))
    for place, column in enumerate(columns):
        inputs[place] = column
    return np.ascontiguousarray(inputs.T)


def _pixels(path: Path, values: np.ndarray, count: int, shape: tuple[int, ...]) -> np.ndarray:
    """One scale for all, since a pixel that is nearly always dark would otherwise be magnified."""
    pixels = values.astype(np.float32)
    if np.isnan(pixels).any():
        raise DataError(f"The inputs in {path} hold NaN, in {np.isnan(pixels).sum():,} place(s).")
    pixels -= pixels[:count].mean()
    pixels /= pixels[:count].std() or 1
    return pixels.reshape(len(pixels), *shape)


def _listed(names: Sequence[str], counts: Sequence[int] = ()) -> str:
    items = [f"{name!r} ({count:,})" for name, count in zip(names, counts, strict=False)] or list(map(repr, names))
    return ", ".join(items[:10]) + f" and {len(items) - 10:,} more" * (len(items) > 10)


def _describe(features: dict[str, _Feature]) -> Iterator[str]:
    used = {name: feature for name, feature in features.items() if feature.width}
    texts = {name: len(feature.common) for name, feature in used.items() if feature.common is not None}
    rare = {name: feature.rare for name, feature in used.items() if feature.rare}
    empty = {name: feature.empty for name, feature in features.items() if feature.empty}
    if texts:
        yield f"Text columns have one input for each value: {_listed(list(texts), list(texts.values()))}."
    if rare:
        yield f"Values too rare for an input of their own: {_listed(list(rare), list(rare.values()))}."
    if empty:
        yield (
            f"{sum(empty.values()):,} empty cell(s) are filled with the mean, or with no category, and marked by an "
            f"input if some but not all training rows are empty: {_listed(list(empty), list(empty.values()))}."
        )
    if unused := [name for name in features if name not in used]:
        yield f"Left out, as constant or never repeating: {_listed(unused)}."
