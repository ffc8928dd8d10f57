"""An affine map with normal weights."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray


class Linear(eqx.Module):
    """x·W + b, with b zero and W normal; its deviation is `std`, by default He's √(2/inputs)."""

    # The paper's gradient noise numbers the tensors in this order.
    bias: Float[Array, " outputs"] | None
    weight: Float[Array, "inputs outputs"]

    def __init__(
        self, inputs: int, outputs: int, std: float | None = None, use_bias: bool = True, *, key: PRNGKeyArray
    ) -> None:
        self.bias = jnp.zeros(outputs) if use_bias else None
        self.weight = jax.random.normal(key, (inputs, outputs)) * (math.sqrt(2 / inputs) if std is None else std)

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return x @ self.weight if self.bias is None else x @ self.weight + self.bias


def lecun_linear(inputs: int, outputs: int, key: PRNGKeyArray, use_bias: bool = True) -> Linear:
    """With a deviation of 1/√inputs, which keeps the size of a signal."""
    return Linear(inputs, outputs, 1 / math.sqrt(inputs), use_bias, key=key)
