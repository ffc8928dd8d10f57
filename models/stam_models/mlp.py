"""A multilayer perceptron."""

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from stam_models.linear import Linear


class MLP(eqx.Module):
    """ReLU layers of the given sizes, input and output included. Each example is flattened first."""

    layers: tuple[Linear, ...]

    def __init__(self, *sizes: int, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, len(sizes) - 1)
        self.layers = tuple(Linear(sizes[i], sizes[i + 1], key=key) for i, key in enumerate(keys))

    def __call__(self, x: Float[Array, "batch *features"]) -> Float[Array, "batch outputs"]:
        x = x.reshape(len(x), -1)
        for layer in self.layers[:-1]:
            x = jax.nn.relu(layer(x))
        return self.layers[-1](x)
