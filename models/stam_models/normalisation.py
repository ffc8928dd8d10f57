"""Layer and batch normalisation."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


class Normalisation(eqx.Module):
    """Standardise over `axes`, then scale and shift each channel. It keeps no running averages."""

    scale: Float[Array, " channels"]
    shift: Float[Array, " channels"]
    axes: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, channels: int, axes: tuple[int, ...]) -> None:
        self.scale, self.shift, self.axes = jnp.ones(channels), jnp.zeros(channels), axes

    def __call__(self, x: Float[Array, "*batch channels"]) -> Float[Array, "*batch channels"]:
        centred = x - x.mean(self.axes, keepdims=True)
        variance = (centred * centred).mean(self.axes, keepdims=True)
        return centred * (jax.lax.rsqrt(variance + 1e-5) * self.scale) + self.shift
