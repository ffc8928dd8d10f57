"""Small tasks of many kinds, drawn from a seed, so that a fresh seed is a test that nothing was fitted to."""

from typing import NamedTuple

import numpy as np

from stam_tasks.population.dice import Dice
from stam_tasks.population.drawn import Drawn
from stam_tasks.population.kinds import KINDS

EDITION = 1
"""Raised whenever a seed comes to draw other tasks, so that stored runs are not taken for theirs."""
_LONGEST_QUICK_RUN = 300


def kind_of(name: str) -> str:
    return name.rpartition("-")[0]


def number_of(name: str) -> int:
    return int(name.rpartition("-")[2])


class Slot(NamedTuple):
    """One place in a draw. The kinds take turns, so the first tasks of a draw are a fair sample of it."""

    draw: int
    number: int
    quick: bool = False

    @property
    def kind(self) -> str:
        return list(KINDS)[self.number % len(KINDS)]

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.number}"

    def task(self, attempt: int) -> Drawn:
        """Each attempt is another task of the same kind."""
        _, draw, shortest, longest = KINDS[self.kind]
        random = np.random.default_rng([self.draw, self.number, attempt])
        return draw(Dice(random, shortest, max(shortest, _LONGEST_QUICK_RUN) if self.quick else longest))
