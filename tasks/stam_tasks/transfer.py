"""Starting from trained weights."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from stam_tasks.supervised import Supervised
from stam_tasks.task import Seed, Step, Task


class FineTuning(Supervised):
    """The model has first been trained on the task `before`, by plain gradient descent."""

    before: Task = eqx.field(kw_only=True)
    rate_before: float = 0.3

    def start(self, seed: Seed) -> PyTree:
        return _descend(self.before, self.before.start(seed), self.before.data(seed), self.rate_before)


@eqx.filter_jit
def _descend(task: Task, model: PyTree, data: PyTree, rate: float) -> PyTree:
    def step(model: PyTree, step: Step) -> tuple[PyTree, None]:
        grads = jax.grad(task.loss)(model, task.batch(data, step))
        return jax.tree.map(lambda weight, gradient: weight - rate * gradient, model, grads), None

    return jax.lax.scan(step, model, jnp.arange(task.steps))[0]
