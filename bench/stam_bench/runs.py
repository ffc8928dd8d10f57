"""A run, and what comes of it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

TUNING_SEED = 1000
"""Runs on this seed and those after it only choose settings. They are never scored, and keep no curves."""


class Run(NamedTuple):
    """Everything that tells one run of an experiment from another. A beta of `None` is the optimizer's default."""

    variant: str
    optimizer: str
    seed: int
    learning_rate: float
    weight_decay: float = 0.0
    b1: float | None = None
    b2: float | None = None

    @property
    def is_scored(self) -> bool:
        return self.seed < TUNING_SEED


def untuned(variant: str, optimizer: str) -> Run:
    """`stam_auto` has no rate, only a ceiling that is infinite by default."""
    return Run(variant, optimizer, 0, np.inf)


def on_seeds(run: Run, seeds: int) -> list[Run]:
    """The run's own seed, and those after it."""
    return [run._replace(seed=run.seed + more) for more in range(seeds)]


class Outcome(NamedTuple):
    scores: Mapping[str, float]
    curves: Mapping[str, np.ndarray]
    diverged: bool = False


Finished = list[tuple[Run, Outcome]]
Known = Mapping[Run, Mapping[str, float]]
"""The scores of the runs that have finished."""

HIGHER_IS_BETTER = frozenset({"final_accuracy"})


def worst_score(metric: str) -> float:
    """What a diverged run scores, so that it counts against its optimizer in every mean."""
    return 0.0 if metric in HIGHER_IS_BETTER else np.inf
