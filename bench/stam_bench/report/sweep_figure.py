"""A sweep's loss and stability index against the rate."""

from collections.abc import Iterator, Mapping

import numpy as np

from stam_bench.analysis.answer import SWEEP, grid_runs
from stam_bench.report.style import GUIDE, Drawing, drawable, looks_for, panels, shared_legend
from stam_bench.storage.results import Results


def sweep_figures(stored: Mapping[str, Results]) -> Iterator[Drawing]:
    if SWEEP not in stored or not len(stored[SWEEP].traced.runs):
        return
    results = stored[SWEEP].traced
    about, runs = results.settings["about"], grid_runs(results)
    if not np.isfinite(runs["final_loss"]).any():
        return
    indices = results.curves(runs, "stability_index").mean(axis=1, dtype=float)
    runs = runs.assign(index=np.where(runs["status"] == "ok", indices, np.inf))
    means = runs.groupby(["optimizer", "learning_rate"])[["final_loss", "index"]].mean()
    drawn = drawable(means)
    figure, (loss, index) = panels(2, height=3.3)
    figure.set_figwidth(9)
    for name, look in looks_for(list(dict.fromkeys(runs["optimizer"]))).items():
        own = drawn.loc[name]
        look |= {"label": " " + about["labels"].get(name, name)}  # a legend hides labels that begin with _
        for axis, column in ((loss, "final_loss"), (index, "index")):
            if np.isfinite(own.index).all():
                axis.plot(own[column], **look)
            elif own[column].notna().all():
                axis.axhline(own[column].iloc[0], color=look["color"], label=look["label"], linestyle="--")

    lowest, untrained = means["final_loss"].min(), about["untrained"]
    loss.axhline(untrained, color=GUIDE, linestyle=":", linewidth=1, label=" untrained")
    if (baseline := about.get("baseline")) is not None:
        loss.axhline(baseline, color="black", linestyle=":", linewidth=1, label=" a constant")
        untrained = max(untrained, baseline)
    loss.set(xscale="log", xlabel="learning rate", ylabel="validation loss")
    if 0 < lowest < untrained / 5:
        loss.set(yscale="log", ylim=(lowest / 1.2, untrained * 2))
    elif span := abs(untrained - lowest):
        loss.set_ylim(min(lowest, untrained) - span / 20, max(lowest, untrained) + span / 4)
    index.set(xscale="log", xlabel="learning rate", ylabel="mean stability index δ")
    usable = means["index"][np.isfinite(means["index"]) & (means["index"] > 0)]
    if len(usable):
        index.set_yscale("log", nonpositive="mask")
        index.set_ylim(usable.min() / 2, 2 * min(usable.max(), 1e4 * usable.median()))
    shared_legend(figure)
    caption = "Means over seeds. A curve leaves the frame or ends where runs diverge; a dashed line has no rate."
    yield Drawing(SWEEP, caption, figure, (SWEEP,))
