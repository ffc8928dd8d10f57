"""The arena: `stam_auto`, untuned, against tuned AdamW and Optax's rivals."""

import statistics
from collections.abc import Iterator, Sequence
from functools import partial

from stam_bench.experiments.arena_tasks import TASKS, Entry
from stam_bench.experiments.experiment import Experiment, Inputs
from stam_bench.experiments.families import ADAMW, FAMILIES
from stam_bench.optimizers.auto_variants import ABLATIONS, AUTO, CEILINGS, LOSSES
from stam_bench.optimizers.registry import OPTIMIZERS
from stam_bench.running.lanes import one_lane
from stam_bench.running.tuning import Family, Score, search
from stam_bench.runs import Known, Run, on_seeds, untuned
from stam_tasks.task import Task

LEVEL = 1.02
"""A loss up to this multiple of tuned AdamW's counts as being as good."""


def twice(task: str) -> str:
    return f"{task}-twice"


def scorer(known: Known) -> Score:
    def score(run: Run) -> float | None:
        stream = run.variant in TASKS and TASKS[run.variant].stream
        return known[run]["online_loss" if stream else "final_loss"] if run in known else None

    return score


def single_setting(family: Family, tasks: Sequence[str], seeds: int, score: Score) -> Run | None:
    """The cell of the first grid that is level with tuned AdamW on most tasks, and then closest to it."""
    tuned = [search(ADAMW, task, seeds, score).best for task in tasks]
    cells = list(zip(*(family.first_grid(task) for task in tasks), strict=True))
    if not cells or None in tuned or any(score(run) is None for runs in cells for run in runs):
        return None

    def ratios(runs: Sequence[Run]) -> list[float]:
        return [(score(run) or 0) / (score(best) or 1) for run, best in zip(runs, tuned, strict=True) if best]

    return min(cells, key=lambda runs: shortfall(ratios(runs)))[0]


def shortfall(ratios: Sequence[float]) -> tuple[int, float]:
    """On how many tasks a setting is behind tuned AdamW, and then by how much on the median one."""
    return sum(not ratio <= LEVEL for ratio in ratios), statistics.median(ratios)


def _plan(arena: Experiment, variants: Sequence[str], names: Sequence[str], seeds: int, known: Known) -> Iterator[Run]:
    score, tasks = scorer(known), [variant for variant in variants if variant in TASKS]
    families = families_of(names)
    for task in tasks:
        for family in families:
            yield from search(family, task, seeds, score).wanted
        if ADAMW in families and twice(task) in variants:
            yield from search(ADAMW, twice(task), seeds, score).wanted
        for name in names:
            if not OPTIMIZERS[name].has_rate:
                yield from on_seeds(untuned(task, name), seeds)
    for family in families:
        if cell := single_setting(family, tasks, seeds, score):
            yield from (run for task in tasks for run in on_seeds(cell._replace(variant=task), seeds))


def families_of(names: Sequence[str]) -> list[Family]:
    """An optimizer that is not one of the rivals is tuned by the same search, at a constant rate."""
    rivals = {name: family for family in FAMILIES for name in family.names}
    tunable = [name for name in names if name in OPTIMIZERS and OPTIMIZERS[name].has_rate]
    return list(dict.fromkeys(rivals.get(name) or Family(OPTIMIZERS[name].label, (name,), 1e-3) for name in tunable))


def _build(entry: Entry, multiple: int, inputs: Inputs) -> Task:
    return entry.build(multiple * inputs.size(entry.steps, entry.steps // 10), inputs)


ARENA = Experiment(
    "arena",
    "stam_auto, untuned, against tuned rivals",
    "download, 43 MB",
    "1 h",
    {name: partial(_build, entry, 1) for name, entry in TASKS.items()}
    | {twice(name): partial(_build, entry, 2) for name, entry in TASKS.items() if not entry.stream},
    (*AUTO, *CEILINGS, *LOSSES, *ABLATIONS, *(name for family in FAMILIES for name in family.names)),
    grid={},
    seeds=3,
    metric=None,
    plan=_plan,
    lanes=one_lane,
    follows_revisions=True,
)
