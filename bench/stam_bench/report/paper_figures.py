"""The paper's six figures, drawn from our runs, and the streams that it lacks."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import stam
from stam_bench.analysis import aggregate, streams
from stam_bench.analysis.estimates import estimate
from stam_bench.analysis.scores import complete_runs, scores_of
from stam_bench.experiments import EXPERIMENTS
from stam_bench.optimizers.registry import PAPER_SEVEN, STAM_FAMILY, label
from stam_bench.report.style import GUIDE, Drawing, colour, look, panels, plotted, shared_legend, smoothed
from stam_bench.storage.results import Results

_SHOWN = (*PAPER_SEVEN, "adamw", "lion")


def paper_figures(stored: aggregate.Stored) -> Iterator[Drawing]:
    stored = {name: results for name, results in stored.items() if len(complete_runs(results))}
    if not aggregate.scored(stored) and not {"beta", "drift"} & set(stored):
        return
    yield _mechanism()
    traced = {name: results.traced for name, results in stored.items() if len(complete_runs(results.traced))}
    yield _beta(traced)
    if "phase9" in traced:
        yield _trajectories(traced["phase9"])
    if "phase5c" in stored:
        yield _rates(stored["phase5c"])
    means, phases = aggregate.overall(stored)
    if len(means := means.dropna(subset=["accuracy", "state_ratio"])):
        yield _memory(means, phases)
    if compared := [stored[name] for name in ("phase6", "phase9", "phase10") if name in stored]:
        yield _comparison(compared)
    if "drift" in traced:
        yield _drift(traced["drift"])


def _beta_at(ratio: ArrayLike, strength: float = 0.2) -> np.ndarray:
    return np.asarray(stam.adaptive_beta(jnp.asarray(ratio), 0.9, strength))


def _mechanism() -> Drawing:
    figure, (signal, beta) = panels(2, height=2.6)
    ratio = np.linspace(0, 10, 200)
    signal.plot(ratio, 1 - _beta_at(ratio, 1.0) / 0.9, color=colour("stam"))
    signal.set(xlabel="variance ratio z", ylabel="signal s")
    beta.plot(ratio, _beta_at(ratio), color=colour("stam"))
    beta.set(xlabel="variance ratio z", ylabel="β₁")
    settled = float(_beta_at(np.pi / 2))
    beta.plot(np.pi / 2, settled, "o", color=GUIDE)
    beta.annotate("Gaussian noise of any size", (np.pi / 2, settled), (6, 4), textcoords="offset points")
    return Drawing("figure1-mechanism", "Figure 1. The rule at its defaults, b1 = 0.9 and λ = 0.2.", figure)


def _mean_curve(results: Results, rows: pd.DataFrame, name: str, curve: str) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):
        return results.curves(rows[rows["optimizer"] == name], curve).mean(axis=0)


def _beta(stored: aggregate.Stored) -> Drawing:
    titles = {"phase9": "Measured: phase 9", "beta": "Measured: noise jumps tenfold"}
    traced = [stored[name] for name in titles if name in stored]
    figure, axes = panels(1 + len(traced), height=2.7, sharey=True)
    steps = np.arange(300)
    axes[0].plot(steps, _beta_at(10 * np.exp(-steps / 40)), color=GUIDE, linestyle="--")
    axes[0].set(title="As the paper illustrates it", xlabel="step", ylabel="β₁", ylim=(0.71, 0.91))
    for axis, results in zip(axes[1:], traced, strict=True):
        for name in plotted(set(STAM_FAMILY) & set(results.runs["optimizer"])):
            axis.plot(_mean_curve(results, results.runs, name, "beta1"), markevery=0.25, **look(name))
        axis.set(title=titles[results.name], xlabel="step")
        if results.name == "beta":
            axis.axvline(streams.jump_step(results), color=GUIDE, linestyle=":")
    if any(axis.get_legend_handles_labels()[0] for axis in axes):
        shared_legend(figure)
    caption = (
        "Figure 2. The paper's β₁ is an illustration, made from a z that is assumed to decay; ours on the left is "
        "made the same way. The others are traced from runs, averaged over tensors and seeds."
    )
    return Drawing("figure2-beta", caption, figure, tuple(results.name for results in traced))


def _trajectories(results: Results) -> Drawing:
    figure, (axis,) = panels(1, height=3.2)
    for name in plotted(set(_SHOWN) & set(results.runs["optimizer"])):
        axis.plot(*smoothed(_mean_curve(results, results.runs, name, "loss"), 5), markevery=0.2, **look(name))
    axis.set(xlabel="step", ylabel="batch loss", yscale="log")
    shared_legend(figure)
    caption = "Figure 3. Phase 9's loss, averaged over seeds and five steps. Each “shift” touches a single batch."
    return Drawing("figure3-trajectories", caption, figure, (results.name,))


def _rates(results: Results) -> Drawing:
    figure, (axis,) = panels(1, height=3.2)
    runs = complete_runs(results)
    for name in plotted(set(_SHOWN) & set(runs["optimizer"])):
        by_rate = runs[runs["optimizer"] == name].groupby("learning_rate")["final_accuracy"]
        rates, estimates = zip(*((rate, estimate(values)) for rate, values in by_rate), strict=True)
        axis.plot(rates, [e.mean for e in estimates], **look(name))
        axis.fill_between(
            rates,
            [e.low for e in estimates],
            [e.high for e in estimates],
            color=colour(name),
            alpha=0.12,
            lw=0,
        )
    axis.set(xlabel="learning rate", ylabel="accuracy", xscale="log", ylim=(0, 1.02))
    shared_legend(figure)
    return Drawing(
        "figure4-learning-rates",
        "Figure 4. Phase 5c: accuracy against the rate, with 95% intervals.",
        figure,
        (results.name,),
    )


def _memory(means: pd.DataFrame, phases: list[str]) -> Drawing:
    figure, (axis,) = panels(1, height=3.2)
    for name in plotted(means.index):
        axis.plot(
            means["state_ratio"][name],
            means["accuracy"][name],
            linestyle="",
            markersize=8,
            fillstyle="none",
            markeredgewidth=1.5,
            **look(name),
        )
    axis.set(xlabel="state ÷ parameters", ylabel="mean accuracy", xlim=(0.5, 2.5), xticks=[1, 2])
    shared_legend(figure)
    caption = f"Figure 5. Memory against accuracy, over those of {', '.join(phases)} that have an accuracy."
    return Drawing("figure5-memory", caption, figure, tuple(phases))


def _comparison(compared: list[Results]) -> Drawing:
    figure, axes = panels(len(compared), sharey=True)
    tables = [scores_of(results).dropna() for results in compared]
    names = plotted(set(_SHOWN) & {name for scores in tables for name in scores})
    for axis, results, scores in zip(axes, compared, tables, strict=True):
        for name in filter(scores.columns.__contains__, names):
            score = estimate(scores[name])
            margin = score.high - score.mean if score.seeds > 1 else None
            axis.errorbar(score.mean, names.index(name), xerr=margin, capsize=2, markersize=5, **look(name))
        axis.set(title=f"{results.name}: {EXPERIMENTS[results.name].title}", xlabel="accuracy")
    axes[0].set_yticks(range(len(names)), map(label, names))
    axes[0].invert_yaxis()
    caption = "Figure 6. Mean accuracy with 95% intervals over seeds. The tables' paired differences are tighter."
    return Drawing("figure6-comparison", caption, figure, tuple(results.name for results in compared))


def _drift(results: Results) -> Drawing:
    figure, axes = panels(len(results.variants), sharey=True)
    for axis, variant in zip(axes, results.variants, strict=True):
        runs = streams.tuned(results, variant)
        for name in plotted(runs["optimizer"]):
            axis.plot(
                *smoothed(_mean_curve(results, runs, name, "loss"), 10),
                markevery=0.6,
                linewidth=1,
                **look(name),
            )
        axis.set(title=variant, xlabel="step", yscale="log")
    axes[0].set_ylabel("online loss")
    shared_legend(figure)
    return Drawing(
        "drift",
        "Streams that change. Each optimizer is at its best rate and b1 for the stream.",
        figure,
        (results.name,),
    )
