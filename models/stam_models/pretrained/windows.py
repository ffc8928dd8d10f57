"""Convolution and pooling over sliding windows, padded by half a window."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_SMALL_SIDE = 8
"""On maps up to this, XLA's CPU convolution has a gradient ten times slower than one matrix product of patches."""


def convolve(
    x: Float[Array, "batch height width inputs"], kernel: Float[Array, "size size inputs outputs"], stride: int
) -> Float[Array, "batch _ _ outputs"]:
    (_, height, width, _), (size, _, _, outputs) = x.shape, kernel.shape
    margins = ((size // 2, size // 2),) * 2
    if max(height, width) > _SMALL_SIDE:
        return jax.lax.conv_general_dilated(
            x, kernel, (stride, stride), margins, dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
    padded = jnp.pad(x, ((0, 0), *margins, (0, 0)))
    shifts = [padded[:, i : i + height : stride, j : j + width : stride] for i in range(size) for j in range(size)]
    patches = jnp.concatenate(shifts, axis=-1)
    return (patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, outputs)).reshape(*patches.shape[:3], outputs)


def max_pool(
    x: Float[Array, "batch height width channels"], size: int, stride: int
) -> Float[Array, "batch _ _ channels"]:
    margins = ((0, 0), *((size // 2, size // 2),) * 2, (0, 0))
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, size, size, 1), (1, stride, stride, 1), margins)
