"""`stam_auto` beside its rivals: curves on small tasks and real models, and the population's performance profile."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
from jaxtyping import PyTree
from matplotlib.figure import Figure

from stam_bench.analysis.standings import FAILED, MATCHED, Standings, label
from stam_bench.analysis.workloads import courses
from stam_bench.experiments.population import POPULATION, SIDE_BY_SIDE
from stam_bench.experiments.workloads import LARGE_GPT, MODELS, WORKLOADS
from stam_bench.optimizers.baselines import ADAMW
from stam_bench.report.style import GUIDE, Drawing, looks_for, panels, shared_legend
from stam_bench.storage.results import Results
from stam_tasks.population import kind_of, number_of
from stam_tasks.population.kinds import KINDS

_PROFILE_RANGE = (0.1, 100.0)
_MOST_PANELS = 4


def auto_figures(stored: Mapping[str, Results]) -> Iterator[Drawing]:
    drawers = {
        SIDE_BY_SIDE: _side_by_side,
        POPULATION: _profile,
        WORKLOADS.name: _workloads,
        LARGE_GPT.name: _workloads,
    }
    for name, draw in drawers.items():
        if name in stored and len(stored[name].runs):
            yield from draw(stored[name])


def _lines(names: list[str], tuned: Collection[str] = (ADAMW,)) -> dict[str, dict[str, PyTree]]:
    return {
        name: {"color": look["color"], "label": label(name) + (", tuned" if name in tuned else "")}
        for name, look in looks_for(names).items()
    }


def _side_by_side(results: Results) -> Iterator[Drawing]:
    runs = Standings(results.traced).runs
    tasks = sorted({task for rows in runs.values() for task in rows["variant"]}, key=number_of)[:_MOST_PANELS]
    if not tasks:
        return
    figure, axes = panels(len(tasks), height=2.5)
    for task, axis in zip(tasks, axes, strict=True):
        for name, line in _lines(list(runs)).items():
            if len(rows := runs[name].query("variant == @task")):
                steps, loss = (results.curves(rows, f"held_out_{x}").mean(0) for x in ("step", "loss"))
                axis.plot(steps, loss, **line)
        axis.set(title=KINDS[kind_of(task)].title, xlabel="step", yscale="log")
    axes[0].set_ylabel("held-out loss above its floor")
    shared_legend(figure)
    caption = "Untuned stam_auto beside AdamW tuned for each task. Means over seeds; a curve ends where a run diverged."
    yield Drawing(SIDE_BY_SIDE, caption, figure, (SIDE_BY_SIDE,))


def _profile(results: Results) -> Iterator[Drawing]:
    if not (standings := Standings(results).on_shared_tasks):
        return
    figure, (axis,) = panels(1, height=3.6)
    figure.set_figwidth(8)
    multiples = np.geomspace(*_PROFILE_RANGE, 1000)
    for name, line in _lines(list(standings)).items():
        ratios = np.array([own.ratio for own in standings[name].values()])
        axis.step(multiples, 100 * (ratios <= multiples[:, None]).mean(1), where="post", **line)
    for limit, word, side in ((MATCHED, "matched ", "right"), (FAILED, " fails", "left")):
        axis.axvline(limit, color=GUIDE, linestyle=":", linewidth=1)
        axis.text(limit, 97, word, color=GUIDE, horizontalalignment=side, verticalalignment="top")
    axis.set(xscale="log", xlim=_PROFILE_RANGE, ylim=(0, 100))
    axis.set(xlabel="score, as a multiple of tuned AdamW's", ylabel="% of tasks at or below it")
    axis.xaxis.set_major_formatter("{x:g}×")
    shared_legend(figure)
    tasks = f"the {len(next(iter(standings.values())))} tasks of draw {results.settings['draw']} that all have run"
    caption = f"Performance profile on {tasks}. Higher is better, and a gap at the right is failure."
    yield Drawing(POPULATION, caption, figure, (POPULATION,))


def _workloads(results: Results) -> Iterator[Drawing]:
    if not (found := {variant: own for variant, own in courses(results).items() if own}):
        return
    figure = Figure(figsize=(max(2 + 2.1 * len(found), 6), 4.6), layout="constrained")
    grid = figure.subplots(2, len(found), squeeze=False, sharey="col")
    lines = _lines(sorted({name for own in found.values() for name in own}), tuned=(ADAMW, "muon"))
    for (variant, own), (by_step, by_second) in zip(found.items(), grid.T, strict=True):
        for name, course in own.items():
            by_step.plot(course.steps, course.loss, **lines[name])
            by_second.plot(course.seconds, course.loss, **lines[name])
        by_step.set(title=MODELS[variant].title, xlabel="step")
        by_second.set(xlabel="seconds")
        # A run on its way to diverging would flatten the others.
        start = next(iter(own.values())).loss[0]
        by_step.set_ylim(top=min(by_step.get_ylim()[1], 1.3 * start))
    for axis in grid[:, 0]:
        axis.set_ylabel("held-out loss")
    shared_legend(figure)
    yield Drawing(results.name, "Held-out loss against steps, and against seconds.", figure, (results.name,))
