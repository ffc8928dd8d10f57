"""The population: `stam_auto`, untuned, on freshly drawn tasks, against AdamW tuned for each of them."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from stam_bench.experiments.experiment import Experiment, Inputs
from stam_bench.optimizers.baselines import ADAMW, CONTESTANTS, PLAIN_ADAM, PLAIN_RATE, TWICE
from stam_bench.running.bouts import Bout, Unlearnable
from stam_bench.running.tuning import Search, climb, other_rates, play_off, score_in
from stam_bench.runs import TUNING_SEED, Known, Run, on_seeds, untuned
from stam_tasks.population import EDITION, Slot, number_of
from stam_tasks.population.kinds import KINDS

POPULATION, SIDE_BY_SIDE = "population", "side-by-side"
USUAL_TASKS, QUICK_TASKS = 150, len(KINDS)

_FIRST_RATES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)
_LINES = {
    "b1": (0.0, 0.5, 0.8, 0.9, 0.95, 0.98),
    "b2": (0.8, 0.95, 0.99, 0.999),
    "weight_decay": (0.0, 0.001, 0.01, 0.1, 1.0, 10.0),
}
_BUDGET, _QUICK_BUDGET, _TUNING_SEEDS, _STEADYING_SEEDS = 64, 20, 3, 6
# Any higher, and an optimizer that learnt nothing could escape being counted as failing.
_LEARNT = 0.6

_SINGLE_RATES = {
    "muon": (1e-3, 3.16e-3, 1e-2, 3.16e-2, 0.1, 0.316),
    "prodigy": (0.1, 0.316, 1.0, 1.78, 3.16, 10.0),
    "schedule_free": (1e-3, 3.16e-3, 1e-2, 3.16e-2, 0.1, 0.316),
}
ONE_SETTING = tuple(_SINGLE_RATES)
_SINGLE_B1S = (0.8, 0.9, 0.95)
_PANEL, _QUICK_PANEL = 60, 4
"""The first tasks of a draw, on which a single setting is chosen."""


_SEARCH = {
    "first_rates": _FIRST_RATES,
    "lines": _LINES,
    "budgets": (_BUDGET, _QUICK_BUDGET),
    "seeds": (_TUNING_SEEDS, _STEADYING_SEEDS),
    "learnt": _LEARNT,
    "single_rates": _SINGLE_RATES,
    "single_b1s": _SINGLE_B1S,
}
"""Stored with the runs, since another search would choose other settings."""


class _Terms(NamedTuple):
    """What the plans of all the tasks share."""

    names: Sequence[str]
    seeds: int
    budget: int
    panel: Sequence[str]
    singles: Mapping[str, Run | None]
    """Each rival's one setting, once the panel has run."""


def _tuned(first: Sequence[Run], budget: int, known: Known) -> Search:
    """Along one hyperparameter at a time, until none gains or the budget is spent."""
    reads, score = CONTESTANTS[first[0].optimizer].reads, score_in(known, "score")

    def around(best: Run) -> list[list[Run]]:
        lines = [[best._replace(**{name: value}) for value in line] for name, line in _LINES.items() if name in reads]
        return [other_rates(best, (-4, -2, 2, 4)), *lines, other_rates(best, (-1, 1))]

    return play_off(*climb(first, around, score, budget), _TUNING_SEEDS, score)


def _steadied(search: Search, budget: int, known: Known) -> Search:
    """A search favours a rate at the edge of stability that was lucky, so lower ones challenge it on more seeds."""
    if search.best is None or budget < _BUDGET:
        return search
    return play_off(search.wanted, other_rates(search.best, (0, -1, -2)), _STEADYING_SEEDS, score_in(known, "score"))


def _first_runs(task: str, name: str) -> list[Run]:
    betas = {beta: value for beta, value in (("b1", 0.9), ("b2", 0.999)) if beta in CONTESTANTS[name].reads}
    return [Run(task, name, TUNING_SEED, rate, **betas) for rate in _FIRST_RATES]


def _single_settings(task: str, name: str) -> list[Run]:
    return [
        Run(task, name, TUNING_SEED, rate, b1=b1) for rate, b1 in itertools.product(_SINGLE_RATES[name], _SINGLE_B1S)
    ]


def _best_single_setting(name: str, panel: Sequence[str], known: Known) -> Run | None:
    """The one with the least geometric mean of its scores. Among them, a failure counts as tenfold at most."""
    tried = [_single_settings(task, name) for task in panel]
    if not all(run in known for runs in tried for run in runs):
        return None
    worst = [10 * min(known[run]["score"] for run in runs) for runs in tried]

    def total(runs: Sequence[Run]) -> float:
        return sum(math.log(min(known[run]["score"], cap, 1e30)) for run, cap in zip(runs, worst, strict=True))

    return min(zip(*tried, strict=True), key=total)[0]


def _plan(slot: Slot, terms: _Terms, known: Known) -> Iterator[Run]:
    task, singles = slot.name, terms.singles

    def scored(run: Run | None) -> list[Run]:
        return on_seeds(run._replace(variant=task, seed=0), terms.seeds) if run else []

    def settled(search: Search) -> list[Run]:
        wanted, best = _steadied(search, terms.budget, known)
        return wanted + scored(best)

    adamw = _tuned(_first_runs(task, ADAMW), terms.budget, known)
    unmoved = on_seeds(adamw.wanted[0]._replace(learning_rate=0.0), _TUNING_SEEDS)
    yield from unmoved + adamw.wanted
    if adamw.best is None or not all(run in known for run in unmoved):
        return
    if not any(run.is_scored for run in known):
        _require_learning([known[run] for run in on_seeds(adamw.best, _TUNING_SEEDS)], [known[run] for run in unmoved])
    yield from settled(adamw)
    for name in terms.names:
        if name == PLAIN_ADAM:
            yield from scored(Run(task, name, 0, PLAIN_RATE))
        elif name in singles:
            yield from scored(singles[name]) or (_single_settings(task, name) if task in terms.panel else [])
        elif not CONTESTANTS[name].has_rate:
            yield from scored(untuned(task, name))
        elif name != ADAMW and not (name == TWICE and slot.kind == "stream"):
            first = [adamw.best._replace(optimizer=name)] if name == TWICE else _first_runs(task, name)
            yield from settled(_tuned(first, terms.budget, known))


def _require_learning(tuned: Sequence[Mapping[str, float]], untrained: Sequence[Mapping[str, float]]) -> None:
    """Tuned AdamW must do clearly better than the start, and than an answer that ignores the data."""
    if not all(math.isfinite(scores["score"]) for scores in tuned):
        raise Unlearnable
    margin = tuned[0]["score"] - tuned[0]["final_loss"]
    if sum(own["score"] for own in tuned) > _LEARNT * sum(min(own["score"], 1 + margin) for own in untrained):
        raise Unlearnable


def _bouts(
    bars: Sequence[str],
    budget: int,
    draw: Experiment,
    variants: Sequence[str],
    names: Sequence[str],
    seeds: int,
    known: Known,
) -> list[Bout]:
    names, slots = list(dict.fromkeys([*bars, *names])), [draw.variants[task](Inputs()) for task in variants]
    size, rivals = _QUICK_PANEL if slots[0].quick else _PANEL, [name for name in names if name in _SINGLE_RATES]
    # Tasks that have served stay on the panel, and those asked for fill it.
    served = [run.variant for run in known if run.optimizer in _SINGLE_RATES and not run.is_scored]
    panel = list(dict.fromkeys([*served, *variants]))[:size]
    slots += [slots[0]._replace(number=number_of(task)) for task in panel if rivals and task not in variants]
    singles = {name: _best_single_setting(name, panel, known) for name in rivals}
    contestants, by_task = {name: draw.contestants[name] for name in names}, defaultdict(dict)
    for run, scores in known.items():
        by_task[run.variant][run] = scores
    terms = _Terms(names, seeds, budget, panel, singles)
    bouts = [Bout(slot, contestants, partial(_plan, slot, terms), by_task[slot.name]) for slot in slots]
    left = [bout for bout in bouts if bout.pending(bout.known)]
    # The panel goes first, so that every other task can do all its runs in one visit.
    return left if all(singles.values()) else [bout for bout in left if bout.slot.name in panel]


def _variants(slots: Iterable[Slot]) -> dict[str, Callable[[Inputs], Slot]]:
    return {slot.name: lambda inputs, slot=slot: slot for slot in slots}


def population(draw: int = 0, tasks: int | None = None, quick: bool = False) -> Experiment:
    count = tasks or (QUICK_TASKS if quick else USUAL_TASKS)
    return Experiment(
        POPULATION,
        "stam_auto, untuned, on freshly drawn tasks",
        "synthetic",
        "30 min",
        _variants(Slot(draw, number, quick) for number in range(count)),
        ("stam_auto", *(() if quick else ("stam_auto_light",)), *ONE_SETTING),
        grid={},
        seeds=3,
        metric=None,
        contestants=CONTESTANTS,
        bouts=partial(_bouts, (ADAMW, TWICE, PLAIN_ADAM), _QUICK_BUDGET if quick else _BUDGET),
        fixed={"draw": draw, "edition": EDITION, "search": _SEARCH},
        follows_revisions=True,
    )


FIRST_TASKS = dataclasses.replace(
    population(),
    variants=_variants(Slot(0, number, quick=True) for number in range(1, 5)),
    name=SIDE_BY_SIDE,
    title="stam_auto, untuned, beside tuned AdamW",
    cost="20 s",
    optimizers=("stam_auto",),
    bouts=partial(_bouts, (ADAMW,), _BUDGET),
)
"""What plain `stam-bench` shows: short tasks 1 to 4 of draw 0. Task 0 has a NaN batch, so it is no plain case."""
