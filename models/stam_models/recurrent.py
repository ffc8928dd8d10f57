"""A recurrent network."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from stam_models.linear import Linear, lecun_linear


class Recurrent(eqx.Module):
    """Elman's cell or, if `gated`, one that chooses how much of its state to replace. It answers at the end."""

    read: Linear
    recall: Linear
    head: Linear
    gated: bool = eqx.field(static=True)

    def __init__(self, inputs: int, width: int, outputs: int, gated: bool, *, key: PRNGKeyArray) -> None:
        read, recall, head = jax.random.split(key, 3)
        units = 2 * width if gated else width
        self.read = lecun_linear(inputs, units, read)
        self.recall = lecun_linear(width, units, recall, use_bias=False)
        self.head, self.gated = lecun_linear(width, outputs, head), gated

    def __call__(self, x: Float[Array, "batch length inputs"]) -> Float[Array, "batch outputs"]:
        def cell(state: Array, drive: Array) -> tuple[Array, None]:
            drive = drive + self.recall(state)
            if not self.gated:
                return jnp.tanh(drive), None
            gate, proposal = jnp.split(drive, 2, axis=-1)
            return state + jax.nn.sigmoid(gate) * (jnp.tanh(proposal) - state), None

        blank = jnp.zeros((len(x), len(self.head.weight)))
        return self.head(jax.lax.scan(cell, blank, self.read(x.swapaxes(0, 1)))[0])
