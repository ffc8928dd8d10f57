"""The paper's small convolutional network."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from stam_models.convolution import Convolution
from stam_models.linear import Linear


def _max_pool(x: Float[Array, "batch height width channels"]) -> Float[Array, "batch _ _ channels"]:
    batch, height, width, channels = x.shape
    return x.reshape(batch, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))


class CNN(eqx.Module):
    """Convolution, ReLU and 2×2 max-pool, to 32 and then 64 channels, under a linear head."""

    convolutions: tuple[Convolution, ...]
    biases: tuple[Float[Array, " _"], ...]
    head: Linear

    def __init__(self, side: int, channels: int, classes: int, *, key: PRNGKeyArray) -> None:
        first, second, head = jax.random.split(key, 3)
        self.convolutions = (Convolution(channels, 32, key=first), Convolution(32, 64, key=second))
        self.biases = (jnp.zeros(32), jnp.zeros(64))
        self.head = Linear((side // 4) ** 2 * 64, classes, key=head)

    def __call__(self, x: Float[Array, "batch side side channels"]) -> Float[Array, "batch classes"]:
        for convolution, bias in zip(self.convolutions, self.biases, strict=True):
            # Pooling first gives the same values for a quarter of the work.
            x = jax.nn.relu(_max_pool(convolution(x)) + bias)
        return self.head(x.reshape(len(x), -1))
