"""The choices that most kinds of task make."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

import numpy as np

Real = int | float

# Long runs are rarer, since they are most of a draw's cost.
_LENGTHS = {30: 3, 60: 3, 150: 4, 300: 5, 600: 5, 1000: 5, 2000: 3, 4000: 2, 10_000: 2, 30_000: 3}
_LONG, _MOST_ROWS = 4000, 16_384


class Regime(TypedDict):
    world: int
    rows: int
    batch_size: int | None
    start_scale: float
    loss_scale: float
    bad_step: int | None


class Targets(TypedDict):
    noise: NotRequired[float]
    sharpness: NotRequired[float]
    input_unit: float
    target_unit: NotRequired[float]


class Dice:
    """Draws one task. Its length comes first, so that a long run can be given a small model."""

    def __init__(self, random: np.random.Generator, shortest: int, longest: int) -> None:
        self._random = random
        weights = {steps: weight for steps, weight in _LENGTHS.items() if shortest <= steps <= longest}
        self.steps = int(random.choice(list(weights), p=np.array(list(weights.values())) / sum(weights.values())))

    def pick[Option](self, *options: Option) -> Option:
        return options[self._random.integers(len(options))]

    def size[Option](self, *rising: Option) -> Option:
        """Any of these or, for a long run, one of the cheaper half."""
        return self.pick(*(rising[: (len(rising) + 1) // 2] if self.steps >= _LONG else rising))

    def chance(self, probability: float) -> bool:
        return bool(self._random.random() < probability)

    def between(self, low: Real, high: Real) -> float:
        """Uniform in the logarithm, to two digits."""
        return float(f"{np.exp(self._random.uniform(np.log(low), np.log(high))):.2g}")

    def unit(self, low: Real, high: Real, probability: float = 0.3) -> float:
        """Usually 1, since most people standardise."""
        return self.between(low, high) if self.chance(probability) else 1.0

    def noise(self) -> float:
        return self.between(0.03, 1.5) if self.chance(0.75) else 0.0

    def regime(self, batches: Sequence[int | None], all_rows: int = 256, spoilable: bool = True) -> Regime:
        """How it is trained. `batches` rise in cost, and `None` is all of `all_rows`."""
        batch = self.size(*batches)
        return Regime(
            world=int(self._random.integers(2**31)),
            rows=all_rows if batch is None else int(np.clip(2 * self.steps * batch, 1024, _MOST_ROWS)),
            batch_size=batch,
            start_scale=self.unit(0.05, 4, 0.4),
            loss_scale=self.unit(1e-3, 1e3, 0.15),
            bad_step=int(self._random.integers(self.steps)) if spoilable and self.chance(0.06) else None,
        )

    def measurements(self) -> Targets:
        return Targets(noise=self.noise(), input_unit=self.unit(0.03, 30), target_unit=self.unit(0.01, 100))

    def labels(self) -> Targets:
        return Targets(sharpness=self.between(2, 20), input_unit=self.unit(0.03, 30))

    def targets(self) -> Targets:
        return self.measurements() if self.chance(0.55) else self.labels()
