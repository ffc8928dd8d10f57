"""A `Problem` as a task for the runner, checked before any run."""

import inspect
import itertools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from stam_bench.errors import BenchError
from stam_bench.running.timing import tree_bytes
from stam_bench.storage.provenance import describe, fingerprint
from stam_bench.sweeps.problem import Problem
from stam_bench.sweeps.user_code import users_fault
from stam_tasks.data.user.encoding import hold_out
from stam_tasks.sampling import sampler_for
from stam_tasks.task import Architecture, Batch, Scalar, Seed, Step, Task, key_chain

_DRAWN_VALIDATION_BATCHES, _MOST_BATCH_BYTES = 20, 2_000_000_000


def _take(tree: PyTree, index: Any) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], tree)


class ProblemTask(Task):
    """Batches come from `draw`, or are rows of `stored`: `batch_size` of them or, without it, one in turn.

    A `Batch` here has the user's whole batch as its inputs, and the model's untrained arrays in the other place.
    """

    structure: Any = eqx.field(static=True)
    user_loss: Callable[[Any, Any], Any]
    score: Callable[[Any, Any], Any]
    draw: Callable[[Any], PyTree] | None
    stored: PyTree
    batch_size: int | None
    validation: PyTree
    """Batches, stacked."""

    def start(self, seed: Seed) -> PyTree:
        return eqx.filter(self.architecture(seed), eqx.is_inexact_array)

    def data(self, seed: Seed) -> PyTree:
        untrained = eqx.filter(
            self.architecture(seed), lambda leaf: eqx.is_array(leaf) and not eqx.is_inexact_array(leaf)
        )
        if self.draw is not None:
            return untrained, key_chain(seed + 23000, self.steps)
        rows = len(jax.tree.leaves(self.stored)[0])
        if self.batch_size is None:
            return untrained, jnp.arange(self.steps) % rows
        return untrained, sampler_for(self.batch_size, rows, self.steps)(seed, rows, self.steps)

    def batch(self, data: PyTree, step: Step) -> Batch:
        untrained, choices = data
        return Batch(_take(self.stored, choices[step]) if self.draw is None else self.draw(choices[step]), untrained)

    def loss(self, model: PyTree, batch: Batch) -> Scalar:
        return _scalar("loss", self.user_loss(self._whole(model, batch.targets), batch.inputs))

    @property
    def evaluation_parts(self) -> int:
        return len(jax.tree.leaves(self.validation)[0])

    def evaluate(self, model: PyTree, data: PyTree, part: Step) -> dict[str, Scalar]:
        return {"final_loss": _scalar("score", self.score(self._whole(model, data[0]), _take(self.validation, part)))}

    def _whole(self, trained: PyTree, untrained: PyTree) -> PyTree:
        return eqx.combine(trained, untrained, jax.tree.unflatten(*self.structure))


def _scalar(name: str, value: Any) -> Scalar:
    if not eqx.is_array_like(value) or jnp.ndim(value):
        got = f"shape {jnp.shape(value)}" if eqx.is_array_like(value) else f"a {type(value).__name__}"
        raise BenchError(f"The problem's {name} must return one number, such as the batch's mean, got {got}.")
    return jnp.asarray(value, float)


@describe.register
def _(task: ProblemTask) -> dict[str, Any]:
    """Functions are known by what they compile to, so an edit that changes nothing does not count."""
    zero = jnp.int32(0)
    arrays, skeleton = eqx.partition(task, eqx.is_array)

    def everything(arrays: Task, seed: Seed) -> Any:
        own = eqx.combine(arrays, skeleton)
        return own.loss(model, own.batch(data, seed)), own.evaluate(model, data, seed)

    model, data = task.start(zero), task.data(zero)
    stored = [describe(np.asarray(leaf)) for leaf in jax.tree.leaves(arrays)]
    return {"steps": task.steps, "data": stored, "code": fingerprint(everything, arrays, zero)}


def as_task(problem: Problem, steps: int, batch_size: int) -> tuple[ProblemTask, list[str]]:
    """The task, and what was done to make it."""
    if (problem.data is None) == (problem.batches is None):
        raise BenchError("A Problem needs either data or batches.")
    with users_fault("The problem's init"):
        model = problem.init(jax.random.PRNGKey(0))
    weights = sum(leaf.size for leaf in jax.tree.leaves(model) if eqx.is_inexact_array(leaf))
    if not weights:
        raise BenchError("The problem's init returned no floating-point array to train.")
    with users_fault("Reading the problem's batches"):
        stored, validation, note = _split(problem, steps)
    leaves, structure = jax.tree.flatten(eqx.filter(model, eqx.is_array, inverse=True))
    task = ProblemTask(
        Architecture(lambda key: problem.init(key), ()),
        steps,
        (structure, tuple(leaves)),
        problem.loss,
        problem.score or problem.loss,
        problem.batches if callable(problem.batches) else None,
        stored,
        None if problem.data is None else batch_size,
        validation,
    )
    _try_one_step(task)
    return task, [f"A model of {weights:,} weights.", note]


def _try_one_step(task: ProblemTask) -> None:
    zero = jnp.int32(0)

    def gradient(model: PyTree, data: PyTree) -> Any:
        return jax.value_and_grad(task.loss)(model, task.batch(data, zero))

    with users_fault("The problem's loss"):
        lane = jax.tree.map(lambda leaf: leaf[None], (task.start(zero), task.data(zero)))
        jax.eval_shape(jax.vmap(gradient), *lane)
    with users_fault("Scoring on the validation data, which is one batch,"):
        jax.eval_shape(jax.vmap(lambda model, data: task.evaluate(model, data, zero)), *lane)


def _stacked(batches: list[PyTree]) -> PyTree:
    shapes = [jax.tree.map(np.shape, batch) for batch in batches]
    for number, shape in enumerate(shapes, 1):
        if shape != shapes[0]:
            raise BenchError(
                f"Batch {number} has shapes {shape}, and the first {shapes[0]}. Drop a last, smaller batch."
            )
    return jax.tree.map(lambda *leaves: np.stack(leaves), *batches)


def _check_depends_on_key_alone(draw: Callable[[Any], PyTree]) -> None:
    if inspect.isgeneratorfunction(draw):
        raise BenchError("batches is a generator function. Call it, and give what it returns.")
    first, *again = (jax.tree.leaves(draw(jax.random.PRNGKey(0))) for _ in range(4))
    if not all(all(map(_same, first, other)) for other in again):
        raise BenchError(
            "batches gave different batches for one key. It is compiled, so it must draw with jax.random alone. "
            "To draw with NumPy or from a loader, give an iterable."
        )


def _same(first: Any, second: Any) -> bool:
    return np.array_equal(first, second, equal_nan=jnp.issubdtype(jnp.result_type(first), jnp.inexact))


def _split(problem: Problem, steps: int) -> tuple[PyTree, PyTree, str]:
    given = None if problem.validation is None else _stacked([problem.validation])
    if callable(problem.batches):
        _check_depends_on_key_alone(problem.batches)
        keys = jax.random.split(jax.random.PRNGKey(24000), _DRAWN_VALIDATION_BATCHES)
        stored, held, what = None, _stacked([problem.batches(key) for key in keys]), f"{len(keys)} further batches"
    elif problem.batches is not None:
        stored, held, what = _split_batches(problem.batches, steps, given is None)
    else:
        stored = jax.tree.map(np.asarray, problem.data)
        if any(leaf.ndim == 0 for leaf in jax.tree.leaves(stored)):
            raise BenchError("data must hold arrays, not lists or single values. Convert each with numpy.asarray.")
        lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(stored)}
        if len(lengths) != 1 or min(lengths) < (2,):
            shapes = jax.tree.map(np.shape, stored)
            raise BenchError(f"The arrays in data need the same number of rows, two or more, got shapes {shapes}.")
        train, validation = hold_out(min(lengths)[0])
        held, what = jax.tree.map(lambda leaf: leaf[validation][None], stored), f"{len(validation):,} held-out rows"
        stored = jax.tree.map(lambda leaf: leaf[train], stored) if given is None else stored
    if given is not None:
        return stored, given, "Scored on the problem's validation batch."
    return stored, held, f"Scored on {what}."


def _split_batches(batches: Any, steps: int, hold: bool) -> tuple[PyTree, PyTree, str]:
    read, size = [], 0
    for batch in itertools.islice(batches, steps + hold * (steps // 4 + 1)):
        read.append(jax.tree.map(np.array, batch))
        if (size := size + tree_bytes(read[-1])) > _MOST_BATCH_BYTES:
            raise BenchError(f"The batches pass the limit of {_MOST_BATCH_BYTES:,} bytes. Take fewer steps.")
    if len(read) <= hold:
        raise BenchError(f"batches gave {len(read)} batch(es). A generator can be read only once.")
    held, stacked = max(len(read) // 5, 1) * hold, _stacked(read)
    train, validation = (
        jax.tree.map(lambda leaf, part=part: leaf[part], stacked)
        for part in (slice(len(read) - held), slice(len(read) - held, None))
    )
    return train, validation, f"the last {held} batches, held out"
