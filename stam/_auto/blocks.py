"""The work on one leaf's matrices that whitening needs. It is jitted, so that leaves of one shape are traced once."""

import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike
from jaxtyping import Array

from stam._arrays import xla
from stam._arrays.dtypes import widen
from stam._auto.matrices import Layout, Roots
from stam._rules.whitening import limited, next_root, product, tilted


def first_roots(layout: Layout, longest: int, dtype: np.dtype) -> Roots:
    def identities(side: int, length: int) -> Array | None:
        shape = (*layout.stack, math.ceil(side / length), length, length)
        return None if length == 1 else jnp.broadcast_to(jnp.eye(length, dtype=dtype), shape).copy()

    (rows, columns), (of_rows, of_columns) = layout.sides, layout.blocks(longest)
    return identities(rows, of_rows), identities(columns, of_columns)


class Handover(NamedTuple):
    """What becomes of the latest result. An element that is zero there stays so for as long as its gradient is."""

    is_forgotten: Array
    """If true, every element whose gradient is zero now counts as zero there."""
    is_replaced: Array
    """If false, it is returned in place of a new result, and the roots stay too."""


class Lines(NamedTuple):
    """A number for each row and for each column, ready to broadcast against their matrices."""

    of_rows: Array
    of_columns: Array


@jax.jit(static_argnums=0)
@xla.inlining
def whiten_leaf(
    layout: Layout,
    leaf: Array,
    sides: ArrayLike,
    factors: Lines,
    tilts: Lines,
    roots: Roots,
    pace: Array,
    latest: Array | None,
    handover: Handover,
) -> tuple[Array, Roots, Array, Array]:
    """P·X·P′ as a leaf, the next roots, and each matrix's inner products with itself and with its gradient."""
    gradient = layout.to_matrices(leaf)
    (left, right), (*stack, rows, columns) = roots, gradient.shape
    height, width = _split(sides, pace, 3)
    whitened = limited(gradient * factors.of_rows * factors.of_columns)
    if left is not None:
        whitened = product(_blocks(left, tilts.of_rows), _row_blocks(whitened, left))
        whitened = whitened.reshape(*stack, -1, columns)[..., :rows, :]
    if right is not None:
        strips = product(_column_blocks(whitened, right), _blocks(right, 1 / tilts.of_columns.mT))
        whitened = jnp.moveaxis(strips, -3, -2).reshape(*stack, rows, -1)[..., :columns]
        right = _followed(right, strips.conj().mT, width, height, pace)
    result = layout.to_leaf(whitened)
    if latest is not None:  # in the leaf's own shape, so that it is written in place
        moves = (leaf != 0) | ((latest != 0) & ~handover.is_forgotten)
        result = jnp.where(moves, result, 0).astype(latest.dtype)
        result = jnp.where(handover.is_replaced, result, latest)
    whitened = layout.to_matrices(result)
    if left is not None:
        left = _followed(left, _row_blocks(whitened, left), height, width, pace)
    if latest is not None:
        left, right = cast(Roots, optax.tree.where(handover.is_replaced, (left, right), roots))
    one, other = xla.widen_privately(whitened, 2)
    return result, (left, right), inner_products(one, one), inner_products(gradient, other)


@jax.jit
@xla.inlining
def inner_products(left: Array, right: Array) -> Array:
    """Of each matrix of one stack with its partner in another."""
    return jax.lax.stop_gradient((widen(left).conj() * widen(right)).real.sum((-2, -1)))


def _squared(roots: Array) -> Array:
    return product(roots, roots)


def _blocks(roots: Array, tilts: Array) -> Array:
    return tilted(_squared(roots), 1 + _row_blocks(tilts - 1, roots))  # padded with ones


def _row_blocks(matrices: Array, roots: Array) -> Array:
    *stack, count, length, _ = roots.shape
    padding = [(0, 0)] * len(stack) + [(0, count * length - matrices.shape[-2]), (0, 0)]
    return jnp.pad(matrices, padding).reshape(*stack, count, length, -1)


def _column_blocks(matrices: Array, roots: Array) -> Array:
    *stack, count, length, _ = roots.shape
    padding = [(0, 0)] * (len(stack) + 1) + [(0, count * length - matrices.shape[-1])]
    return jnp.moveaxis(jnp.pad(matrices, padding).reshape(*stack, -1, count, length), -2, -3)


def _split(sides: ArrayLike, like: Array, axes: int) -> tuple[Array, Array]:
    """The rows and the columns of each matrix, as numbers with so many `axes` after those of the stack."""
    height, width = jnp.unstack(jnp.asarray(sides, like.dtype), axis=-1)
    return height[..., *[None] * axes], width[..., *[None] * axes]


def _followed(roots: Array, strips: Array, side: Array, samples: Array, pace: Array) -> Array:
    strips = jax.lax.stop_gradient(strips)
    # A strip with fewer columns than rows says less about the covariance.
    weight = jnp.sqrt(jnp.minimum(1, samples / jnp.minimum(side, roots.shape[-1])))
    return next_root(roots, _squared(roots), product(strips, strips.conj().mT) / samples, weight * pace[..., None])
