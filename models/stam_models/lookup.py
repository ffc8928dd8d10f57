"""Models that begin with tables, so that most rows get no gradient in a step."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from stam_models.mlp import MLP


class Factorisation(eqx.Module):
    """The inner product of a row from each of two tables. Entries are normal, with deviation `std`."""

    left: Float[Array, "rows rank"]
    right: Float[Array, "rows rank"]

    def __init__(self, rows: int, rank: int, std: float, *, key: PRNGKeyArray) -> None:
        self.left, self.right = std * jax.random.normal(key, (2, rows, rank))

    def __call__(self, pairs: Int[Array, "batch 2"]) -> Float[Array, "batch 1"]:
        left, right = jnp.take(self.left, pairs[:, 0], axis=0), jnp.take(self.right, pairs[:, 1], axis=0)
        return jnp.sum(left * right, axis=-1, keepdims=True)


class ContextMLP(eqx.Module):
    """The next token from the embeddings of a fixed number before it (Bengio et al., 2003)."""

    tokens: Float[Array, "vocabulary width"]
    mlp: MLP

    def __init__(self, vocabulary: int, length: int, width: int, hidden: int, *, key: PRNGKeyArray) -> None:
        tokens, mlp = jax.random.split(key)
        self.tokens = jax.random.normal(tokens, (vocabulary, width))
        self.mlp = MLP(length * width, hidden, vocabulary, key=mlp)

    def __call__(self, tokens: Int[Array, "batch length"]) -> Float[Array, "batch 1 vocabulary"]:
        return self.mlp(jnp.take(self.tokens, tokens, axis=0))[:, None]
