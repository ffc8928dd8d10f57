"""Batch normalisation with running statistics, kept as PyTorch keeps them."""

import equinox as eqx
import jax
from jaxtyping import Array, Float

from stam_models.pretrained.checkpoint import Checkpoint

Images = Float[Array, "batch height width channels"]
_EPSILON, _UPDATE_RATE = 1e-5, 0.1


class BatchNorm(eqx.Module):
    scale: Float[Array, " channels"]
    shift: Float[Array, " channels"]
    running_mean: Float[Array, " channels"]
    running_variance: Float[Array, " channels"]

    def __init__(self, checkpoint: Checkpoint, channels: int) -> None:
        self.scale, self.shift, self.running_mean, self.running_variance = (
            checkpoint.tensor(name, channels) for name in ("weight", "bias", "running_mean", "running_var")
        )

    def __call__(self, x: Images, training: bool) -> tuple[Images, "BatchNorm"]:
        """The output, and this layer as the batch leaves it."""
        if not training:
            return self._normalise(x, self.running_mean, self.running_variance), self
        mean, variance = x.mean(axis=(0, 1, 2)), x.var(axis=(0, 1, 2))
        count = x.size // x.shape[-1]
        running = (
            self.running_mean + _UPDATE_RATE * (mean - self.running_mean),
            # The running variance is the unbiased one, though the batch is normalised by the biased.
            self.running_variance + _UPDATE_RATE * (variance * (count / (count - 1)) - self.running_variance),
        )
        moved = eqx.tree_at(lambda norm: (norm.running_mean, norm.running_variance), self, running)
        return self._normalise(x, mean, variance), moved

    def _normalise(self, x: Images, mean: Array, variance: Array) -> Images:
        return (x - mean) * (jax.lax.rsqrt(variance + _EPSILON) * self.scale) + self.shift
