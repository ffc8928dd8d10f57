"""Clipping the largest singular values of a matrix's direction, as pure functions.

Whitening levels the gradients, on average and within each block. A direction still has a few singular values far above
the rest: what all blocks share, what the momentum has gathered, and the few examples of a small batch. Those would set
the highest stable rate. They are found by one step of subspace iteration, from where the last step left off.
"""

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


def leeway(growth: Numbers, log_rate: Numbers, active: Numbers) -> Numbers:
    """max(growth, 1)·max(ρ, 1)²/min(4·active, 1), which multiplies the limit. `growth` is size/scale.

    Weights that outgrow their start, or earn a rate above their prior, have far to go. If that is along a few
    directions, clipping would hold them back. And a gradient that is mostly zeros has only a few in any case.
    """
    return jnp.maximum(growth, 1) * jnp.exp(2 * jnp.maximum(log_rate, 0)) / jnp.clip(active / _DENSE, _SPARSEST, 1)


def usual_singular_value(
    direction: Inexact[Array, "*stack m n"], shorter: Float[Array, "*#stack 1 1"]
) -> Float[Array, "*stack 1 1"]:
    """‖direction‖/√shorter, their root mean square. `shorter` is the shorter side, without any padding."""
    return jnp.sqrt(_total(squared_magnitude(jax.lax.stop_gradient(direction))) / shorter)


def looks_mirrored(corner: Inexact[Array, "*stack k k"]) -> Bool[Array, "*stack 1 1"]:
    """Whether |corner| is symmetric. Clipping works from one side, so it would break such a symmetry of the weights."""
    sizes = jnp.abs(corner)
    return _total((sizes - sizes.mT) ** 2) <= _MIRRORED * _total(sizes**2)


def stirred(guess: Inexact[Array, "columns k"], column: np.ndarray) -> Inexact[Array, "columns k"]:
    """Plus a faint pattern, which starts the search, and starts it again when a guess has been lost."""
    phases = jnp.asarray(column**2 % _LARGEST_PHASE + 1, np.float32)
    return guess + (_STIR * jnp.sin(jnp.outer(phases, jnp.arange(1, RANK + 1, dtype=np.float32)))).astype(guess.dtype)


def orthonormaliser(gram: Inexact[Array, "*stack k k"]) -> Inexact[Array, "*stack k k"]:
    """A lower triangle T with T·gram·Tᴴ = I. A vector that adds nothing to those before it fades to zero instead."""
    scaling = _identity_like(gram) * jax.lax.rsqrt(_diagonal(gram) + _FAINTEST).astype(gram.dtype)
    cosines = product(product(scaling, gram), scaling)
    lower = jax.lax.linalg.cholesky(cosines + _RIDGE * _identity_like(gram), symmetrize_input=False)
    triangle = jax.lax.linalg.triangular_solve(lower, scaling, left_side=True, lower=True)
    return jnp.where(jnp.isfinite(triangle), triangle, 0)  # should rounding ever outweigh the ridge


def excess_and_next_guess(
    direction: Inexact[Array, "*stack m n"], guess: Inexact[Array, "*stack n k"], limit: Float[Array, "*stack 1 1"]
) -> tuple[Inexact[Array, "*stack m n"], Inexact[Array, "*stack n k"]]:
    """Σ z·y·max(1 − limit/‖y‖, 0), over the columns z of direction·guess, made orthonormal, with y = zᴴ·direction.

    To subtract it only shortens some of the direction's orthogonal parts, so a poor guess does no harm.
    """
    image = jax.lax.stop_gradient(product(direction, guess))
    triangle = orthonormaliser(product(_adjoint(image), image))
    parts = product(triangle, product(_adjoint(image), direction))
    found = jax.lax.stop_gradient(parts)
    lengths = jnp.sqrt(_diagonal(product(found, _adjoint(found))))
    # The shares go into k×k matrices, which compile once for all shapes.
    weighted = quotient(jnp.maximum(lengths - limit, 0), lengths).astype(parts.dtype) * triangle
    scaling = quotient(_identity_like(triangle), lengths.max(-2, keepdims=True).astype(parts.dtype))
    return product(image, product(_adjoint(weighted), parts)), product(_adjoint(found), scaling)


def _adjoint(matrices: Array) -> Array:
    return matrices.conj().mT


def _total(matrices: Array) -> Array:
    return matrices.sum((-2, -1), keepdims=True)


def _identity_like(matrices: Array) -> Array:
    return jnp.broadcast_to(jnp.eye(matrices.shape[-1], dtype=matrices.dtype), matrices.shape)


def _diagonal(matrices: Array) -> Array:
    """As a column."""
    return jnp.diagonal(matrices, axis1=-2, axis2=-1).real[..., None]
