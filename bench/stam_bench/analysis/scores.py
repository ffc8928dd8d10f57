"""One score per optimizer and seed, so that comparisons are paired."""

import pandas as pd

from stam_bench.analysis.estimates import Estimate, estimate
from stam_bench.runs import HIGHER_IS_BETTER
from stam_bench.storage.results import Results


def complete_runs(results: Results, variant: str | None = None) -> pd.DataFrame:
    """The runs of those optimizers and seeds that have finished the whole grid, on each variant that has data.

    An interrupted sweep would otherwise be scored on its first few settings alone.
    """
    variants = [variant] if variant else results.variants
    runs = results.runs[results.runs["variant"].isin(variants)]
    counts = runs.groupby(["optimizer", "seed"])["status"].transform("size")
    return runs[counts == len(variants) * results.settings_per_variant]


def by_optimizer(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """In the order in which they first appear."""
    return {str(name): rows for name, rows in runs.groupby("optimizer", sort=False)}


def by_seed(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Seeds down, optimizers across: the mean over settings and variants, diverged runs included."""
    if runs.empty or metric not in runs:
        return pd.DataFrame()
    return runs.groupby(["seed", "optimizer"])[metric].mean().unstack()


def scores_of(results: Results) -> pd.DataFrame:
    return by_seed(complete_runs(results), results.metric)


def as_gain(scores: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Scores with the sign that makes larger better."""
    return scores if metric in HIGHER_IS_BETTER else -scores


def ranking(scores: pd.DataFrame, metric: str) -> pd.Series:
    """Each optimizer's place, best first, on the seeds that all of them have."""
    return as_gain(scores.dropna(), metric).mean().rank(ascending=False, method="min").sort_values(kind="stable")


def difference(scores: pd.DataFrame, first: str, second: str) -> Estimate | None:
    """`first` minus `second`, on the seeds that both have."""
    if first not in scores or second not in scores:
        return None
    shared = scores[first].notna() & scores[second].notna()
    return estimate(scores[first][shared] - scores[second][shared]) if shared.any() else None
