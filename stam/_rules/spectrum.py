"""Clipping the largest singular values of a matrix's direction, as pure functions.

Whitening levels the gradients, on average and within each block. A direction still has a few singular values far above
the rest: what all blocks share, what the momentum has gathered, and the few examples of a small batch. Those would set
the highest stable rate. They are found by one step of subspace iteration, from where the last step left off.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Inexact

from stam._arrays.arithmetic import quotient, squared_magnitude
from stam._rules.rate import Numbers
from stam._rules.whitening import product

RANK = 8
"""How many singular values are clipped. A matrix with a shorter side than this is left as it is."""
_DENSE, _SPARSEST = 0.25, 1e-3
_RIDGE = 1e-4
_FAINTEST = 1e-20  # a squared length; products of much shorter vectors underflow
_STIR = 1e-3  # beside guesses of length 1
_LARGEST_PHASE = 65521  # a prime; the sine of a much larger number would depend on rounding
_MIRRORED = 1e-4  # a share of the squares, well above what rounding leaves


class Sketch(NamedTuple):
    """Two thin products of a direction U."""

    image: Inexact[Array, "*stack m k"]
    """U·guess."""
    parts: Inexact[Array, "*stack k n"]
    """imageᴴ·U."""


class Summary(NamedTuple):
    """What the choice of a clipping reads. It has one shape for all matrices, so that choice compiles once."""

    image_gram: Inexact[Array, "*stack k k"]
    parts_gram: Inexact[Array, "*stack k k"]
    corner: Inexact[Array, "*stack k k"]
    square: Float[Array, "*stack 1 1"]
    """‖U‖²."""


class Clipping(NamedTuple):
    """The arguments of `excess_factors` and of `next_guess`."""

    core: Inexact[Array, "*stack k k"]
    to_guess: Inexact[Array, "*stack k k"]


def leeway(growth: Numbers, log_rate: Numbers, active: Numbers) -> Numbers:
    """max(growth, 1)·max(ρ, 1)²/min(4·active, 1), which multiplies the limit. `growth` is size/scale.

    Weights that outgrow their start, or earn a rate above their prior, have far to go. If that is along a few
    directions, clipping would hold them back. And a gradient that is mostly zeros has only a few in any case.
    """
    return jnp.maximum(growth, 1) * jnp.exp(2 * jnp.maximum(log_rate, 0)) / jnp.clip(active / _DENSE, _SPARSEST, 1)


def looks_mirrored(corner: Inexact[Array, "*stack k k"]) -> Bool[Array, "*stack 1 1"]:
    """Whether |corner| is symmetric. Clipping works from one side, so it would break such a symmetry of the weights."""
    sizes = jnp.abs(corner)
    return _total((sizes - sizes.mT) ** 2) <= _MIRRORED * _total(sizes**2)


def stirred(guess: Inexact[Array, "columns k"], column: np.ndarray) -> Inexact[Array, "columns k"]:
    """Plus a faint pattern, which starts the search, and starts it again when a guess has been lost."""
    phases = jnp.asarray(column**2 % _LARGEST_PHASE + 1, np.float32)
    return guess + (_STIR * jnp.sin(jnp.outer(phases, jnp.arange(1, RANK + 1, dtype=np.float32)))).astype(guess.dtype)


def sketch(direction: Inexact[Array, "*stack m n"], guess: Inexact[Array, "*stack n k"]) -> tuple[Sketch, Summary]:
    image = jax.lax.stop_gradient(product(direction, guess))
    parts = product(_adjoint(image), direction)
    summary = Summary(
        image_gram=product(_adjoint(image), image),
        parts_gram=product(parts, _adjoint(parts)),
        corner=direction[..., :RANK, :RANK],
        square=_total(squared_magnitude(direction)),
    )
    return Sketch(image, parts), jax.lax.stop_gradient(summary)


def orthonormaliser(gram: Inexact[Array, "*stack k k"]) -> Inexact[Array, "*stack k k"]:
    """A lower triangle T with T·gram·Tᴴ = I. A vector that adds nothing to those before it fades to zero instead.

    This is Cholesky's elimination, written out because a solver's call is slow on an accelerator.
    """
    identity = _identity_like(gram)
    scaling = identity * jax.lax.rsqrt(_diagonal(gram) + _FAINTEST).astype(gram.dtype)
    cosines = product(product(scaling, gram), scaling) + _RIDGE * identity

    def eliminate(at: Array, rows: Array) -> Array:
        row, column = (jax.lax.dynamic_index_in_dim(rows, at, axis) for axis in (-2, -1))
        pivot = jnp.maximum(jax.lax.dynamic_index_in_dim(row, at, -1).real, _RIDGE).astype(rows.dtype)
        place = jax.lax.broadcasted_iota(at.dtype, rows.shape, rows.ndim - 2)
        return jnp.where(place == at, row * jax.lax.rsqrt(pivot), rows - jnp.where(place > at, column * row / pivot, 0))

    rows = jax.lax.fori_loop(jnp.int32(0), jnp.int32(RANK), eliminate, jnp.concatenate([cosines, scaling], -1))
    return rows[..., RANK:]


def clipping(summary: Summary, shorter: Float[Array, "*stack 1 1"], leeway: Float[Array, "*stack 1 1"]) -> Clipping:
    """The limit is leeway·‖U‖/√shorter: a multiple of the root mean square of the singular values."""
    triangle = orthonormaliser(summary.image_gram)
    lengths = jnp.sqrt(jnp.abs(_diagonal(product(product(triangle, summary.parts_gram), _adjoint(triangle)))))
    shares = quotient(jnp.maximum(lengths - leeway * jnp.sqrt(summary.square / shorter), 0), lengths)
    shares = jnp.where(looks_mirrored(summary.corner), 0, shares).astype(triangle.dtype)
    return Clipping(
        core=product(_adjoint(triangle), shares * triangle),
        to_guess=quotient(_adjoint(triangle), lengths.max(-2, keepdims=True).astype(triangle.dtype)),
    )


def excess_factors(
    sketch: Sketch, core: Inexact[Array, "*stack k k"]
) -> tuple[Inexact[Array, "*stack m k"], Inexact[Array, "*stack k n"]]:
    """Two factors of Σ z·y·max(1 − limit/‖y‖, 0), over the columns z of the image, made orthonormal, with y = zᴴ·U.

    To subtract that only shortens some of the direction's orthogonal parts, so a poor guess does no harm.
    """
    return sketch.image, product(core, sketch.parts)


def next_guess(sketch: Sketch, to_guess: Inexact[Array, "*stack k k"]) -> Inexact[Array, "*stack n k"]:
    """Each of those y as a column, the longest with a length of 1."""
    return jax.lax.stop_gradient(product(_adjoint(sketch.parts), to_guess))


def _adjoint(matrices: Array) -> Array:
    return matrices.conj().mT


def _total(matrices: Array) -> Array:
    return matrices.sum((-2, -1), keepdims=True)


def _identity_like(matrices: Array) -> Array:
    return jnp.broadcast_to(jnp.eye(matrices.shape[-1], dtype=matrices.dtype), matrices.shape)


def _diagonal(matrices: Array) -> Array:
    """As a column."""
    return jnp.diagonal(matrices, axis1=-2, axis2=-1).real[..., None]
