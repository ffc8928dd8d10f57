"""Every trick for XLA, with its reason. None changes a result. docs/speed.md says what each buys."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, PyTree

from stam._arrays.dtypes import widen, working_dtype


def inlining[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function`, traced as one program and not as one for each `jnp` call. It must have no loop or branch."""
    return jax.disable_jit()(function)


def private_copies(value: ArrayLike, count: int) -> list[Array]:
    """XLA fuses an operand into a sum only if nothing else uses it. Otherwise it stores the operand in full."""
    return jax.lax.optimization_barrier([jnp.asarray(value)] * count)


def widen_privately(leaf: ArrayLike, count: int) -> list[Array]:
    """`widen`, once for each of `count` sums, so that no converted copy is stored."""
    is_wide = jnp.result_type(leaf) == working_dtype(leaf)
    return list(map(widen, [leaf] * count if is_wide else private_copies(leaf, count)))


@jax.jit(static_argnums=(0, 1))
def sums(terms: tuple[Callable[..., Array], ...], axes: tuple[int, ...], *operands: Array) -> list[Array]:
    """The sum of each term over `axes`. A term must not depend on the order of its operands.

    Every second term gets them in reverse, so that two terms of one difference do not share it and have it stored.
    """
    copies = zip(*(widen_privately(operand, len(terms)) for operand in operands), strict=True)
    pairs = enumerate(zip(terms, copies, strict=True))
    return [jnp.sum(term(*(reversed(own) if place % 2 else own)), axes) for place, (term, own) in pairs]


@jax.jit
@inlining
def row_and_column_squares(matrices: Array) -> tuple[Array, Array]:
    """The sums of squares along both sides, the second negative. That keeps the sums from sharing the squares."""
    return (matrices * matrices.conj()).real.sum(-1), (-matrices * matrices.conj()).real.sum(-2)


@jax.jit
@inlining
def once(array: Array) -> Array:
    """A finite `array`, worked out in one kernel. But for the division, each kernel that reads it would repeat that."""
    return array / (1 + 0 * array)


def thin_product(left: Array, right: Array) -> Array:
    """`left @ right`, as a sum of a few outer products. XLA fuses that into its user, but would store a product."""
    columns, rows = jnp.split(left, left.shape[-1], -1), jnp.split(right, left.shape[-1], -2)
    return functools.reduce(jax.lax.add, map(jax.lax.mul, columns, rows, strict=True))


def parts(vector: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """The last axis, cut into these shapes at places hidden from XLA, so that leaves of one shape share a kernel."""
    zero, starts = _opaque_zero(), itertools.accumulate(map(math.prod, shapes), initial=0)
    # The second number is there only because XLA would fold a scalar, or a repeated one.
    places = (np.array([start, start + 1], np.uint32) for start in starts)
    return [_part(vector, own, zero, shape) for own, shape in zip(places, shapes, strict=False)]


@jax.jit
def _opaque_zero() -> Array:
    """A barrier alone would not hide it: XLA may drop that before it fuses. It keeps a branch."""
    return jax.lax.cond(jax.lax.optimization_barrier(True), lambda: np.uint32(0), lambda: np.uint32(1))


@jax.jit(static_argnums=3)
@inlining
def _part(vector: Array, places: Array, zero: Array, shape: tuple[int, ...]) -> Array:
    start = jax.lax.dynamic_index_in_dim(places, zero, keepdims=False)
    return jax.lax.dynamic_slice_in_dim(vector, start, math.prod(shape), axis=-1).reshape(vector.shape[:-1] + shape)


def take(array: Array, places: Array | np.ndarray) -> Array:
    """`array[places]`, without the checks of each index."""
    return array.at[places.astype(np.int32)].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.jit
@inlining
def gather(array: Array, rows: ArrayLike, columns: ArrayLike) -> Array:
    """`array[..., rows, columns]`. XLA would cut a slice of a sharded matrix by passing whole rows between devices."""
    return array.at[..., rows, columns].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.jit(static_argnums=1)
@inlining
def flat_copy(arrays: Sequence[Array], spare: int, token: Float[Array, ""]) -> Array:
    """Made after a token, with `spare` elements at its end. To work on each array would compile a kernel for each."""
    return jnp.concatenate([*(array.ravel() for array in arrays), jnp.full(spare, token, arrays[0].dtype)])


@jax.jit(static_argnums=(1, 2, 3))
@inlining
def stack_padded(flat: Array, shapes: tuple[tuple[int, ...], ...], shape: tuple[int, ...], offset: int = 0) -> Array:
    """From a `flat_copy` of these `shapes`: their last axes padded with zeros to `shape`, and the others joined."""
    starts, widths = [], []
    for whole in shapes:
        (*own, width), size = whole[-len(shape) :], math.prod(whole)
        rows = np.arange(offset, offset + size, width, dtype=np.int32).reshape(-1, *own)
        padding = [(0, 0)] + [(0, full - length) for full, length in zip(shape, own, strict=False)]
        starts.append(np.pad(rows, padding)[..., None])
        widths.append(np.pad(np.full_like(rows, width), padding)[..., None])
        offset += size
    numbers = jax.lax.GatherDimensionNumbers((len(shape),), (), (0,))
    gathered = jax.lax.gather(flat, np.concatenate(starts), numbers, shape[-1:], mode="promise_in_bounds")
    is_inside = jax.lax.broadcasted_iota(np.int32, gathered.shape, len(shape)) < np.concatenate(widths)
    return jnp.where(is_inside, gathered, 0)


@jax.jit
@inlining
def stored_over(part: Array, old: Array) -> Array:
    """`part`, in the place of a finite `old`. XLA would keep the whole that it is cut from instead."""
    return part + 0 * old


def token_of(results: Sequence[Array]) -> Float[Array, ""]:
    """A zero that exists only once these results do, even if they are not finite."""
    total = sum((jnp.sum(result).real.astype(jnp.float32) for result in results), jnp.zeros((), jnp.float32))
    return once(0 * jnp.where(jnp.isfinite(total), total, 0))


def after(token: Float[Array, ""], tree: PyTree) -> PyTree:
    """`tree`, made to wait for a token. XLA would start on all leaves at once, and hold all their temporaries."""
    return jax.tree.map(lambda array: array + token.astype(array.dtype), tree)


def only_if(wanted: Bool[Array, ""], function: Callable[[Array], Array], value: Array) -> Array:
    """`function(value)` or `value`, by a loop that runs once or not at all. Under `vmap`, a `cond` would always run."""

    def run(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.zeros_like(wanted), function(carry[1])

    return jax.lax.while_loop(lambda carry: carry[0], run, (wanted, value))[1]
