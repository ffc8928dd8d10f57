"""What the search for a rate reads from whole tensors."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array

from stam._inner_product import weighted_inner_product
from stam._matrices import Layout
from stam._precision import quotient, squared_magnitude
from stam._rate_search import Evidence
from stam._rules import running_product_correction
from stam._sampling import sample
from stam._stacking import Axes


def evidence_and_scales(
    weights: list[Array],
    gradients: list[Array],
    momenta: list[Array],
    beta: Array,
    product: Array,
    stacked: tuple[Axes, ...],
) -> tuple[Evidence, list[Array]]:
    """What the search reads, and each tensor's scale: its size, but no less than that of a usual initialisation."""
    weights, gradients, momenta, beta, product = jax.lax.stop_gradient((weights, gradients, momenta, beta, product))

    def unbiased(momentum: Array) -> Array:
        return running_product_correction(momentum, jnp.where(product < 1, product, 0))  # zero before the first step

    def inner(left: list[Array], right: list[Array]) -> Array:
        return weighted_inner_product(left, right, jnp.ones_like(product), product, None)

    scales, fills = [], [jnp.zeros_like(product)]
    for weight, axes in zip(weights, stacked, strict=True):
        layout = Layout(weight.shape, axes)
        size = jnp.sqrt(jnp.mean(squared_magnitude(weight), layout.reduced, keepdims=bool(axes)))
        scales.append(jnp.maximum(size, layout.sides[0] ** -0.5))
        fills.append(jnp.max(size / scales[-1]).astype(product.dtype))
    length = jnp.sqrt(inner(momenta, momenta))
    agreement = quotient(inner(gradients, momenta), length * jnp.sqrt(inner(gradients, gradients)))
    speed = unbiased(length / math.sqrt(sum(weight.size for weight in weights) or 1))
    # Of independent noise, the momentum keeps (1 − β)/(1 + β).
    smooth = squared_magnitude(unbiased(sample(momenta, stacked))).sum() * (1 + beta) / (1 - beta)
    return Evidence(agreement, speed, sample(gradients, stacked), smooth, jnp.max(jnp.stack(fills))), scales
