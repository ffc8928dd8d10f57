"""A `Problem` as a task for the runner, checked before any run."""

import dataclasses
import inspect
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from stam_bench.errors import BenchError
from stam_bench.running.programs import Parts, Skeleton
from stam_bench.storage.provenance import Json, describe, digests, fingerprint
from stam_bench.sweeps.problem import Problem
from stam_bench.sweeps.problem_data import split
from stam_bench.sweeps.user_code import users_fault
from stam_tasks.sampling import sampler_for
from stam_tasks.task import Architecture, Batch, Scalar, Seed, Step, Task, key_chain

_EXTRAS = ("key", "step")
_SCORING_KEYS = 100


def _take(tree: PyTree, index: Array) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], tree)


class _Call(eqx.Module):
    """The user's loss or score, and which of the batch, a key and the step it asks for."""

    name: str
    function: Callable[..., PyTree] = eqx.field(static=True)
    takes_batch: bool
    extras: tuple[str, ...]

    @classmethod
    def of(cls, name: str, function: Callable[..., PyTree], has_data: bool) -> "_Call":
        parameters = list(inspect.signature(function).parameters.values())
        is_variadic = any(own.kind is own.VAR_POSITIONAL for own in parameters)
        required = [own.name for own in parameters[1:] if own.default is own.empty and own.kind is not own.VAR_KEYWORD]
        # With data, the second parameter is the batch whatever its name.
        extras = tuple(own for own in required[1 if has_data else 0 :] if own in _EXTRAS)
        others = [own for own in required if own not in extras]
        if len(others) > 1 and not is_variadic:
            raise BenchError(
                f"The problem's {name} has a parameter {others[-1]!r}. Besides the model and the batch, it may have "
                "only key and step."
            )
        return cls(name, function, has_data or (bool(others) and not is_variadic), extras)

    def __call__(self, model: PyTree, batch: Batch) -> tuple[Scalar, PyTree]:
        arguments = (batch.inputs,) if self.takes_batch else ()
        result = self.function(model, *arguments, **{name: batch.targets[name] for name in self.extras})
        pair: PyTree = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
        value, aux = pair
        if not eqx.is_array_like(value) or jnp.ndim(value):
            got = f"shape {jnp.shape(value)}" if eqx.is_array_like(value) else f"a {type(value).__name__}"
            raise BenchError(f"The problem's {self.name} must return one number, such as the batch's mean, got {got}.")
        return jnp.asarray(value, float), aux


class ProblemTask(Task):
    """Batches come from `draw`, or are rows of `stored`: `batch_size` of them or, without it, one in turn.

    The model is the user's arrays. A `Batch` has the user's whole batch as its inputs, and the key and the step in the
    other place.
    """

    skeleton: Skeleton = eqx.field(static=True)
    trained: tuple[bool, ...]
    """For each of the model's arrays."""
    user_loss: _Call
    score: _Call
    advance: Callable[[PyTree, PyTree], PyTree] | None
    draw: Callable[[Array], PyTree] | None
    stored: PyTree
    batch_size: int | None
    validation: PyTree
    """Batches, stacked; `None` without data."""

    def start(self, seed: Seed) -> PyTree:
        return eqx.filter(self.architecture(seed), eqx.is_array)

    def trained_by(self, model: PyTree, player: int) -> PyTree:
        return jax.tree.structure(model).unflatten(self.trained)

    def data(self, seed: Seed) -> PyTree:
        key = jax.random.PRNGKey(seed + 25000)
        if self.stored is None:
            return key, key_chain(seed + 23000, self.steps)
        rows = len(jax.tree.leaves(self.stored)[0])
        if self.batch_size is None:
            return key, jnp.arange(self.steps) % rows
        return key, sampler_for(self.batch_size, rows, self.steps)(seed, rows, self.steps)

    def batch(self, data: PyTree, step: Step) -> Batch:
        key, choices = data
        inputs = _take(self.stored, choices[step]) if self.draw is None else self.draw(choices[step])
        return Batch(inputs, {"key": jax.random.fold_in(key, step), "step": step})

    def loss(self, model: PyTree, batch: Batch) -> Scalar:
        return self.user_loss(self.skeleton.with_arrays(model), batch)[0]

    def objective(self, model: PyTree, batch: Batch, player: int) -> tuple[Scalar, PyTree]:
        whole = self.skeleton.with_arrays(model)
        loss, aux = self.user_loss(whole, batch)
        if self.advance is None:
            return loss, model
        moved = eqx.filter(self.advance(whole, aux), eqx.is_array)
        if list(map(jnp.shape, jax.tree.leaves(moved))) != list(map(jnp.shape, jax.tree.leaves(model))):
            raise BenchError("The problem's advance must return the whole model, with the shapes that init gave it.")
        return loss, jax.tree.structure(model).unflatten(jax.tree.leaves(moved))

    @property
    def evaluation_parts(self) -> int:
        if self.validation is None:
            return _SCORING_KEYS if "key" in self.score.extras else 1
        return len(jax.tree.leaves(self.validation)[0])

    def evaluate(self, model: PyTree, data: PyTree, part: Step) -> dict[str, Scalar]:
        extras = {"key": jax.random.fold_in(jax.random.PRNGKey(26000), part), "step": jnp.int32(self.steps - 1)}
        batch = Batch(_take(self.validation, part), extras)
        return {"final_loss": self.score(self.skeleton.with_arrays(model), batch)[0]}


def _step_and_score(task: ProblemTask, model: PyTree, data: PyTree, step: Step) -> PyTree:
    parts = Parts.of(task, model)

    def objective(params: PyTree) -> tuple[Scalar, PyTree]:
        return task.objective(parts.with_player(0, params).model, task.batch(data, step), 0)

    return jax.value_and_grad(objective, has_aux=True)(parts.trained[0]), task.evaluate(model, data, step)


@describe.register
def _(task: ProblemTask) -> Json:
    """Functions are known by what they compute, gradient included, so an edit that changes nothing does not count."""
    arrays, rest = eqx.partition(task, eqx.is_array)
    starts = [(task.start(seed), task.data(seed)) for seed in jnp.arange(3, dtype=jnp.int32)]
    code = fingerprint(
        lambda own, *run: _step_and_score(eqx.combine(own, rest), *run), arrays, *starts[0], jnp.int32(0)
    )
    return {"steps": task.steps, "data": digests(arrays), "code": code, "starts": digests(starts)}


def as_task(problem: Problem, steps: int, batch_size: int) -> tuple[ProblemTask, list[str]]:
    """The task, and what was done to make it."""
    with users_fault("The problem's init"):
        model = problem.init(jax.random.PRNGKey(0))
    with users_fault("Reading the problem's batches"):
        stored, validation, note = split(problem, steps)
    has_data = problem.data is not None or problem.batches is not None
    task = ProblemTask(
        Architecture(lambda key: problem.init(key), ()),
        steps,
        Skeleton.of(model),
        (),
        _Call.of("loss", problem.loss, has_data),
        _Call.of("score" if problem.score else "loss", problem.score or problem.loss, validation is not None),
        problem.advance,
        problem.batches if callable(problem.batches) else None,
        stored,
        None if problem.data is None else batch_size,
        validation,
    )
    task = dataclasses.replace(task, trained=_trained(problem, task, model))
    sizes = np.array([leaf.size for leaf in jax.tree.leaves(eqx.filter(model, eqx.is_array))], int)
    if not (weights := sizes[np.array(task.trained, bool)].sum()):
        raise BenchError("The problem has no floating-point array to train. Look at its init, trainable and advance.")
    zero = jnp.int32(0)
    with users_fault("The problem's loss, or its score on the validation data, which is one batch,"):
        lane = jax.tree.map(lambda leaf: leaf[None], (task.start(zero), task.data(zero)))
        jax.eval_shape(jax.vmap(lambda model, data: _step_and_score(task, model, data, zero)), *lane)
    others = (
        f", and {sizes.sum() - weights:,} numbers that are frozen or running state" if sizes.sum() > weights else ""
    )
    return task, [f"A model of {weights:,} weights{others}.", note]


def _trained(problem: Problem, task: ProblemTask, model: PyTree) -> tuple[bool, ...]:
    marked, zero = problem.trainable, jnp.int32(0)
    with users_fault("The problem's trainable"):
        is_function = callable(marked) and jax.tree_util.all_leaves([marked])  # a module of flags is callable too
        marked = True if marked is None else marked(model) if is_function else marked
        flags = jax.tree.map(lambda flag, part: jax.tree.map(lambda _: bool(flag), part), marked, model)
    pairs = zip(jax.tree.leaves(flags), jax.tree.leaves(model), strict=True)
    trained = [flag and eqx.is_inexact_array(leaf) for flag, leaf in pairs if eqx.is_array(leaf)]
    if problem.advance is None:
        return tuple(trained)
    is_kept: list[bool] = []

    def look(arrays: PyTree, data: PyTree) -> None:
        before, moved = jax.tree.leaves(arrays), task.objective(arrays, task.batch(data, zero), 0)[1]
        is_kept.extend(new is old for old, new in zip(before, jax.tree.leaves(moved), strict=True))

    with users_fault("The problem's loss or advance"):
        jax.eval_shape(look, task.start(zero), task.data(zero))
    # A model that comes back from `jit` is new throughout, and then `trainable` alone can tell.
    return (
        tuple(flag and kept for flag, kept in zip(trained, is_kept, strict=True))
        if any(is_kept) or problem.trainable is None
        else tuple(trained)
    )
