"""A claim, and the verdict that the stored runs give on it."""

import enum
from typing import NamedTuple

from stam_bench.analysis.estimates import Estimate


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


def exceeds(estimate: Estimate, threshold: float = 0.0) -> Verdict:
    if estimate.low > threshold:
        return Verdict.HOLDS
    return Verdict.FAILS if estimate.high <= threshold else Verdict.TOO_CLOSE
