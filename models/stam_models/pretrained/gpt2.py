"""GPT-2 (Radford et al., 2019), from a checkpoint in the layout of Hugging Face's `GPT2LMHeadModel`."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from stam_models.pretrained.checkpoint import Checkpoint
from stam_models.pretrained.layers import Attention, Dense, FeedForward, Hidden, LayerNorm


def _weight_and_bias(checkpoint: Checkpoint, inputs: int, outputs: int) -> tuple[Array, Array]:
    return checkpoint.tensor("weight", inputs, outputs), checkpoint.tensor("bias", outputs)


def _norm(checkpoint: Checkpoint, width: int) -> LayerNorm:
    return LayerNorm(checkpoint, width, epsilon=1e-5)


class _Block(eqx.Module):
    attention_norm: LayerNorm
    attention: Attention
    feed_forward_norm: LayerNorm
    feed_forward: FeedForward

    def __init__(self, checkpoint: Checkpoint, width: int, heads: int) -> None:
        weights, biases = _weight_and_bias(checkpoint / "attn.c_attn", width, 3 * width)
        query, key, value = map(Dense, jnp.split(weights, 3, axis=1), jnp.split(biases, 3), strict=True)
        output = Dense(*_weight_and_bias(checkpoint / "attn.c_proj", width, width))
        self.attention_norm = _norm(checkpoint / "ln_1", width)
        self.attention = Attention(query, key, value, output, heads)
        self.feed_forward_norm = _norm(checkpoint / "ln_2", width)
        self.feed_forward = FeedForward(
            Dense(*_weight_and_bias(checkpoint / "mlp.c_fc", width, 4 * width)),
            Dense(*_weight_and_bias(checkpoint / "mlp.c_proj", 4 * width, width)),
            approximate_gelu=True,
        )

    def __call__(self, x: Hidden) -> Hidden:
        x = x + self.attention(self.attention_norm(x), jnp.tri(x.shape[1], dtype=bool)[None, None])
        return x + self.feed_forward(self.feed_forward_norm(x))


class GPT2(eqx.Module):
    """Logits of the next token, through the same table that embeds them. The default sizes are DistilGPT2's."""

    tokens: Float[Array, "vocabulary width"]
    positions: Float[Array, "length width"]
    blocks: tuple[_Block, ...]
    norm: LayerNorm

    def __init__(
        self,
        checkpoint: Checkpoint,
        vocabulary: int = 50257,
        length: int = 1024,
        width: int = 768,
        depth: int = 6,
        heads: int = 12,
    ) -> None:
        checkpoint = checkpoint / "transformer"
        self.tokens = checkpoint.tensor("wte.weight", vocabulary, width)
        self.positions = checkpoint.tensor("wpe.weight", length, width)
        self.blocks = tuple(_Block(checkpoint / f"h.{i}", width, heads) for i in range(depth))
        self.norm = _norm(checkpoint / "ln_f", width)

    def __call__(self, tokens: Int[Array, "batch length"]) -> Float[Array, "batch length vocabulary"]:
        x = jnp.take(self.tokens, tokens, axis=0) + self.positions[: tokens.shape[1]]
        for block in self.blocks:
            x = block(x)
        return jnp.inner(self.norm(x), self.tokens)
