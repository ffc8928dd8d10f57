"""The first moment with a time-varying β, as STAM and STAMLite both keep it."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from stam._precision import is_trainable, saturate, widen, working_dtype
from stam._rules import running_product_correction, update_momentum
from stam._tensors import PerTensor, Tensors


def zero_momentum(params: PyTree, mu_dtype: Any) -> PyTree:
    dtype = None if mu_dtype is None else jax.dtypes.canonicalize_dtype(mu_dtype)
    if dtype is not None and not jnp.issubdtype(dtype, jnp.inexact):
        raise ValueError(f"mu_dtype must be a floating-point or complex dtype, got {dtype}.")

    def zeros(leaf: Any) -> Array:
        return jnp.zeros_like(leaf, dtype if dtype is not None and is_trainable(leaf) else jnp.result_type(leaf))

    return jax.tree.map(zeros, params)


def gradients_and_momenta(tensors: Tensors, updates: PyTree, mu: PyTree) -> tuple[list[Array], list[Array]]:
    """Both as flat lists in working precision. A `None` gradient counts as zero."""
    momenta = [widen(momentum) for momentum in tensors.take(mu)]
    gradients = [
        jnp.zeros_like(momentum) if gradient is None else gradient
        for gradient, momentum in zip(tensors.take(updates), momenta, strict=True)
    ]
    for gradient, momentum in zip(gradients, momenta, strict=True):
        if jnp.iscomplexobj(gradient) and not jnp.iscomplexobj(momentum):
            raise ValueError("A complex gradient needs a complex mu_dtype: a real one drops its imaginary part.")
    return gradients, momenta


def fold_in(stored: Array, gradient: Array, beta: Array) -> tuple[Array, Array]:
    """The new momentum in working precision, and the same within the range of the dtype that it is stored in."""
    momentum = update_momentum(widen(stored), gradient, beta)
    if stored.dtype == working_dtype(momentum):
        return momentum, momentum
    return momentum, saturate(momentum, float(jnp.finfo(stored.dtype).max))


def advance_momentum(
    tensors: Tensors, mu: PyTree, gradients: list[Array], beta: PerTensor, product: PerTensor, nesterov: bool
) -> tuple[list[Array], PyTree, PerTensor]:
    """Fold gradients into the momentum; return the unbiased estimates, the new `mu` and the new product."""
    product = jax.tree.map(jnp.multiply, product, beta)
    estimates, momenta = [], []
    for stored, gradient, b, bias in zip(
        tensors.take(mu), gradients, tensors.spread(beta), tensors.spread(product), strict=True
    ):
        momentum, kept = fold_in(stored, gradient, b)
        if nesterov:
            ahead = running_product_correction(momentum, bias * b)
            estimates.append(update_momentum(ahead, running_product_correction(gradient, bias), b))
        else:
            estimates.append(running_product_correction(momentum, bias))
        momenta.append(kept)
    return estimates, tensors.put(momenta, mu), product
