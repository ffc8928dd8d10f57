"""One convex sample of one variable."""

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from stam_tasks.task import Batch, Scalar, Seed, Step, Task


class Valley(Task):
    """f(x) = softplus(3 − x) + softplus(x − 5) of a one-weight model: smooth, convex and least at x = 4."""

    def data(self, seed: Seed) -> Batch:
        return Batch(jnp.ones((1, 1)), None)

    def batch(self, data: PyTree, step: Step) -> Batch:
        return data

    def loss(self, model: PyTree, batch: Batch) -> Scalar:
        x = model(batch.inputs).squeeze()
        return jax.nn.softplus(3 - x) + jax.nn.softplus(x - 5)

    def evaluate(self, model: PyTree, data: PyTree, part: Step) -> dict[str, Scalar]:
        return {"final_loss": self.loss(model, data)}
