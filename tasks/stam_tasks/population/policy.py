"""Learning from rewards alone."""

from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from stam_tasks.population.drawn import Drawn
from stam_tasks.population.teachers import Ridges
from stam_tasks.task import Batch, Scalar


class Bandit(Drawn):
    """REINFORCE, where each context rewards the actions differently. The loss's value says nothing of progress."""

    _: KW_ONLY
    rewards: Ridges
    noise: float
    reward_unit: float
    baseline: bool
    """Whether the batch's mean reward is subtracted."""

    def examples(self, random: np.random.Generator, count: int, held_out: bool) -> Batch:
        contexts, rewards = self.rewards(self.truth(), random, count)
        if held_out:
            return Batch(contexts, rewards)
        paid = self.reward_unit * (rewards + self.noise * random.standard_normal(rewards.shape))
        return Batch(contexts, (paid, random.gumbel(size=rewards.shape)))

    def loss(self, model: PyTree, batch: Batch) -> Scalar:
        (paid, luck), policy = batch.targets, jax.nn.log_softmax(model(batch.inputs))
        action = jax.nn.one_hot((policy + luck).argmax(1), paid.shape[1])
        reward = (paid * action).sum(1)
        return -jnp.mean((reward - reward.mean() if self.baseline else reward) * (policy * action).sum(1))

    def excess(self, model: PyTree, held_out: Batch) -> Scalar:
        """The expected regret, as a share of that of the best single action."""
        regrets = held_out.targets.max(1, keepdims=True) - held_out.targets
        return (jax.nn.softmax(model(held_out.inputs)) * regrets).sum(1).mean() / regrets.mean(0).min()

    @property
    def margin(self) -> float:
        return 0.02
