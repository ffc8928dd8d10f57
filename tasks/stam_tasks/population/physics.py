"""Networks inside differential equations."""

from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from scipy import integrate

from stam_tasks.population.drawn import Drawn, regression_margin, unexplained
from stam_tasks.task import Batch, Scalar

# People solve equations for their digits, so an error counts down to 0.1% of the solution.
_MARGIN = 1e-6


class Poisson(Drawn):
    """A physics-informed network for Δu − `screening`·u = f on a cube, with u given on its faces."""

    _: KW_ONLY
    dimensions: int
    frequency: float
    screening: float
    boundary_weight: float

    def examples(self, random: np.random.Generator, count: int, held_out: bool) -> Batch:
        truth = self.truth()
        waves, phases = self.frequency * truth.uniform(0.3, 1, (self.dimensions, 2)), truth.uniform(0, 2 * np.pi, 2)
        inside, edge = random.uniform(-1, 1, (2, count, self.dimensions))
        edge /= np.abs(edge).max(1, keepdims=True)
        modes, edge_modes = (np.sin(points @ waves + phases) for points in (inside, edge))
        if held_out:
            return Batch(inside, modes.sum(1))
        source = modes @ (-(waves**2).sum(0) - self.screening)
        return Batch(np.stack([inside, edge], axis=1), (source, edge_modes.sum(1)))

    def loss(self, model: PyTree, batch: Batch) -> Scalar:
        inside, edge = batch.inputs[:, 0], batch.inputs[:, 1]

        def curvature(axis: np.ndarray) -> Array:
            along = jnp.broadcast_to(axis, inside.shape)
            return jax.jvp(lambda x: jax.jvp(model, (x,), (along,))[1], (inside,), (along,))[1]

        laplacian = sum(map(curvature, np.eye(self.dimensions, dtype=np.float32)))
        residual = (laplacian - self.screening * model(inside))[:, 0] - batch.targets[0]
        return jnp.mean(residual**2) + self.boundary_weight * jnp.mean((model(edge)[:, 0] - batch.targets[1]) ** 2)

    def excess(self, model: PyTree, held_out: Batch) -> Scalar:
        return unexplained(model(held_out.inputs)[:, 0], held_out.targets)

    @property
    def margin(self) -> float:
        return _MARGIN


class Oscillator(Drawn):
    """A neural ODE, integrated by the midpoint rule, learns the paths of a pendulum with Van der Pol's damping."""

    _: KW_ONLY
    damping: float
    interval: float
    observations: int
    noise: float

    def examples(self, random: np.random.Generator, count: int, held_out: bool) -> Batch:
        def field(_: float, flat: np.ndarray) -> np.ndarray:
            angle, speed = flat.reshape(2, -1)
            return np.concatenate([speed, self.damping * (1 - angle**2) * speed - 2 * np.sin(angle)])

        starts, times = random.uniform(-1.5, 1.5, (2, count)), self.interval * np.arange(1, self.observations + 1)
        paths = integrate.solve_ivp(field, (0, times[-1]), starts.ravel(), t_eval=times, rtol=1e-6, atol=1e-8).y
        paths = paths.reshape(2, count, -1).transpose(1, 2, 0)
        return Batch(starts.T, paths if held_out else paths + self.noise * random.standard_normal(paths.shape))

    def _paths(self, model: PyTree, starts: Array) -> Array:
        def step(x: Array, _: None) -> tuple[Array, Array]:
            x = x + self.interval * model(x + self.interval / 2 * model(x))
            return x, x

        return jax.lax.scan(step, starts, length=self.observations)[1].swapaxes(0, 1)

    def loss(self, model: PyTree, batch: Batch) -> Scalar:
        return jnp.mean((self._paths(model, batch.inputs) - batch.targets) ** 2)

    def excess(self, model: PyTree, held_out: Batch) -> Scalar:
        """As a share of the error of staying still."""
        return self.loss(model, held_out) / jnp.mean((held_out.inputs[:, None] - held_out.targets) ** 2)

    @property
    def margin(self) -> float:
        return regression_margin(self.noise) if self.noise else _MARGIN
