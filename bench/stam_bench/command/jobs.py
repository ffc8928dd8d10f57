"""What each command does, apart from parsing its arguments."""

import contextlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from stam_bench.analysis import aggregate, published
from stam_bench.analysis.findings import analyse
from stam_bench.analysis.table import Table
from stam_bench.command.terminal import make_console, show_findings, show_table
from stam_bench.errors import BenchError, chosen
from stam_bench.experiments import AGGREGATE, EXPERIMENTS, GROUPS, expand
from stam_bench.experiments.experiment import Experiment, Inputs
from stam_bench.experiments.population import FIRST_TASKS, POPULATION, population
from stam_bench.optimizers.baselines import CONTESTANTS
from stam_bench.optimizers.registry import OPTIMIZERS, PAPER_SEVEN
from stam_bench.report.page import write_report
from stam_bench.running import cluster
from stam_bench.running.session import Request, carry_out
from stam_bench.storage import provenance
from stam_bench.storage.results import load_all
from stam_bench.storage.store import size_label, write_settings, write_table, write_whole
from stam_tasks.population import kind_of


def main_job(out: Path) -> None:
    optimizers = (*PAPER_SEVEN, "adamw", "lion")
    requests = [(FIRST_TASKS, Request(out))] + [
        (EXPERIMENTS[name], Request(out, Inputs(), optimizers, published.SEEDS[name]))
        for name in ("phase5", "phase9", "phase10")
    ]
    # These two are so close that three seeds can rank them either way, so their verdict gets the full count.
    carry_out_and_report(out, False, [*requests, (EXPERIMENTS["phase9"], Request(out, Inputs(), ("stam", "adamw")))])


class Choices(NamedTuple):
    """The options of `run`, as they were typed."""

    optimizers: str | None
    seeds: int | None
    only: str | None
    draw: int | None
    tasks: int | None


def run(names: Sequence[str], out: Path, inputs: Inputs, choices: Choices, scheduler: str | None) -> None:
    if inputs.data_dir is not None and not inputs.data_dir.is_dir():
        raise BenchError(f"--data-dir must be a folder, and {inputs.data_dir} is not one.")
    wanted = expand(names)
    if POPULATION not in wanted and (choices.draw, choices.tasks) != (None, None):
        raise BenchError(f"--draw and --tasks choose the tasks of {POPULATION}, which is not among the experiments.")
    known = EXPERIMENTS | {POPULATION: population(choices.draw or 0, choices.tasks, inputs.quick)}
    entrants = CONTESTANTS if wanted == [POPULATION] else OPTIMIZERS
    named = None if choices.optimizers is None else chosen(choices.optimizers, entrants, "optimizer")
    requests = [
        (known[name], Request(out, inputs, named, choices.seeds, _variants(known[name], choices.only)))
        for name in wanted
        if name != AGGREGATE
    ]
    carry_out_and_report(out, inputs.quick, requests, scheduler, AGGREGATE in wanted)


def _variants(experiment: Experiment, only: str | None) -> tuple[str, ...] | None:
    if only is None:
        return None
    kinds = {variant: kind_of(variant) if experiment.bouts else variant for variant in experiment.variants}
    listed = ", ".join(dict.fromkeys(kinds.values()))
    if experiment.bouts:
        listed += f", or a task such as {list(kinds)[-1]}. Only the first {len(kinds)} are drawn; --tasks draws more"
    asked = chosen(only, {*kinds.values(), *kinds}, f"task in {experiment.name} named", listed)
    return tuple(variant for variant, kind in kinds.items() if variant in asked or kind in asked)


def carry_out_and_report(
    out: Path,
    quick: bool,
    requests: Sequence[tuple[Experiment, Request]],
    scheduler: str | None = None,
    with_aggregate: bool = False,
) -> None:
    names = [experiment.name for experiment, _ in requests] + [AGGREGATE] * with_aggregate
    for results in load_all(out).values():
        if results.quick != quick and len(results.runs):
            raise BenchError(
                f"{out} holds {size_label(results.quick)} results, which must not mix with "
                f"{size_label(quick)} ones. They are left as they are; choose another --out."
            )
    console, gaps = make_console(stderr=True), {}
    try:
        with contextlib.nullcontext() if scheduler is None else cluster.connect(scheduler) as workers:
            for experiment, request in requests:
                for reason in carry_out(experiment, request, workers, console).values():
                    gaps[f"{experiment.name}: {reason}"] = None
    except KeyboardInterrupt:
        console.print(f"Interrupted. Finished runs are in {out}, and the same command resumes.", soft_wrap=True)
        raise
    problems = ["Some data could not be had, and the report marks the gap.", *gaps] if gaps else []
    stored = load_all(out)
    if AGGREGATE in names and not aggregate.scored(stored):
        problems.append(f"{AGGREGATE} sums up the scored phases, and {out} holds none. Run some first, or run all.")
    if stored:
        report(out, names)
    if problems:
        raise BenchError("\n".join(problems))


def _store_aggregate(out: Path) -> None:
    stored = load_all(out)
    if not (phases := aggregate.scored(stored)):
        return
    runs = pd.concat(phase.runs.assign(variant=phase.name + "/" + phase.runs["variant"]) for phase in phases)
    settings = {"experiment": AGGREGATE, "quick": phases[0].quick, "variants": [], "grid": {}, "metric": None}
    write_settings(out / AGGREGATE, settings | {"tasks": {}, "gaps": {}, "environments": [provenance.environment()]})
    write_table(out / AGGREGATE, runs[[*runs.columns.drop("status"), "status"]])
    summary = aggregate.summary(stored).assign(size=size_label(phases[0].quick))
    write_whole(out / AGGREGATE / "summary.csv", summary.to_csv(index=False, lineterminator="\n"))


def report(directory: Path, shown: Collection[str] | None = None) -> None:
    if AGGREGATE in (shown or ()) or (directory / AGGREGATE).exists():
        _store_aggregate(directory)
    findings, console = analyse(directory), make_console()
    show_findings(findings, findings.stored if shown is None else shown, console)
    console.print(f"Report: {write_report(directory, findings)}", soft_wrap=True)


def list_experiments() -> None:
    rows = [
        {"Name": e.name, "What": e.title, "Data": e.data, "Seeds": str(e.seeds), "On two cores": e.cost}
        for e in EXPERIMENTS.values()
    ]
    rows.insert(
        list(EXPERIMENTS).index("phase10") + 1,
        {"Name": AGGREGATE, "What": "Sums up the stored phases", "On two cores": "2 s"},
    )
    notes = ["all: the sixteen phases, beta and drift.", f"poster: {', '.join(GROUPS['poster'])}."]
    note = "\n".join([*notes, f"Optimizers: {', '.join(OPTIMIZERS)}."])
    show_table(Table("", rows, note), make_console(), justify="left")
