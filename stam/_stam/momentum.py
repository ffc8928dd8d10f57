"""The first moment with a time-varying β, as STAM and STAMLite both keep it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from stam._arrays.tensors import PerTensor, Tensors, map_statistics
from stam._rules.momentum import running_product_correction
from stam._shared.momentum import fold_in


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
    results = list(
        map(_estimate_and_momentum, tensors.take(mu), gradients, *map(tensors.spread, (beta, *weights)), strict=True)
    )
    return [estimate for estimate, _ in results], tensors.put([kept for _, kept in results], mu), product


@jax.jit
def _estimate_and_momentum(
    stored: Array, gradient: Array, beta: Array, of_momentum: Array, of_gradient: Array | None = None
) -> tuple[Array, Array]:
    momentum, kept = fold_in(stored, gradient, beta)
    return momentum * of_momentum if of_gradient is None else momentum * of_momentum + gradient * of_gradient, kept
