"""The one runner: it trains a task with an optimizer, mapped over seeds and hyperparameters.

The gradient is compiled once per task, and the update once per optimizer and model shape, so that their
compile times add rather than multiply. Steps are driven from Python, which also keeps convolutions out of
`lax.scan`, where XLA runs them many times slower on a CPU.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

import stam
from stam_bench.optimizers.contestant import Contestant
from stam_bench.running.lanes import MOST_LANES, Lanes
from stam_bench.runs import Outcome, Run, worst_score
from stam_tasks.task import Task


class _Skeleton(NamedTuple):
    """A task without its arrays, in a form that can key a cache whatever containers it holds."""

    structure: Any
    leaves: tuple[Any, ...]

    def filled(self, arrays: Task) -> Task:
        return eqx.combine(arrays, self.structure.unflatten(self.leaves))


class _TaskPrograms(NamedTuple):
    gradient: Callable[..., Any]
    evaluate: Callable[..., Any]


class _OptimizerPrograms(NamedTuple):
    init: Callable[..., Any]
    update: Callable[..., Any]
    evaluated: Callable[..., Any]


@functools.lru_cache(maxsize=32)
def _task_programs(skeleton: _Skeleton, lanes: Lanes) -> _TaskPrograms:
    """Compiled for a task without its arrays, which are arguments rather than constants."""

    def gradient(arrays: Task, step: Array, model: PyTree, data: PyTree) -> tuple[Array, PyTree]:
        task = skeleton.filled(arrays)
        loss, grads = jax.value_and_grad(task.loss)(model, task.batch(data, step))
        return loss, task.disturb(grads, data, step)

    def evaluate(arrays: Task, part: Array, model: PyTree, data: PyTree) -> dict[str, Array]:
        return skeleton.filled(arrays).evaluate(model, data, part)

    return _TaskPrograms(*(jax.jit(lanes.map(program, (None, None, 0, 0))) for program in (gradient, evaluate)))


@functools.lru_cache(maxsize=64)
def _optimizer_programs(
    contestant: Contestant, lanes: Lanes, length: tuple[tuple[str, int | None], ...], skeleton: _Skeleton | None
) -> _OptimizerPrograms:
    build = functools.partial(contestant.build, **dict(length))

    def init(setting: dict[str, Array], model: PyTree) -> PyTree:
        return build(**setting).init(model)

    def update(
        model: PyTree,
        state: PyTree,
        grads: PyTree,
        loss: Array,
        setting: dict[str, Array],
        shared: Any,
        data: PyTree,
    ) -> tuple[PyTree, PyTree, dict[str, Array]]:
        extra: dict[str, Any] = {"value": loss}
        if skeleton is not None:
            task = skeleton.filled(shared[0])
            batch = task.batch(data, shared[1])
            extra |= {"grad": grads, "value_fn": lambda params: task.loss(params, batch)}
        updates, state = optax.with_extra_args_support(build(**setting)).update(grads, state, model, **extra)
        return optax.apply_updates(model, updates), state, {"loss": loss} | _trace(state)

    return _OptimizerPrograms(
        jax.jit(lanes.map(init, (0, 0))),
        jax.jit(lanes.map(update, (0, 0, 0, 0, 0, None, 0)), donate_argnums=(0, 1)),
        jax.jit(lanes.map(contestant.evaluated or (lambda state, model: model), (0, 0))),
    )


def _trace(state: PyTree) -> dict[str, Array]:
    report = stam.diagnostics(state)
    betas = jax.tree.leaves(report.beta1)
    index = report.stability_index
    values = {
        "beta1": jnp.mean(jnp.stack([beta.mean() for beta in betas])) if betas else None,
        "stability_index": None if index is None else index.ravel()[0],  # the outermost, if a user's has its own
        "solver_residual": report.solver_residual,
    }
    return {name: value for name, value in values.items() if value is not None}


class _Latest(threading.local):
    """The task that this thread trained last, with what its runs share: drawing a seed's data can cost a run."""

    task: Task | None = None

    def prepare(self, task: Task) -> None:
        if task is self.task:
            return
        arrays, rest = eqx.partition(task, eqx.is_array)
        self.skeleton = _Skeleton(jax.tree.structure(rest), tuple(jax.tree.leaves(rest)))
        self.arrays = functools.lru_cache(maxsize=2)(lambda lanes: lanes.share(arrays))
        # Not under `jit`: random draws compile slowly, and this way tasks share them.
        self.start = functools.lru_cache(maxsize=MOST_LANES)(
            lambda seed: (task.start(jnp.int32(seed)), task.data(jnp.int32(seed)))
        )
        self.task = task


_latest = _Latest()


def train(
    task: Task, contestant: Contestant, runs: Sequence[Run], lanes: Lanes, advance: Callable[[float], None]
) -> list[Outcome]:
    """Train as many runs as there are lanes, or fewer. `advance` is told each share of the work as it is done."""
    _latest.prepare(task)
    arrays, skeleton = _latest.arrays(lanes), _latest.skeleton
    programs = _task_programs(skeleton, lanes)
    length = tuple(contestant.length(task.steps, task.is_stream).items())
    optimizer = _optimizer_programs(contestant, lanes, length, skeleton if contestant.calls_loss else None)
    setting = lanes.stack([jax.tree.map(np.float32, contestant.setting(run)) for run in runs])
    model, data = lanes.stack([_latest.start(run.seed) for run in runs])

    initial, state = _flatten(model), optimizer.init(setting, model)
    traces = []
    for step in np.arange(task.steps, dtype=np.int32):
        loss, grads = programs.gradient(arrays, step, model, data)
        context = ((arrays, step), data) if contestant.calls_loss else (None, None)
        model, state, trace = optimizer.update(model, state, grads, loss, setting, *context)
        traces.append(trace)
        if step > 0:  # waiting for the step before this one keeps the device busy, and the queue short
            traces[-2] = {key: np.array(value) for key, value in traces[-2].items()}
        advance(1 / task.steps)

    if contestant.evaluated is not None:
        model = optimizer.evaluated(state, model)
    parts = np.arange(task.evaluation_parts, dtype=np.int32)
    evaluations = [jax.device_get(programs.evaluate(arrays, part, model, data)) for part in parts]
    scores = {key: np.mean([part[key] for part in evaluations], axis=0, dtype=float) for key in evaluations[0]}
    with np.errstate(invalid="ignore"):
        scores["distance"] = np.linalg.norm(_flatten(model) - initial, axis=1)
    curves = {key: np.stack([trace[key] for trace in traces], axis=1) for key in traces[0]}
    return [
        _outcome(
            task,
            {key: float(value[lane]) for key, value in scores.items()},
            {key: value[lane] for key, value in curves.items()},
        )
        for lane in range(len(runs))
    ]


def _flatten(models: PyTree) -> np.ndarray:
    rows = [np.asarray(leaf).reshape(len(leaf), -1) for leaf in jax.tree.leaves(models)]
    return np.concatenate([row.astype(complex if np.iscomplexobj(row) else float) for row in rows], axis=1)


def _outcome(task: Task, evaluation: dict[str, float], curves: dict[str, np.ndarray]) -> Outcome:
    with np.errstate(invalid="ignore", over="ignore"):
        scores = task.summarise(curves["loss"].astype(float)) | evaluation
    if np.isfinite(curves["loss"]).all() and np.isfinite(list(scores.values())).all():
        return Outcome(scores, curves)
    return Outcome({metric: worst_score(metric) for metric in scores}, curves, diverged=True)
