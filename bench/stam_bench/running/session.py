"""Carrying out an experiment: load its tasks, run what is not stored yet, store it as it finishes."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from stam_bench.experiments.experiment import QUICK_SEEDS, Experiment, Inputs
from stam_bench.running.cluster import Cluster
from stam_bench.running.lanes import Lanes
from stam_bench.running.work import Here, pieces
from stam_bench.runs import Run
from stam_bench.storage import provenance
from stam_bench.storage.store import Store
from stam_tasks.data.files import DataError


class Request(NamedTuple):
    """What the user asked for; `None` leaves the choice to each experiment."""

    out: Path
    inputs: Inputs = Inputs()
    optimizers: tuple[str, ...] | None = None
    seeds: int | None = None


def protocol(experiment: Experiment, quick: bool) -> dict[str, Any]:
    """The settings that all runs in one folder share, besides their tasks."""
    return {
        "experiment": experiment.name,
        "quick": quick,
        "variants": list(experiment.variants),
        "grid": dict(experiment.grid),
        "metric": experiment.metric,
        "numerics": provenance.numerics(),
    }


def carry_out(experiment: Experiment, request: Request, workers: Here | Cluster, console: Console) -> dict[str, str]:
    """Run an experiment to its end. Returns why each variant that lacked its data could not run."""
    quick = request.inputs.quick
    seeds = request.seeds or (min(experiment.seeds, QUICK_SEEDS) if quick else experiment.seeds)
    names = request.optimizers or experiment.optimizers
    with (
        Store.open(request.out / experiment.name, protocol(experiment, quick)) as store,
        _progress(console) as progress,
    ):

        def wanted(variants: Iterable[str]) -> list[Run]:
            return list(dict.fromkeys(experiment.plan(experiment, list(variants), names, seeds, store.done)))

        for name in dict.fromkeys(run.optimizer for run in wanted(experiment.variants)):
            store.record_optimizer(name, experiment.contestants[name])
        unfinished = {run.variant for run in wanted(experiment.variants) if run not in store.done}
        tasks, gaps = _build_tasks(experiment, request.inputs, store, unfinished)
        store.record_about(experiment.about)
        lanes = functools.cache(lambda variant: Lanes(experiment.lanes(tasks[variant]), workers.devices))

        title = experiment.name + " (quick)" * quick
        bar = progress.add_task(title, visible=False)
        while (runs := wanted(tasks)) and (pending := [run for run in runs if run not in store.done]):
            progress.update(bar, total=len(runs), completed=len(runs) - len(pending), visible=True)
            left = Counter((run.variant, run.optimizer) for run in pending)
            work = (
                piece
                for (variant, name), alike in itertools.groupby(sorted(pending, key=_in_turn(left)), _compiled_for)
                for piece in pieces(
                    experiment.execute, tasks[variant], experiment.contestants[name], alike, lanes(variant)
                )
            )
            for finished, environment in workers.finish(work, functools.partial(progress.advance, bar)):
                store.add(finished, environment)
                left.subtract(_compiled_for(run) for run, _ in finished)
                progress.update(bar, description=f"{title} {finished[0][0].optimizer}")
                # A log cannot redraw a line, so it gets one per optimizer.
                if not console.is_terminal and not left[_compiled_for(finished[0][0])]:
                    console.print(progress.get_renderable())
            progress.update(bar, description=title, completed=len(runs))
    return gaps


def _compiled_for(run: Run) -> tuple[str, str]:
    return run.variant, run.optimizer


def _in_turn(kinds: Iterable[tuple[str, str]]) -> Callable[[Run], int]:
    places = {kind: place for place, kind in enumerate(kinds)}
    return lambda run: places[_compiled_for(run)]


def _build_tasks(
    experiment: Experiment, inputs: Inputs, store: Store, unfinished: Collection[str]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The tasks whose data can be had, and why each of the others that has runs to do cannot."""
    tasks, gaps = {}, {}
    for variant, build in experiment.variants.items():
        try:
            tasks[variant] = build(inputs)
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
