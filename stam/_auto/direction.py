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
from stam._auto.clipped import ClippedMatrices
from stam._auto.matrices import Layout
from stam._auto.whitening import Whitened
from stam._rules import spectrum
from stam._rules.momentum import update_momentum
from stam._rules.spectrum import Clipping, Sketch, Summary
from stam._rules.whitening import product
from stam._shared.momentum import stored_like


class Mixture(NamedTuple):
    """The direction is `of_momentum` times the momentum, plus `of_whitened` times the whitened gradient."""

    of_momentum: Float[Array, "*tensors"]
    of_whitened: Float[Array, "*tensors"]
    gain: Float[Array, "*tensors"]
    """What multiplies the whitened gradient as it enters the momentum."""


class Averaged(NamedTuple):
    momenta: list[Array]
    slopes: Float[Array, " tensors"]
    """⟨gradient, direction⟩."""
    sketches: dict[Batch, tuple[Sketch, Summary, Array]]
    """For each batch with something to clip. The last, imageᴴ·gradient·partsᴴ, gives the slope of any excess."""


def averaged(
    pool: Batches,
    momenta: list[Array],
    whitened: Whitened,
    gradients: list[Array],
    guesses: dict[Batch, Array],
    mixture: Mixture,
    beta: Array,
) -> Averaged:
    wide, sketches = list(map(widen, momenta)), {}
    mixtures = dict(zip(pool.batches, map(Mixture, *map(pool.split, mixture), strict=True), strict=True))

    def average(batch: Batch, token: Array) -> tuple[Array, Array, list[Array]]:
        stored, latest, gradient = (batch.pack(batch.own(own), token) for own in (wide, whitened.leaves, gradients))
        momentum, overlap = _momentum(batch.layout, stored, latest, gradient, mixtures[batch].gain, beta)
        last = overlap  # what the next batch waits for
        if batch in guesses:
            waiting = xla.after(token, mixtures[batch])
            sketches[batch] = _sketched(batch.layout, momentum, latest, gradient, waiting, guesses[batch])
            last = sketches[batch][-1]
        return last, overlap, batch.unpack(momentum, batch.own(wide))

    _, overlaps, members = zip(*pool.in_turn(average, copying=guesses), strict=True)
    slopes = mixture.of_momentum * pool.join(overlaps) + mixture.of_whitened * whitened.overlap
    return Averaged(list(map(stored_like, pool.by_leaf(members), momenta, strict=True)), slopes, sketches)


def clipped(
    matrices: ClippedMatrices,
    whitened: list[Array],
    averaged: Averaged,
    of_whitened: Float[Array, " tensors"],
    leeway: Float[Array, " tensors"],
    is_good: Bool[Array, ""],
) -> tuple[list[Array], Inexact[Array, "columns rank"], Float[Array, " tensors"]]:
    """The whitened gradients that make the clipped directions, the next guesses, and the slopes that are left.

    To fold the change into those gradients needs no third copy of the parameters. A bad step leaves them as they are.
    """
    pool, (sketches, summaries, slopes) = matrices.pool, zip(*averaged.sketches.values(), strict=True)
    shorter, leeway, weight = map(matrices.of_tensors, (pool.each(lambda own: min(own.sides)), leeway, of_whitened))
    core, to_guess = spectrum.clipping(matrices.join(summaries), shorter, leeway)
    core = jnp.where(matrices.applies & is_good & (weight > 0), core, 0)
    lost = matrices.on_tensors(inner_products(matrices.join(slopes), core))
    clippings = matrices.split(Clipping(quotient(core, weight.astype(core.dtype)), to_guess))

    leaves = list(whitened)
    for batch, sketch, clipping in zip(averaged.sketches, sketches, clippings, strict=True):
        factors = batch.factors(*spectrum.excess_factors(sketch, clipping.core))
        for position, member, (left, right) in zip(batch.positions, batch.members, factors, strict=True):
            if matrices.includes(position):
                leaves[position] = _less_excess(member, leaves[position], left, right)
    guesses = [spectrum.next_guess(sketch, own.to_guess) for sketch, own in zip(sketches, clippings, strict=True)]
    return leaves, matrices.joined_guesses(guesses), averaged.slopes - lost


@jax.jit(static_argnums=0)
@xla.inlining
def _momentum(
    layout: Layout, stored: Array, whitened: Array, gradient: Array, gain: Array, beta: Array
) -> tuple[Array, Array]:
    momentum = update_momentum(stored, gain.reshape(layout.per_tensor) * widen(whitened), beta.astype(gain.dtype))
    return momentum, inner_products(layout.to_matrices(gradient), layout.to_matrices(momentum))


@jax.jit(static_argnums=0)
@xla.inlining
def _sketched(
    layout: Layout, momentum: Array, whitened: Array, gradient: Array, mixture: Mixture, guess: Array
) -> tuple[Sketch, Summary, Array]:
    direction = mixture.of_momentum * layout.to_matrices(momentum) + mixture.of_whitened * layout.to_matrices(whitened)
    sketch, summary = spectrum.sketch(direction, guess)
    return (
        sketch,
        summary,
        product(product(sketch.image.conj().mT, layout.to_matrices(gradient)), sketch.parts.conj().mT),
    )


@jax.jit(static_argnums=0)
@xla.inlining
def _less_excess(layout: Layout, whitened: Array, left: Array, right: Array) -> Array:
    excess = layout.to_leaf(xla.thin_product(left, right))
    is_changed = (whitened != 0) & jnp.isfinite(excess)  # after a bad step, the sketch may not be finite
    return jnp.where(is_changed, whitened - excess, whitened)
