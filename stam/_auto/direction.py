"""From the whitened gradients to each tensor's direction: its momentum, and the clipping of its singular values."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Inexact

from stam._arrays import xla
from stam._arrays.arithmetic import quotient
from stam._arrays.dtypes import widen
from stam._auto.batch import Batch
from stam._auto.batches import Batches
from stam._auto.blocks import inner_products
from stam._auto.guesses import Guesses
from stam._auto.matrices import Layout
from stam._auto.whitening import Whitened
from stam._rules.momentum import update_momentum
from stam._rules.spectrum import RANK, excess_and_next_guess, looks_mirrored, usual_singular_value
from stam._shared.momentum import stored_like


class Mixture(NamedTuple):
    """The direction is `of_momentum` times the momentum, plus `of_whitened` times the whitened gradient."""

    of_momentum: Float[Array, "*tensors"]
    of_whitened: Float[Array, "*tensors"]
    gain: Float[Array, "*tensors"]
    """What multiplies the whitened gradient as it enters the momentum."""
    leeway: Float[Array, "*tensors"]
    """The largest singular value that is left, over the usual one."""


class Ingredients(NamedTuple):
    momenta: list[Array]
    whitened: list[Array]
    """Changed so that the mixture gives the clipped direction. That needs no third copy of the parameters."""
    guesses: Inexact[Array, "columns rank"]
    slopes: Float[Array, " tensors"]
    """⟨gradient, direction⟩."""


def next_ingredients(
    pool: Batches,
    momenta: list[Array],
    whitened: Whitened,
    gradients: list[Array],
    stored_guesses: Array,
    mixture: Mixture,
    beta: Array,
    is_good: Bool[Array, ""],
) -> Ingredients:
    """A step that is not good leaves the whitened gradients as they are."""
    wide, index = list(map(widen, momenta)), Guesses(pool)
    mixtures = dict(zip(pool.batches, map(Mixture, *map(pool.split, mixture), strict=True), strict=True))
    guesses = index.split(stored_guesses)

    def work(batch: Batch, token: Array) -> tuple[Array, list[Array], list[Array], Array | None]:
        packed = (batch.pack(batch.own(leaves), token) for leaves in (wide, whitened.leaves, gradients))
        (stored, latest, gradient), members = packed, batch.own(whitened.leaves)
        momentum, slope = _momentum(batch.layout, stored, latest, gradient, mixtures[batch], beta)
        found = None
        if batch in guesses:
            shorter, applies = batch.sides.min(-1)[..., None, None], index.applies(batch) & is_good
            latest, found, lost = _clipped(
                batch.layout,
                momentum,
                latest,
                gradient,
                xla.after(token, mixtures[batch]),
                guesses[batch],
                shorter,
                applies,
            )
            members, slope = batch.unpack(latest, members), slope - lost
        return slope, batch.unpack(momentum, batch.own(wide)), members, found

    slopes, new_momenta, new_whitened, found = zip(*pool.in_turn(work, copying=guesses), strict=True)
    return Ingredients(
        list(map(stored_like, pool.by_leaf(new_momenta), momenta, strict=True)),
        pool.by_leaf(new_whitened),
        index.join(jax.tree.leaves(found)) if guesses else stored_guesses,
        jax.lax.stop_gradient(pool.join(slopes) + mixture.of_whitened * whitened.overlap),
    )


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
    applies: Array,
) -> tuple[Array, Array, Array]:
    """The whitened gradient that makes the clipped direction, the next guess, and the slope that is lost."""
    direction = mixture.of_momentum * layout.to_matrices(momentum) + mixture.of_whitened * layout.to_matrices(whitened)
    limit = mixture.leeway * usual_singular_value(direction, shorter.astype(mixture.leeway.dtype))
    excess, guess = excess_and_next_guess(direction, guess, limit)
    applies &= (mixture.of_whitened > 0) & ~looks_mirrored(direction[..., :RANK, :RANK])
    scaled = layout.to_leaf(excess * quotient(jnp.ones_like(limit), mixture.of_whitened).astype(excess.dtype))
    clipped = jnp.where(applies.reshape(layout.per_tensor) & (whitened != 0), whitened - scaled, whitened)
    return clipped, guess, jnp.where(applies[..., 0, 0], inner_products(layout.to_matrices(gradient), excess), 0)
