"""The poster's three figures, drawn from our runs."""

from collections.abc import Iterator, Mapping

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import stam
from stam_bench.analysis.stability import sweep, sweep_title, sweeps
from stam_bench.report.style import GUIDE, Drawing, colour, drawable, look, panels, plotted, shared_legend
from stam_bench.storage.results import Results


def poster_figures(stored: Mapping[str, Results]) -> Iterator[Drawing]:
    if "toy" in stored and len(runs := sweep(stored["toy"], "valley")):
        caption = "Poster figure 1. One step on one convex sample: the next loss, and δ."
        yield Drawing("poster1-toy", caption, _against_step_size(runs, "next loss", with_bound=False), ("toy",))
        yield _scaling()
    for results, variant, runs in sweeps(stored):
        title, figure = (
            sweep_title(results, variant),
            _against_step_size(runs, "final training loss", with_bound=True),
        )
        figure.suptitle(title)
        caption = (
            f"Poster figure 3. {title}. Means over seeds; dashed is the best loss found plus Ω_T. "
            "A curve leaves the frame or ends where runs diverge."
        )
        yield Drawing(f"poster3-{results.name}-{variant}", caption, figure, (results.name,))


def _against_step_size(runs: pd.DataFrame, loss_name: str, with_bound: bool) -> Figure:
    figure, (loss, index) = panels(2, height=3.1)
    figure.set_figwidth(8)
    means = runs.groupby(["optimizer", "learning_rate"])[["final_loss", "bound", "index"]].mean()
    drawn = drawable(means)
    for name in plotted(runs["optimizer"]):
        own = drawn.loc[name]
        loss.plot(own["final_loss"], **look(name))
        index.plot(own["index"], **look(name))
        if with_bound:
            loss.plot(own["bound"], color=colour(name), linestyle="--", linewidth=1)
    for axis, name, column in ((loss, loss_name, "final_loss"), (index, "mean stability index δ", "index")):
        axis.set(xscale="log", yscale="log", xlabel="step size α", ylabel=name)
        # Runs on their way to diverging would squeeze all the others into one line.
        usable = means[column][np.isfinite(means[column]) & (means[column] > 0)]
        if len(usable):
            ceiling = 50 * usable.groupby(level="optimizer").max().min()  # from the most stable method's worst
            if axis.get_ylim()[1] > ceiling:
                axis.set_ylim(usable.min() / 1.5, ceiling)
    shared_legend(figure)
    return figure


def _scaling() -> Drawing:
    figure, (axis,) = panels(1)
    steps, rates = 1000, np.logspace(-3, 2, 60)
    for power, dashes in ((1.0, "-"), (0.5, "--"), (0.25, "-."), (0.0, ":")):
        step_sizes = np.repeat(rates[:, None], steps, axis=1)
        bounds = jax.vmap(stam.suboptimality_bound, (0, 0, None))(step_sizes, 0.1 * step_sizes**power, 10.0)
        axis.plot(rates, bounds, color=GUIDE, linestyle=dashes, label=f"ν = {power:g}")
    axis.set(xscale="log", yscale="log", xlabel="step size α", ylabel="Ω_T")
    shared_legend(figure)
    return Drawing("poster2-scaling", "Poster figure 2. Ω_T for δ = 0.1·α^ν, with D = 10 and T = 1,000.", figure)
