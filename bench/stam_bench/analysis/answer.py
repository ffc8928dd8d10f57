"""What a sweep shows: each optimizer's best setting, how much the rate matters, and the line of code to use."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from stam_bench.analysis.estimates import Estimate, estimate, number
from stam_bench.analysis.lines import hints, line_of_code
from stam_bench.runs import Run
from stam_bench.storage.results import Results, runs_of

SWEEP = "sweep"
TOLERANCE = 0.1
"""A rate works if it ends within this share of the best loss, and loses at most this share of the best gain."""
_CHANCE = 2  # standard errors, over the validation rows
_SETTING = [name for name in Run._fields if name != "seed"]
_UNFINISHED = "The sweep is unfinished, so this answer may change. Run the same command again."


class Standing(NamedTuple):
    """One optimizer at its best setting. Estimates are means over seeds, with 95% intervals."""

    optimizer: str
    """Its name in `runs.csv`."""
    label: str
    """Its name in tables."""
    learning_rate: float | None
    """`None` for an optimizer that takes no rate."""
    loss: Estimate
    """On the validation data."""
    accuracy: Estimate | None
    """For the classes of a data file."""
    behind: Estimate
    """Its loss minus the winner's, on paired seeds."""
    working_rates: tuple[float, ...]
    """The rates of the grid that end near the winner's loss."""
    sensitivity: float | None
    """The share of the best gain that a rate from the grid loses on average: 0 if the rate does not matter."""
    code: str
    """An expression that builds it."""
    setting: Mapping[str, float] = {}
    """The decay and betas, where a search chose them."""


class Answer(NamedTuple):
    """The result of a sweep."""

    standings: list[Standing]
    """Best first."""
    rates: list[float]
    """The grid."""
    summary: list[str]
    """The answer in sentences."""
    notes: list[str]
    """What was done to the data."""
    report: Path
    """The page with the figures."""
    code: str = ""
    """The line to paste; empty if no setting is of any use."""
    baseline: float | None = None
    """The validation loss of a constant prediction, where it is known."""
    acceptable: float | None = None
    """The highest loss at which a rate counts as working; `None` if no setting is of any use."""

    @property
    def best(self) -> Standing:
        """The winner."""
        return self.standings[0]


def grid_runs(results: Results) -> pd.DataFrame:
    """Those at the default decay and betas, and at the rates that all of the optimizers have."""
    runs = _complete_runs(results)
    runs = runs[(runs["weight_decay"] == 0) & runs["b1"].isna() & runs["b2"].isna()]
    if runs["optimizer"].nunique() < len(results.settings["about"]["optimizers"]):
        return runs.iloc[:0]
    tuned = runs[np.isfinite(runs["learning_rate"])]
    counts = tuned.groupby("learning_rate")["optimizer"].nunique()
    return runs[runs["learning_rate"].isin([*counts.index[counts == tuned["optimizer"].nunique()], np.inf])]


def _asked_runs(results: Results) -> pd.DataFrame:
    """Those of the latest sweep in the folder."""
    about, runs = results.settings["about"], results.runs
    if results.planned is not None:
        return runs[np.array([run in results.planned for run in runs_of(runs)], bool)]
    return runs[runs["optimizer"].isin(about["optimizers"]) & (runs["seed"] < about["seeds"])]


def _complete_runs(results: Results) -> pd.DataFrame:
    runs = _asked_runs(results)
    return runs[runs.groupby(_SETTING, dropna=False)["seed"].transform("size") == results.settings["about"]["seeds"]]


def answer_of(results: Results) -> Answer:
    about, grid, report = results.settings["about"], grid_runs(results), results.folder.parent / "report.html"
    if grid.empty:
        return Answer([], [], [_UNFINISHED], about["notes"], report)
    is_unfinished = results.is_unfinished or (results.planned is None and len(grid) < len(_asked_runs(results)))
    # Until a search has ended, some have had more of it than others.
    runs = (grid if is_unfinished else _complete_runs(results)).sort_values(["learning_rate", "seed"])
    settings = [rows for _, rows in runs.groupby(_SETTING, dropna=False)]
    bests: dict[str, pd.DataFrame] = {}
    for rows in sorted(settings, key=lambda rows: rows["final_loss"].mean()):
        bests.setdefault(rows["optimizer"].iloc[0], rows)
    winner, baseline = next(iter(bests.values())), about.get("baseline")
    lowest, reference = winner["final_loss"].mean(), about["untrained"] if baseline is None else baseline
    acceptable = _acceptable(winner, reference, baseline is not None)
    if acceptable is not None:  # the grid's rates are held to the grid's best, which a search may have left behind
        plain = min(
            (rows for _, rows in grid.groupby(["optimizer", "learning_rate"])),
            key=lambda rows: rows["final_loss"].mean(),
        )
        acceptable = _acceptable(plain, reference, baseline is not None) or acceptable
    means = grid.groupby(["optimizer", "learning_rate"])["final_loss"].mean()

    def standing(name: str, rows: pd.DataFrame) -> Standing:
        run, losses = runs_of(rows)[0], means.xs(name)
        is_rated, is_useful = np.isfinite(run.learning_rate), acceptable is not None
        gains = (reference - losses).clip(lower=0) / max(reference - lowest, 1e-300)
        setting = {key: value for key in ("weight_decay", "b1", "b2") if (value := getattr(run, key))}
        with np.errstate(invalid="ignore"):
            behind = rows["final_loss"].to_numpy() - winner["final_loss"].to_numpy()
        return Standing(
            name,
            about["labels"].get(name, name),
            run.learning_rate if is_rated else None,
            estimate(rows["final_loss"]),
            estimate(rows["final_accuracy"]) if "final_accuracy" in rows else None,
            estimate(behind),
            tuple(losses.index[losses <= acceptable]) if is_rated and is_useful else (),
            float((gains.max() - gains).mean()) if is_rated and is_useful and gains.max() > 0 else None,
            line_of_code(about, name, run.learning_rate, setting),
            setting,
        )

    standings = [standing(name, rows) for name, rows in bests.items()]
    rates = sorted(rate for rate in set(grid["learning_rate"]) if np.isfinite(rate))
    summary = (
        _failure(standings[0], baseline, reference) if acceptable is None else _summary(standings, baseline, reference)
    )
    code = "" if acceptable is None else f"optimizer = {standings[0].code}{hints(about, standings[0].optimizer)}"
    summary = [_UNFINISHED, *summary] if is_unfinished else summary
    return Answer(standings, rates, summary, about["notes"], report, code, baseline, acceptable)


def _acceptable(winner: pd.DataFrame, reference: float, is_constant: bool) -> float | None:
    losses = winner["final_loss"].to_numpy()
    gain, error = reference - losses.mean(), winner["gain_error"].mean() if "gain_error" in winner else 0.0
    # Halving a constant's loss is no chance, even on a handful of rows.
    if not gain > min(_CHANCE * error, abs(reference) / 2):
        return None
    # Near a loss of 0, a share of it would ask for digits that nobody needs.
    negligible = max(2 * losses.std(), gain * (1e-2 if is_constant else 1e-6))
    return float(losses.mean() + min(TOLERANCE * gain, max(TOLERANCE * abs(losses.mean()), negligible)))


def _named(standing: Standing) -> str:
    others = "".join(f", {name} {value:g}" for name, value in standing.setting.items())
    return standing.label + (
        f" at a rate of {standing.learning_rate:g}{others}" if standing.learning_rate else ", untuned"
    )


def _failure(best: Standing, baseline: float | None, reference: float) -> list[str]:
    if np.isinf(best.loss.mean):
        return ["Every setting diverged, even at the lowest rate. Look for NaN in the training data or the gradient."]
    if baseline is None:
        return [f"No setting improved on the untrained model's validation loss of {number(reference)}."]
    gap = ", and the gap is within the noise of the validation rows" if best.loss.mean < baseline else ""
    return [
        f"No model is better than a constant. A constant has a validation loss of {number(baseline)}, and the best "
        f"model {number(best.loss.mean)}{gap}.",
        "So no optimizer or rate is recommended. Check the target and the inputs, or try more rows or steps.",
    ]


def _summary(standings: list[Standing], baseline: float | None, reference: float) -> list[str]:
    best, bar = standings[0], "the untrained model" if baseline is None else "a constant"
    lines = [
        f"Best: {_named(best)}. Its validation loss is {best.loss.precise()}, against {number(reference)} for {bar}."
    ]
    if best.learning_rate and not 1e-9 < best.learning_rate < 1e5:
        lines.append("That rate is at the limit of the grid. Check that the loss has a minimum, and check its scale.")
    if best.loss.seeds == 1:
        lines.append("One seed gives no interval, so the order may be chance.")
    elif level := [standing.label for standing in standings[1:] if not standing.behind.low > 0]:
        lines.append(f"On {best.loss.seeds} seeds, too close to it to call: {'; '.join(level)}.")
    auto = next((standing for standing in standings if standing.optimizer == "stam_auto"), None)
    rival = next((standing for standing in standings if standing.learning_rate), None)
    if auto and rival:
        gap = rival.behind if auto is best else auto.behind
        side = "ahead of" if auto is best else "behind"
        lines.append(f"Untuned stam_auto is {gap.precise()} {side} the best tuned optimizer, {_named(rival)}.")
    return lines
