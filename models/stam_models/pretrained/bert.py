"""BERT (Devlin et al., 2019), from a checkpoint in the layout of Hugging Face's `BertModel`."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from stam_models.linear import Linear
from stam_models.pretrained.checkpoint import Checkpoint
from stam_models.pretrained.layers import HEAD_STD, Attention, Dense, FeedForward, Hidden, LayerNorm

PADDING = 0
"""The token that fills a row after its text."""


def _dense(checkpoint: Checkpoint, inputs: int, outputs: int) -> Dense:
    return Dense(checkpoint.tensor("weight", outputs, inputs).T, checkpoint.tensor("bias", outputs))


def _norm(checkpoint: Checkpoint, width: int) -> LayerNorm:
    return LayerNorm(checkpoint / "LayerNorm", width, epsilon=1e-12)


class _Block(eqx.Module):
    attention: Attention
    attention_norm: LayerNorm
    feed_forward: FeedForward
    feed_forward_norm: LayerNorm

    def __init__(self, checkpoint: Checkpoint, width: int, heads: int) -> None:
        query, key, value, output = (
            _dense(checkpoint / "attention" / name, width, width)
            for name in ("self.query", "self.key", "self.value", "output.dense")
        )
        self.attention = Attention(query, key, value, output, heads)
        self.attention_norm = _norm(checkpoint / "attention.output", width)
        self.feed_forward = FeedForward(
            _dense(checkpoint / "intermediate.dense", width, 4 * width),
            _dense(checkpoint / "output.dense", 4 * width, width),
            approximate_gelu=False,
        )
        self.feed_forward_norm = _norm(checkpoint / "output", width)

    def __call__(self, x: Hidden, visible: Bool[Array, "batch 1 1 length"]) -> Hidden:
        x = self.attention_norm(x + self.attention(x, visible))
        return self.feed_forward_norm(x + self.feed_forward(x))


class Bert(eqx.Module):
    """The last hidden states of texts of one segment each. The default sizes are e5-small-v2's."""

    tokens: Float[Array, "vocabulary width"]
    positions: Float[Array, "length width"]
    segments: Float[Array, "2 width"]
    norm: LayerNorm
    blocks: tuple[_Block, ...]

    def __init__(
        self,
        checkpoint: Checkpoint,
        vocabulary: int = 30522,
        length: int = 512,
        width: int = 384,
        depth: int = 12,
        heads: int = 12,
    ) -> None:
        embeddings = checkpoint / "embeddings"
        self.tokens = embeddings.tensor("word_embeddings.weight", vocabulary, width)
        self.positions = embeddings.tensor("position_embeddings.weight", length, width)
        self.segments = embeddings.tensor("token_type_embeddings.weight", 2, width)
        self.norm = _norm(embeddings, width)
        self.blocks = tuple(_Block(checkpoint / f"encoder.layer.{i}", width, heads) for i in range(depth))

    def __call__(self, tokens: Int[Array, "batch length"]) -> Hidden:
        x = self.norm(jnp.take(self.tokens, tokens, axis=0) + self.segments[0] + self.positions[: tokens.shape[1]])
        for block in self.blocks:
            x = block(x, (tokens != PADDING)[:, None, None])
        return x


class BertClassifier(eqx.Module):
    """A fresh head on the mean of the hidden states, padding left out."""

    body: Bert
    head: Linear

    def __init__(self, body: Bert, classes: int, *, key: PRNGKeyArray) -> None:
        self.body, self.head = body, Linear(body.tokens.shape[1], classes, HEAD_STD, key=key)

    def __call__(self, tokens: Int[Array, "batch length"]) -> Float[Array, "batch classes"]:
        return self.head(self.body(tokens).mean(axis=1, where=(tokens != PADDING)[..., None]))
