"""The first moment with a time-varying β, as STAM and STAMLite both keep it."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from stam._precision import is_trainable, saturate, widen, working_dtype
from stam._rules.momentum import running_product_correction, update_momentum
from stam._tensors import PerTensor, Tensors, map_statistics


def zero_momentum(params: PyTree, mu_dtype: Any) -> PyTree:
    dtype = None if mu_dtype is None else jax.dtypes.canonicalize_dtype(mu_dtype)
    if dtype is not None and not jnp.issubdtype(dtype, jnp.inexact):
        raise ValueError(f"mu_dtype must be a floating-point or complex dtype, got {dtype}.")

    def zeros(leaf: Any) -> Array:
        return jnp.zeros_like(leaf, dtype if dtype is not None and is_trainable(leaf) else jnp.result_type(leaf))

    return jax.tree.map(zeros, params)


def gradients_and_momenta(tensors: Tensors, updates: PyTree, mu: PyTree) -> tuple[list[Array], list[Array]]:
    """Both as flat lists. A `None` gradient counts as zero."""
    momenta = tensors.take(mu)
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

    def weigh(beta: Array, product: Array) -> tuple[Array, ...]:
        product *= beta
        if nesterov:
            return (
                product,
                running_product_correction(beta, product * beta),
                running_product_correction(1 - beta, product),
            )
        return product, running_product_correction(jnp.ones_like(beta), product)

    product, *weights = map_statistics(weigh, beta, product)
    results = list(map(_estimate_and_momentum, tensors.take(mu), gradients, *map(tensors.spread, (beta, *weights))))
    return [estimate for estimate, _ in results], tensors.put([kept for _, kept in results], mu), product


@jax.jit
def _estimate_and_momentum(
    stored: Array, gradient: Array, beta: Array, of_momentum: Array, of_gradient: Array | None = None
) -> tuple[Array, Array]:
    momentum, kept = fold_in(stored, gradient, beta)
    return momentum * of_momentum if of_gradient is None else momentum * of_momentum + gradient * of_gradient, kept
