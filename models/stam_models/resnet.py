"""ResNet-20 for CIFAR (He et al., 2016)."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from stam_models.convolution import Convolution
from stam_models.linear import Linear, lecun_linear
from stam_models.normalisation import Normalisation


class _NormalisedConvolution(eqx.Module):
    convolution: Convolution
    normalisation: Normalisation

    def __init__(self, inputs: int, outputs: int, stride: int, key: PRNGKeyArray) -> None:
        self.convolution = Convolution(inputs, outputs, stride, key=key)
        self.normalisation = Normalisation(outputs, axes=(0, 1, 2))

    def __call__(self, x: Array) -> Array:
        return self.normalisation(self.convolution(x))


class _Block(eqx.Module):
    first: _NormalisedConvolution
    second: _NormalisedConvolution

    def __init__(self, inputs: int, outputs: int, key: PRNGKeyArray) -> None:
        first, second = jax.random.split(key)
        self.first = _NormalisedConvolution(inputs, outputs, outputs // inputs, first)
        self.second = _NormalisedConvolution(outputs, outputs, 1, second)

    def __call__(self, x: Array) -> Array:
        branch = self.second(jax.nn.relu(self.first(x)))
        if added := branch.shape[-1] - x.shape[-1]:  # the shortcut without parameters: subsample, then pad
            x = jnp.pad(x[:, ::2, ::2], ((0, 0), (0, 0), (0, 0), (0, added)))
        return jax.nn.relu(x + branch)


class ResNet20(eqx.Module):
    """Three stages of three blocks, at 1, 2 and 4 times `width`. It always normalises by the batch in hand."""

    stem: _NormalisedConvolution
    blocks: tuple[_Block, ...]
    head: Linear

    def __init__(self, classes: int = 10, width: int = 16, *, key: PRNGKeyArray) -> None:
        stem, head, *keys = jax.random.split(key, 11)
        widths = [width] * 4 + [2 * width] * 3 + [4 * width] * 3
        self.stem = _NormalisedConvolution(3, width, 1, stem)
        self.blocks = tuple(_Block(widths[i], widths[i + 1], key) for i, key in enumerate(keys))
        self.head = lecun_linear(widths[-1], classes, head)

    def __call__(self, x: Float[Array, "batch height width 3"]) -> Float[Array, "batch classes"]:
        x = jax.nn.relu(self.stem(x))
        for block in self.blocks:
            x = block(x)
        return self.head(x.mean(axis=(1, 2)))
