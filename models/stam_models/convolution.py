"""A 3×3 convolution with channels last, the faster layout on a CPU."""

import math

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray


class Convolution(eqx.Module):
    """Zero-padded by one pixel, with He-normal weights and no bias."""

    weight: Float[Array, "3 3 inputs outputs"]
    stride: int = eqx.field(static=True)

    def __init__(self, inputs: int, outputs: int, stride: int = 1, *, key: PRNGKeyArray) -> None:
        self.weight = jax.random.normal(key, (3, 3, inputs, outputs)) * math.sqrt(2 / (9 * inputs))
        self.stride = stride

    def __call__(self, x: Float[Array, "batch height width inputs"]) -> Float[Array, "batch _ _ outputs"]:
        return jax.lax.conv_general_dilated(
            x, self.weight, (self.stride,) * 2, ((1, 1), (1, 1)), dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
