"""Learning a teacher's rule: from scratch, from a trained model, or while the rule changes."""

import functools
from dataclasses import KW_ONLY
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree
from scipy import special

from stam_models.network import AdaptedNetwork
from stam_tasks.population.drawn import Drawn, regression_margin, unexplained
from stam_tasks.population.teachers import Teacher
from stam_tasks.task import Batch, Scalar, Seed, Step
from stam_tasks.transfer import descend

_REFERENCE_ROWS = 512


class Taught(Drawn):
    """The teacher's outputs are standardised. They are then targets or, given a `sharpness`, the logits of labels."""

    _: KW_ONLY
    teacher: Teacher
    noise: float = 0.0
    sharpness: float | None = None
    input_unit: float = 1.0
    target_unit: float = 1.0

    def examples(self, random: np.random.Generator, count: int, held_out: bool) -> Batch:
        reference = self.teacher(self.truth(), np.random.default_rng(0), _REFERENCE_ROWS)[1]
        inputs, signal = self.teacher(self.truth(), random, count)
        signal = (signal - reference.mean(0)) / (reference - reference.mean(0)).std()
        inputs = inputs if self.input_unit == 1 else inputs * self.input_unit
        if self.sharpness is None:
            noise = 0 if held_out else self.noise * random.standard_normal(signal.shape)
            return Batch(inputs, self.target_unit * (signal + noise))
        logits = self.sharpness * signal
        if held_out:
            return Batch(inputs, special.softmax(logits, axis=-1))
        return Batch(inputs, (logits + random.gumbel(size=logits.shape)).argmax(-1))

    def excess(self, model: PyTree, held_out: Batch) -> Scalar:
        outputs, targets = model(held_out.inputs), held_out.targets
        if self.sharpness is None:
            return unexplained(outputs, targets)
        guess = jnp.broadcast_to(jnp.log(targets.mean(0) + 1e-12), targets.shape)
        return (
            optax.kl_divergence(jax.nn.log_softmax(outputs), targets).mean()
            / optax.kl_divergence(guess, targets).mean()
        )

    @property
    def margin(self) -> float:
        """With labels, 2% of what the inputs tell about them."""
        return regression_margin(self.noise) if self.sharpness is None else 0.02


class FreshHead(Taught):
    """All of a network that has learnt `before` is trained on, under a new head."""

    _: KW_ONLY
    before: Taught

    def start(self, seed: Seed) -> PyTree:
        return eqx.tree_at(lambda model: model.head, _pretrained(self.before), super().start(seed).head)


class LowRank(Taught):
    """A network that has learnt `before` is frozen, and only its adapters are trained."""

    _: KW_ONLY
    before: Taught
    rank: int

    def start(self, seed: Seed) -> PyTree:
        return AdaptedNetwork(_pretrained(self.before), self.rank, key=jax.random.PRNGKey(seed))

    def trained_by(self, model: PyTree, player: int) -> PyTree:
        return eqx.tree_at(lambda own: own.adapters, jax.tree.map(lambda _: False, model), True)


@functools.lru_cache(maxsize=1)
def _pretrained(task: Taught) -> PyTree:
    """One checkpoint for every seed, as a user would download one."""
    return descend(task, task.start(jnp.int32(0)), task.data(jnp.int32(0)), optax.adam, 1e-2)


class _Tracker(NamedTuple):
    network: PyTree
    regret: Array
    """The sum, over the steps so far, of the error against targets without noise."""


class Stream(Taught):
    """The target turns between the teacher's two halves of outputs, by a radian in `period` steps.

    It turns all at once if `abrupt`. The score is the error on each batch before it is trained on.
    """

    _: KW_ONLY
    period: int
    abrupt: bool
    is_stream: ClassVar[bool] = True

    def start(self, seed: Seed) -> PyTree:
        return _Tracker(super().start(seed), jnp.zeros(()))

    def trained_by(self, model: PyTree, player: int) -> PyTree:
        return _Tracker(True, False)  # pyright: ignore[reportArgumentType]

    def examples(self, random: np.random.Generator, count: int, held_out: bool) -> Batch:
        inputs, targets = super().examples(random, count, True)
        halves = np.split(targets, 2, axis=-1)
        return Batch(inputs, (*halves, self.target_unit * self.noise * random.standard_normal(halves[0].shape)))

    def batch(self, data: PyTree, step: Step) -> Batch:
        inputs, (first, second, noise) = super().batch(data, step)
        angle = step // self.period if self.abrupt else step / self.period
        return Batch(inputs, (first * jnp.cos(angle) + second * jnp.sin(angle), noise))

    def objective(self, model: PyTree, batch: Batch, player: int) -> tuple[Scalar, PyTree]:
        error = self.rounded(model.network)(batch.inputs) - batch.targets[0]
        regret = model.regret + jnp.mean(error**2) / self.target_unit**2
        return self.loss_scale * jnp.mean((error - batch.targets[1]) ** 2), model._replace(regret=regret)

    def excess(self, model: PyTree, held_out: Batch) -> Scalar:
        return model.regret / self.steps

    def evaluate(self, model: PyTree, data: PyTree, part: Step) -> dict[str, Scalar]:
        return {"final_loss": self.excess(model, data.held_out)}
