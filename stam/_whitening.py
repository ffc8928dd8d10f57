"""Gradients whitened by a Kronecker model of their covariance, one factor for each side of a matrix."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from stam import _arguments
from stam._matrices import Layout, sides_with_a_basis
from stam._precision import (
    in_working_precision,
    is_trainable,
    real_dtype,
    saturate,
    square_ceiling,
    squared_magnitude,
    working_dtype,
)
from stam._rules import moving_average, warm_decay
from stam._stacking import Axes, stacked_axes_per_tensor

B2, REFRESH_EVERY, LONGEST_SIDE = 0.97, 20, 2048
# Directions this far below a tensor's typical one hold mostly rounding, and are not scaled up any further.
_DAMPING = 1e-4
# An element this many times the usual norm of its whole tensor is a spike, and is cut there.
_SPIKE = 100.0
_TIE_BREAK = 1e-2


class Side(NamedTuple):
    """One factor: the variance along each direction of a basis. Without `basis`, those are the coordinates."""

    variance: Any
    basis: Any = None
    covariance: Any = None
    """In the present basis, so that its eigenvectors are the turn to the next."""


class ScaleByWhiteningState(NamedTuple):
    """State of `scale_by_whitening`. Its layout is a stored format: see docs/checkpoints.md."""

    count: Any
    since_refresh: Any
    factors: Any


def scale_by_whitening(
    b2: ArrayLike = B2,
    refresh_every: ArrayLike = REFRESH_EVERY,
    longest_side: int = LONGEST_SIDE,
    *,
    stacked_axes: Any = None,
) -> optax.GradientTransformationExtraArgs:
    """Whiten each gradient, as KL-Shampoo does (Lin et al., 2025), to about unit variance in every direction.

    A tensor is seen as a matrix G, and turned into the eigenbases of its row and column covariances, as in SOAP
    (Vyas et al., 2024). There, with averages that decay by `b2`::

        aᵢ ← average of meanⱼ(Gᵢⱼ²/bⱼ)        bⱼ ← average of meanᵢ(Gᵢⱼ²/aᵢ)        Wᵢⱼ = Gᵢⱼ/√(aᵢ·bⱼ)

    and W is turned back. It has no absolute ε, so the gradient's scale does not matter. Sides get a basis, the
    cheapest first, until the bases take 4.8× the parameters, or 2²⁰ numbers if that is more.

    Args:
        b2: The decay of the variances and covariances, in [0, 1).
        refresh_every: Steps between two computations of the bases. They come sooner at the start.
        longest_side: No longer side gets a basis. With 0 none does, and the state is a vector for each side.
        stacked_axes: As for `stam`.

    Example:
        >>> import jax.numpy as jnp, stam
        >>> whitening = stam.scale_by_whitening()
        >>> gradient = jnp.array([300.0, -2.0])
        >>> print(whitening.update(gradient, whitening.init(gradient))[0].round(1))
        [ 1. -1.]
    """
    b2, refresh_every = _arguments.decay("b2", b2), _arguments.period("refresh_every", refresh_every)
    longest_side = _arguments.static_size("longest_side", longest_side)

    def init(params: PyTree) -> ScaleByWhiteningState:
        leaves = list(filter(is_trainable, jax.tree.leaves(params)))
        layouts = list(map(Layout, map(jnp.shape, leaves), stacked_axes_per_tensor(stacked_axes, params)))
        factors = tuple(
            tuple(_fresh_side(layout, index, has_basis, working_dtype(leaf)) for index, has_basis in enumerate(chosen))
            for leaf, layout, chosen in zip(leaves, layouts, sides_with_a_basis(layouts, longest_side), strict=True)
        )
        # `optax.tree_map_params` calls this without leaves, and needs one array to stand for them all.
        return ScaleByWhiteningState(jnp.zeros((), jnp.int32), jnp.zeros((), jnp.int32), factors or jnp.zeros(1))

    def update(updates: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, ScaleByWhiteningState]:
        state = _arguments.own_state(state, ScaleByWhiteningState)
        leaves, structure = jax.tree.flatten(updates)
        like = updates if params is None else params
        positions = [index for index, leaf in enumerate(structure.flatten_up_to(like)) if is_trainable(leaf)]
        stacked = stacked_axes_per_tensor(stacked_axes, like)
        whitened, state = whiten([leaves[index] for index in positions], state, b2, refresh_every, stacked)
        for index, leaf in zip(positions, whitened, strict=True):
            leaves[index] = leaf
        return structure.unflatten(leaves), state

    return in_working_precision(optax.GradientTransformation(init, update))


def _fresh_side(layout: Layout, index: int, has_basis: bool, dtype: Any) -> Side:
    # The longer side's variance carries the gradient's scale; the other's has a mean of 1.
    length = layout.sides[index]
    variance = jnp.full((*layout.stack, length), index, jnp.finfo(dtype).dtype)
    if not has_basis:
        return Side(variance)
    square = (*layout.stack, length, length)
    return Side(variance, jnp.broadcast_to(jnp.eye(length, dtype=dtype), square).copy(), jnp.zeros(square, dtype))


@eqx.filter_jit
def whiten(
    gradients: list[Array], state: ScaleByWhiteningState, b2: Any, refresh_every: Any, stacked: tuple[Axes, ...]
) -> tuple[list[Array], ScaleByWhiteningState]:
    count = optax.safe_increment(state.count)
    if not gradients:
        return [], state._replace(count=count)
    layouts = list(map(Layout, map(jnp.shape, gradients), stacked))
    _check_shapes(layouts, state.factors)
    due = state.since_refresh >= jnp.clip(state.count - state.since_refresh, 1, refresh_every)
    factors = _refreshed_if(due, jax.lax.stop_gradient(state.factors), jax.lax.stop_gradient(b2**count))
    decay = jax.lax.stop_gradient(warm_decay(b2, count))
    results = [
        _whiten_matrices(layout.to_matrices(gradient), rows, columns, jnp.asarray(decay, real_dtype(gradient)))
        for gradient, layout, (rows, columns) in zip(gradients, layouts, factors, strict=True)
    ]
    whitened = [layout.to_leaf(matrices) for layout, (matrices, _) in zip(layouts, results, strict=True)]
    factors = tuple(sides for _, sides in results)
    return whitened, ScaleByWhiteningState(count, jnp.where(due, 1, state.since_refresh + 1), factors)


def _check_shapes(layouts: list[Layout], factors: Any) -> None:
    stored = [tuple(side.variance.shape for side in sides) for sides in factors]
    needed = [tuple((*layout.stack, side) for side in layout.sides) for layout in layouts]
    if stored != needed:
        raise ValueError(
            f"The state holds factors of shapes {stored}, but these gradients need {needed}. Use the stacked_axes "
            "that made the state and, under shard_map, give the parameters' PartitionSpecs as axis_name."
        )


def _product(left: Array, right: Array) -> Array:
    # An accelerator's default precision would leak more between directions than `_DAMPING` allows for.
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def _turn(matrices: Array, left: Array | None, right: Array | None, back: bool) -> Array:
    if left is not None:
        matrices = _product(left if back else left.conj().mT, matrices)
    if right is not None:
        matrices = _product(matrices, right.mT if back else right.conj())
    return matrices


def _whiten_matrices(gradient: Array, rows: Side, columns: Side, decay: Array) -> tuple[Array, tuple[Side, Side]]:
    size, tiny = math.prod(gradient.shape[-2:]), jnp.finfo(decay.dtype).tiny
    usual = jnp.sqrt(rows.variance.mean(-1))[..., None, None] * math.sqrt(size)
    largest = math.sqrt(square_ceiling(decay.dtype) * _DAMPING) / size
    gradient = saturate(gradient, jnp.where(usual > 0, jnp.minimum(_SPIKE * usual, largest), largest))
    turned = _turn(gradient, rows.basis, columns.basis, back=False)

    seen = jax.lax.stop_gradient(turned)
    square = squared_magnitude(seen)
    row = moving_average(rows.variance, (square / (columns.variance + _DAMPING)[..., None, :]).mean(-1), decay)
    level = jnp.maximum(row.mean(-1, keepdims=True), tiny / _DAMPING**2)
    row_shape = row / level + _DAMPING
    sample = (square / row_shape[..., None]).mean(-2) / level
    column = moving_average(columns.variance, sample, decay) + math.sqrt(tiny)
    column /= column.mean(-1, keepdims=True)

    deviation = jnp.sqrt(row)[..., None] * jnp.sqrt(column)[..., None, :] + _DAMPING * jnp.sqrt(level)[..., None]
    sides = (
        _observed(rows, row, seen, column + _DAMPING, decay),
        _observed(columns, column, seen.mT, row_shape, decay),
    )
    return _turn(turned * (1 / deviation), rows.basis, columns.basis, back=True), sides


def _observed(side: Side, variance: Array, gradient: Array, other_variance: Array, decay: Array) -> Side:
    if side.basis is None:
        return Side(variance)
    scaled = gradient * jax.lax.rsqrt(other_variance)[..., None, :]
    return Side(variance, side.basis, moving_average(side.covariance, _product(scaled, scaled.conj().mT), decay))


def _refreshed_if(due: Array, factors: Any, youth: Array) -> Any:
    def refresh(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        return jnp.zeros_like(due), tuple(tuple(_refreshed(side, youth) for side in sides) for sides in carry[1])

    if all(side.basis is None for sides in factors for side in sides):
        return factors
    # A loop that runs once or not at all. Under `vmap`, a `cond` would compute the bases at every step.
    return jax.lax.while_loop(lambda carry: carry[0], refresh, (due, factors))[1]


def _refreshed(side: Side, youth: Array) -> Side:
    if side.basis is None:
        return side
    length, real = side.variance.shape[-1], side.variance.dtype
    level = jnp.diagonal(side.covariance, axis1=-2, axis2=-1).real.mean(-1)[..., None, None]
    # Directions that few gradients have not yet told apart stay as they are, rather than follow rounding.
    tie_break = jnp.diag(jnp.linspace(0, _TIE_BREAK, length, dtype=real) * jnp.maximum(youth, 1e-6).astype(real))
    turn = _eigenvectors(side.covariance / jnp.where(level > 0, level, 1) + tie_break)
    basis = _product(side.basis, turn)
    basis = 1.5 * basis - 0.5 * _product(basis, _product(basis.conj().mT, basis))  # or rounding would add up
    # Variances that are carried over were measured on other gradients than chose the basis, so they do not overfit.
    variance = _product(side.variance[..., None, :], squared_magnitude(turn))[..., 0, :]
    return Side(variance, basis, _product(turn.conj().mT, _product(side.covariance, turn)))


def _eigenvectors(matrices: Array) -> Array:
    def together(matrices: Array) -> Array:
        return jnp.linalg.eigh(matrices)[1]

    # On a CPU a batch waits for XLA's thread pool from inside it, so several batches at once can deadlock.
    in_turn = jnp.vectorize(jax.custom_batching.sequential_vmap(together), signature="(n,n)->(n,n)")
    return jax.lax.platform_dependent(matrices, cpu=in_turn, default=together)
