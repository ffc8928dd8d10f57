"""The contents of `settings.json`. docs/bench.md describes the format."""

from typing import NotRequired, TypedDict

from jaxtyping import PyTree


class About(TypedDict):
    """What the analysis of a sweep needs to know."""

    optimizers: list[str]
    seeds: int
    source: str
    notes: list[str]
    untrained: float
    steps: int
    labels: dict[str, str]
    code: dict[str, str]
    spellings: NotRequired[dict[str, dict[str, str]]]
    full_steps: NotRequired[int]
    trials: NotRequired[int]
    baseline: NotRequired[float | None]
    baseline_accuracy: NotRequired[float | None]


Settings = dict[str, PyTree]
"""A tree of JSON values. An experiment may add keys of its own, so they are not listed."""
