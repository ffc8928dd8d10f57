"""Carrying out an experiment: load its tasks, run what is not stored yet, store it as it finishes."""

import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxtyping import PyTree
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from stam_bench.errors import BenchError
from stam_bench.experiments.experiment import QUICK_SEEDS, Experiment, Inputs
from stam_bench.running import cluster
from stam_bench.running.bouts import Bout
from stam_bench.running.lanes import Lanes
from stam_bench.running.processes import local_workers
from stam_bench.running.work import InProcess, Workers, pieces
from stam_bench.runs import Run
from stam_bench.storage import provenance
from stam_bench.storage.results import load_all
from stam_bench.storage.store import Store, size_label
from stam_tasks.data.files import DataError


class Request(NamedTuple):
    """What the user asked for; `None` leaves the choice to each experiment."""

    out: Path
    inputs: Inputs = Inputs()
    optimizers: tuple[str, ...] | None = None
    seeds: int | None = None
    variants: tuple[str, ...] | None = None


def protocol(experiment: Experiment, quick: bool) -> dict[str, object]:
    """The settings that all runs in one folder share, besides their tasks. A draw of tasks may grow."""
    return {
        "experiment": experiment.name,
        "quick": quick,
        **experiment.fixed,
        **({} if experiment.bouts else {"variants": list(experiment.variants)}),
        "grid": dict(experiment.grid),
        "metric": experiment.metric,
        "numerics": provenance.numerics(),
    }


class _Session(NamedTuple):
    experiment: Experiment
    inputs: Inputs
    variants: Sequence[str]
    names: Sequence[str]
    seeds: int
    store: Store
    progress: Progress

    @property
    def title(self) -> str:
        return f"{self.experiment.name} (quick)" if self.inputs.quick else self.experiment.name

    def record_optimizers(self, names: Iterable[str]) -> None:
        # Those that are not asked for are checked too, or the report would pass their old runs off as today's.
        for name in dict.fromkeys([*names, *filter(self.experiment.contestants.__contains__, self.store.revised)]):
            contestant = self.experiment.contestants[name]
            if self.experiment.follows_revisions and contestant.code.startswith("stam"):
                self.store.record_revision(name, provenance.revision(contestant.code))
            else:
                self.store.record_optimizer(name, contestant)

    def log_progress(self) -> None:
        if not self.progress.console.is_terminal:  # a log cannot redraw a line
            self.progress.console.print(self.progress.get_renderable())


def carry_out_all(
    out: Path, quick: bool, requests: Sequence[tuple[Experiment, Request]], scheduler: str | None, console: Console
) -> list[str]:
    """Run experiments into one folder, here or on a cluster. Returns why any data could not be had."""
    for results in load_all(out).values():
        if results.quick != quick and len(results.runs):
            raise BenchError(
                f"{out} holds {size_label(results.quick)} results, which must not mix with "
                f"{size_label(quick)} ones. They are left as they are; choose another --out."
            )
    try:
        with contextlib.nullcontext() if scheduler is None else cluster.connect(scheduler, console.print) as workers:
            gaps = [(own.name, carry_out(own, request, workers, console)) for own, request in requests]
    except KeyboardInterrupt:
        console.print(f"Interrupted. Finished runs are in {out}, and the same command resumes.", soft_wrap=True)
        raise
    return list(dict.fromkeys(f"{name}: {reason}" for name, reasons in gaps for reason in reasons.values()))


def carry_out(experiment: Experiment, request: Request, remote: Workers | None, console: Console) -> dict[str, str]:
    """Run an experiment to its end. Returns why each variant that lacked its data could not run."""
    quick = request.inputs.quick
    seeds = request.seeds or (min(experiment.seeds, QUICK_SEEDS) if quick else experiment.seeds)
    variants, names = request.variants or list(experiment.variants), request.optimizers or experiment.optimizers
    with (
        Store.open(request.out / experiment.name, protocol(experiment, quick)) as store,
        _progress(console) as progress,
    ):
        session = _Session(experiment, request.inputs, variants, names, seeds, store, progress)
        if experiment.bouts is None:
            return _follow_plan(session, remote or InProcess())
        session.record_optimizers(names)
        left = functools.partial(experiment.bouts, experiment, variants, names, seeds)
        while bouts := left(store.done):
            _hold_bouts(session, bouts, remote or local_workers(len(bouts)))
    return {}


def _hold_bouts(session: _Session, bouts: Sequence[Bout], workers: Workers) -> None:
    bar = session.progress.add_task(f"{session.title}, tasks", total=len(bouts))
    slots = {bout.slot.name: bout.slot for bout in bouts}
    for finished, environment in workers.finish(bouts, lambda runs: None):
        run, outcome = finished[0]
        session.store.record_task(run.variant, slots[run.variant].task(int(outcome.scores["attempt"])))
        session.store.add(finished, environment)
        session.progress.advance(bar)
        session.log_progress()
    session.progress.update(bar, visible=session.progress.console.is_terminal)


def _follow_plan(session: _Session, workers: Workers) -> dict[str, str]:
    experiment, store, progress = session.experiment, session.store, session.progress

    def wanted(variants: Iterable[str]) -> list[Run]:
        runs = experiment.plan(experiment, list(variants), session.names, session.seeds, store.done)
        return list(dict.fromkeys(runs))

    session.record_optimizers(run.optimizer for run in wanted(session.variants))
    tasks, gaps = _build_tasks(session, {run.variant for run in wanted(session.variants) if run not in store.done})
    store.record_about(experiment.about)
    lanes = functools.cache(lambda variant: Lanes(experiment.lanes(tasks[variant]), workers.devices))

    bar = progress.add_task(session.title, visible=False)
    while (runs := wanted(tasks)) and (pending := [run for run in runs if run not in store.done]):
        if not experiment.grid:
            store.record_plan(runs, ended=False)
        progress.update(bar, total=len(runs), completed=len(runs) - len(pending), visible=True)
        left = Counter((run.variant, run.optimizer) for run in pending)
        work = (
            piece
            for (variant, name), alike in itertools.groupby(sorted(pending, key=_in_turn(left)), _compiled_for)
            for piece in pieces(experiment.execute, tasks[variant], experiment.contestants[name], alike, lanes(variant))
        )
        for finished, environment in workers.finish(work, functools.partial(progress.advance, bar)):
            store.add(finished, environment)
            left.subtract(_compiled_for(run) for run, _ in finished)
            progress.update(bar, description=f"{session.title} {finished[0][0].optimizer}")
            if not left[_compiled_for(finished[0][0])]:
                session.log_progress()
        progress.update(bar, description=session.title, completed=len(runs))
    if not experiment.grid:
        store.record_plan(runs, ended=True)
    return gaps


def _compiled_for(run: Run) -> tuple[str, str]:
    return run.variant, run.optimizer


def _in_turn(kinds: Iterable[tuple[str, str]]) -> Callable[[Run], int]:
    places = {kind: place for place, kind in enumerate(kinds)}
    return lambda run: places[_compiled_for(run)]


def _build_tasks(session: _Session, unfinished: Collection[str]) -> tuple[dict[str, PyTree], dict[str, str]]:
    """The tasks whose data can be had, and why each of the others that has runs to do cannot."""
    tasks, gaps, store = {}, {}, session.store
    for variant in session.variants:
        try:
            tasks[variant] = session.experiment.variants[variant](session.inputs)
        except DataError as error:
            if variant in unfinished:
                gaps[variant] = str(error)
                store.record_gap(variant, str(error))
        else:
            store.record_task(variant, tasks[variant])
    return tasks, gaps


def _progress(console: Console) -> Progress:
    return Progress(
        TextColumn("{task.description:<32}"),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        speed_estimate_period=300,
        refresh_per_second=2,
    )
