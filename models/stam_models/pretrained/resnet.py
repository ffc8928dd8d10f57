"""ResNet-18 (He et al., 2016), from a checkpoint in the layout of timm and torchvision.

Each layer returns its output and itself, with the batch statistics moved on if it is training.
"""

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from stam_models.linear import Linear
from stam_models.pretrained.batch_norm import BatchNorm
from stam_models.pretrained.checkpoint import Checkpoint
from stam_models.pretrained.layers import HEAD_STD
from stam_models.pretrained.windows import convolve, max_pool

_WIDTHS = (64, 128, 256, 512)
_Pictures = Float[Array, "batch height width 3"]


class _NormalisedConvolution(eqx.Module):
    kernel: Float[Array, "size size inputs outputs"]
    norm: BatchNorm
    stride: int = eqx.field(static=True)

    def __init__(self, kernel: Checkpoint, norm: Checkpoint, inputs: int, outputs: int, size: int, stride: int) -> None:
        self.kernel = kernel.tensor("weight", outputs, inputs, size, size).transpose(2, 3, 1, 0)
        self.norm, self.stride = BatchNorm(norm, outputs), stride

    def __call__(self, x: Array, training: bool) -> tuple[Array, "_NormalisedConvolution"]:
        x, norm = self.norm(convolve(x, self.kernel, self.stride), training)
        return x, eqx.tree_at(lambda layer: layer.norm, self, norm)


class _Block(eqx.Module):
    first: _NormalisedConvolution
    second: _NormalisedConvolution
    shortcut: _NormalisedConvolution | None

    def __init__(self, checkpoint: Checkpoint, inputs: int, outputs: int) -> None:
        stride, shortcut = outputs // inputs, checkpoint / "downsample"
        self.first = _NormalisedConvolution(checkpoint / "conv1", checkpoint / "bn1", inputs, outputs, 3, stride)
        self.second = _NormalisedConvolution(checkpoint / "conv2", checkpoint / "bn2", outputs, outputs, 3, 1)
        self.shortcut = (
            None if stride == 1 else _NormalisedConvolution(shortcut / "0", shortcut / "1", inputs, outputs, 1, stride)
        )

    def __call__(self, x: Array, training: bool) -> tuple[Array, "_Block"]:
        branch, first = self.first(x, training)
        branch, second = self.second(jax.nn.relu(branch), training)
        moved = eqx.tree_at(lambda block: (block.first, block.second), self, (first, second))
        if self.shortcut is not None:
            x, shortcut = self.shortcut(x, training)
            moved = eqx.tree_at(lambda block: block.shortcut, moved, shortcut)
        return jax.nn.relu(x + branch), moved


class ResNet18(eqx.Module):
    """The pooled features of pictures that are normalised as ImageNet's were."""

    stem: _NormalisedConvolution
    blocks: tuple[_Block, ...]

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.stem = _NormalisedConvolution(checkpoint / "conv1", checkpoint / "bn1", 3, _WIDTHS[0], 7, 2)
        self.blocks = tuple(
            _Block(checkpoint / f"layer{stage + 1}.{position}", inputs, width)
            for stage, width in enumerate(_WIDTHS)
            for position, inputs in enumerate((_WIDTHS[max(stage - 1, 0)], width))
        )

    def __call__(self, x: _Pictures, training: bool) -> tuple[Float[Array, "batch features"], "ResNet18"]:
        x, stem = self.stem(x, training)
        x = jax.nn.relu(max_pool(x, size=3, stride=2))  # pooling first gives the same values for less work
        blocks = []
        for block in self.blocks:
            x, moved = block(x, training)
            blocks.append(moved)
        return x.mean(axis=(1, 2)), eqx.tree_at(lambda body: (body.stem, body.blocks), self, (stem, tuple(blocks)))


class ResNetClassifier(eqx.Module):
    """A fresh head on the features. Calling it uses the running statistics."""

    body: ResNet18
    head: Linear

    def __init__(self, body: ResNet18, classes: int, *, key: PRNGKeyArray) -> None:
        self.body, self.head = body, Linear(_WIDTHS[-1], classes, HEAD_STD, key=key)

    def __call__(self, x: _Pictures) -> Float[Array, "batch classes"]:
        return self.head(self.body(x, training=False)[0])

    def in_training(self, x: _Pictures) -> tuple[Float[Array, "batch classes"], "ResNetClassifier"]:
        """Logits by the batch's own statistics, and the model with its running ones moved towards them."""
        features, body = self.body(x, training=True)
        return self.head(features), eqx.tree_at(lambda model: model.body, self, body)
