"""The one runner: it trains a task with an optimizer, mapped over seeds and hyperparameters.

The gradient is compiled once per task, and the update once per optimizer and model shape, so that their
compile times add rather than multiply. Steps are driven from Python, which also keeps convolutions out of
`lax.scan`, where XLA runs them many times slower on a CPU.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

import stam
from stam_bench.optimizers import OPTIMIZERS, setting_of
from stam_bench.runs import Finished, Outcome, Run, worst_score
from stam_tasks.task import Task

# Runs are mapped a fixed number at a time. That bounds memory, and makes a run's rounding independent
# of which other runs were asked for.
_LANES = 10
_MAPPED_OPERATIONS, _MAPPED_INPUTS = 10**7, 10**4


class _TaskPrograms(NamedTuple):
    gradient: Callable[..., Any]
    evaluate: Callable[..., Any]


@functools.lru_cache(maxsize=4)
def _task_programs(skeleton: Task) -> _TaskPrograms:
    """Compiled for a task without its arrays, which are arguments rather than constants."""

    def gradient(arrays: Task, step: Array, model: PyTree, data: PyTree) -> tuple[Array, PyTree]:
        task = eqx.combine(arrays, skeleton)
        loss, grads = jax.value_and_grad(task.loss)(model, task.batch(data, step))
        return loss, task.disturb(grads, data, step)

    def evaluate(arrays: Task, part: Array, model: PyTree, data: PyTree) -> dict[str, Array]:
        return eqx.combine(arrays, skeleton).evaluate(model, data, part)

    return _TaskPrograms(
        jax.jit(jax.vmap(gradient, (None, None, 0, 0))),
        jax.jit(jax.vmap(evaluate, (None, None, 0, 0))),
    )


@functools.lru_cache(maxsize=64)
def _optimizer_programs(name: str, skeleton: Task | None) -> tuple[Callable[..., Any], Callable[..., Any]]:
    build = OPTIMIZERS[name].build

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
            task = eqx.combine(shared[0], skeleton)
            batch = task.batch(data, shared[1])
            extra["value_fn"] = lambda params: task.loss(params, batch)
        updates, state = optax.with_extra_args_support(build(**setting)).update(grads, state, model, **extra)
        return optax.apply_updates(model, updates), state, {"loss": loss} | _trace(state)

    return jax.jit(jax.vmap(init)), jax.jit(jax.vmap(update, (0, 0, 0, 0, 0, None, 0)), donate_argnums=(0, 1))


def _trace(state: PyTree) -> dict[str, Array]:
    report = stam.diagnostics(state)
    betas = jax.tree.leaves(report.beta1)
    values = {
        "beta1": jnp.mean(jnp.stack(betas)) if betas else None,
        "stability_index": report.stability_index,
        "solver_residual": report.solver_residual,
    }
    return {name: value for name, value in values.items() if value is not None}


def _lanes(task: Task) -> int:
    """Mapping pays only while a step is too cheap to hide its own dispatch."""

    def shapes(task: Task) -> tuple[PyTree, Array, Array]:
        zero = jnp.int32(0)
        model, inputs = task.architecture(zero), task.batch(task.data(zero), zero).inputs
        return model, inputs, model(inputs)

    model, inputs, outputs = eqx.filter_eval_shape(shapes, task)
    operations = sum(leaf.size for leaf in jax.tree.leaves(model)) * math.prod(outputs.shape[:-1])
    # The count misses how often a convolution reuses its weights; the size of its images does not.
    return _LANES if operations <= _MAPPED_OPERATIONS and inputs.size <= _MAPPED_INPUTS else 1


def train(task: Task, runs: Sequence[Run], advance: Callable[[float], None]) -> Iterator[Finished]:
    """Train runs of one optimizer, yielding them as they finish. `advance` is told the progress, in runs."""
    alike: dict[Any, list[Run]] = defaultdict(list)
    for run in runs:
        alike[run.seed, *setting_of(run).items()].append(run)
    lanes, groups = _lanes(task), iter(alike.values())
    while chunk := list(itertools.islice(groups, lanes)):
        leaders = [group[0] for group in chunk]
        tick = functools.partial(advance, sum(map(len, chunk)) / task.steps)
        outcomes = _train_lanes(task, leaders + leaders[-1:] * (lanes - len(chunk)), tick)
        yield [(run, outcome) for group, outcome in zip(chunk, outcomes, strict=False) for run in group]


def _start(task: Task, seeds: Sequence[int]) -> tuple[PyTree, PyTree]:
    """Each lane's model and data. Not under `jit`: random draws compile slowly, and this way tasks share them."""
    starts = {seed: (task.architecture(jnp.int32(seed)), task.data(jnp.int32(seed))) for seed in set(seeds)}
    return jax.tree.map(lambda *lanes: jax.device_put(np.stack(lanes)), *(starts[seed] for seed in seeds))


def _train_lanes(task: Task, runs: Sequence[Run], tick: Callable[[], None]) -> list[Outcome]:
    name = runs[0].optimizer
    calls_loss = OPTIMIZERS[name].calls_loss
    arrays, skeleton = eqx.partition(task, eqx.is_array)
    arrays = jax.device_put(arrays)
    programs = _task_programs(skeleton)
    init, update = _optimizer_programs(name, skeleton if calls_loss else None)
    setting = {key: jnp.array([getattr(run, key) for run in runs], jnp.float32) for key in setting_of(runs[0])}

    model, data = _start(task, [run.seed for run in runs])
    initial, state = _flatten(model), init(setting, model)
    traces = []
    for step in np.arange(task.steps, dtype=np.int32):
        loss, grads = programs.gradient(arrays, step, model, data)
        context = ((arrays, step), data) if calls_loss else (None, None)
        model, state, trace = update(model, state, grads, loss, setting, *context)
        traces.append(trace)
        if step > 0:  # waiting for the step before this one keeps the device busy, and the queue short
            traces[-2] = {key: np.array(value) for key, value in traces[-2].items()}
        tick()

    parts = np.arange(task.evaluation_parts, dtype=np.int32)
    evaluations = [jax.device_get(programs.evaluate(arrays, part, model, data)) for part in parts]
    scores = {key: np.mean([part[key] for part in evaluations], axis=0, dtype=float) for key in evaluations[0]}
    with np.errstate(invalid="ignore"):
        scores["distance"] = np.linalg.norm(np.subtract(_flatten(model), initial, dtype=float), axis=1)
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
    return np.concatenate([np.array(leaf).reshape(len(leaf), -1) for leaf in jax.tree.leaves(models)], axis=1)


def _outcome(task: Task, evaluation: dict[str, float], curves: dict[str, np.ndarray]) -> Outcome:
    with np.errstate(invalid="ignore", over="ignore"):
        scores = task.summarise(curves["loss"].astype(float)) | evaluation
    if np.isfinite(curves["loss"]).all() and np.isfinite(list(scores.values())).all():
        return Outcome(scores, curves)
    return Outcome({metric: worst_score(metric) for metric in scores}, curves, diverged=True)
