"""The poster's experiments: which step sizes work, what Ω_T predicts, and the verdicts on its two claims."""

from collections.abc import Iterator, Mapping

import jax
import numpy as np
import pandas as pd

import stam
from stam_bench.analysis.estimates import estimate, number
from stam_bench.analysis.scores import by_optimizer, complete_runs, difference
from stam_bench.analysis.table import Table
from stam_bench.analysis.verdicts import Claim, exceeds, unmeasured
from stam_bench.experiments import EXPERIMENTS
from stam_bench.experiments.poster import POSTER
from stam_bench.optimizers.registry import OPTIMIZERS, WITH_STABILITY_INDEX, label
from stam_bench.storage.results import Results

SWEEPS = tuple(experiment.name for experiment in POSTER if experiment.name != "toy")
# A step size works if it closes this share of the gap from the first loss to the best method's best.
_GAP_CLOSED = 0.5
# Ω_T predicts if it orders a working and a failing step size correctly this often: halfway from chance to always.
_ORDERED = 0.75


def sweep(results: Results, variant: str) -> pd.DataFrame:
    """The runs of the methods that have a stability index, with columns `index`, `bound` and `works` added.

    `bound` is the best loss found plus Ω_T, from the run's own δ and the distance to the seed's best point.
    """
    runs = complete_runs(results.traced, variant)
    runs = runs[runs["optimizer"].isin(WITH_STABILITY_INDEX)].reset_index(drop=True)
    if runs.empty:
        return runs
    indices = results.curves(runs, "stability_index")
    steps = np.arange(indices.shape[1])
    shapes = {name: OPTIMIZERS[name].schedule(1.0)(steps) + np.zeros(len(steps)) for name in set(runs["optimizer"])}
    step_sizes = runs["learning_rate"].to_numpy()[:, None] * np.stack([shapes[name] for name in runs["optimizer"]])
    best = runs.loc[runs.groupby("seed")["final_loss"].transform("idxmin")]
    omega = jax.jit(jax.vmap(stam.suboptimality_bound))(step_sizes, indices, best["distance"].to_numpy())

    lowest = runs.groupby(["optimizer", "learning_rate"])["final_loss"].mean().min()
    first = results.curves(runs.drop_duplicates("seed"), "loss")[:, 0].mean()
    ok = (runs["status"] == "ok").to_numpy()
    with np.errstate(invalid="ignore", over="ignore"):
        return runs.assign(
            index=np.where(ok, indices.mean(axis=1, dtype=float), np.inf),
            bound=np.where(ok & np.isfinite(omega), best["final_loss"].to_numpy() + np.asarray(omega), np.inf),
            works=ok & (runs["final_loss"] <= first - _GAP_CLOSED * (first - lowest)),
        )


def sweeps(stored: Mapping[str, Results]) -> Iterator[tuple[Results, str, pd.DataFrame]]:
    for results in (stored[name] for name in SWEEPS if name in stored):
        for variant in results.variants:
            if len(runs := sweep(results, variant)):
                yield results, variant, runs


def sweep_title(results: Results, variant: str) -> str:
    return EXPERIMENTS[results.name].title + (f", {variant}" if len(results.settings["variants"]) > 1 else "")


def _largest_working(runs: pd.DataFrame) -> pd.DataFrame:
    """Seeds by methods, as log₁₀ α. Where nothing works, one step below the grid."""
    exponents = runs["learning_rate"].map(np.log10)
    lowest, second = np.unique(exponents)[:2]
    return (
        exponents.where(runs["works"], 2 * lowest - second).groupby([runs["seed"], runs["optimizer"]]).max().unstack()
    )


def _ordering(runs: pd.DataFrame) -> pd.Series:
    """Per seed, how often Ω_T is lower at a step size that works than at one of the same method that does not."""
    shares = {}
    for (seed, name), own in runs.groupby(["seed", "optimizer"]):
        good, bad = (own.loc[own["works"] == works, "bound"].to_numpy() for works in (True, False))
        if good.size and bad.size:
            shares[seed, name] = np.mean((good[:, None] < bad) + 0.5 * (good[:, None] == bad))
    return pd.Series(shares).groupby(level=0).mean() if shares else pd.Series()


def poster_claims(stored: Mapping[str, Results]) -> list[Claim]:
    claims = []
    for results, variant, runs in sweeps(stored):
        where, largest = sweep_title(results, variant), _largest_working(runs)
        top = runs["learning_rate"].map(np.log10).max()
        published = "up to α ≈ 10, against 1" if results.name.startswith("resnet") else "plotted"
        for name in ("sps", "ngn"):
            if gap := difference(largest, name, "sgd"):
                statement = f"{where}: {label(name)} holds at step sizes where SGD fails"
                basis = f"decades beyond SGD's largest working α; {gap.seeds} seeds"
                # A method that still works at the top of the grid may hold further.
                ours = ("at least " if largest[name].max() == top else "") + gap.text(signed=True, decimals=2)
                claims.append(
                    Claim(statement, published, ours, exceeds(gap), basis)
                    if largest["sgd"].min() < top
                    else unmeasured(statement, published, "a step size at which SGD fails")
                )
        if len(shares := _ordering(runs)):
            share = estimate(shares)
            share = share._replace(low=max(share.low, 0), high=min(share.high, 1))
            basis = f"share of working and failing α that it orders correctly, against {_ORDERED}; {share.seeds} seeds"
            statement = f"{where}: Ω_T predicts the range that works"
            claims.append(Claim(statement, "“qualitatively”", share.text(decimals=2), exceeds(share, _ORDERED), basis))
    return claims


def sweep_tables(results: Results) -> list[Table]:
    tables = []
    for _, variant, runs in sweeps({results.name: results}):
        rows = []
        for name, own in by_optimizer(runs).items():
            by_rate = own.groupby("learning_rate")
            losses = by_rate["final_loss"].mean()
            working = by_rate["works"].mean().loc[lambda share: share > 0.5].index
            residuals = results.curves(own, "solver_residual") if OPTIMIZERS[name].calls_loss else None
            diverged = int((own["status"] == "diverged").sum())
            rows.append(
                {
                    "Method": label(name),
                    "Best loss": number(losses.min()),
                    "At α": f"{losses.idxmin():g}",
                    "Works from": f"{working.min():g} to {working.max():g}" if len(working) else "nowhere",
                    f"Loss at α = {losses.index[-1]:g}": number(losses.iloc[-1]),
                    "Median solver residual": "" if residuals is None else f"{np.median(residuals):.0e}",
                    "Diverged": f"{diverged} of {len(own)}" if diverged else "",
                }
            )
        note = (
            f"α works if, on most seeds, it closes {_GAP_CLOSED:.0%} of the gap from the first loss to the best found."
        )
        tables.append(Table(variant if len(results.variants) > 1 else "", rows, note))
    return tables


def toy_tables(results: Results) -> list[Table]:
    runs = sweep(results, "valley")
    rows = [
        {
            "Method": label(name),
            "Next loss": number(own["final_loss"].iloc[-1]),
            "δ": number(own["index"].iloc[-1]),
        }
        for name, own in by_optimizer(runs.sort_values(["optimizer", "learning_rate"])).items()
    ]
    return [Table(f"At α = {max(results.settings['grid']['learning_rate']):g}", rows)]
