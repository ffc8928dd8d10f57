"""Classification or regression on a fixed set of examples."""

from types import EllipsisType
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from stam_tasks.examples import Examples, Split, Stored
from stam_tasks.sampling import Sampler
from stam_tasks.task import Batch, Scalar, Seed, Step, Task, key_chain


class Shock(eqx.Module):
    """What the paper calls a shift: at these steps alone, the inputs move and the labels may rotate."""

    steps: tuple[int, ...]
    offset: float
    rotate_classes: int | None = None

    def __call__(self, batch: Batch, step: Step) -> Batch:
        struck = jnp.any(jnp.array(self.steps) == step)
        targets = batch.targets if self.rotate_classes is None else (batch.targets + struck) % self.rotate_classes
        return Batch(batch.inputs + struck * self.offset, targets)


class GradientNoise(eqx.Module):
    std: float
    seed_offset: int


class _Data(NamedTuple):
    split: Split | None
    rows: Array | None
    noise_keys: Array | None


class Supervised(Task):
    """Accuracy is on the test set if there is one, else on the training set.

    The final loss is the last batch's or, with `loss_on_whole_set`, that of the set that accuracy is on.
    Without a sampler every step is full-batch.
    """

    examples: Examples
    sampler: Sampler | None = None
    shock: Shock | None = None
    gradient_noise: GradientNoise | None = None
    loss_on_whole_set: bool = False
    evaluation_batch: int | None = None

    def data(self, seed: Seed) -> _Data:
        split = self.examples(seed)
        rows = self.sampler and self.sampler(seed, len(split.train.inputs), self.steps)
        keys = self.gradient_noise and key_chain(seed + self.gradient_noise.seed_offset, self.steps)
        # Stored examples are the same for every run, so runs side by side share the task's copy.
        return _Data(None if isinstance(self.examples, Stored) else split, rows, keys)

    def split(self, data: PyTree) -> Split:
        return self.examples.split if isinstance(self.examples, Stored) else data.split

    def select(self, examples: Batch, rows: Array | slice | EllipsisType) -> Batch:
        inputs = jnp.asarray(examples.inputs)[rows]
        # Images stay in bytes until here, at a quarter of the memory.
        return Batch(inputs / 255 if inputs.dtype == jnp.uint8 else inputs, jnp.asarray(examples.targets)[rows])

    def batch(self, data: PyTree, step: Step) -> Batch:
        batch = self.select(self.split(data).train, slice(None) if data.rows is None else data.rows[step])
        return batch if self.shock is None else self.shock(batch, step)

    def disturb(self, gradient: PyTree, data: PyTree, step: Step) -> PyTree:
        if self.gradient_noise is None:
            return gradient
        leaves, structure = jax.tree.flatten(gradient)
        keys = (jax.random.fold_in(data.noise_keys[step], position) for position in range(len(leaves)))
        return structure.unflatten(
            leaf + self.gradient_noise.std * jax.random.normal(key, leaf.shape)
            for leaf, key in zip(leaves, keys, strict=True)
        )

    @property
    def evaluation_parts(self) -> int:
        if self.evaluation_batch is None:
            return 1
        split = eqx.filter_eval_shape(self.examples, jnp.int32(0))
        rows = len((split.test or split.train).inputs)
        if rows % self.evaluation_batch:
            raise ValueError(f"evaluation_batch={self.evaluation_batch} must divide the {rows} examples.")
        return rows // self.evaluation_batch

    def evaluate(self, model: PyTree, data: PyTree, part: Step) -> dict[str, Scalar]:
        size = self.evaluation_batch
        rows = slice(None) if size is None else part * size + jnp.arange(size)
        batch = self.select(self.split(data).test or self.split(data).train, rows)
        scores = {"final_loss": self.loss(model, batch)} if self.loss_on_whole_set else {}
        if jnp.issubdtype(batch.targets.dtype, jnp.integer):
            scores["final_accuracy"] = jnp.mean(model(batch.inputs).argmax(axis=-1) == batch.targets)
        return scores


class LeastSquares(Supervised):
    """Half the mean squared error, so that a step size means what it does in the literature."""

    def loss(self, model: PyTree, batch: Batch) -> Scalar:
        return super().loss(model, batch) / 2


class Autoencoding(Supervised):
    """The inputs are their own targets."""

    def select(self, examples: Batch, rows: Array | slice | EllipsisType) -> Batch:
        inputs = super().select(examples, rows).inputs
        return Batch(inputs, inputs.reshape(len(inputs), -1))


class Rescaled(Supervised):
    """The optimizer sees scale·loss + offset. The score is the plain loss."""

    scale: float = 1.0
    offset: float = 0.0

    def loss(self, model: PyTree, batch: Batch) -> Scalar:
        return self.scale * super().loss(model, batch) + self.offset

    def evaluate(self, model: PyTree, data: PyTree, part: Step) -> dict[str, Scalar]:
        return {"final_loss": super().loss(model, self.select(self.split(data).test or self.split(data).train, ...))}
