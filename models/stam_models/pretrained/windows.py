"""Convolution and pooling over sliding windows, padded by half a window."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from stam_models.convolution import convolve_by_patches

_SMALL_SIDE = 8
"""On maps up to this, XLA's CPU convolution has a gradient ten times slower than one matrix product of patches."""


def convolve(
    x: Float[Array, "batch height width inputs"], kernel: Float[Array, "size size inputs outputs"], stride: int
) -> Float[Array, "batch _ _ outputs"]:
    (_, height, width, _), size = x.shape, len(kernel)
    margins = ((size // 2, size // 2),) * 2
    if max(height, width) > _SMALL_SIDE:
        return jax.lax.conv_general_dilated(
            x, kernel, (stride, stride), margins, dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
    return convolve_by_patches(jnp.pad(x, ((0, 0), *margins, (0, 0))), kernel, stride)


def max_pool(
    x: Float[Array, "batch height width channels"], size: int, stride: int
) -> Float[Array, "batch _ _ channels"]:
    margins = ((0, 0), *((size // 2, size // 2),) * 2, (0, 0))
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, size, size, 1), (1, stride, stride, 1), margins)
