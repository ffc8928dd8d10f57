"""A recurrent network."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from stam_models.linear import Linear


class Recurrent(eqx.Module):
    """Elman's cell or, if `gated`, one that chooses how much of its state to replace. It answers at the end."""

    read: Linear
    recall: Linear
    head: Linear
    gated: bool = eqx.field(static=True)

    def __init__(self, inputs: int, width: int, outputs: int, gated: bool, *, key: PRNGKeyArray) -> None:
        read, recall, head = jax.random.split(key, 3)
        units = 2 * width if gated else width
        self.read = Linear(inputs, units, 1 / math.sqrt(inputs), key=read)
        self.recall = Linear(width, units, 1 / math.sqrt(width), use_bias=False, key=recall)
        self.head, self.gated = Linear(width, outputs, 1 / math.sqrt(width), key=head), gated

    def __call__(self, x: Float[Array, "batch length inputs"]) -> Float[Array, "batch outputs"]:
        def cell(state: Array, drive: Array) -> tuple[Array, None]:
            drive = drive + self.recall(state)
            if not self.gated:
                return jnp.tanh(drive), None
            gate, proposal = jnp.split(drive, 2, axis=-1)
            return state + jax.nn.sigmoid(gate) * (jnp.tanh(proposal) - state), None

        blank = jnp.zeros((len(x), len(self.head.weight)))
        return self.head(jax.lax.scan(cell, blank, self.read(x.swapaxes(0, 1)))[0])
