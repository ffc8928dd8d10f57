"""Statistical models, whose few parameters come in units of their own."""

from dataclasses import KW_ONLY
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from stam_tasks.population.drawn import Drawn, regression_margin, unexplained
from stam_tasks.task import Batch, Scalar, Seed

_MARGIN_IN_NATS = 0.002


class Variational(Drawn):
    """A Gaussian, mean-field or of full rank, approaches a correlated one through draws of the negative ELBO.

    The posterior's deviations are about `width`, and its mean lies about `distance` from the start.
    """

    _: KW_ONLY
    dimensions: int
    full_rank: bool
    width: float
    spread: float
    distance: float

    def _posterior(self) -> tuple[np.ndarray, np.ndarray]:
        """Its mean, and a root R of its precision R·Rᵀ."""
        truth, size = self.truth(), self.dimensions
        coupling = np.eye(size) + 0.7 * np.tril(truth.standard_normal((size, size)), -1) / np.sqrt(size)
        deviations = self.width * self.spread ** truth.uniform(-0.5, 0.5, (size, 1))
        return self.distance * truth.standard_normal(size), coupling / deviations

    def start(self, seed: Seed) -> PyTree:
        size = self.dimensions
        mean = 0.1 * np.random.default_rng(int(seed)).standard_normal(size)
        return jnp.float32(mean), jnp.full(size, -1.0, jnp.float32), jnp.zeros((size, size)) if self.full_rank else None

    def examples(self, random: np.random.Generator, count: int, held_out: bool) -> Batch:
        return Batch(random.standard_normal((count, self.dimensions)), None)

    def _factor(self, model: PyTree) -> Array:
        return jnp.diag(jnp.exp(model[1])) + (jnp.triu(model[2], 1) if self.full_rank else 0)

    def loss(self, model: PyTree, batch: Batch) -> Scalar:
        mean, root = self._posterior()
        draws = model[0] + batch.inputs @ self._factor(model)
        return 0.5 * jnp.sum(((draws - mean) @ root) ** 2, axis=1).mean() - model[1].sum()

    def excess(self, model: PyTree, held_out: Batch) -> Scalar:
        """In nats for each dimension, above the best member of the family."""
        mean, root = self._posterior()
        energy = jnp.sum(((model[0] - mean) @ root) ** 2) + jnp.sum((self._factor(model) @ root) ** 2)
        precisions = np.diag(root) if self.full_rank else np.linalg.norm(root, axis=1)
        return (energy / self.dimensions - 1) / 2 - jnp.mean(model[1] + np.log(precisions))

    @property
    def margin(self) -> float:
        return _MARGIN_IN_NATS


class CurveFit(Drawn):
    """Three scalars of a curve, from a guess. The curve is `height` high and `width` wide, and lies at `place`."""

    _: KW_ONLY
    shape: Literal["peak", "decay", "saturation"]
    height: float
    width: float
    place: float
    noise: float

    def _curve(self, x: Array, height: Array | float, second: Array | float, third: Array | float) -> Array:
        if self.shape == "peak":
            return height * jnp.exp(-0.5 * ((x - second) / jnp.exp(third)) ** 2)
        if self.shape == "decay":
            return height * jnp.exp(-second * x) + third
        return height * x / (x + jnp.exp(third)) + second

    def _scalars(self, errors: np.ndarray) -> tuple[float, float, float]:
        """The true values, each moved by this multiple of what it is natural to be wrong by."""
        height, log_width = self.height * 2 ** errors[0], np.log(self.width) + 0.5 * errors[2]
        if self.shape == "peak":
            return height, self.place + 0.7 * self.width * errors[1], log_width
        if self.shape == "decay":
            return height, 2 ** errors[1] / self.width, self.height * (0.5 + 0.5 * errors[2])
        return height, self.height * (0.5 + 0.5 * errors[1]), log_width

    def start(self, seed: Seed) -> PyTree:
        errors = self.truth().choice([-1, 1], 3) * np.random.default_rng(int(seed)).uniform(0.7, 1, 3)
        return tuple(map(jnp.float32, self._scalars(errors)))

    def examples(self, random: np.random.Generator, count: int, held_out: bool) -> Batch:
        x = self.width * random.uniform(0, 8, count) + (self.place - 4 * self.width if self.shape == "peak" else 0)
        y = np.asarray(self._curve(jnp.float32(x), *self._scalars(np.zeros(3))))
        return Batch(x, y if held_out else y + self.noise * y.std() * random.standard_normal(count))

    def loss(self, model: PyTree, batch: Batch) -> Scalar:
        return jnp.mean((self._curve(batch.inputs, *model) - batch.targets) ** 2)

    def excess(self, model: PyTree, held_out: Batch) -> Scalar:
        return unexplained(self._curve(held_out.inputs, *model), held_out.targets)

    @property
    def margin(self) -> float:
        return regression_margin(self.noise)


class Deviation(Drawn):
    """A normal distribution's mean and deviation, fitted directly. Below a deviation of zero the loss is NaN."""

    _: KW_ONLY
    mean: float
    deviation: float
    overestimate: float

    def start(self, seed: Seed) -> PyTree:
        guess = self.deviation * self.overestimate
        return jnp.float32(self.mean + guess * np.random.default_rng(int(seed)).uniform(-1, 1)), jnp.float32(guess)

    def examples(self, random: np.random.Generator, count: int, held_out: bool) -> Batch:
        draws = random.standard_normal(count)
        return Batch(self.mean + self.deviation * (draws - draws.mean()) / draws.std(), None)

    def loss(self, model: PyTree, batch: Batch) -> Scalar:
        return -jax.scipy.stats.norm.logpdf((batch.inputs - model[0]) / model[1]).mean() + jnp.log(model[1])

    def excess(self, model: PyTree, held_out: Batch) -> Scalar:
        """The divergence from the truth, in nats."""
        ratio = self.deviation / model[1]
        return (ratio**2 + ((model[0] - self.mean) / model[1]) ** 2 - 1) / 2 - jnp.log(ratio)

    @property
    def margin(self) -> float:
        return _MARGIN_IN_NATS
