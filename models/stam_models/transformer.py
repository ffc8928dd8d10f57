"""A causal transformer."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from stam_models.linear import Linear, lecun_linear
from stam_models.normalisation import Normalisation


def _normalisation(width: int, wanted: bool) -> eqx.nn.Identity | Normalisation:
    return Normalisation(width, axes=(-1,)) if wanted else eqx.nn.Identity()


class _Block(eqx.Module):
    projections: tuple[Linear, ...]  # query, key, value and output
    expand: Linear
    contract: Linear
    norms: tuple[eqx.nn.Identity | Normalisation, ...]
    heads: int = eqx.field(static=True)

    def __init__(self, width: int, heads: int, normalise: bool, key: PRNGKeyArray) -> None:
        expand, contract, *keys = jax.random.split(key, 6)
        self.projections = tuple(lecun_linear(width, width, key, use_bias=False) for key in keys)
        self.expand, self.contract = lecun_linear(width, 2 * width, expand), lecun_linear(2 * width, width, contract)
        self.norms = (_normalisation(width, normalise), _normalisation(width, normalise))
        self.heads = heads

    def __call__(self, x: Float[Array, "batch length width"]) -> Float[Array, "batch length width"]:
        *inputs, output = self.projections
        normalised = self.norms[0](x)
        query, key, value = (project(normalised).reshape(*x.shape[:2], self.heads, -1) for project in inputs)
        x = x + output(jax.nn.dot_product_attention(query, key, value, is_causal=True).reshape(x.shape))
        return x + self.contract(jax.nn.gelu(self.expand(self.norms[1](x))))


class Transformer(eqx.Module):
    """Learned positions, and blocks of attention and a GELU layer twice as wide. The defaults are the paper's."""

    tokens: Float[Array, "vocabulary width"]
    positions: Float[Array, "length width"]
    blocks: tuple[_Block, ...]
    norm: eqx.nn.Identity | Normalisation
    head: Linear

    def __init__(
        self,
        vocabulary: int,
        length: int,
        width: int = 64,
        depth: int = 1,
        heads: int = 1,
        normalise: bool = False,
        *,
        key: PRNGKeyArray,
    ) -> None:
        if width % heads:
            raise ValueError(f"width must be a multiple of heads, got width={width} and heads={heads}.")
        tokens, positions, head, *keys = jax.random.split(key, 3 + depth)
        self.tokens = jax.random.normal(tokens, (vocabulary, width)) / math.sqrt(width)
        self.positions = jax.random.normal(positions, (length, width)) / math.sqrt(width)
        self.blocks = tuple(_Block(width, heads, normalise, key) for key in keys)
        self.norm = _normalisation(width, normalise)
        self.head = lecun_linear(width, vocabulary, head)

    def __call__(self, tokens: Int[Array, "batch length"]) -> Float[Array, "batch length vocabulary"]:
        x = jnp.take(self.tokens, tokens, axis=0) + self.positions[: tokens.shape[1]]
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))
