"""Clipping the largest singular values of a matrix's direction, as pure functions.

Whitening levels the gradients, on average and within each block. A direction still has a few singular values far above
the rest: what all blocks share, what the momentum has gathered, and the few examples of a small batch. Those would set
the highest stable rate. They are found by one step of subspace iteration, from where the last step left off.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact

from stam._arrays.arithmetic import quotient, squared_magnitude
from stam._rules.whitening import product

RANK = 8
"""How many singular values are clipped. A matrix with a shorter side than this is left as it is."""
_RIDGE = 1e-4
_FAINTEST = 1e-20  # a squared length; products of much shorter vectors underflow
_STIR, _PERIOD = 1e-3, 65521


def stirred(guess: Inexact[Array, "columns k"], column: np.ndarray) -> Inexact[Array, "columns k"]:
    """Plus a faint pattern, which starts the search, and starts it again when a guess has been lost."""
    phases = jnp.outer(jnp.asarray(column**2 % _PERIOD + 1, np.float32), jnp.arange(1, RANK + 1, dtype=np.float32))
    return guess + (_STIR * jnp.sin(phases)).astype(guess.dtype)


def orthonormaliser(gram: Inexact[Array, "*stack k k"]) -> Inexact[Array, "*stack k k"]:
    """A lower triangle T with T·gram·Tᴴ = I. A vector that adds nothing to those before it fades to zero instead."""
    identity = jnp.broadcast_to(jnp.eye(gram.shape[-1], dtype=gram.dtype), gram.shape)
    scaling = identity * jax.lax.rsqrt(_diagonal(gram) + _FAINTEST).astype(gram.dtype)
    cosines = product(product(scaling, gram), scaling)
    lower = jax.lax.linalg.cholesky(cosines + _RIDGE * identity, symmetrize_input=False)
    triangle = jax.lax.linalg.triangular_solve(lower, scaling, left_side=True, lower=True)
    return jnp.where(jnp.isfinite(triangle), triangle, 0)  # should rounding ever outweigh the ridge


def usual_singular_value(
    direction: Inexact[Array, "*stack m n"], shorter: Float[Array, "*#stack 1 1"]
) -> Float[Array, "*stack 1 1"]:
    """‖direction‖/√shorter, their root mean square. `shorter` is the shorter side, without any padding."""
    return jnp.sqrt(squared_magnitude(jax.lax.stop_gradient(direction)).sum((-2, -1), keepdims=True) / shorter)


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
    lengths = jnp.maximum(jnp.sqrt(_diagonal(product(found, _adjoint(found)))), limit)
    # The shares go into k×k matrices, which compile once for all shapes.
    identity = jnp.broadcast_to(jnp.eye(triangle.shape[-1], dtype=triangle.dtype), triangle.shape)
    over, per_length = (quotient(own, lengths).astype(parts.dtype) for own in (lengths - limit, lengths**0))
    return product(image, product(_adjoint(over * triangle), parts)), product(_adjoint(found), per_length * identity)


def _adjoint(matrices: Array) -> Array:
    return matrices.conj().mT


def _diagonal(matrices: Array) -> Array:
    """As a column."""
    return jnp.diagonal(matrices, axis1=-2, axis2=-1).real[..., None]
