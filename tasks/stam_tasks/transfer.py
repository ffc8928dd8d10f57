"""Starting from trained weights."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import PyTree

from stam_tasks.supervised import Supervised
from stam_tasks.task import Seed, Step, Task


class FineTuning(Supervised):
    """The model has first been trained on the task `before`, by plain gradient descent."""

    before: Task = eqx.field(kw_only=True)
    rate_before: float = 0.3

    def start(self, seed: Seed) -> PyTree:
        return descend(self.before, self.before.start(seed), self.before.data(seed), optax.sgd, self.rate_before)


@eqx.filter_jit
def descend(
    task: Task, model: PyTree, data: PyTree, method: Callable[[float], optax.GradientTransformation], rate: float
) -> PyTree:
    """The model after all of the task's steps."""
    optimizer = method(rate)

    def step(carry: PyTree, step: Step) -> tuple[PyTree, None]:
        model, state = carry
        updates, state = optimizer.update(jax.grad(task.loss)(model, task.batch(data, step)), state)
        return (optax.apply_updates(model, updates), state), None

    return jax.lax.scan(step, (model, optimizer.init(model)), jnp.arange(task.steps))[0][0]
