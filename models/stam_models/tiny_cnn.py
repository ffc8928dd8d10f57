"""A convolutional network small enough to train inside one compiled loop."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from stam_models.convolution import convolve_by_patches
from stam_models.linear import Linear, lecun_linear


class TinyCNN(eqx.Module):
    """Unpadded convolutions with ReLU, then the mean over positions and a linear head."""

    kernels: tuple[Float[Array, "_ _ _ _"], ...]
    biases: tuple[Float[Array, " width"], ...]
    head: Linear

    def __init__(self, channels: int, width: int, depth: int, side: int, outputs: int, *, key: PRNGKeyArray) -> None:
        head, *keys = jax.random.split(key, depth + 1)
        self.kernels = tuple(
            jax.random.normal(key, (side, side, inputs, width)) * math.sqrt(2 / (side * side * inputs))
            for inputs, key in zip([channels, *[width] * (depth - 1)], keys, strict=True)
        )
        self.biases = tuple(jnp.zeros(width) for _ in keys)
        self.head = lecun_linear(width, outputs, head)

    def __call__(self, x: Float[Array, "batch height width channels"]) -> Float[Array, "batch outputs"]:
        for kernel, bias in zip(self.kernels, self.biases, strict=True):
            x = jax.nn.relu(convolve_by_patches(x, kernel) + bias)
        return self.head(x.mean(axis=(1, 2)))
