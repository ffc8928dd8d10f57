"""The transformer layers that BERT and GPT-2 share."""

from collections.abc import Callable

import equinox as eqx
import jax
from jaxtyping import Array, Bool, Float

from stam_models.linear import Linear
from stam_models.pretrained.checkpoint import Checkpoint

Projection = Callable[[Array], Array]
"""A dense layer, with or without an adapter."""
Hidden = Float[Array, "batch length width"]

HEAD_STD = 0.02
"""The deviation of a fresh head's weights: small, so that its first gradients do not wreck what lies below."""


class Dense(Linear):
    """A linear layer with given weights."""

    def __init__(self, weight: Float[Array, "inputs outputs"], bias: Float[Array, " outputs"]) -> None:
        self.weight, self.bias = weight, bias


class LayerNorm(eqx.Module):
    scale: Float[Array, " width"]
    shift: Float[Array, " width"]
    epsilon: float = eqx.field(static=True)

    def __init__(self, checkpoint: Checkpoint, width: int, epsilon: float) -> None:
        self.scale, self.shift = checkpoint.tensor("weight", width), checkpoint.tensor("bias", width)
        self.epsilon = epsilon

    def __call__(self, x: Hidden) -> Hidden:
        standard = jax.nn.standardize(x, variance=x.var(axis=-1, keepdims=True), epsilon=self.epsilon)
        return standard * self.scale + self.shift


class Attention(eqx.Module):
    query: Projection
    key: Projection
    value: Projection
    output: Projection
    heads: int = eqx.field(static=True)

    def __call__(self, x: Hidden, visible: Bool[Array, "#batch 1 #length length"]) -> Hidden:
        """`visible` says which keys, along its last axis, each query may read."""
        query, key, value = (
            project(x).reshape(*x.shape[:2], self.heads, -1) for project in (self.query, self.key, self.value)
        )
        return self.output(jax.nn.dot_product_attention(query, key, value, mask=visible).reshape(x.shape))


class FeedForward(eqx.Module):
    expand: Projection
    contract: Projection
    approximate_gelu: bool = eqx.field(static=True)

    def __call__(self, x: Hidden) -> Hidden:
        return self.contract(jax.nn.gelu(self.expand(x), self.approximate_gelu))
