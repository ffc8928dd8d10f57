"""What every task provides, and the pieces that several share."""

import abc
import functools
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PyTree

Seed = Int[Array, ""]
Step = Int[Array, ""]
Scalar = Float[Array, ""]


class Batch(NamedTuple):
    inputs: PyTree
    targets: PyTree


class Architecture(eqx.Module):
    """A model class and its arguments, waiting for a run's seed. The key is `PRNGKey(seed + seed_offset)`."""

    model: Callable[..., PyTree]
    arguments: tuple[object, ...]
    seed_offset: int = 0

    def __call__(self, seed: Seed) -> PyTree:
        return self.model(*self.arguments, key=jax.random.PRNGKey(seed + self.seed_offset))


class Task(eqx.Module):
    """A training problem. Every method but `summarise` is pure, so that runs can be compiled and mapped."""

    architecture: Architecture
    steps: int
    is_stream: ClassVar[bool] = False
    """Whether it is scored by its online loss, and so has no end to prepare for."""
    players: ClassVar[int] = 1
    """How many optimizers take turns within a step, as the two of a GAN do."""
    forgives_bad_losses: ClassVar[bool] = False
    """Whether a run that recovers from a loss that is not finite still has a score."""

    def start(self, seed: Seed) -> PyTree:
        """The model that a run begins with."""
        return self.architecture(seed)

    @abc.abstractmethod
    def data(self, seed: Seed) -> PyTree:
        """Whatever one run reads while it trains: examples, keys, the order of its batches."""

    @abc.abstractmethod
    def batch(self, data: PyTree, step: Step) -> Batch:
        """The batch of a step, counted from zero."""

    def loss(self, model: PyTree, batch: Batch) -> Scalar:
        """Mean cross-entropy for integer targets, mean squared error for others."""
        return prediction_losses(model(batch.inputs), batch.targets).mean()

    def trained_by(self, model: PyTree, player: int) -> PyTree:
        """A prefix of the model that is true at this player's leaves. The rest are frozen, or are running state."""
        return True

    def objective(self, model: PyTree, batch: Batch, player: int) -> tuple[Scalar, PyTree]:
        """What a player descends, and the model with its running state, such as batch statistics, moved on."""
        return self.loss(model, batch), model

    def disturb(self, gradient: PyTree, data: PyTree, step: Step) -> PyTree:
        """The gradient as the optimizer gets to see it."""
        return gradient

    @property
    def evaluation_parts(self) -> int:
        """How many equal parts `evaluate` is averaged over."""
        return 1

    def evaluate(self, model: PyTree, data: PyTree, part: Step) -> dict[str, Scalar]:
        """Scores of the trained model. They take precedence over those of `summarise`."""
        return {}

    def summarise(self, losses: np.ndarray) -> dict[str, float]:
        """Scores of a run's batch losses, each taken before its update."""
        return {"final_loss": float(losses[-1])}


def prediction_losses(outputs: Array, targets: Array | np.ndarray) -> Array:
    """The cross-entropy of each integer target, or the squared error of each other one."""
    if jnp.issubdtype(targets.dtype, jnp.integer):
        return jnp.asarray(optax.softmax_cross_entropy_with_integer_labels(outputs, targets))
    return jnp.asarray(optax.squared_error(outputs, targets))


@functools.partial(jax.jit, static_argnames="length")
def key_chain(seed: Seed, length: int) -> Array:
    """The successive `sub`s of `key, sub = split(key)`, starting from `PRNGKey(seed)`."""

    def advance(key: Array, _: None) -> tuple[Array, Array]:
        key, sub = jax.random.split(key)
        return key, sub

    return jax.lax.scan(advance, jax.random.PRNGKey(seed), length=length)[1]
