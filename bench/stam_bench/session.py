"""Carrying out an experiment: load its tasks, run what is not stored yet, store it as it finishes."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from stam_bench import provenance
from stam_bench.experiments.experiment import QUICK_SEEDS, Experiment, Inputs
from stam_bench.optimizers import OPTIMIZERS
from stam_bench.store import Store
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


def carry_out(experiment: Experiment, request: Request, console: Console) -> dict[str, str]:
    """Run an experiment to its end. Returns why each variant that lacked its data could not run."""
    quick = request.inputs.quick
    seeds = request.seeds or (min(experiment.seeds, QUICK_SEEDS) if quick else experiment.seeds)
    with Store.open(request.out / experiment.name, protocol(experiment, quick)) as store:
        names = request.optimizers or experiment.optimizers
        for name in names:
            store.record_optimizer(name, OPTIMIZERS[name].build)
        jobs, gaps, total = [], {}, 0
        for variant, build in experiment.variants.items():
            wanted = [experiment.runs(variant, name, seeds) for name in names]
            pending = [left for runs in wanted if (left := [run for run in runs if run not in store.done])]
            try:
                task = build(request.inputs)
            except DataError as error:
                if pending:
                    gaps[variant] = str(error)
                    store.record_gap(variant, str(error))
                continue
            store.record_task(variant, task)
            jobs += [(task, runs) for runs in pending]
            total += sum(map(len, wanted))

        with _progress(console) as progress:
            title = experiment.name + " (quick)" * quick
            bar = progress.add_task(title, total=total, completed=total - sum(len(runs) for _, runs in jobs))
            for task, runs in jobs:
                progress.update(bar, description=f"{title} {runs[0].optimizer}")
                for finished in experiment.execute(task, runs, functools.partial(progress.advance, bar)):
                    store.add(finished)
                if not console.is_terminal:  # a log cannot redraw a line, so it gets one per optimizer
                    console.print(progress.get_renderable())
            progress.update(bar, description=title, completed=total, visible=bool(total))
    return gaps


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
