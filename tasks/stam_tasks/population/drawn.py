"""What all the tasks of the population share."""

import abc
from dataclasses import KW_ONLY
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from stam_tasks.task import Batch, Scalar, Seed, Step, Task

_HELD_OUT_ROWS = 1024


class Sample(NamedTuple):
    train: Batch
    held_out: Batch
    order: PyTree
    """The rows of each step's batch, or `None` if every step takes them all."""


class Drawn(Task):
    """A task that is a few numbers. `world` fixes what there is to learn, and a run's seed its start and its data.

    Its `final_loss` is an *excess*: 0 for the best possible answer, and about 1 for one that ignores the data.
    Data is made in NumPy, which has nothing to compile.
    """

    _: KW_ONLY
    world: int
    rows: int
    batch_size: int | None
    """`None` for all the rows."""
    start_scale: float = 1.0
    """Multiplies every matrix and kernel of the start."""
    loss_scale: float = 1.0
    bad_step: int | None = None
    """At this step the inputs are NaN."""
    pruned: bool = False
    """A third of each matrix is zero, gets no gradient, and is absent from the model that is scored."""
    half_precision: bool = False
    """The model computes with its weights rounded to float16, as in mixed precision."""
    forgives_bad_losses: ClassVar[bool] = True

    @abc.abstractmethod
    def examples(self, random: np.random.Generator, count: int, held_out: bool) -> Batch: ...

    @abc.abstractmethod
    def excess(self, model: PyTree, held_out: Batch) -> Scalar: ...

    @property
    @abc.abstractmethod
    def margin(self) -> float:
        """An excess that nobody would notice. Scores include it, so that it makes no large ratio."""

    def truth(self) -> np.random.Generator:
        """The same numbers at every call."""
        return np.random.default_rng(self.world)

    def start(self, seed: Seed) -> PyTree:
        model = super().start(seed)
        return self._prune(jax.tree.map(lambda leaf: leaf * self.start_scale if leaf.ndim > 1 else leaf, model))

    def data(self, seed: Seed) -> Sample:
        random = np.random.default_rng([self.world, int(seed)])
        tables = self.examples(random, self.rows, False), self.examples(random, _HELD_OUT_ROWS, True)
        train, held_out = jax.tree.map(_narrowed, tables)
        order = self.batch_size and random.integers(self.rows, size=(self.steps, self.batch_size), dtype=np.int32)
        return Sample(train, held_out, order)

    def batch(self, data: PyTree, step: Step) -> Batch:
        batch = data.train if data.order is None else jax.tree.map(lambda table: table[data.order[step]], data.train)
        if self.bad_step is None:
            return batch
        return batch._replace(inputs=jnp.where(step == self.bad_step, jnp.nan, batch.inputs))

    def objective(self, model: PyTree, batch: Batch, player: int) -> tuple[Scalar, PyTree]:
        return self.loss_scale * self.loss(self.rounded(model), batch), model

    def disturb(self, gradient: PyTree, data: PyTree, step: Step) -> PyTree:
        return self._prune(gradient)

    def evaluate(self, model: PyTree, data: PyTree, part: Step) -> dict[str, Scalar]:
        return {"final_loss": jnp.maximum(self.excess(self._prune(self.rounded(model)), data.held_out), 0)}

    def rounded(self, model: PyTree) -> PyTree:
        if not self.half_precision:
            return model
        return jax.tree.map(lambda w: w + jax.lax.stop_gradient(w.astype(jnp.float16).astype(w.dtype) - w), model)

    def _prune(self, tree: PyTree) -> PyTree:
        if not self.pruned:
            return tree
        truth = self.truth()
        return jax.tree.map(lambda leaf: leaf * (truth.random(leaf.shape) > 1 / 3) if leaf.ndim == 2 else leaf, tree)


def _narrowed(table: np.ndarray) -> np.ndarray:
    return table.astype(np.int32 if np.issubdtype(table.dtype, np.integer) else np.float32)


def regression_margin(noise: float) -> float:
    """A hundredth of the signal's size, or 2% of the loss that the noise leaves in any case."""
    return 1e-4 + 0.02 * noise**2


def unexplained(outputs: jax.Array, targets: jax.Array) -> Scalar:
    """The squared error, as a share of a constant's."""
    return jnp.mean((outputs - targets) ** 2) / jnp.mean((targets - targets.mean(0)) ** 2)
