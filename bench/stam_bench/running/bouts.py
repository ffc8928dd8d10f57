"""All the runs of one drawn task, as one piece of work, so that a search reuses what it has compiled."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from stam_bench.optimizers.baselines import skipping_bad_batches
from stam_bench.optimizers.contestant import Contestant
from stam_bench.running.lanes import Lanes
from stam_bench.running.runner import train
from stam_bench.running.work import Advance
from stam_bench.runs import Finished, Known, Outcome, Run
from stam_tasks.population import Slot
from stam_tasks.population.drawn import Drawn

_LOOKS = 10


class Unlearnable(Exception):
    """Raised by a plan, to have its task drawn again."""


class Bout(NamedTuple):
    slot: Slot
    contestants: Mapping[str, Contestant]
    plan: Callable[[Known], Iterable[Run]]
    known: Known
    """The stored runs of this task."""

    def pending(self, known: Known) -> list[Run]:
        return [run for run in dict.fromkeys(self.plan(known)) if run not in known]

    def do(self, advance: Advance = lambda runs: None) -> Finished:
        """Only the attempt that was learnt leaves any runs."""
        attempt, known = int(next((scores["attempt"] for scores in self.known.values()), 0)), self.known
        while True:
            try:
                return self._follow_plan(attempt, dict(known))
            except Unlearnable:
                attempt, known = attempt + 1, {}

    def _follow_plan(self, attempt: int, known: dict[Run, Mapping[str, float]]) -> Finished:
        task, finished = self.slot.task(attempt), []

        @functools.cache
        def match(name: str) -> tuple[Drawn, Contestant]:
            contestant = self.contestants[name]
            guarded = task.bad_step is not None and contestant.has_rate
            longer = (
                task if contestant.stretch == 1 else dataclasses.replace(task, steps=contestant.stretch * task.steps)
            )
            return longer, skipping_bad_batches(contestant) if guarded else contestant

        while pending := self.pending(known):
            for run in pending:
                (outcome,) = train(*match(run.optimizer), [run], Lanes(1), lambda _: None, one_loop=True, looks=_LOOKS)
                known[run] = {**outcome.scores, "score": outcome.scores["final_loss"] + task.margin, "attempt": attempt}
                finished.append((run, Outcome(known[run], outcome.curves if run.is_scored else {}, outcome.diverged)))
        return finished
