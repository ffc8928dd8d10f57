"""Phase 11: the scored phases taken together."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from stam_bench.analysis.estimates import Estimate, estimate
from stam_bench.analysis.phases import state_sizes
from stam_bench.analysis.scores import as_gain, ranking, scores_of
from stam_bench.analysis.table import Table
from stam_bench.experiments import EXPERIMENTS, SCORED_PHASES
from stam_bench.optimizers.registry import ALL_TWELVE, PAPER_SEVEN, STAM_FAMILY, label
from stam_bench.storage.results import Results

Stored = Mapping[str, Results]
_RESAMPLES = 4000


def scored(stored: Stored) -> list[Results]:
    return [stored[name] for name in SCORED_PHASES if name in stored and len(stored[name].runs)]


def _gains(results: Results, field: Sequence[str]) -> pd.DataFrame:
    """Seeds by optimizers, larger better; empty unless the phase has its data and its share of the field."""
    entrants = [name for name in field if name in EXPERIMENTS[results.name].optimizers]
    scores = scores_of(results)
    if results.lacking or not set(entrants) <= set(scores):
        return pd.DataFrame()
    # Others join only if they have all of those seeds, so that adding one never costs the rest any.
    return as_gain(scores.dropna(subset=entrants).filter(list(field)).dropna(axis=1), results.metric)


def _family_rank(means: np.ndarray, names: Sequence[str]) -> np.ndarray:
    ours = np.isin(names, STAM_FAMILY)
    best = means[..., ours].max(axis=-1, keepdims=True)
    diverged = np.isin(best, (0, -np.inf))  # the worst scores: a tie on them is no place at the top
    return 1 + ((means[..., ~ours] > best) | diverged).sum(axis=-1)


def top_three(stored: Stored, field: Sequence[str]) -> tuple[Estimate, int]:
    """In how many phases the better STAM variant is in the top three, with a bootstrap interval; and of how many."""
    random, count, resampled, phases = np.random.default_rng(0), 0, np.zeros(_RESAMPLES), 0
    for results in scored(stored):
        gains = _gains(results, field)
        if len(gains) < 2:
            continue
        values, names = gains.to_numpy(), list(gains.columns)
        count += int(_family_rank(values.mean(axis=0), names) <= 3)
        draws = random.integers(len(values), size=(_RESAMPLES, len(values)))
        resampled += _family_rank(values[draws].mean(axis=1), names) <= 3
        phases += 1
    low, high = np.quantile(resampled, [0.025, 0.975], method="nearest")
    return Estimate(count, low, high, _RESAMPLES), phases


def short_handed(stored: Stored, field: Sequence[str]) -> list[str]:
    """The counted phases that did not run the whole field."""
    return [results.name for results in scored(stored) if 0 < _gains(results, field).shape[1] < len(field)]


def summary(stored: Stored) -> pd.DataFrame:
    """A row per phase and optimizer: mean, interval, rank, and the optimizer's step time and state size."""
    rows = []
    for results in scored(stored):
        scores = scores_of(results).dropna()
        ranks = ranking(scores.filter(ALL_TWELVE), results.metric)
        rows += [
            {"phase": results.name, "optimizer": name, "metric": results.metric}
            | estimate(scores[name])._asdict()
            | {"rank": ranks.get(name)}
            for name in scores
        ]
    table = pd.DataFrame(rows, columns=["phase", "optimizer", "metric", *Estimate._fields, "rank"])
    timed, sized = (
        stored[name] if name in stored and len(stored[name].runs) else None for name in ("phase1", "phase5d")
    )
    times = timed.runs.groupby("optimizer")["step_microseconds"].median().to_dict() if timed else {}
    ratios = state_sizes(sized)["ratio"].to_dict() if sized else {}
    return table.assign(step_microseconds=table["optimizer"].map(times), state_ratio=table["optimizer"].map(ratios))


def overall(stored: Stored) -> tuple[pd.DataFrame, list[str]]:
    """Per optimizer, means over the phases that all of them ran; and those phases."""
    table = summary(stored)
    table = table[table["optimizer"].isin(ALL_TWELVE)]
    table = table[table.groupby("phase")["optimizer"].transform("size") == table["optimizer"].nunique()]
    table = table.assign(accuracy=table["mean"].where(table["metric"] == "final_accuracy"))
    columns = ["rank", "accuracy", "step_microseconds", "state_ratio"]
    return table.groupby("optimizer")[columns].mean().sort_values("rank"), table["phase"].unique().tolist()


def aggregate_tables(stored: Stored) -> list[Table]:
    def rank(results: Results, field: Sequence[str]) -> str:
        gains = _gains(results, field)
        return f"{_family_rank(gains.mean().to_numpy(), list(gains.columns))} of {gains.shape[1]}" if len(gains) else ""

    def winner(results: Results) -> str:
        gains = _gains(results, ALL_TWELVE)
        return label(str(gains.mean().idxmax())) if len(gains) else ""

    def cell(value: float, style: str) -> str:
        return "" if np.isnan(value) else format(value, style)

    places = [
        {
            "Phase": r.name,
            "Among the paper's seven": rank(r, PAPER_SEVEN),
            "Among all": rank(r, ALL_TWELVE),
            "Winner": winner(r),
        }
        for r in scored(stored)
        if rank(r, PAPER_SEVEN)
    ]
    means, phases = overall(stored)
    rows = [
        {
            "Optimizer": label(str(name)),
            "Mean rank": cell(row["rank"], ".1f"),
            "Mean accuracy": cell(row["accuracy"], ".4f"),
            "Step, µs": cell(row["step_microseconds"], ".0f"),
            "State × parameters": cell(row["state_ratio"], ".2f"),
        }
        for name, row in means.iterrows()
    ]
    return [
        Table("Place of the better STAM variant", places, "By mean accuracy, or loss in phases 2 and 8."),
        Table("Overall", rows, f"Among these alone, over the phases that all of these ran: {', '.join(phases)}."),
    ]
