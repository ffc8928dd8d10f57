"""Means over seeds with their intervals, and how they are written."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


def number(value: float, signed: bool = False, decimals: int | None = None) -> str:
    """Without `decimals`, tiny values keep three digits. Huge ones always do."""
    if np.isnan(value):
        return "n/a"
    exponential = abs(value) >= 1e4 or (decimals is None and 0 < abs(value) < 5e-5)
    style = ".3g" if exponential else f".{decimals or (4 if abs(value) < 10 else 2)}f"
    return format(value, f"{'+' if signed else ''}z{style}").replace("inf", "∞").replace("-", "−")


class Estimate(NamedTuple):
    """A mean over seeds with its 95% Student interval, which is unbounded for a single seed."""

    mean: float
    low: float
    high: float
    seeds: int

    def text(self, signed: bool = False, decimals: int = 4) -> str:
        mean, low, high = (number(value, signed, decimals) for value in self[:3])
        return f"{mean} [{low}, {high}]" if self.seeds > 1 and np.isfinite(self.mean) else mean

    def precise(self) -> str:
        """With enough decimals to show three digits of a small mean."""
        size = abs(self.mean)
        return self.text(decimals=min(max(4, 2 - math.floor(math.log10(size))), 15) if 0 < size < np.inf else 4)


def estimate(samples: ArrayLike) -> Estimate:
    values = np.asarray(samples, float)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = float(values.mean())
        if np.isinf(mean) and len(values) > 1:  # a diverged run decides the matter
            return Estimate(mean, mean, mean, len(values))
        if len(values) < 2 or np.isnan(mean):
            return Estimate(mean, -np.inf, np.inf, len(values))
        margin = float(stats.t.ppf(0.975, len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values)))
    return Estimate(mean, mean - margin, mean + margin, len(values))
