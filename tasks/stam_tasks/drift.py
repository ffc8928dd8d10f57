"""Streams of images whose distribution really changes, once in every period."""

import abc

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, PyTree

from stam_tasks.examples import Examples
from stam_tasks.task import Batch, Seed, Step, Task


class Drift(Task):
    """A change begins at each multiple of `period` but the first, and takes `transition` steps.

    The online loss is the mean loss of the batches before they are trained on. Recovery is the number of
    steps from the end of a change to the first `window` of steps whose mean loss is under `recovered_loss`.
    That level is the same for every optimizer; one that never reaches it is charged the rest of the period.
    """

    examples: Examples
    period: int
    transition: int = 0
    classes: int = 10
    batch_size: int = 16
    recovered_loss: float = 0.3
    window: int = 10

    def data(self, seed: Seed) -> PyTree:
        return self.examples(seed).train, jax.random.split(jax.random.PRNGKey(seed + 17000), 3)

    def batch(self, data: PyTree, step: Step) -> Batch:
        examples, (rows_key, period_key, step_key) = data
        rows = jax.random.randint(
            jax.random.fold_in(rows_key, step), (self.batch_size,), 0, len(examples.inputs)
        )
        batch = Batch(examples.inputs[rows], examples.targets[rows])
        keys = jax.random.fold_in(period_key, step // self.period), jax.random.fold_in(step_key, step)
        return self.change(batch, step, *keys)

    @abc.abstractmethod
    def change(self, batch: Batch, step: Step, period_key: Array, step_key: Array) -> Batch:
        """The batch as the stream shows it at this step."""

    def summarise(self, losses: np.ndarray) -> dict[str, float]:
        def recovery(start: int) -> int:
            after = losses[start + self.transition : start + self.period]
            recovered = (
                np.lib.stride_tricks.sliding_window_view(after, self.window).mean(-1) < self.recovered_loss
            )
            return int(recovered.argmax()) if recovered.any() else len(after)

        recoveries = [recovery(start) for start in range(self.period, self.steps, self.period)]
        scores = {"online_loss": float(losses.mean()), "recovery_steps": float(np.mean(recoveries))}
        return super().summarise(losses) | scores


class PermutedLabels(Drift):
    """Each period has its own permutation of the labels."""

    def change(self, batch: Batch, step: Step, period_key: Array, step_key: Array) -> Batch:
        return Batch(batch.inputs, jax.random.permutation(period_key, self.classes)[batch.targets])


class RotatingInputs(Drift):
    """The images turn a further quarter of a circle, evenly over each transition."""

    def change(self, batch: Batch, step: Step, period_key: Array, step_key: Array) -> Batch:
        turns = step // self.period - 1 + jnp.minimum(step % self.period / self.transition, 1)
        angle = jnp.maximum(turns, 0) * jnp.pi / 2
        centre = (batch.inputs.shape[-1] - 1) / 2
        row, column = jnp.indices(batch.inputs.shape[1:]) - centre
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        source = [centre + cos * row - sin * column, centre + sin * row + cos * column]
        return Batch(
            jax.vmap(lambda image: map_coordinates(image, source, order=1))(batch.inputs), batch.targets
        )


class NoiseBursts(Drift):
    """During each transition, a share of the labels is replaced by random ones."""

    noisy_share: float = 0.8

    def change(self, batch: Batch, step: Step, period_key: Array, step_key: Array) -> Batch:
        which_key, label_key = jax.random.split(step_key)
        bursting = (step >= self.period) & (step % self.period < self.transition)
        noisy = bursting & jax.random.bernoulli(which_key, self.noisy_share, batch.targets.shape)
        labels = jax.random.randint(label_key, batch.targets.shape, 0, self.classes)
        return Batch(batch.inputs, jnp.where(noisy, labels, batch.targets))
