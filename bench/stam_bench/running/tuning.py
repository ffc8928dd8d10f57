"""Searches for the best setting, which give every optimizer the same budget."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from stam_bench.runs import Known, Run, on_seeds

B1S = (0.1, 0.5, 0.8, 0.9, 0.95, 0.98)
_FIRST_B1S, _FINALISTS = (0.5, 0.9), 3
_RUNGS_PER_DECADE, _LOWEST_RUNG, _HIGHEST_RUNG = 4, -36, 20

Score = Callable[[Run], float | None]
"""A run's loss, or `None` if it has not been run."""


def score_in(known: Known, metric: str) -> Score:
    return lambda run: known[run][metric] if run in known else None


def rate_of(rung: int) -> float:
    """Rates lie on one ladder, so that searches which start apart still meet."""
    return float(f"{10 ** (rung / _RUNGS_PER_DECADE):.3g}")


def rung_of(rate: float) -> int:
    return round(math.log10(rate) * _RUNGS_PER_DECADE)


class Family(NamedTuple):
    """An optimizer under each of its schedules, and the lowest of the four rates that its search starts from."""

    label: str
    names: tuple[str, ...]
    lowest_rate: float

    def first_grid(self, variant: str) -> list[Run]:
        rates = [rate_of(rung_of(self.lowest_rate) + 2 * index) for index in range(4)]
        cells = itertools.product(self.names, rates, _FIRST_B1S)
        return [Run(variant, name, 0, rate, b1=b1) for name, rate, b1 in cells]


class Search(NamedTuple):
    wanted: list[Run]
    best: Run | None = None
    """On the first of its seeds; `None` until all that is wanted has been run."""


def climb(
    first: Sequence[Run], around: Callable[[Run], Iterable[Sequence[Run]]], score: Score, budget: float = math.inf
) -> tuple[list[Run], list[Run] | None]:
    """The runs that a local search wants, as far as `score` can tell, and their ranking once it has ended.

    `around` gives groups of settings near the best so far. The first group that holds anything new is tried next.
    """
    wanted = list(first)
    while all(score(run) is not None for run in wanted):
        ranked = sorted(wanted, key=lambda run: (score(run), run.learning_rate))
        fresh = ([run for run in group if run not in wanted] for group in around(ranked[0]))
        if len(wanted) >= budget or not (group := next(filter(None, fresh), None)):
            return wanted, ranked
        wanted += group
    return wanted, None


def other_rates(run: Run, rungs: Iterable[int]) -> list[Run]:
    """The same setting, these many quarter-decades away."""
    reached = (rung_of(run.learning_rate) + rung for rung in rungs)
    return [run._replace(learning_rate=rate_of(rung)) for rung in reached if _LOWEST_RUNG <= rung <= _HIGHEST_RUNG]


def play_off(wanted: list[Run], ranked: list[Run] | None, seeds: int, score: Score) -> Search:
    """The best few of a climb run on `seeds` seeds in all, and the lowest mean wins."""
    if ranked is None:
        return Search(wanted)
    finalists = [on_seeds(run, seeds) for run in ranked[:_FINALISTS]]
    wanted = list(dict.fromkeys(itertools.chain(wanted, *finalists)))
    if None in map(score, wanted):
        return Search(wanted)
    return Search(wanted, min(finalists, key=lambda runs: sum(score(run) or 0.0 for run in runs))[0])


def search(family: Family, variant: str, seeds: int, score: Score) -> Search:
    """The arena's search. On seed 0, the first grid grows around its best cell until that beats all its neighbours."""
    return play_off(*climb(family.first_grid(variant), lambda run: [_neighbours(run, family)], score), seeds, score)


def _neighbours(run: Run, family: Family) -> list[Run]:
    place = B1S.index(run.b1)
    around = [
        *other_rates(run, range(-2, 3)),
        *(run._replace(b1=b1) for b1 in B1S[max(place - 1, 0) : place + 2]),
        *(run._replace(optimizer=name) for name in family.names),
    ]
    return [other for other in around if other != run]


def grown_rates(names: Sequence[str], loss: Callable[[str, float], float | None], untrained: float) -> list[float]:
    """One grid of half-decades for all these optimizers, as far as `loss` can tell how it grows.

    It grows by a decade at an edge where one of them is at its best and still gaining,
    and downwards if one does only harm.
    """
    low, high = rung_of(1e-4), rung_of(1)
    while True:
        rates = [rate_of(rung) for rung in range(low, high + 1, 2)]
        curves = [[own for rate in rates if (own := loss(name, rate)) is not None] for name in names]
        if any(len(curve) < len(rates) for curve in curves):
            return rates
        lower = low > _LOWEST_RUNG and any(
            _gains_at_start(curve, untrained) or min(curve) > untrained for curve in curves
        )
        higher = high < _HIGHEST_RUNG and any(_gains_at_start(curve[::-1], untrained) for curve in curves)
        if not (lower or higher):
            return rates
        low, high = low - _RUNGS_PER_DECADE * lower, high + _RUNGS_PER_DECADE * higher


def _gains_at_start(losses: Sequence[float], untrained: float) -> bool:
    """On a plateau, as SPS has at high rates, the best may lie at the edge by rounding alone."""
    return losses[0] == min(losses) and losses[1] - losses[0] > 1e-3 * min(abs(untrained - losses[0]), abs(losses[0]))
