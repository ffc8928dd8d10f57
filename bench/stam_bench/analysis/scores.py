"""One score per optimizer and seed, so that comparisons are paired."""

from typing import Any

import pandas as pd

from stam_bench.analysis.statistics import Estimate, estimate
from stam_bench.runs import HIGHER_IS_BETTER
from stam_bench.storage.results import Results


def complete_runs(results: Results, variant: str | None = None) -> Any:
    """The runs of those optimizers and seeds that have finished the whole grid, on each variant that has data.

    An interrupted sweep would otherwise be scored on its first few settings alone.
    """
    variants = [variant] if variant else results.variants
    runs = results.runs[results.runs["variant"].isin(variants)]
    counts = runs.groupby(["optimizer", "seed"])["status"].transform("size")
    return runs[counts == len(variants) * results.settings_per_variant]


def by_seed(runs: Any, metric: str) -> Any:
    """Seeds down, optimizers across: the mean over settings and variants, diverged runs included."""
    if runs.empty or metric not in runs:
        return pd.DataFrame()
    return runs.groupby(["seed", "optimizer"])[metric].mean().unstack()


def scores_of(results: Results) -> Any:
    return by_seed(complete_runs(results), results.metric)


def as_gain(scores: Any, metric: str) -> Any:
    """Scores with the sign that makes larger better."""
    return scores if metric in HIGHER_IS_BETTER else -scores


def ranking(scores: Any, metric: str) -> Any:
    """Each optimizer's place, best first, on the seeds that all of them have."""
    return as_gain(scores.dropna(), metric).mean().rank(ascending=False, method="min").sort_values(kind="stable")


def difference(scores: Any, first: str, second: str) -> Estimate | None:
    """`first` minus `second`, on the seeds that both have."""
    if first not in scores or second not in scores:
        return None
    shared = scores[first].notna() & scores[second].notna()
    return estimate(scores[first][shared] - scores[second][shared]) if shared.any() else None
