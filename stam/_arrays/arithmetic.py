"""Arithmetic that stays finite, and keeps its derivatives finite."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact


def square_ceiling(dtype: np.dtype) -> float:
    """Where squares saturate. The margin lets averages of them be bias-corrected without overflow."""
    return float(jnp.finfo(dtype).max) / 4


def squared_magnitude(x: Inexact[Array, "*shape"]) -> Float[Array, "*shape"]:
    return (x * x.conj()).real if jnp.iscomplexobj(x) else x * x


def saturate(x: Inexact[Array, "*shape"], limit: float | Float[Array, "..."]) -> Inexact[Array, "*shape"]:
    """Clip finite values to ±limit. NaN and ±∞ pass, so that they show in the update."""
    if jnp.iscomplexobj(x):
        return jax.lax.complex(saturate(x.real, limit), saturate(x.imag, limit))
    return jnp.where(jnp.isinf(x), x, jnp.clip(x, -limit, limit))


def root(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """√x, with a finite derivative at zero."""
    return jnp.sqrt(jnp.maximum(x, jnp.finfo(x.dtype).tiny))


def quotient(numerator: Array, denominator: Array) -> Array:
    """Zero where the denominator is. A tiny floor would not do: where two divisions are merged, floors vanish."""
    return jnp.where(denominator == 0, 0, numerator / jnp.where(denominator == 0, 1, denominator))
