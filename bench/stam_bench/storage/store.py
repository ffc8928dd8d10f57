"""Writing results as runs finish, so that an interruption loses only what was in flight."""

import contextlib
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
from jaxtyping import PyTree

from stam_bench.errors import BenchError
from stam_bench.optimizers.contestant import Contestant
from stam_bench.runs import Finished, Run
from stam_bench.storage import provenance, results
from stam_bench.storage.results import FORMAT_VERSION, RUNS_FILE, SETTINGS_FILE
from stam_bench.storage.runs_file import empty_runs
from stam_bench.storage.settings import Settings

_BEFORE_REVISIONS = "0.1.0"


def write_whole(path: Path, content: str | bytes) -> None:
    """Readers see the old file or the new one, never part of either."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_bytes(content.encode() if isinstance(content, str) else content)
    partial.replace(path)


def write_table(folder: Path, runs: pd.DataFrame) -> None:
    write_whole(folder / RUNS_FILE, runs.to_csv(index=False, lineterminator="\n"))


def write_settings(folder: Path, settings: Mapping[str, PyTree]) -> None:
    write_whole(
        folder / SETTINGS_FILE,
        json.dumps({"format_version": FORMAT_VERSION} | dict(settings), indent=2) + "\n",
    )


def size_label(quick: bool) -> str:
    return "quick" if quick else "full"


class Store:
    """One experiment's folder. More seeds or optimizers add rows; any other change of settings is refused."""

    def __init__(self, folder: Path, protocol: Mapping[str, PyTree]) -> None:
        self._folder = folder
        protocol = json.loads(json.dumps(protocol))  # as it will read back
        self._settings: Settings = {"variants": []} | dict(protocol) | {"tasks": {}, "gaps": {}, "environments": []}
        runs = traced = empty_runs()
        if (folder / RUNS_FILE).exists():
            stored = results.load(folder)
            if len(stored.runs):
                self._require_same(stored.settings, protocol)
                self._settings, runs, traced = stored.settings, stored.runs, stored.traced.runs
        self._listed = set(results.runs_of(runs))
        self.done = results.scores_by_run(traced)
        self._columns: list[str] = list(runs.columns)
        write_settings(folder, self._settings)
        write_table(folder, runs)

    @classmethod
    @contextlib.contextmanager
    def open(cls, folder: Path, protocol: Mapping[str, PyTree]) -> Iterator[Store]:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise BenchError(
                f"Another stam-bench is writing to {folder}. Wait for it, or choose another --out."
            ) from None
        with lock:
            yield cls(folder, protocol)

    def record_task(self, variant: str, task: PyTree) -> None:
        self._settings["gaps"].pop(variant, None)
        if variant not in self._settings["variants"]:
            self._settings["variants"].append(variant)
        self._record("tasks", variant, provenance.describe(task), any(run.variant == variant for run in self._listed))

    def record_optimizer(self, name: str, contestant: Contestant) -> None:
        used = any(run.optimizer == name for run in self._listed)
        description = provenance.describe_factory(contestant.build)
        if contestant.identity or "identity" in self._settings.get("optimizers", {}).get(name, {}):
            description = {"identity": contestant.identity}
        self._record("optimizers", name, description, used)

    @property
    def revised(self) -> list[str]:
        """The optimizers whose revision is on record."""
        return list(self._settings.get("revisions", {}))

    def record_revision(self, name: str, revision: str) -> None:
        """The runs of other code stay, as NAME@REVISION, and get their name back if that code returns."""
        earlier = self._settings.get("revisions", {}).get(name, _BEFORE_REVISIONS)
        if earlier != revision:
            self._rename(name, f"{name}@{earlier}")
        self._record("revisions", name, revision, used=False)
        self._rename(f"{name}@{revision}", name)

    def _rename(self, old: str, new: str) -> None:
        renamed = {run: run._replace(optimizer=new) for run in self._listed if run.optimizer == old}
        if not renamed:
            return
        # Copied first and removed last, so that the table never lists a run without its curves.
        paths = {results.curves_path(self._folder, run): run for run in renamed}
        for path in filter(Path.exists, paths):
            write_whole(results.curves_path(self._folder, renamed[paths[path]]), path.read_bytes())
        write_table(self._folder, results.load(self._folder).runs.replace({"optimizer": {old: new}}))
        for path in paths:
            path.unlink(missing_ok=True)
        self._listed = {renamed.get(run, run) for run in self._listed}
        self.done = {renamed.get(run, run): scores for run, scores in self.done.items()}

    def record_about(self, about: Mapping[str, PyTree]) -> None:
        for key, value in about.items():
            # Labels of optimizers that ran earlier stay.
            earlier = self._settings.get("about", {}).get(key)
            self._record("about", key, (earlier or {}) | value if isinstance(value, dict) else value, used=False)

    def record_plan(self, runs: Iterable[Run], ended: bool) -> None:
        self._settings["plan"] = {"ended": ended, "runs": list(map(json.dumps, runs))}
        write_settings(self._folder, self._settings)

    def record_gap(self, variant: str, reason: str) -> None:
        self._record("gaps", variant, reason, used=False)

    def add(self, finished: Finished, environment: Mapping[str, PyTree]) -> None:
        if environment not in self._settings["environments"]:
            self._settings["environments"].append(environment)
            write_settings(self._folder, self._settings)
        # Curves go first: a row, once there, promises them.
        for run, outcome in finished:
            if outcome.curves and run.is_scored:
                archive = io.BytesIO()
                np.savez(archive, allow_pickle=False, **outcome.curves)
                write_whole(results.curves_path(self._folder, run), archive.getvalue())
        size = size_label(self._settings["quick"])
        rows = pd.DataFrame(
            {
                **run._asdict(),
                **outcome.scores,
                "size": size,
                "status": "diverged" if outcome.diverged else "ok",
            }
            for run, outcome in finished
        )
        # Appending will not do for new columns, or for a run that is repeated because its curves were deleted.
        added = [str(column) for column in rows if column not in self._columns]
        repeated = self._listed.intersection(run for run, _ in finished)
        if added or repeated:
            self._columns = [*(column for column in self._columns if column != "status"), *added, "status"]
            stored = results.load(self._folder).runs
            kept = np.array([run not in repeated for run in results.runs_of(stored)], bool)
            write_table(self._folder, stored[kept].reindex(columns=self._columns))
        with (self._folder / RUNS_FILE).open("a", encoding="utf-8", newline="") as file:
            file.write(rows.reindex(columns=self._columns).to_csv(header=False, index=False, lineterminator="\n"))
        self._listed.update(run for run, _ in finished)
        self.done.update((run, outcome.scores) for run, outcome in finished)

    def _record(self, kind: str, name: str, description: PyTree, used: bool) -> None:
        recorded = self._settings.setdefault(kind, {})
        if used and name in recorded:
            self._require_same(recorded[name], description, f" for {name}")
        recorded[name] = description
        write_settings(self._folder, self._settings)

    def _require_same(self, stored: Mapping[str, PyTree], wanted: Mapping[str, PyTree], whose: str = "") -> None:
        for key, value in wanted.items():
            if stored.get(key) != value:
                is_digest = re.search("[0-9a-f]{64}", str(value))
                change = "has changed" if is_digest else f"is {stored.get(key)} there, and {value} now"
                raise BenchError(
                    f"{self._folder} holds runs with other settings{whose}: {key} {change}. "
                    "They are left as they are; choose another --out."
                )
