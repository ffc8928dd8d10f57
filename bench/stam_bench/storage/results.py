"""Reading stored results. docs/bench.md describes the format."""

import dataclasses
import functools
import json
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from stam_bench.errors import BenchError
from stam_bench.runs import Run
from stam_bench.storage.runs_file import empty_runs, read_runs
from stam_bench.storage.settings import Settings

FORMAT_VERSION = 1
RUNS_FILE, SETTINGS_FILE = "runs.csv", "settings.json"


@dataclasses.dataclass(frozen=True)
class Results:
    """One experiment's stored runs, and the settings that made them."""

    folder: Path
    settings: Settings
    runs: pd.DataFrame
    """A row per run."""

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
        """Those that have their data, or runs from when they had it."""
        return [variant for variant in self.settings["variants"] if variant not in self.lacking]

    @property
    def lacking(self) -> list[str]:
        return [variant for variant in self.gaps if not (self.runs["variant"] == variant).any()]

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

    @functools.cached_property
    def planned(self) -> set[Run] | None:
        """The runs that the latest search wanted, if it recorded them."""
        plan = self.settings.get("plan")
        return None if plan is None else {Run(*json.loads(run)) for run in plan["runs"]}

    @property
    def is_unfinished(self) -> bool:
        """Whether the latest search was cut short, or some of its runs have gone since."""
        return self.planned is not None and not (
            self.settings["plan"]["ended"] and self.planned <= set(runs_of(self.runs))
        )

    @functools.cached_property
    def traced(self) -> Results:
        """Without the trained runs whose curves have been deleted."""
        if "distance" not in self.runs or not self.settings["variants"]:
            return self
        kept = [not run.is_scored or curves_path(self.folder, run).exists() for run in runs_of(self.runs)]
        return dataclasses.replace(self, runs=self.runs[np.array(kept, bool)])

    def curves(self, rows: pd.DataFrame, name: str) -> np.ndarray:
        """One curve of each of these rows, stacked."""
        curves = []
        for run in runs_of(rows):
            path = curves_path(self.folder, run)
            try:
                with np.load(path, allow_pickle=False) as stored:
                    curves.append(stored[name])
            except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
                raise BenchError(f"{path} is damaged ({error}). Delete it, and run {self.name} again.") from None
        return np.stack(curves)


def curves_path(folder: Path, run: Run) -> Path:
    return folder / "curves" / ("_".join(str(part) for part in run if part is not None) + ".npz")


def runs_of(rows: pd.DataFrame) -> list[Run]:
    return [
        Run(variant, optimizer, int(seed), float(rate), float(decay), *(None if math.isnan(b) else b for b in betas))
        for variant, optimizer, seed, rate, decay, *betas in rows[list(Run._fields)].itertuples(index=False)
    ]


def scores_by_run(rows: pd.DataFrame) -> dict[Run, Mapping[str, float]]:
    return dict(zip(runs_of(rows), cast(list[Mapping[str, float]], rows.to_dict("records")), strict=True))


def load_all(directory: Path) -> dict[str, Results]:
    return {
        path.parent.name: load(path.parent)
        for path in sorted(directory.glob(f"*/{SETTINGS_FILE}"))
        if (path.parent / RUNS_FILE).exists()
    }


def load(folder: Path) -> Results:
    path = folder / RUNS_FILE
    return Results(folder, _read_settings(folder / SETTINGS_FILE), read_runs(path) if path.exists() else empty_runs())


def _read_settings(path: Path) -> Settings:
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
