"""The leaves that a solver may move, as a flat list of whole arrays in one precision."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from stam._inner_product import is_tracked
from stam._precision import is_trainable, working_dtype
from stam._tensors import varying_axes

Vector = list[Array]


class Unknowns:
    """A step for each trainable leaf that has a gradient.

    A solver's inner products know nothing of `shard_map`. So there, a leaf's unknown holds the steps of all
    its shards along a first axis, the same on every device, and each device reads its own.
    """

    def __init__(self, gradients: PyTree, params: PyTree, like: Array) -> None:
        untracked = [name for name in jax.sharding.get_abstract_mesh().manual_axes if not is_tracked(name)]
        if untracked or varying_axes(like):
            raise ValueError(
                "Under shard_map, spp needs check_vma=True and a state that is the same on every device; "
                f"along {untracked or sorted(varying_axes(like), key=str)} that is not so."
            )
        slopes, self._structure = jax.tree.flatten(gradients, is_leaf=lambda leaf: leaf is None)
        self._leaves = self._structure.flatten_up_to(params)
        self._like = like
        self._shard_axes = {
            position: tuple(sorted(varying_axes(leaf), key=str))
            for position, leaf in enumerate(self._leaves)
            if slopes[position] is not None and is_trainable(leaf)
        }

    def zeros(self) -> Vector:
        def zero(leaf: Any, axes: tuple[Any, ...]) -> Array:
            dtype = working_dtype((leaf, self._like))
            return jnp.zeros((jax.lax.axis_size(axes), *leaf.shape), dtype) if axes else jnp.zeros_like(leaf, dtype)

        return [zero(self._leaves[position], axes) for position, axes in self._shard_axes.items()]

    def moved_params(self, step: Vector) -> PyTree:
        """The parameters after a step, with the moved leaves in working precision."""
        own = self._own(step)
        return self._structure.unflatten(
            leaf + own[position] if position in own else leaf for position, leaf in enumerate(self._leaves)
        )

    def as_updates(self, step: Vector) -> PyTree:
        """A step in the parameters' structure, with 0 for the leaves that stay."""
        own = self._own(step)
        return self._structure.unflatten(own.get(position, 0.0) for position in range(len(self._leaves)))

    def _own(self, step: Vector) -> dict[int, Array]:
        return {
            position: (leaf[jax.lax.axis_index(axes)] if axes else leaf).astype(working_dtype(self._leaves[position]))
            for (position, axes), leaf in zip(self._shard_axes.items(), step, strict=True)
        }
