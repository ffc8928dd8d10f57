"""Low-rank adapters (Hu et al., 2022)."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from stam_models.pretrained.gpt2 import GPT2
from stam_models.pretrained.layers import Dense


class Adapted(eqx.Module):
    """base(x) + x·down·up. `up` starts at zero, so training starts from the base. LoRA's α equals the rank."""

    base: Dense
    down: Float[Array, "inputs rank"]
    up: Float[Array, "rank outputs"]

    def __init__(self, base: Dense, rank: int, *, key: PRNGKeyArray) -> None:
        inputs, outputs = base.weight.shape
        self.base = base
        self.down = jax.random.normal(key, (inputs, rank)) / math.sqrt(inputs)
        self.up = jnp.zeros((rank, outputs))

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return self.base(x) + x @ self.down @ self.up


class LoRA(eqx.Module):
    """A GPT-2 with an adapter on each of its dense layers."""

    body: GPT2

    def __init__(self, base: GPT2, rank: int, *, key: PRNGKeyArray) -> None:
        parts, structure = jax.tree.flatten(base, is_leaf=lambda part: isinstance(part, Dense))
        self.body = structure.unflatten(
            Adapted(part, rank, key=jax.random.fold_in(key, position)) if isinstance(part, Dense) else part
            for position, part in enumerate(parts)
        )

    def __call__(self, tokens: Int[Array, "batch length"]) -> Float[Array, "batch length vocabulary"]:
        return self.body(tokens)
