"""An experiment is data: tasks, optimizers, a grid and seeds."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxtyping import PyTree

from stam_bench.optimizers.contestant import Contestant
from stam_bench.optimizers.registry import OPTIMIZERS
from stam_bench.running.bouts import Bout
from stam_bench.running.lanes import lanes_that_pay
from stam_bench.running.runner import train
from stam_bench.running.work import Execute
from stam_bench.runs import Known, Run

QUICK_SEEDS = 2


class Inputs(NamedTuple):
    """What a task's builder may depend on."""

    quick: bool = False
    data_dir: Path | None = None

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full


def _whole_grid(
    experiment: Experiment, variants: Sequence[str], names: Sequence[str], seeds: int, known: Known
) -> Iterable[Run]:
    return (run for variant in variants for name in names for run in experiment.runs(variant, name, seeds))


@dataclasses.dataclass(frozen=True)
class Experiment:
    name: str
    title: str
    data: str
    cost: str
    """Roughly how long it takes at full size on two cores."""
    variants: Mapping[str, Callable[[Inputs], PyTree]]
    """Builders of its tasks. They are called only when needed, as some load data."""
    optimizers: tuple[str, ...]
    grid: Mapping[str, tuple[float, ...]]
    seeds: int = 10
    metric: str | None = "final_accuracy"
    """What optimizers are ranked by; `None` if the experiment is not scored."""
    plan: Callable[[Experiment, Sequence[str], Sequence[str], int, Known], Iterable[Run]] = _whole_grid
    """The runs wanted for these variants, optimizers and seeds. It is asked again until it wants nothing new."""
    execute: Execute = train
    lanes: Callable[[PyTree], int] = lanes_that_pay
    contestants: Mapping[str, Contestant] = dataclasses.field(default_factory=lambda: OPTIMIZERS)
    bouts: Callable[[Experiment, Sequence[str], Sequence[str], int, Known], list[Bout]] | None = None
    """In place of `plan`, for many tiny tasks: the work that is left, a task at a time."""
    fixed: Mapping[str, object] = dataclasses.field(default_factory=dict)
    """Further settings that all the runs in a folder must share."""
    follows_revisions: bool = False
    """Whether `stam_auto` runs again when its code has changed, beside the rivals' stored runs."""
    about: Mapping[str, object] = dataclasses.field(default_factory=dict)
    """What its analysis needs to know, where that is not in the code."""

    def runs(self, variant: str, optimizer: str, seeds: int) -> list[Run]:
        settings = [dict(zip(self.grid, values, strict=True)) for values in itertools.product(*self.grid.values())]
        return [Run(variant, optimizer, seed, **setting) for seed in range(seeds) for setting in settings]


def grid(rates: Sequence[float] = (1e-3,), decays: Sequence[float] = (1e-2,)) -> dict[str, tuple[float, ...]]:
    return {"learning_rate": tuple(rates), "weight_decay": tuple(decays)}
