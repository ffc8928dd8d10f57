"""From the whitened gradients to each tensor's direction: its momentum, and the clipping of its singular values."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Inexact

from stam._arrays import xla
from stam._arrays.arithmetic import quotient
from stam._arrays.dtypes import widen
from stam._auto.batch import Batch
from stam._auto.batches import Batches
from stam._auto.blocks import inner_products
from stam._auto.matrices import Layout
from stam._auto.whitening import Whitened
from stam._rules.momentum import update_momentum
from stam._rules.spectrum import RANK, excess_and_next_guess, stirred, usual_singular_value
from stam._shared.momentum import stored_like


class Mixture(NamedTuple):
    """The direction is `of_momentum` times the momentum, plus `of_whitened` times the whitened gradient."""

    gain: Float[Array, "*tensors"]
    of_momentum: Float[Array, "*tensors"]
    of_whitened: Float[Array, "*tensors"]


class Directions(NamedTuple):
    momenta: list[Array]
    whitened: list[Array]
    """Less what was clipped, so that the same mixture gives the clipped direction."""
    leading: Inexact[Array, "columns rank"]
    slopes: Float[Array, " tensors"]
    """⟨gradient, direction⟩."""


def first_leading(pool: Batches) -> Array:
    return jnp.zeros((max(_starts(pool)[-1], 1), RANK), pool.sample_dtype)


def directions(
    pool: Batches,
    momenta: list[Array],
    whitened: Whitened,
    gradients: list[Array],
    leading: Array,
    mixture: Mixture,
    beta: Array,
    is_good: Bool[Array, ""],
) -> Directions:
    """A step that is not good leaves the whitened gradients as they are."""
    wide, places, found = list(map(widen, momenta)), _places(pool), {}
    mixtures = dict(zip(pool.batches, map(Mixture, *map(pool.split, mixture), strict=True), strict=True))
    guesses = xla.once(stirred(leading, _columns(pool))) if places else leading
    token, results = xla.token_of([]), []
    for batch in pool.batches:
        own, own_whitened = mixtures[batch], batch.own(whitened.leaves)
        stored, latest, gradient = (
            batch.pack(batch.own(leaves), token) for leaves in (wide, whitened.leaves, gradients)
        )
        momentum, slope = _momentum(batch.layout, stored, latest, gradient, own, beta)
        if batch in places:
            guess = xla.take(guesses, np.maximum(places[batch], 0))
            guess = (guess if jnp.iscomplexobj(latest) else guess.real).astype(latest.dtype)
            shorter = batch.sides.min(-1)[..., None, None].astype(own.gain.dtype)
            latest, found[batch], lost = _clipped(
                batch.layout, momentum, latest, gradient, xla.after(token, own), guess, shorter, is_good
            )
            own_whitened, slope = batch.unpack(latest, own_whitened), slope - lost
        if batch in places or not batch.is_lone:  # or XLA would hold the copies of all batches at once
            token = xla.token_of([slope.ravel()[0]])
        results.append((batch.unpack(momentum, batch.own(wide)), own_whitened, slope))

    new_momenta, new_whitened, slopes = zip(*results, strict=True)
    if places:
        rows, firsts = np.unique(np.concatenate([own.ravel() for own in places.values()]), return_index=True)
        joined = [pool.everywhere(own).reshape(-1, RANK) for own in found.values()]
        leading = xla.take(jnp.concatenate(joined, dtype=leading.dtype), firsts[rows >= 0])
    return Directions(
        list(map(stored_like, pool.by_leaf(new_momenta), momenta, strict=True)),
        pool.by_leaf(new_whitened),
        leading,
        jax.lax.stop_gradient(pool.join(slopes) + mixture.of_whitened * whitened.overlap),
    )


def _starts(pool: Batches) -> list[int]:
    """Where each leaf's columns start in `leading`. A leaf has none unless both sides are long and have blocks."""
    has_blocks = pool.by_leaf([[min(batch.blocks) > 1] * len(batch.members) for batch in pool.batches])
    counts = (
        layout.tensors * layout.sides[1] if has and min(layout.sides) >= RANK else 0
        for layout, has in zip(pool.layouts, has_blocks, strict=True)
    )
    return [0, *itertools.accumulate(counts)]


def _places(pool: Batches) -> dict[Batch, np.ndarray]:
    """For each batch with something to clip, the row of `leading` for each column of each matrix, or −1."""
    starts, places = _starts(pool), {}
    for batch in pool.batches:
        width, rows = batch.layout.sides[1], []
        for position, member in zip(batch.positions, batch.members, strict=True):
            own = np.arange(starts[position], starts[position + 1]).reshape(member.tensors, -1)
            rows.append(np.pad(own, [(0, 0), (0, width - own.shape[1])], constant_values=-1))
        if (joined := np.concatenate(rows)).max() >= 0:
            places[batch] = joined.reshape(*batch.layout.stack, width)
    return places


def _columns(pool: Batches) -> np.ndarray:
    """The column that each row of `leading` stands for."""
    counts = zip(np.diff(_starts(pool)), pool.layouts, strict=True)
    return np.concatenate([np.arange(count) % max(layout.sides[1], 1) for count, layout in counts])


@jax.jit(static_argnums=0)
@xla.inlining
def _momentum(
    layout: Layout, stored: Array, whitened: Array, gradient: Array, mixture: Mixture, beta: Array
) -> tuple[Array, Array]:
    """The next momentum, and its part of the slope."""
    gain = mixture.gain.reshape(layout.per_tensor)
    momentum = update_momentum(stored, gain * widen(whitened), beta.astype(gain.dtype))
    overlap = inner_products(layout.to_matrices(gradient), layout.to_matrices(momentum))
    return momentum, mixture.of_momentum[..., 0, 0] * overlap


@jax.jit(static_argnums=0)
@xla.inlining
def _clipped(
    layout: Layout,
    momentum: Array,
    whitened: Array,
    gradient: Array,
    mixture: Mixture,
    guess: Array,
    shorter: Array,
    is_good: Array,
) -> tuple[Array, Array, Array]:
    """The whitened gradient that makes the clipped direction, the next guess, and the slope that is lost."""
    direction = mixture.of_momentum * layout.to_matrices(momentum) + mixture.of_whitened * layout.to_matrices(whitened)
    excess, guess = excess_and_next_guess(direction, guess, usual_singular_value(direction, shorter))
    applies = (shorter >= RANK) & (mixture.of_whitened > 0)
    share = quotient(applies.astype(shorter.dtype), mixture.of_whitened).reshape(layout.per_tensor)
    clipped = jnp.where(is_good & (whitened != 0), whitened - share * layout.to_leaf(excess), whitened)
    return clipped, guess, jnp.where(applies[..., 0, 0], inner_products(layout.to_matrices(gradient), excess), 0)
