"""Runs cut into pieces of work, each of which can be done anywhere."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import jax
from jaxtyping import PyTree

from stam_bench.optimizers.contestant import Contestant
from stam_bench.running.lanes import Lanes
from stam_bench.runs import Finished, Outcome, Run
from stam_bench.storage import provenance

Advance = Callable[[float], None]
Execute = Callable[[PyTree, Contestant, Sequence[Run], Lanes, Advance], list[Outcome]]


class Work(Protocol):
    def do(self, advance: Advance = ...) -> Finished: ...


Done = Iterator[tuple[Finished, dict[str, provenance.Json]]]
"""The outcomes of each piece of work as it ends, with a description of the machine that made them."""


class Workers(Protocol):
    @property
    def devices(self) -> int: ...

    def finish(self, work: Iterable[Work], advance: Advance) -> Done: ...


class Piece(NamedTuple):
    """Runs of one optimizer that fit in its lanes. The runs of a group differ only in what the optimizer ignores."""

    execute: Execute
    task: PyTree
    contestant: Contestant
    lanes: Lanes
    groups: list[list[Run]]

    @property
    def size(self) -> int:
        return sum(map(len, self.groups))

    def do(self, advance: Advance = lambda runs: None) -> Finished:
        leaders = [group[0] for group in self.groups]
        outcomes = self.execute(
            self.task, self.contestant, leaders, self.lanes, lambda share: advance(share * self.size)
        )
        return [(run, outcome) for group, outcome in zip(self.groups, outcomes, strict=True) for run in group]


def pieces(
    execute: Execute, task: PyTree, contestant: Contestant, runs: Iterable[Run], lanes: Lanes
) -> Iterator[Piece]:
    alike: dict[Hashable, list[Run]] = defaultdict(list)
    for run in runs:
        alike[run.seed, *contestant.setting(run).items()].append(run)
    lanes = lanes if contestant.shardable else Lanes(lanes.per_device)
    groups, piece = iter(alike.values()), functools.partial(Piece, execute, task, contestant)
    while chunk := list(itertools.islice(groups, lanes.per_device * lanes.devices)):
        yield piece(lanes if len(chunk) > lanes.per_device else Lanes(lanes.per_device), chunk)


class InProcess:
    """Does the work in this process, on all of its devices."""

    @property
    def devices(self) -> int:
        return jax.local_device_count()

    def finish(self, work: Iterable[Work], advance: Advance) -> Done:
        return ((piece.do(advance), provenance.environment()) for piece in work)
