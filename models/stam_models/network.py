"""Fully connected networks of many builds, and low-rank adapters for them."""

from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from stam_models.linear import Linear, lecun_linear
from stam_models.normalisation import Normalisation

Activation = Literal["relu", "tanh", "silu", "leaky_relu"]
Norm = Literal["none", "layer", "batch"]


def _normalisation(width: int, norm: Norm) -> Normalisation | None:
    return None if norm == "none" else Normalisation(width, axes=(-1,) if norm == "layer" else (0,))


class _Layer(eqx.Module):
    dense: Linear
    norm: Normalisation | None
    activation: Activation = eqx.field(static=True)

    def __call__(self, x: Array) -> Array:
        x = self.dense(x)
        return getattr(jax.nn, self.activation)(x if self.norm is None else self.norm(x))


class Network(eqx.Module):
    """`depth` hidden layers, which may be none, and a linear head. Weights have a deviation of 1/√inputs."""

    layers: tuple[_Layer, ...]
    head: Linear

    def __init__(
        self,
        inputs: int,
        width: int,
        depth: int,
        outputs: int,
        activation: Activation = "relu",
        norm: Norm = "none",
        *,
        key: PRNGKeyArray,
    ) -> None:
        sizes, keys = [inputs, *[width] * depth], jax.random.split(key, depth + 1)
        self.layers = tuple(
            _Layer(lecun_linear(sizes[i], width, keys[i]), _normalisation(width, norm), activation)
            for i in range(depth)
        )
        self.head = lecun_linear(sizes[-1], outputs, keys[-1])

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


class ResidualNetwork(eqx.Module):
    """Each of the `depth` branches ends in a matrix of zeros, so the network starts as a linear map."""

    stem: Linear
    branches: tuple[tuple[_Layer, Linear], ...]
    head: Linear

    def __init__(
        self,
        inputs: int,
        width: int,
        depth: int,
        outputs: int,
        activation: Activation,
        norm: Norm,
        *,
        key: PRNGKeyArray,
    ) -> None:
        stem, head, *keys = jax.random.split(key, depth + 2)
        self.stem, self.head = lecun_linear(inputs, width, stem), lecun_linear(width, outputs, head)
        self.branches = tuple(
            (
                _Layer(lecun_linear(width, width, key), _normalisation(width, norm), activation),
                Linear(width, width, 0.0, key=key),
            )
            for key in keys
        )

    def __call__(self, x: Float[Array, "batch inputs"]) -> Float[Array, "batch outputs"]:
        x = self.stem(x)
        for layer, out in self.branches:
            x = x + out(layer(x))
        return self.head(x)


class AdaptedNetwork(eqx.Module):
    """A network whose every matrix W acts as W + A·B (Hu et al., 2021). B starts at zero."""

    base: Network
    adapters: tuple[tuple[Float[Array, "_ _"], Float[Array, "_ _"]], ...]

    def __init__(self, base: Network, rank: int, *, key: PRNGKeyArray) -> None:
        shapes = [matrix.shape for matrix in _matrices(base)]
        self.base = base
        self.adapters = tuple(
            (lecun_linear(inputs, rank, key).weight, jnp.zeros((rank, outputs)))
            for (inputs, outputs), key in zip(shapes, jax.random.split(key, len(shapes)), strict=True)
        )

    def __call__(self, x: Float[Array, "batch inputs"]) -> Float[Array, "batch outputs"]:
        merged = [matrix + a @ b for matrix, (a, b) in zip(_matrices(self.base), self.adapters, strict=True)]
        return eqx.tree_at(_matrices, self.base, merged)(x)


def _matrices(network: Network) -> PyTree:
    return [*(layer.dense.weight for layer in network.layers), network.head.weight]
