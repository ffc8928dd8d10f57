"""What the fine-tuning tasks share."""

from collections.abc import Collection

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from stam_tasks.task import Architecture, Seed


class Pretrained(Architecture):
    """An architecture with pretrained weights among its arguments. Each run gets its own copy of them."""

    def __call__(self, seed: Seed) -> PyTree:
        return jax.tree.map(jnp.array, super().__call__(seed))


def leaves_named(model: PyTree, names: Collection[str]) -> PyTree:
    """The model's tree, true at each leaf that is an attribute of one of these names."""
    return jax.tree.map_with_path(lambda path, _: path[-1].name in names, model)
