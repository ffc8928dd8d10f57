"""What a sweep shows: each optimizer's best rate, how much the rate matters, and the line of code to use."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stam_bench.analysis.statistics import Estimate, estimate, number
from stam_bench.storage.results import Results

SWEEP = "sweep"
# A rate works if it makes this share of the best progress from the untrained model.
PROGRESS = 0.9
_READS_LOSS = "update(grads, state, params, value=loss)"


class Standing(NamedTuple):
    """One optimizer at its best rate. Estimates are means over seeds, with 95% intervals."""

    optimizer: str
    label: str
    learning_rate: float | None
    """`None` for an optimizer that takes no rate."""
    loss: Estimate
    accuracy: Estimate | None
    behind: Estimate
    """Its loss minus the winner's, on paired seeds."""
    working_rates: tuple[float, ...]
    sensitivity: float | None
    """The share of the best progress that a rate from the grid loses on average: 0 if the rate does not matter."""
    code: str


class Answer(NamedTuple):
    standings: list[Standing]
    """Best first."""
    rates: list[float]
    summary: list[str]
    notes: list[str]
    """What was done to the data."""
    report: Path

    @property
    def best(self) -> Standing:
        return self.standings[0]

    @property
    def code(self) -> str:
        """The line to paste."""
        if not self.standings or not np.isfinite(self.best.loss.mean):
            return ""
        hints = {"stam.stam_auto": _READS_LOSS, "stam.sps": _READS_LOSS, "stam.ngn": _READS_LOSS, "momo": _READS_LOSS}
        hints |= {"stam.spp": "update needs value=loss and value_fn=", "schedule_free": "see schedule_free_eval_params"}
        return f"optimizer = {self.best.code}" + "".join(f"  # {hints[key]}" for key in hints if key in self.best.code)


def comparable_runs(results: Results) -> Any:
    """The runs that the latest sweep asked for, at the rates that all of its optimizers have on all of its seeds."""
    about, runs = results.settings["about"], results.runs
    runs = runs[runs["optimizer"].isin(about["optimizers"]) & (runs["seed"] < about["seeds"])]
    runs = runs[runs.groupby(["optimizer", "learning_rate"])["seed"].transform("size") == about["seeds"]]
    if runs["optimizer"].nunique() < len(about["optimizers"]):
        return runs[:0]
    tuned = runs[np.isfinite(runs["learning_rate"])]
    shared = tuned.groupby("learning_rate")["optimizer"].nunique() == tuned["optimizer"].nunique()
    return runs[runs["learning_rate"].isin([*shared.index[shared], np.inf])]


def answer_of(results: Results) -> Answer:
    about, runs = results.settings["about"], comparable_runs(results)
    report = results.folder.parent / "report.html"
    if runs.empty:
        return Answer([], [], ["The sweep is unfinished. Run the same command again."], about["notes"], report)
    means = runs.groupby(["optimizer", "learning_rate"])["final_loss"].mean()
    progress = (about["untrained"] - means).clip(lower=0) / max(about["untrained"] - means.min(), 1e-300)
    bests = means.loc[means.groupby("optimizer").idxmin()].sort_values(kind="stable")
    by_setting = runs.set_index(["optimizer", "learning_rate", "seed"]).sort_index()
    winner = by_setting.loc[bests.index[0], "final_loss"]

    standings = []
    for name, rate in bests.index:
        own, shares, tuned = by_setting.loc[name, rate], progress[name], np.isfinite(rate)
        standings.append(
            Standing(
                name,
                about["labels"].get(name, name),
                float(rate) if tuned else None,
                estimate(own["final_loss"]),
                estimate(own["final_accuracy"]) if "final_accuracy" in own else None,
                estimate(own["final_loss"] - winner),
                tuple(shares.index[shares >= PROGRESS]) if tuned else (),
                float((shares.max() - shares).mean()) if tuned and shares.max() > 0 else None,
                about["code"]
                .get(name, "")
                .format(rate=f"{rate:g}", steps=about["steps"], warm_up=about["steps"] // 20),
            )
        )
    rates = sorted(rate for rate in set(runs["learning_rate"]) if np.isfinite(rate))
    return Answer(standings, rates, _summary(standings, about["untrained"]), about["notes"], report)


def _named(standing: Standing) -> str:
    return standing.label + (f" at a rate of {standing.learning_rate:g}" if standing.learning_rate else ", untuned")


def _summary(standings: list[Standing], untrained: float) -> list[str]:
    best = standings[0]
    if np.isinf(best.loss.mean):
        return ["Every setting diverged, even at the lowest rate. Look for NaN in the training data or the gradient."]
    if not best.loss.mean < untrained:
        return [f"No setting improved on the untrained model's validation loss of {number(untrained)}."]
    lines = [f"Best: {_named(best)}. Its validation loss is {best.loss.precise()}, from {number(untrained)} untrained."]
    if best.loss.seeds == 1:
        lines.append("One seed gives no interval, so the order may be chance.")
    elif level := [standing.label for standing in standings[1:] if not standing.behind.low > 0]:
        lines.append(f"On {best.loss.seeds} seeds, too close to it to call: {'; '.join(level)}.")
    if best.loss.mean < 0 and {"sps", "ngn"} & {standing.optimizer for standing in standings}:
        lines.append("SPS and NGN take the loss to be at least zero, so they stand still below that.")
    auto = next((standing for standing in standings if standing.optimizer == "stam_auto"), None)
    rival = next((standing for standing in standings if standing.learning_rate), None)
    if auto and rival:
        gap = rival.behind if auto is best else auto.behind
        side = "ahead of" if auto is best else "behind"
        lines.append(f"Untuned stam_auto is {gap.precise()} {side} the best tuned optimizer, {_named(rival)}.")
    return lines
