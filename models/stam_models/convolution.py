"""Convolutions with channels last, the faster layout on a CPU."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray


class Convolution(eqx.Module):
    """3×3 and zero-padded by one pixel, with He-normal weights and no bias."""

    weight: Float[Array, "3 3 inputs outputs"]
    stride: int = eqx.field(static=True)

    def __init__(self, inputs: int, outputs: int, stride: int = 1, *, key: PRNGKeyArray) -> None:
        self.weight = jax.random.normal(key, (3, 3, inputs, outputs)) * math.sqrt(2 / (9 * inputs))
        self.stride = stride

    def __call__(self, x: Float[Array, "batch height width inputs"]) -> Float[Array, "batch _ _ outputs"]:
        return jax.lax.conv_general_dilated(
            x, self.weight, (self.stride,) * 2, ((1, 1), (1, 1)), dimension_numbers=("NHWC", "HWIO", "NHWC")
        )


def convolve_by_patches(
    x: Float[Array, "batch height width inputs"], kernel: Float[Array, "size size inputs outputs"], stride: int = 1
) -> Float[Array, "batch _ _ outputs"]:
    """Unpadded, as one matrix product. On a CPU, XLA's own is many times slower on small maps and inside a loop."""
    size, _, _, outputs = kernel.shape
    height, width = x.shape[1] - size + 1, x.shape[2] - size + 1
    shifts = [x[:, i : i + height : stride, j : j + width : stride] for i in range(size) for j in range(size)]
    patches = jnp.concatenate(shifts, axis=-1)
    return (patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, outputs)).reshape(*patches.shape[:3], outputs)
