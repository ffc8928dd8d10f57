"""The one runner: it trains a task with an optimizer, mapped over seeds and hyperparameters.

Steps are driven from Python unless one loop is asked for. That keeps convolutions out of `lax.scan`, where XLA runs
them many times slower on a CPU.
"""

import functools
import threading
import time
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from stam_bench.optimizers.contestant import Contestant
from stam_bench.running.lanes import MOST_LANES, Lanes
from stam_bench.running.programs import (
    Carry,
    Given,
    Parts,
    Programs,
    Skeleton,
    in_one_loop,
    optimizer_programs,
    task_programs,
)
from stam_bench.runs import Outcome, Run, worst_score
from stam_tasks.task import Task

Columns = dict[str, np.ndarray]
"""Named figures, each with the lanes on its first axis."""


class _Latest(threading.local):
    """The task that this thread trained last, with what its runs share: drawing a seed's data can cost a run."""

    task: Task | None = None

    def prepare(self, task: Task) -> None:
        if task is self.task:
            return
        arrays, self.skeleton = eqx.filter(task, eqx.is_array), Skeleton.of(task)
        self.arrays = functools.lru_cache(maxsize=2)(lambda lanes: lanes.share(arrays))
        # Not under `jit`: random draws compile slowly, and this way tasks share them.
        self.start = functools.lru_cache(maxsize=MOST_LANES)(
            lambda seed: (Parts.of(task, task.start(jnp.int32(seed))), task.data(jnp.int32(seed)))
        )
        self.task = task


_latest = _Latest()


def train(
    task: Task,
    contestant: Contestant,
    runs: Sequence[Run],
    lanes: Lanes,
    advance: Callable[[float], None],
    *,
    one_loop: bool = False,
    looks: int = 0,
    timed: bool = False,
) -> list[Outcome]:
    """Train as many runs as there are lanes, or fewer. `advance` is told each share of the work as it is done.

    With `looks`, the held-out loss is a curve too: the start, and that many evenly spaced steps. A `timed` run
    records the seconds of its steps, without compiling or evaluating, and its memory.
    """
    _latest.prepare(task)
    skeleton, length = _latest.skeleton, tuple(contestant.length(task.steps, task.is_stream).items())
    programs = Programs(
        task_programs(skeleton, task.players, lanes),
        optimizer_programs(contestant, lanes, length, skeleton if contestant.calls_loss else None),
    )
    setting = lanes.stack([jax.tree.map(np.float32, contestant.setting(run)) for run in runs])
    starts = [_latest.start(run.seed) for run in runs]
    parts, data = lanes.stack(starts)
    given = Given(_latest.arrays(lanes), data, setting)
    carry = programs.first(given, parts)
    peak = programs.compile_ahead(given, carry) if timed else 0

    def evaluate(carry: Carry) -> Columns:
        scored, numbers = programs.scored(carry), np.arange(task.evaluation_parts, dtype=np.int32)
        found = [jax.device_get(programs.task.evaluate(given.arrays, part, scored, data)) for part in numbers]
        return {key: np.mean([part[key] for part in found], axis=0, dtype=float) for key in found[0]}

    take_steps = _in_one_loop if one_loop else _one_by_one
    stretches = np.array_split(np.arange(task.steps, dtype=np.int32), np.clip(looks, 1, task.steps))
    traces, evaluations, clock = [], [evaluate(carry)] if looks else [], [0.0]
    for steps in stretches:
        jax.block_until_ready(carry)
        started = time.perf_counter()
        carry, trace = take_steps(programs, given, carry, steps, lambda count: advance(count / task.steps))
        clock.append(clock[-1] + time.perf_counter() - started)
        traces.append(trace)
        evaluations.append(evaluate(carry))

    curves = {key: np.concatenate([trace[key] for trace in traces], axis=1) for key in traces[0]}
    if looks:
        curves["held_out_loss"] = np.stack([scores["final_loss"] for scores in evaluations], axis=1)
    shared = {"held_out_step": np.cumsum([0, *map(len, stretches)])} if looks else {}
    shared |= {"held_out_seconds": np.array(clock)} if looks and timed else {}
    cost = {"seconds": round(clock[-1], 2), "peak_bytes": peak} if timed else {}
    ends = [np.asarray(leaf) for leaf in jax.tree.leaves(programs.scored(carry).trained)]
    return [
        _outcome(
            task,
            {key: float(value[lane]) for key, value in evaluations[-1].items()}
            | {"distance": _distance(start.trained, [leaf[lane] for leaf in ends])},
            cost,
            {key: value[lane] for key, value in curves.items()} | shared,
        )
        for lane, (start, _) in enumerate(starts)
    ]


def _one_by_one(
    programs: Programs, given: Given, carry: Carry, steps: np.ndarray, advance: Callable[[int], None]
) -> tuple[Carry, Columns]:
    traces = []
    for step in steps:
        carry, trace = programs.step(given, carry, step)
        traces.append(trace)
        if len(traces) > 1:  # waiting for the step before this one keeps the device busy, and the queue short
            traces[-2] = {key: np.array(value) for key, value in traces[-2].items()}
        advance(1)
    return carry, {key: np.stack([trace[key] for trace in traces], axis=1) for key in traces[0]}


def _in_one_loop(
    programs: Programs, given: Given, carry: Carry, steps: np.ndarray, advance: Callable[[int], None]
) -> tuple[Carry, Columns]:
    carry, trace = jax.block_until_ready(in_one_loop(programs)(given, carry, steps))
    advance(len(steps))
    return carry, {key: np.asarray(value).T for key, value in trace.items()}


def _distance(start: PyTree, end: list[np.ndarray]) -> float:
    with np.errstate(invalid="ignore"):
        moves = (
            np.linalg.norm(last.astype(complex if np.iscomplexobj(last) else float) - np.asarray(first))
            for first, last in zip(jax.tree.leaves(start), end, strict=True)
        )
        return float(np.linalg.norm(np.fromiter(moves, float)))


def _outcome(task: Task, evaluation: dict[str, float], cost: dict[str, float], curves: Columns) -> Outcome:
    with np.errstate(invalid="ignore", over="ignore"):
        scores = task.summarise(curves["loss"].astype(float)) | evaluation
    if (task.forgives_bad_losses or np.isfinite(curves["loss"]).all()) and np.isfinite(list(scores.values())).all():
        return Outcome(scores | cost, curves)
    return Outcome({metric: worst_score(metric) for metric in scores} | cost, curves, diverged=True)
