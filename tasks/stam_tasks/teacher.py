"""Examples labelled by a random model, so that the best possible loss is known."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from stam_tasks.examples import Examples, Split
from stam_tasks.supervised import Supervised
from stam_tasks.task import Architecture, Batch, Scalar, Seed, Step, Task


class Source(eqx.Module):
    @abc.abstractmethod
    def __call__(self, key: PRNGKeyArray, count: int) -> Array: ...


class Normal(Source):
    """Correlated features, whose deviations along random axes span the factor `spread`."""

    features: int
    spread: float = 1.0

    def __call__(self, key: PRNGKeyArray, count: int) -> Array:
        draws, axes = jax.random.split(key)
        scaled = jax.random.normal(draws, (count, self.features)) * jnp.geomspace(1, 1 / self.spread, self.features)
        return scaled @ jax.random.orthogonal(axes, self.features)


class ZipfPairs(Source):
    """Two indices, each k with a probability near 1/(k + 1)."""

    rows: int

    def __call__(self, key: PRNGKeyArray, count: int) -> Array:
        return ((self.rows + 1) ** jax.random.uniform(key, (count, 2)) - 1).astype(jnp.int32)


class Taught(Examples):
    """Training targets carry noise and test targets do not, so the test error is the excess over the floor."""

    teacher: Architecture
    source: Source
    size: int
    noise: float
    test_size: int = 2048

    def __call__(self, seed: Seed) -> Split:
        input_key, noise_key = jax.random.split(jax.random.PRNGKey(seed + 19000))
        inputs = self.source(input_key, self.size + self.test_size)
        targets = self.teacher(seed + 20000)(inputs)
        noisy = targets[: self.size] + self.noise * jax.random.normal(noise_key, targets[: self.size].shape)
        return Split(Batch(inputs[: self.size], noisy), Batch(inputs[self.size :], targets[self.size :]))


class Likelihood(Supervised):
    """The model gives a mean and a log deviation. Their loss turns negative; the score is its excess, a KL."""

    examples: Taught  # pyright: ignore[reportIncompatibleVariableOverride]

    def loss(self, model: PyTree, batch: Batch, unseen_variance: float = 0.0) -> Scalar:
        mean, log_deviation = jnp.split(model(batch.inputs), 2, axis=-1)
        error = (mean - batch.targets) ** 2 + unseen_variance
        return jnp.mean(log_deviation + error * jnp.exp(-2 * log_deviation) / 2)

    def evaluate(self, model: PyTree, data: PyTree, part: Step) -> dict[str, Scalar]:
        noise, split = self.examples.noise, self.split(data)
        return {"final_loss": self.loss(model, split.test or split.train, noise**2) - jnp.log(noise) - 0.5}


class Tracking(Task):
    """Linear regression on a stream whose weights take a random step of `pace` each time."""

    source: Normal
    outputs: int
    pace: float
    noise: float
    batch_size: int
    is_stream = True

    def data(self, seed: Seed) -> Batch:
        input_key, walk_key, noise_key = jax.random.split(jax.random.PRNGKey(seed + 21000), 3)
        inputs = self.source(input_key, self.steps * self.batch_size).reshape(self.steps, self.batch_size, -1)
        walk = self.pace * jax.random.normal(walk_key, (self.steps, self.source.features, self.outputs)).cumsum(0)
        targets = inputs @ walk
        return Batch(inputs, targets + self.noise * jax.random.normal(noise_key, targets.shape))

    def batch(self, data: PyTree, step: Step) -> Batch:
        return Batch(data.inputs[step], data.targets[step])

    def summarise(self, losses: np.ndarray) -> dict[str, float]:
        return super().summarise(losses) | {"online_loss": float(losses.mean())}
