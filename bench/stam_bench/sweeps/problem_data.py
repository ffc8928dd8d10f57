"""A `Problem`'s data or batches, split into those to train on and those to score on."""

import inspect
import itertools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from stam_bench.errors import BenchError
from stam_bench.running.timing import tree_bytes
from stam_bench.sweeps.problem import Problem
from stam_tasks.data.user.encoding import hold_out

_DRAWN_VALIDATION_BATCHES, _MOST_BATCH_BYTES = 20, 2_000_000_000


def _stacked(batches: list[PyTree]) -> PyTree:
    shapes = [jax.tree.map(np.shape, batch) for batch in batches]
    for number, shape in enumerate(shapes, 1):
        if shape != shapes[0]:
            raise BenchError(
                f"Batch {number} has shapes {shape}, and the first {shapes[0]}. Drop a last, smaller batch."
            )
    return jax.tree.map(lambda *leaves: np.stack(leaves), *batches)


def _check_depends_on_key_alone(draw: Callable[[Array], PyTree]) -> None:
    if inspect.isgeneratorfunction(draw):
        raise BenchError("batches is a generator function. Call it, and give what it returns.")
    first, *again = (jax.tree.leaves(draw(jax.random.PRNGKey(0))) for _ in range(4))
    if not all(len(first) == len(other) and all(map(_same, first, other, strict=True)) for other in again):
        raise BenchError(
            "batches gave different batches for one key. It is compiled, so it must draw with jax.random alone. "
            "To draw with NumPy or from a loader, give an iterable."
        )


def _same(first: ArrayLike, second: ArrayLike) -> bool:
    return np.array_equal(first, second, equal_nan=jnp.issubdtype(jnp.result_type(first), jnp.inexact))


def split(problem: Problem, steps: int) -> tuple[PyTree, PyTree, str]:
    """What is stored to train on, the stacked batches to score on, and a note."""
    if problem.data is not None and problem.batches is not None:
        raise BenchError("A Problem takes data or batches, not both.")
    given = None if problem.validation is None else _stacked([problem.validation])
    if callable(problem.batches):
        _check_depends_on_key_alone(problem.batches)
        keys = jax.random.split(jax.random.PRNGKey(24000), _DRAWN_VALIDATION_BATCHES)
        stored, held, what = None, _stacked([problem.batches(key) for key in keys]), f"{len(keys)} further batches"
    elif problem.batches is not None:
        stored, held, what = _split_batches(problem.batches, steps, given is None)
    elif problem.data is None:
        stored, held, what = None, None, "the whole problem, which has no data to hold out"
    else:
        stored = jax.tree.map(np.asarray, problem.data)
        if any(leaf.ndim == 0 for leaf in jax.tree.leaves(stored)):
            raise BenchError("data must hold arrays, not lists or single values. Convert each with numpy.asarray.")
        lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(stored)}
        if len(lengths) != 1 or min(lengths) < (2,):
            shapes = jax.tree.map(np.shape, stored)
            raise BenchError(f"The arrays in data need the same number of rows, two or more, got shapes {shapes}.")
        train, validation = hold_out(np.zeros(min(lengths)))
        held, what = jax.tree.map(lambda leaf: leaf[validation][None], stored), f"{len(validation):,} held-out rows"
        stored = jax.tree.map(lambda leaf: leaf[train], stored) if given is None else stored
    if given is not None:
        return stored, given, "Scored on the problem's validation batch."
    return stored, held, f"Scored on {what}."


def _split_batches(batches: Iterable[PyTree], steps: int, hold: bool) -> tuple[PyTree, PyTree, str]:
    read, size = [], 0
    for batch in itertools.islice(batches, steps + steps // 4 + 1 if hold else steps):
        read.append(jax.tree.map(np.array, batch))
        if (size := size + tree_bytes(read[-1])) > _MOST_BATCH_BYTES:
            raise BenchError(f"The batches pass the limit of {_MOST_BATCH_BYTES:,} bytes. Take fewer steps.")
    if len(read) < (2 if hold else 1):
        raise BenchError(f"batches gave {len(read)} batch(es). A generator can be read only once.")
    held, stacked = max(len(read) // 5, 1) if hold else 0, _stacked(read)
    train, validation = (
        jax.tree.map(lambda leaf, part=part: leaf[part], stacked)
        for part in (slice(len(read) - held), slice(len(read) - held, None))
    )
    return train, validation, f"the last {held} batches, held out"
