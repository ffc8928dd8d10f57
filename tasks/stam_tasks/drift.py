"""Streams of images whose distribution really changes, once in every period."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float, Int, PyTree

from stam_tasks.examples import Examples
from stam_tasks.task import Batch, Seed, Step, Task

Labels = Int[Array, "steps batch"]
Images = Float[Array, "batch side side"]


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
    is_stream = True

    def data(self, seed: Seed) -> PyTree:
        rows_key, change_key = jax.random.split(jax.random.PRNGKey(seed + 17000))
        examples = jax.device_put(self.examples(seed).train)
        rows = jax.random.randint(rows_key, (self.steps, self.batch_size), 0, len(examples.inputs))
        return examples.inputs, rows, self.relabel(examples.targets[rows], change_key)

    def batch(self, data: PyTree, step: Step) -> Batch:
        images, rows, labels = data
        return Batch(self.transform(images[rows[step]], step), labels[step])

    def relabel(self, labels: Labels, key: Array) -> Labels:
        """The labels as the stream shows them."""
        return labels

    def transform(self, images: Images, step: Step) -> Images:
        """The images as the stream shows them at this step."""
        return images

    def summarise(self, losses: np.ndarray) -> dict[str, float]:
        def recovery(start: int) -> int:
            after = losses[start + self.transition : start + self.period]
            recovered = np.lib.stride_tricks.sliding_window_view(after, self.window).mean(-1) < self.recovered_loss
            return int(recovered.argmax()) if recovered.any() else len(after)

        recoveries = [recovery(start) for start in range(self.period, self.steps, self.period)]
        scores = {"online_loss": float(losses.mean()), "recovery_steps": float(np.mean(recoveries))}
        return super().summarise(losses) | scores


class PermutedLabels(Drift):
    """Each period has its own permutation of the labels."""

    def relabel(self, labels: Labels, key: Array) -> Labels:
        classes = jnp.tile(jnp.arange(self.classes), (-(-self.steps // self.period), 1))
        permutations = jax.random.permutation(key, classes, axis=1, independent=True)
        return permutations[jnp.arange(self.steps)[:, None] // self.period, labels]


class RotatingInputs(Drift):
    """The images turn a further quarter of a circle, evenly over each transition."""

    def transform(self, images: Images, step: Step) -> Images:
        turns = step // self.period - 1 + jnp.minimum(step % self.period / self.transition, 1)
        angle = jnp.maximum(turns, 0) * jnp.pi / 2
        centre = (images.shape[-1] - 1) / 2
        row, column = jnp.indices(images.shape[1:]) - centre
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        source = [centre + cos * row - sin * column, centre + sin * row + cos * column]
        return jax.vmap(lambda image: map_coordinates(image, source, order=1))(images)


class NoiseBursts(Drift):
    """During each transition, a share of the labels is replaced by random ones."""

    noisy_share: float = 0.8

    def relabel(self, labels: Labels, key: Array) -> Labels:
        which_key, label_key = jax.random.split(key)
        step = jnp.arange(self.steps)[:, None]
        bursting = (step >= self.period) & (step % self.period < self.transition)
        noisy = bursting & jax.random.bernoulli(which_key, self.noisy_share, labels.shape)
        return jnp.where(noisy, jax.random.randint(label_key, labels.shape, 0, self.classes), labels)
