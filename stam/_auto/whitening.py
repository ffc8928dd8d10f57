"""Gradients whitened on both sides of each matrix, at the same cost in every step."""

from collections.abc import Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Inexact, Int, PyTree

from stam._arrays import arguments, xla
from stam._arrays.dtypes import mixing_dtypes, widen
from stam._arrays.leaves import with_gradients
from stam._arrays.stacking import Axes, stacked_axes_per_leaf
from stam._auto.batches import Batches
from stam._auto.blocks import Handover, Lines, first_roots, whiten_leaf
from stam._auto.matrices import Roots
from stam._auto.pool import Pool
from stam._rules.momentum import moving_average, warm_decay
from stam._rules.whitening import gain, line_factor, next_whitened_power, pace, spike_factor, tilt

FORMAT = 2
B2, LONGEST_SIDE = 0.99, 64
_WORTH_A_TURN = 4096
_FORGETTING_PERIOD = 32  # a power of two: the steps within which an element that is frozen comes to rest


class ScaleByWhiteningState(NamedTuple):
    """State of `scale_by_whitening`. Its layout is a stored format: see docs/checkpoints.md."""

    format: Int[Array, ""]
    """The number of this layout, which `upgrade_state` reads."""
    observed: Int[Array, ""]
    """How many gradients the statistics have seen."""
    power: Float[Array, " tensors"]
    """The average of each gradient's mean square."""
    line_power: Float[Array, " lines"]
    """The same for each row and each column."""
    roots: tuple[Roots, ...] | Array
    """For each trainable leaf, the roots of its rows' and its columns' blocks, or `None` for a side without any."""
    whitened_power: Float[Array, " tensors"]
    """The average of each whitened gradient's mean square, before its gain."""


class Whitened(NamedTuple):
    leaves: list[Array]
    """Before their gain."""
    sample: Inexact[Array, "tensors sample"]
    """Of `leaves`."""
    gradient_sample: Inexact[Array, "tensors sample"]
    """The same elements of the gradient."""
    gain: Float[Array, " tensors"]
    mean_square: Float[Array, " tensors"]
    """Of the gradient, with a spike cut."""
    active: Float[Array, " tensors"]
    """The share of the gradient that is not zero, or 1 for a gradient that is all zeros."""
    overlap: Float[Array, " tensors"]
    """The inner product of `leaves` with the gradient."""
    is_finite: Bool[Array, ""]


def scale_by_whitening(
    b2: ArrayLike = B2, *, longest_side: int = LONGEST_SIDE, stacked_axes: PyTree = None
) -> optax.GradientTransformationExtraArgs:
    """Whiten each gradient on both sides, to about unit variance in every direction.

    A tensor is seen as a matrix G. Its rows and columns are first made level, with averages that decay by `b2`::

        rᵢ ← average of meanⱼ Gᵢⱼ²        cⱼ ← average of meanᵢ Gᵢⱼ²        Xᵢⱼ = Gᵢⱼ·√(mean r)/√(rᵢ·cⱼ)

    The result is P·X·P′, scaled to a mean square of about 1. P and P′ are block-diagonal, and each step moves them
    towards the values that leave the result uncorrelated, as PSGD does (Li, 2018). That takes only matrix products,
    and the same ones at every step. Half of the levelling is in effect done after them, so that the result points
    downhill however the lines differ. There is no absolute ε, so the gradient's scale does not matter.

    Args:
        b2: The decay of those averages, in [0, 1).
        longest_side: The longest side of a block. With 0 there are none, and the state is a vector for each side.
        stacked_axes: As for `stam`.

    Example:
        >>> import jax.numpy as jnp, stam
        >>> whitening = stam.scale_by_whitening()
        >>> gradient = jnp.array([300.0, -2.0])
        >>> print(whitening.update(gradient, whitening.init(gradient))[0].round(1))
        [ 1. -1.]
    """
    decay, longest_side = arguments.decay("b2", b2), arguments.static_size("longest_side", longest_side)

    def init(params: PyTree) -> PyTree:
        return first_whitening(Pool(params, stacked_axes_per_leaf(stacked_axes, params)), longest_side)

    def update(updates: PyTree, state: PyTree, params: PyTree = None, **_: object) -> tuple[PyTree, PyTree]:
        like = updates if params is None else with_gradients(params, updates)
        state = arguments.own_state(state, ScaleByWhiteningState)
        return _whiten_tree(updates, state, like, decay, stacked_axes_per_leaf(stacked_axes, like))

    return optax.GradientTransformationExtraArgs(init, update)


def first_whitening(pool: Pool, longest_side: int) -> ScaleByWhiteningState:
    leaves = zip(pool.layouts, pool.leaf_dtypes, strict=True)
    roots = tuple(first_roots(layout, longest_side, dtype) for layout, dtype in leaves)
    return ScaleByWhiteningState(
        format=jnp.full((), FORMAT, jnp.int32),
        observed=jnp.zeros((), jnp.int32),
        power=jnp.zeros(pool.count, pool.dtype),
        line_power=jnp.zeros(pool.lines, pool.dtype),
        # `optax.tree_map_params` calls `init` without leaves, and needs one array to stand for them all.
        roots=roots or jnp.zeros(1),
        whitened_power=jnp.zeros(pool.count, pool.dtype),
    )


def whiten(
    pool: Batches,
    gradients: list[Array],
    state: ScaleByWhiteningState,
    b2: ArrayLike,
    latest: list[Array] | None = None,
    loss: Array | None = None,
) -> tuple[Whitened, ScaleByWhiteningState]:
    """One step of whitening, for the trainable leaves.

    Given the `latest` results, an element whose gradient has long been zero is zero too. They and the roots are also
    kept as they are if a gradient or the `loss` is not finite.
    """
    _check_shapes(pool, state)
    state, observed = jax.lax.stop_gradient(state), optax.safe_increment(state.observed)
    decay = jax.lax.stop_gradient(warm_decay(b2, observed.astype(pool.dtype)))

    measured = jax.lax.stop_gradient(gradients)
    line_sums = pool.in_turn(lambda batch, token: xla.row_and_column_squares(batch.matrices(measured, token)))
    lines = jnp.abs(pool.join_lines(line_sums)) / pool.line_lengths
    mean_square = pool.over_lines(lines)
    cut = spike_factor(mean_square, state.power)
    power = moving_average(state.power, cut * mean_square, decay)
    line_power = moving_average(state.line_power, pool.on_lines(cut) * lines, decay)
    tensor_power = pool.on_lines(power)
    factors = pool.split_lines(line_factor(line_power, tensor_power) * pool.on_lines(cut**0.25))
    tilts = pool.split_lines(tilt(line_power, tensor_power))

    gradient_sample = pool.sample(measured)
    active = jnp.where(mean_square > 0, (gradient_sample != 0).mean(-1, dtype=pool.dtype), 1)
    paces = pool.split(pace(observed.astype(pool.dtype), active))
    is_finite = jnp.isfinite(mean_square).all() & (True if loss is None else jnp.isfinite(loss))
    handover = Handover(is_forgotten=observed & (_FORGETTING_PERIOD - 1) == 0, is_replaced=is_finite)
    members, roots, squares, overlaps = zip(
        *_whitened_batches(pool, gradients, factors, tilts, state.roots, paces, latest, handover), strict=True
    )

    leaves = pool.by_leaf(members)
    square = pool.join(squares) / pool.each(lambda layout: layout.size)
    whitened_power = next_whitened_power(state.whitened_power, square, observed.astype(pool.dtype))
    return (
        Whitened(
            leaves=leaves,
            sample=pool.sample(leaves),
            gradient_sample=gradient_sample,
            gain=gain(square, whitened_power),
            mean_square=cut * mean_square,
            active=active,
            overlap=pool.join(overlaps),
            is_finite=is_finite,
        ),
        ScaleByWhiteningState(state.format, observed, power, line_power, tuple(pool.by_leaf(roots)), whitened_power),
    )


def _whitened_batches(
    pool: Batches,
    gradients: list[Array],
    factors: list[tuple[Array, Array]],
    tilts: list[tuple[Array, Array]],
    roots: PyTree,
    paces: list[Array],
    latest: list[Array] | None,
    handover: Handover,
) -> Iterator[tuple[list[Array], list[Roots], Array, Array]]:
    """Each large batch waits for the one before, which saves two thirds of the memory."""
    token = xla.token_of([])
    for batch, (of_rows, of_columns), own_tilts, own_pace in zip(pool.batches, factors, tilts, paces, strict=True):
        gradient, own = batch.pack(batch.own(gradients), token), batch.pack_roots(batch.own(roots), token)
        own_latest = None if latest is None else batch.pack(batch.own(latest), token)
        waits = gradient.size >= _WORTH_A_TURN
        if waits and batch.is_lone:  # others wait as they are packed
            of_rows, own = xla.after(token, (of_rows, own))
        lines = Lines(of_rows, of_columns), Lines(*own_tilts)
        result, own, squares, overlaps = whiten_leaf(
            batch.layout, gradient, batch.sides, *lines, own, own_pace, own_latest, handover
        )
        leaves = batch.unpack(result, latest and batch.own(latest))
        if waits:
            token = xla.token_of([squares.ravel()[0], *jax.tree.leaves(own[1] if batch.is_lone else None)])
        yield leaves, batch.unpack_roots(own, batch.own(roots), pool.room), squares, overlaps


@eqx.filter_jit
def _whiten_tree(
    updates: PyTree, state: ScaleByWhiteningState, like: PyTree, b2: ArrayLike, stacked: tuple[Axes, ...]
) -> tuple[PyTree, ScaleByWhiteningState]:
    pool, steps = Batches(like, stacked, state.roots), []
    if pool.arrays:
        with mixing_dtypes(like):
            whitened, state = whiten(pool, list(map(widen, pool.gradients(updates))), state, b2)
            steps = list(map(jnp.multiply, whitened.leaves, pool.split_as_leaves(whitened.gain), strict=True))
    return pool.as_updates(steps, updates, like), state


def _check_shapes(pool: Pool, state: ScaleByWhiteningState) -> None:
    stored, needed = (len(state.power), len(state.line_power)), (pool.count, pool.lines)
    if stored != needed:
        raise ValueError(
            f"The state holds factors of shapes {stored}, as tensors and their lines, but these gradients need "
            f"{needed}. Use the stacked_axes that made the state and, under shard_map, give the parameters' "
            "PartitionSpecs as axis_name."
        )
