"""How a momentum is stored."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, PyTree

from stam._arrays.arithmetic import saturate
from stam._arrays.dtypes import is_trainable, widen, working_dtype
from stam._rules.momentum import update_momentum


def zero_momentum(params: PyTree, mu_dtype: DTypeLike | None) -> PyTree:
    asked = None if mu_dtype is None else jax.dtypes.canonicalize_dtype(mu_dtype)
    if asked is not None and not jnp.issubdtype(asked, jnp.inexact):
        raise ValueError(f"mu_dtype must be a floating-point or complex dtype, got {asked}.")

    def zeros(leaf: ArrayLike | jax.ShapeDtypeStruct) -> Array:
        dtype = jnp.result_type(leaf)
        if is_trainable(leaf):
            # The range of float16 is too small for the gradients of most models.
            dtype = asked if asked is not None else jnp.float32 if dtype == jnp.float16 else dtype
        return jnp.zeros_like(leaf, dtype)

    return jax.tree.map(zeros, params)


def fold_in(stored: Array, gradient: Array, beta: Array) -> tuple[Array, Array]:
    """The new momentum in working precision, and the same in the dtype that it is stored in."""
    momentum = update_momentum(widen(stored), gradient, beta)
    return momentum, stored_like(momentum, stored)


def stored_like(momentum: Array, stored: Array) -> Array:
    """The momentum in the dtype of the one that it replaces."""
    if jnp.iscomplexobj(momentum) and not jnp.iscomplexobj(stored):
        raise ValueError("A complex gradient needs a complex mu_dtype: a real one drops its imaginary part.")
    if stored.dtype == working_dtype(momentum):
        return momentum
    return saturate(momentum, float(jnp.finfo(stored.dtype).max)).astype(stored.dtype)
