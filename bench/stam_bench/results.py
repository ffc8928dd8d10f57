"""Reading stored results. docs/bench.md describes the format."""

import dataclasses
import io
import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stam_bench.errors import BenchError
from stam_bench.runs import Run, worst_score

FORMAT_VERSION = 1
RUNS_FILE, SETTINGS_FILE = "runs.csv", "settings.json"
TEXT_COLUMNS = ("variant", "optimizer", "size", "status")
_STATUSES = ("ok", "diverged")
_SCORES = ("final_loss", "final_accuracy", "online_loss", "recovery_steps")


@dataclasses.dataclass(frozen=True)
class Results:
    """One experiment's stored runs, and the settings that made them."""

    folder: Path
    settings: dict[str, Any]
    runs: Any
    """A pandas table with a row per run."""

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def quick(self) -> bool:
        return self.settings["quick"]

    @property
    def metric(self) -> str:
        """What the optimizers of a scored experiment are ranked by."""
        return self.settings["metric"]

    @property
    def variants(self) -> list[str]:
        """Those that have their data."""
        return [variant for variant in self.settings["variants"] if variant not in self.gaps]

    @property
    def gaps(self) -> dict[str, str]:
        """Why each variant that could not run did not."""
        return self.settings["gaps"]

    @property
    def notes(self) -> list[str]:
        """How the data differs from the canonical sets."""
        notes = (task.get("examples", {}).get("note") for task in self.settings["tasks"].values())
        return list(dict.fromkeys(note for note in notes if note))

    @property
    def settings_per_variant(self) -> int:
        return math.prod(map(len, self.settings["grid"].values()))

    def curves(self, rows: Any, name: str) -> np.ndarray:
        """One curve of each of these rows, stacked."""
        curves = []
        for run in runs_of(rows):
            path = curves_path(self.folder, run)
            try:
                with np.load(path, allow_pickle=False) as stored:
                    curves.append(stored[name])
            except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
                raise BenchError(
                    f"{path} is missing or damaged ({error}). Delete its row from {RUNS_FILE}, and run it again."
                ) from None
        return np.stack(curves)


def curves_path(folder: Path, run: Run) -> Path:
    return folder / "curves" / ("_".join(str(part) for part in run if part is not None) + ".npz")


def runs_of(rows: Any) -> list[Run]:
    return [
        Run(variant, optimizer, int(seed), float(rate), float(decay), None if math.isnan(b1) else float(b1))
        for variant, optimizer, seed, rate, decay, b1 in rows[list(Run._fields)].itertuples(index=False)
    ]


def load_all(directory: Path) -> dict[str, Results]:
    return {
        path.parent.name: load(path.parent)
        for path in sorted(directory.glob(f"*/{SETTINGS_FILE}"))
        if (path.parent / RUNS_FILE).exists()
    }


def load(folder: Path) -> Results:
    path = folder / RUNS_FILE
    return Results(folder, _read_settings(folder / SETTINGS_FILE), _read_runs(path) if path.exists() else empty_runs())


def empty_runs() -> Any:
    return pd.DataFrame(columns=[*Run._fields, "final_loss", "size", "status"])


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(path.read_text(encoding="utf-8-sig"))
        version = settings["format_version"]
        if version != FORMAT_VERSION:
            raise BenchError(
                f"{path} has format version {version}; this release reads {FORMAT_VERSION}. Upgrade stam-jax."
            )
        if missing := {"quick", "grid", "variants", "tasks", "gaps", "metric", "environments"} - set(settings):
            raise KeyError(*sorted(missing))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BenchError(f"{path} is missing or damaged ({error!r}), so the runs beside it cannot be used.") from None
    return settings


def _read_runs(path: Path) -> Any:
    try:
        runs = _parse(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BenchError(f"{path} cannot be used: {str(error).strip()}.") from None
    diverged = runs["status"] == "diverged"
    for metric in set(_SCORES) & set(runs):
        runs.loc[diverged, metric] = worst_score(metric)
    return runs


def _parse(text: str) -> Any:
    """The table, also as a spreadsheet saves it: any separator or case, a title, empty rows, decimal commas."""
    lines = text.splitlines()
    header = next((number for number, line in enumerate(lines) if "learning_rate" in line.lower()), None)
    if header is None:
        raise ValueError("it has no header with the column learning_rate")
    separator = max(",;\t|", key=lines[header].count)
    # The status comes last, so a row that a crash cut short is known by lacking both that and its line end.
    torn = not text.endswith("\n") and not any(word in lines[-1].lower() for word in (*_STATUSES, "status"))
    body = io.StringIO("\n".join(lines[header : -1 if torn else None]))
    cells: Any = pd.read_csv(
        body,
        sep=separator,
        dtype=str,
        keep_default_na=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        header=None,
    )
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    cells.index += header + 1  # line numbers
    cells = cells.set_axis(cells.iloc[0].str.lower().tolist(), axis=1).iloc[1:]
    cells = cells.loc[(cells != "").any(axis=1), cells.columns != ""]
    if missing := set(empty_runs()) - set(cells):
        raise ValueError(f"it lacks the columns {', '.join(sorted(missing))}")
    if cells.columns.has_duplicates:
        raise ValueError(f"it has two columns named {cells.columns[cells.columns.duplicated()][0]}")

    runs = pd.DataFrame({name: _column(name, cells[name], separator) for name in cells})
    _refuse(~runs["status"].isin(_STATUSES), "a status other than ok or diverged")
    _refuse(
        runs[list(Run._fields[:-1])].replace("", np.nan).isna().any(axis=1),
        "an empty cell where the run is named",
    )
    _refuse(runs.duplicated(list(Run._fields)), "a run that is already listed")
    for metric in filter(runs.__contains__, _SCORES):
        # Means would pass over the gap. A phase that has no such score leaves it empty in all its rows.
        scored = runs[metric].notna()
        _refuse(
            (runs["status"] == "ok") & ~scored & scored.groupby(runs["variant"]).transform("any"),
            f"status ok but no {metric}",
        )
    return runs.astype({"seed": int}).reset_index(drop=True)


def _column(name: str, cells: Any, separator: str) -> Any:
    if name in TEXT_COLUMNS:
        return cells.str.lower()

    def number(line: int, cell: str) -> float:
        try:
            return float((cell if separator == "," else cell.replace(",", ".")) or "nan")
        except ValueError:
            raise ValueError(f"line {line} has {cell!r} for {name}, which is not a number") from None

    return pd.Series([number(line, cell) for line, cell in cells.items()], cells.index, dtype=float)


def _refuse(bad: Any, what: str) -> None:
    if bad.any():
        raise ValueError(f"line {bad.idxmax()} has {what}")
