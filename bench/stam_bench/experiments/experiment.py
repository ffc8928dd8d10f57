"""An experiment is data: tasks, optimizers, a grid and seeds."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stam_bench.runner import train
from stam_bench.runs import Finished, Run

QUICK_SEEDS = 2


class Inputs(NamedTuple):
    """What a task's builder may depend on."""

    quick: bool = False
    data_dir: Path | None = None

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full


@dataclasses.dataclass(frozen=True)
class Experiment:
    name: str
    title: str
    data: str
    cost: str
    """Roughly how long it takes at full size on two cores."""
    variants: Mapping[str, Callable[[Inputs], Any]]
    """Builders of its tasks. They are called only when needed, as some load data."""
    optimizers: tuple[str, ...]
    grid: Mapping[str, tuple[float, ...]]
    seeds: int = 10
    metric: str | None = "final_accuracy"
    """What optimizers are ranked by; `None` if the experiment is not scored."""
    execute: Callable[[Any, Sequence[Run], Callable[[float], None]], Iterator[Finished]] = train

    def runs(self, variant: str, optimizer: str, seeds: int) -> list[Run]:
        settings = [dict(zip(self.grid, values, strict=True)) for values in itertools.product(*self.grid.values())]
        return [Run(variant, optimizer, seed, **setting) for seed in range(seeds) for setting in settings]


def grid(rates: Sequence[float] = (1e-3,), decays: Sequence[float] = (1e-2,)) -> dict[str, tuple[float, ...]]:
    return {"learning_rate": tuple(rates), "weight_decay": tuple(decays)}
