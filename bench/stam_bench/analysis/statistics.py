"""Intervals over seeds, and the verdicts that follow from them."""

import enum
from typing import Any, NamedTuple

import numpy as np
from scipy import stats


class Verdict(enum.StrEnum):
    HOLDS = "holds"
    FAILS = "does not hold"
    TOO_CLOSE = "too close to call"
    NOT_MEASURED = "not measured"


class Claim(NamedTuple):
    statement: str
    published: str
    ours: str
    verdict: Verdict
    basis: str


def unmeasured(statement: str, published: str, needs: str) -> Claim:
    return Claim(statement, published, "", Verdict.NOT_MEASURED, f"needs {needs}")


def number(value: Any, signed: bool = False) -> str:
    if np.isnan(value):
        return "n/a"
    sign = "+" if signed else ""
    style = ".3g" if value != 0 and not 5e-5 <= abs(value) < 1e4 else ".4f" if abs(value) < 10 else ".2f"
    return format(value, sign + style).replace("inf", "∞").replace("-", "−")


class Estimate(NamedTuple):
    """A mean over seeds with its 95% Student interval, which is unbounded for a single seed."""

    mean: float
    low: float
    high: float
    seeds: int

    def text(self, signed: bool = False) -> str:
        if self.seeds < 2 or not np.isfinite(self.mean):
            return number(self.mean, signed)
        return f"{number(self.mean, signed)} [{number(self.low, signed)}, {number(self.high, signed)}]"

    def exceeds(self, threshold: float = 0.0) -> Verdict:
        if self.low > threshold:
            return Verdict.HOLDS
        return Verdict.FAILS if self.high <= threshold else Verdict.TOO_CLOSE


def estimate(samples: Any) -> Estimate:
    values = np.asarray(samples, float)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = float(values.mean())
        if np.isinf(mean) and len(values) > 1:  # a diverged run decides the matter
            return Estimate(mean, mean, mean, len(values))
        if len(values) < 2 or np.isnan(mean):
            return Estimate(mean, -np.inf, np.inf, len(values))
        margin = float(stats.t.ppf(0.975, len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values)))
    return Estimate(mean, mean - margin, mean + margin, len(values))
