"""The runs that a sweep wants: one grid of rates for all, and then an equal number of trials for each."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from stam_bench.experiments.experiment import Experiment
from stam_bench.running.tuning import grown_rates
from stam_bench.runs import Known, Run, on_seeds, untuned

_ROUND = 3  # trials that are chosen together, and so can run side by side
_RANDOM_TRIALS = 6
# A beta is searched by its distance from 1, and the decay as a multiple of 1/(rate·steps), its natural unit.
_RANGES = {"b1": (0.02, 0.7), "b2": (1e-4, 0.2), "weight_decay": (0.01, 30.0)}
_Point = tuple[tuple[str, float], ...]


def plan(
    untrained: float,
    steps: int,
    trials: int,
    sweep: Experiment,
    variants: Sequence[str],
    names: Sequence[str],
    seeds: int,
    known: Known,
) -> Iterator[Run]:
    (variant,) = variants
    tuned = [name for name in names if sweep.contestants[name].has_rate]

    def mean_loss(run: Run) -> float | None:
        runs = on_seeds(run, seeds)
        return float(np.mean([known[own]["final_loss"] for own in runs])) if all(own in known for own in runs) else None

    def searched(grid: list[Run]) -> Iterator[Run]:
        best = min(grid, key=lambda run: mean_loss(run) or 0.0)
        ranges = {key: _RANGES[key] for key in sweep.contestants[best.optimizer].reads if key in _RANGES}
        space = tuple(({"learning_rate": (best.learning_rate / 10, best.learning_rate * 10)} | ranges).items())
        history: list[tuple[_Point, float]] = []
        while len(history) < trials:
            points = _next_points(space, tuple(history))[: trials - len(history)]
            runs = [_run_at(point, best, steps) for point in points]
            yield from runs
            losses = [loss for loss in map(mean_loss, runs) if loss is not None]
            if len(losses) < len(runs):
                return
            history += zip(points, losses, strict=True)

    rates = grown_rates(tuned, lambda name, rate: mean_loss(Run(variant, name, 0, rate)), untrained)
    grids = {name: [Run(variant, name, 0, rate) for rate in rates] for name in tuned}
    settings = [run for name in names for run in grids.get(name, [untuned(variant, name)])]
    if None not in map(mean_loss, settings):
        settings += [run for grid in grids.values() for run in searched(grid)]
    return (run for setting in settings for run in on_seeds(setting, seeds))


@functools.lru_cache(maxsize=4096)
def _next_points(
    space: tuple[tuple[str, tuple[float, float]], ...], history: tuple[tuple[_Point, float], ...]
) -> list[_Point]:
    """By Optuna's TPE, as a pure function of the trials so far, so that an interrupted search resumes on its path."""
    import optuna  # a sweep without a search need not load it

    distributions: dict[str, optuna.distributions.BaseDistribution] = {
        name: optuna.distributions.FloatDistribution(*limits, log=True) for name, limits in space
    }
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=len(history)))
    optuna.logging.set_verbosity(verbosity)
    for point, loss in history:
        study.add_trial(optuna.trial.create_trial(params=dict(point), distributions=distributions, value=loss))
    return [tuple(study.ask(distributions).params.items()) for _ in range(_ROUND)]


def _run_at(point: _Point, like: Run, steps: int) -> Run:
    """In few digits, so that the line to paste has exactly what ran."""
    values = dict(point)
    rate = float(f"{values['learning_rate']:.3g}")
    b1, b2 = (
        round(1 - values[name], 1 - math.floor(math.log10(values[name]))) if name in values else None
        for name in ("b1", "b2")
    )
    decay = float(f"{values.get('weight_decay', 0) / (rate * steps):.2g}")
    return like._replace(learning_rate=rate, weight_decay=decay, b1=b1, b2=b2)
