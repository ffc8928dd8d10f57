"""The `beta` and `drift` experiments."""

import numpy as np
import pandas as pd

from stam_bench.analysis.estimates import estimate
from stam_bench.analysis.scores import by_optimizer, by_seed, complete_runs, difference
from stam_bench.analysis.table import Table
from stam_bench.optimizers.registry import OPTIMIZERS, label
from stam_bench.storage.results import Results

WINDOW = 200


def jump_step(results: Results) -> int:
    return results.settings["tasks"]["jump"]["jump_step"]


def beta_around_jump(results: Results) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Per optimizer that has a β₁, its mean for each seed in the steps just before and just after the jump."""
    around, runs = {}, results.traced.runs
    for name, rows in by_optimizer(runs[runs["status"] == "ok"]).items():
        if name.startswith("stam"):
            beta, step = results.curves(rows, "beta1"), jump_step(results)
            around[name] = (
                beta[:, step - WINDOW : step].mean(axis=1),
                beta[:, step : step + WINDOW].mean(axis=1),
            )
    return around


def beta_tables(results: Results) -> list[Table]:
    rows = [
        {
            "Optimizer": label(name),
            "Before": estimate(before).text(),
            "After": estimate(after).text(),
            "Change": estimate(after - before).text(signed=True),
        }
        for name, (before, after) in beta_around_jump(results).items()
    ]
    return [Table("", rows, f"Mean β₁ over the {WINDOW} steps on each side of the jump [95% interval].")]


def tuned(results: Results, variant: str) -> pd.DataFrame:
    """Each optimizer's runs at its best rate and b1 for this stream. All get the same grid."""
    runs = complete_runs(results, variant)
    if runs.empty:
        return runs
    mean = runs.groupby(["optimizer", "learning_rate", "b1"])["online_loss"].transform("mean")
    best = runs.loc[mean.groupby(runs["optimizer"], sort=False).idxmin(), ["optimizer", "learning_rate", "b1"]]
    return best.merge(runs)


def tuned_scores(results: Results, metric: str) -> pd.DataFrame:
    """Seeds by optimizers, each tuned per stream, averaged over the streams."""
    runs = pd.concat([tuned(results, variant) for variant in results.variants])
    return by_seed(
        runs[runs.groupby(["optimizer", "seed"])["status"].transform("size") == len(results.variants)], metric
    )


def drift_tables(results: Results) -> list[Table]:
    rates = results.settings["grid"]["learning_rate"]
    tables = []
    for variant in results.variants:
        runs, rows = tuned(results, variant), []
        losses, recoveries = by_seed(runs, "online_loss"), by_seed(runs, "recovery_steps")
        for name, own in by_optimizer(runs).items():
            rate, gap = own["learning_rate"].iloc[0], difference(losses, name, "adamw")
            recovery = estimate(recoveries[name].dropna())
            rows.append(
                {
                    "Optimizer": label(name),
                    "Best rate": f"{rate:g}" + (" (edge)" if rate in (min(rates), max(rates)) else ""),
                    "b1": f"{own['b1'].iloc[0]:g}" if name in OPTIMIZERS and "b1" in OPTIMIZERS[name].reads else "",
                    "Online loss": estimate(losses[name].dropna()).text(),
                    "Minus AdamW's": gap.text(signed=True) if gap and name != "adamw" else "",
                    "Steps to recover": recovery.text(decimals=1),
                }
            )
        tables.append(Table(variant, rows, "Each at the best setting of one grid. Mean [95% interval]."))
    return tables
