"""Each optimizer's score on each drawn task, as a multiple of tuned AdamW's. Only scored seeds count."""

import dataclasses
import functools
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from stam_bench.experiments.population import ONE_SETTING
from stam_bench.optimizers.baselines import ADAMW, CONTESTANTS, PLAIN_ADAM, TWICE
from stam_bench.runs import TUNING_SEED
from stam_bench.storage.results import Results
from stam_tasks.population import kind_of

MATCHED, FAILED, FAILED_BADLY, RAN_AWAY = 1.02, 1.5, 5.0, 100.0
BETTER_STREAM = 0.9
"""A stream cannot be given twice the steps, so there the bar is this multiple of tuned AdamW's score."""
_SETTING = ["learning_rate", "weight_decay", "b1", "b2"]


class Standing(NamedTuple):
    """One optimizer on one task."""

    score: float
    tuned: float
    """Tuned AdamW's score."""
    ratio: float
    to_bar: float
    """For verdicts: the ratio or, on a memorised table, that to plain Adam if it is lower."""
    to_twice: float | None
    travel: float
    """How far the weights moved, as a multiple of tuned AdamW's distance."""


class Share(NamedTuple):
    hits: int
    total: int

    @classmethod
    def of(cls, outcomes: Collection[bool]) -> Share:
        return cls(sum(outcomes), len(outcomes))

    def __str__(self) -> str:
        """With Wilson's 95% interval."""
        if not self.total:
            return ""
        low, high = stats.binomtest(self.hits, self.total).proportion_ci(method="wilson")
        return f"{self.hits / self.total:.0%} [{100 * low:.0f}, {100 * high:.0f}]"


class Summary(NamedTuple):
    matched: Share
    in_half_the_steps: Share
    failed: Share
    ran_away: Share
    median: float
    worst: float

    @classmethod
    def of(cls, standings: Collection[Standing]) -> Summary:
        return cls(
            Share.of([own.ratio <= MATCHED for own in standings]),
            Share.of([own.to_twice <= MATCHED for own in standings if own.to_twice is not None]),
            Share.of([own.ratio > FAILED for own in standings]),
            Share.of([RAN_AWAY < own.travel < np.inf for own in standings]),
            float(np.median([own.ratio for own in standings])),
            max(own.ratio for own in standings),
        )


def label(name: str) -> str:
    return CONTESTANTS[name].label if name in CONTESTANTS else name


def setting_text(rows: pd.DataFrame) -> str:
    """The hyperparameters of the first of these runs."""
    rate, decay, b1, b2 = rows[_SETTING].iloc[0]
    named = [f"{name} {value:g}" for name, value in (("b1", b1), ("b2", b2), ("decay", decay or np.nan)) if value >= 0]
    return ", ".join([f"rate {rate:g}", *named]) if np.isfinite(rate) else "untuned"


def scored_runs(results: Results) -> pd.DataFrame:
    return results.runs[results.runs["seed"] < TUNING_SEED]


def tuning_runs(results: Results, variant: str, name: str) -> int:
    runs = results.runs
    searching = (runs["seed"] >= TUNING_SEED) & (runs["learning_rate"] > 0)
    return int((searching & (runs["variant"] == variant) & (runs["optimizer"] == name)).sum())


@dataclasses.dataclass(frozen=True)
class Standings:
    results: Results

    @functools.cached_property
    def runs(self) -> dict[str, pd.DataFrame]:
        """Each optimizer's scored runs, in the order of every table."""
        by_name = {str(name): rows for name, rows in scored_runs(self.results).groupby("optimizer")}
        for name in by_name.keys() & set(ONE_SETTING):  # a smaller panel may once have chosen another
            by_name[name] = max((rows for _, rows in by_name[name].groupby(_SETTING, dropna=False)), key=len)
        return dict(sorted(by_name.items(), key=lambda own: (np.isfinite(own[1]["learning_rate"].iloc[0]), own[0])))

    @property
    def untuned(self) -> list[str]:
        """Those under test: they have no rate, and are not an earlier revision."""
        return [name for name in self.by_optimizer if name in CONTESTANTS and not CONTESTANTS[name].has_rate]

    @functools.cached_property
    def by_optimizer(self) -> dict[str, dict[str, Standing]]:
        found = {name: self._standings(name) for name in self.runs if name not in (ADAMW, TWICE)}
        return {name: own for name, own in found.items() if own}

    @property
    def on_shared_tasks(self) -> dict[str, dict[str, Standing]]:
        """Only the tasks that every optimizer has, or nothing if there are none."""
        everyone = self.by_optimizer.values()
        shared = {task for own in everyone for task in own if all(task in other for other in everyone)}
        return {name: {task: own[task] for task in shared} for name, own in self.by_optimizer.items() if shared}

    def _standings(self, name: str) -> dict[str, Standing]:
        ratios, to_plain, to_twice = (self._ratios(name, rival, "score") for rival in (ADAMW, PLAIN_ADAM, TWICE))
        means, travels = self._means(name, ADAMW, "score"), self._ratios(name, ADAMW, "distance")

        def standing(task: str, ratio: float) -> Standing:
            to_bar = min(ratio, to_plain.get(task, np.inf)) if kind_of(task) == "table" else ratio
            longer = ratio / BETTER_STREAM if kind_of(task) == "stream" else to_twice.get(task)
            # A longer run that did worse does not lower the bar.
            return Standing(*means[task], ratio, to_bar, None if longer is None else max(longer, ratio), travels[task])

        return {task: standing(task, ratio) for task, ratio in ratios.items()}

    def _ratios(self, name: str, rival: str, column: str) -> dict[str, float]:
        return {
            task: own / other if other else np.inf for task, (own, other) in self._means(name, rival, column).items()
        }

    def _means(self, name: str, rival: str, column: str) -> dict[str, tuple[float, float]]:
        """Over the seeds that both have. One on which the rival diverged is left out, as it would be an easy win."""
        if rival not in self.runs:
            return {}
        finished = self.runs[rival].query("status == 'ok'")
        paired = self.runs[name].merge(finished, on=["variant", "seed"], suffixes=("", "_rival"))
        means = paired.groupby("variant")[[column, f"{column}_rival"]].mean()
        return {task: (own, other) for task, own, other in means.itertuples()}
