"""Where a supervised task's examples come from: stored arrays, or a seeded generator."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from stam_tasks.task import Batch, Seed


class Split(NamedTuple):
    train: Batch
    test: Batch | None = None


class Examples(eqx.Module):
    @abc.abstractmethod
    def __call__(self, seed: Seed) -> Split: ...


class Stored(Examples):
    """A real data set, the same for every seed. `note` says how it differs from the canonical one, if it does."""

    split: Split
    note: str = ""

    def __call__(self, seed: Seed) -> Split:
        return self.split


class Mixture(Examples):
    """Two halves with different means, labelled by two related linear rules."""

    size: int
    features: int = 64
    classes: int = 4

    def __call__(self, seed: Seed) -> Split:
        keys = jax.random.split(jax.random.PRNGKey(seed), 4)
        first_rule = jax.random.normal(keys[0], (self.features, self.classes))
        second_rule = first_rule + 0.6 * jax.random.normal(keys[1], first_rule.shape)
        first = jax.random.normal(keys[2], (self.size // 2, self.features))
        second = jax.random.normal(keys[3], (self.size - self.size // 2, self.features)) + 0.7
        labels = jnp.concatenate([first @ first_rule, second @ second_rule]).argmax(axis=-1)
        return Split(Batch(jnp.concatenate([first, second]), labels))


class Regression(Examples):
    """Normal inputs, and targets that are linear in them plus noise.

    `column_norm` rescales each feature. With `fixed_seed`, all runs share one problem.
    """

    size: int
    features: int
    noise: float
    column_norm: float | None = None
    fixed_seed: int | None = None

    def __call__(self, seed: Seed) -> Split:
        keys = jax.random.split(jax.random.PRNGKey(seed if self.fixed_seed is None else self.fixed_seed), 3)
        inputs = jax.random.normal(keys[0], (self.size, self.features))
        if self.column_norm is not None:
            inputs *= self.column_norm / jnp.linalg.norm(inputs, axis=0)
        weights = jax.random.normal(keys[1], (self.features, 1))
        return Split(Batch(inputs, inputs @ weights + self.noise * jax.random.normal(keys[2], (self.size, 1))))
