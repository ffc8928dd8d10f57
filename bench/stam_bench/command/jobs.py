"""What each command does, apart from parsing its arguments."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from stam_bench.analysis import aggregate, published
from stam_bench.analysis.table import Table
from stam_bench.errors import BenchError, chosen
from stam_bench.experiments import AGGREGATE, EXPERIMENTS, GROUPS, expand
from stam_bench.experiments.experiment import Experiment, Inputs
from stam_bench.experiments.population import FIRST_TASKS, POPULATION, population
from stam_bench.experiments.session import Request, carry_out_all
from stam_bench.optimizers.baselines import CONTESTANTS
from stam_bench.optimizers.registry import OPTIMIZERS, PAPER_SEVEN
from stam_bench.report.publish import publish
from stam_bench.report.terminal import make_console, show_table
from stam_bench.storage.results import load_all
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
    names = [experiment.name for experiment, _ in requests]
    gaps = carry_out_all(out, quick, requests, scheduler, make_console(stderr=True))
    problems = ["Some data could not be had, and the report marks the gap.", *gaps] if gaps else []
    stored = load_all(out)
    if with_aggregate and not aggregate.scored(stored):
        problems.append(f"{AGGREGATE} sums up the scored phases, and {out} holds none. Run some first, or run all.")
    if stored:
        publish(out, make_console(), [*names, AGGREGATE] if with_aggregate else names)
    if problems:
        raise BenchError("\n".join(problems))


def report(directory: Path) -> None:
    publish(directory, make_console())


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
