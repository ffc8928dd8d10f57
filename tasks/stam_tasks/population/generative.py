"""Models that learn to draw from a ring of Gaussian modes."""

from dataclasses import KW_ONLY
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from scipy import special

from stam_tasks.population.drawn import Drawn, unexplained
from stam_tasks.task import Architecture, Batch, Scalar, Seed

LATENTS = 4


class _Ring(Drawn):
    _: KW_ONLY
    modes: int
    radius: float
    blur: float
    """The deviation of a mode."""

    @property
    def centres(self) -> np.ndarray:
        angles = 2 * np.pi * np.arange(self.modes) / self.modes
        return self.radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)

    def points(self, random: np.random.Generator, count: int) -> np.ndarray:
        return random.choice(self.centres, count) + self.blur * random.standard_normal((count, 2))


class FlowMatching(_Ring):
    """From a point on the line between noise and data, and its time, to the line's velocity (Lipman et al., 2023)."""

    def examples(self, random: np.random.Generator, count: int, held_out: bool) -> Batch:
        noise, points, time = random.standard_normal((count, 2)), self.points(random, count), random.random((count, 1))
        between = (1 - time) * noise + time * points
        return Batch(np.hstack([between, time]), self._expected(between, time) if held_out else points - noise)

    def _expected(self, between: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Given its mode, a point and its velocity are jointly Gaussian."""
        variance, covariance = (1 - time) ** 2 + (time * self.blur) ** 2, time * self.blur**2 - (1 - time)
        offsets = between[:, None] - time[:, None] * self.centres
        centre = special.softmax(-0.5 * (offsets**2).sum(-1) / variance, axis=1) @ self.centres
        return centre + covariance / variance * (between - time * centre)

    def excess(self, model: PyTree, held_out: Batch) -> Scalar:
        return unexplained(model(held_out.inputs), held_out.targets)

    @property
    def margin(self) -> float:
        return 0.02  # the velocity's noise is about as large as its signal


class Adversarial(_Ring):
    """A GAN with the non-saturating loss. The critic moves first, and each player has its own optimizer."""

    _: KW_ONLY
    critic: Architecture
    players: ClassVar[int] = 2

    def start(self, seed: Seed) -> PyTree:
        return self.critic(seed), super().start(seed)

    def trained_by(self, model: PyTree, player: int) -> PyTree:
        return player == 0, player == 1

    def examples(self, random: np.random.Generator, count: int, held_out: bool) -> Batch:
        return Batch(random.standard_normal((count, 2, LATENTS)), self.points(random, count))

    def objective(self, model: PyTree, batch: Batch, player: int) -> tuple[Scalar, PyTree]:
        critic, generator = model

        def doubt(points: Array, sign: int) -> Scalar:
            return jax.nn.softplus(-sign * critic(points)).mean()

        fakes = generator(batch.inputs[:, player])
        return self.loss_scale * (doubt(fakes, 1) if player else doubt(batch.targets, 1) + doubt(fakes, -1)), model

    def excess(self, model: PyTree, held_out: Batch) -> Scalar:
        """The share of the data that the samples miss, by lying between the modes or crowding into a few."""
        samples = model[1](held_out.inputs.reshape(-1, LATENTS))
        shares = jnp.mean(jnp.linalg.norm(samples[:, None] - self.centres, axis=-1) < 3 * self.blur, axis=0)
        return 1 - jnp.minimum(shares, 1 / self.modes).sum()

    @property
    def margin(self) -> float:
        return 0.25  # two seeds of one setting differ by a mode or two
