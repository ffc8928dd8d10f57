"""Reading `runs.csv`, as the bench wrote it or as a spreadsheet saved it."""

from pathlib import Path

import numpy as np
import pandas as pd

from stam_bench.errors import BenchError
from stam_bench.runs import Run, worst_score
from stam_tasks.data.delimited import read_delimited
from stam_tasks.data.files import DataError

_STATUSES = ("ok", "diverged")
_NAMES = ("variant", "optimizer", "size", "status")
_SCORES = ("final_loss", "final_accuracy", "online_loss", "recovery_steps", "score")
_COSTS = ("parameter_bytes", "state_bytes", "peak_bytes", "step_microseconds", "seconds")
_NUMBERS = (*Run._fields[2:], *_SCORES, *_COSTS, "distance", "attempt", "gain_error")


def empty_runs() -> pd.DataFrame:
    return pd.DataFrame(columns=[*Run._fields, "final_loss", "size", "status"])


def read_runs(path: Path) -> pd.DataFrame:
    try:
        runs = _parse(path)
    except (OSError, ValueError, DataError) as error:
        raise BenchError(
            f"{path} cannot be used: {str(error).strip().rstrip('.')}. Correct it, or delete it to start again."
        ) from None
    diverged = runs["status"] == "diverged"
    for metric in set(_SCORES) & set(runs):
        runs.loc[diverged, metric] = worst_score(metric)
    return runs


def _parse(path: Path) -> pd.DataFrame:
    """The table, also as a spreadsheet saves it: any separator or case, a title, empty rows, decimal commas."""
    lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    # The status comes last, so a row that a crash cut short is known by lacking both that and its line end.
    if lines and not lines[-1].endswith("\n") and not any(word in lines[-1].lower() for word in (*_STATUSES, "status")):
        lines.pop()
    if not any(line.strip("\0 \t\r\n") for line in lines):  # as a full disk or a power cut leaves it
        return empty_runs()
    table, _, separator = read_delimited("it", iter(lines), "learning_rate")
    cells = pd.DataFrame(np.char.strip(table.to_numpy(str)), table.index, table.columns.str.lower(), dtype=str)
    if "b2" not in cells:  # it is optional, since few experiments search it
        cells.insert(len(cells.columns) - 1, "b2", "")
    if missing := set(empty_runs().columns) - set(cells.columns):
        raise ValueError(f"it lacks the columns {', '.join(sorted(missing))}")
    if cells.columns.has_duplicates:
        raise ValueError(f"it has two columns named {cells.columns[cells.columns.duplicated()][0]}")

    runs = pd.DataFrame({name: _column(name, cells[name], separator) for name in cells.columns})
    _refuse(~runs["status"].isin(_STATUSES), "a status other than ok or diverged")
    _refuse(
        runs[list(Run._fields[:-2])].replace("", np.nan).isna().any(axis=1),
        "an empty cell where the run is named",
    )
    _refuse(runs.duplicated(list(Run._fields)), "a run that is already listed")
    for metric in filter(runs.__contains__, _SCORES):
        # Means would pass over the gap. A phase that has no such score leaves it empty in all its rows.
        scored = runs[metric].notna() & (runs["status"] == "ok")
        _refuse(
            (runs["status"] == "ok") & ~scored & scored.groupby(runs["variant"]).transform("any"),
            f"status ok but no {metric}",
        )
    return runs.astype({"seed": int}).reset_index(drop=True)


def _column(name: str, cells: pd.Series, separator: str) -> pd.Series:
    if name not in _NUMBERS:  # a column that the user added is kept as it is
        return cells.str.lower() if name in _NAMES else cells

    def number(line: object, cell: str) -> float:
        try:
            return float((cell if separator == "," else cell.replace(",", ".")) or "nan")
        except ValueError:
            raise ValueError(f"line {line} has {cell!r} for {name}, which is not a number") from None

    return pd.Series([number(line, cell) for line, cell in cells.items()], cells.index, dtype=float)


def _refuse(bad: pd.Series, what: str) -> None:
    if bad.any():
        raise ValueError(f"line {bad.idxmax()} has {what}")
