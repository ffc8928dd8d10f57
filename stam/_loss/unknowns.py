"""The leaves that a solver may move, as a flat list of whole arrays in one precision."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from stam._arrays.devices import in_order, is_tracked, varying_axes
from stam._arrays.dtypes import widen, working_dtype
from stam._arrays.leaves import Leaves, with_gradients

Vector = list[Array]


class Unknowns(Leaves):
    """A step for each trainable leaf that has a gradient.

    A solver's inner products know nothing of `shard_map`. So there, a leaf's unknown holds the steps of all
    its shards along a first axis, the same on every device, and each device reads its own.
    """

    def __init__(self, gradients: PyTree, params: PyTree, like: Array) -> None:
        untracked = [name for name in jax.sharding.get_abstract_mesh().manual_axes if not is_tracked(name)]
        if untracked or varying_axes(like):
            raise ValueError(
                "Under shard_map, spp needs check_vma=True and a state that is the same on every device; "
                f"along {untracked or list(in_order(varying_axes(like)))} that is not so."
            )
        super().__init__(with_gradients(params, gradients))
        self._params, self._like = params, like
        self._is_frozen: list[Array | bool] = [False] * len(self.arrays)
        self._shard_axes = [in_order(varying_axes(leaf)) for leaf in self.arrays]

    def freeze_where_hidden(self, gradients: PyTree, loss: Callable[[PyTree], Array]) -> None:
        """Hold the elements whose gradient was set to zero on its way here, as `optax.freeze` does."""
        slopes = jax.grad(lambda leaves: loss(self.put(leaves, self._params)))(list(map(widen, self.arrays)))
        self._is_frozen = [
            (given == 0) & (own != 0) for given, own in zip(self.gradients(gradients), slopes, strict=True)
        ]

    def zeros(self) -> Vector:
        dtypes = [working_dtype((leaf, self._like)) for leaf in self.arrays]
        return [
            jnp.zeros((jax.lax.axis_size(axes), *leaf.shape), dtype) if axes else jnp.zeros_like(leaf, dtype)
            for leaf, axes, dtype in zip(self.arrays, self._shard_axes, dtypes, strict=True)
        ]

    def own_steps(self, step: Vector) -> Vector:
        """This device's part of each unknown."""
        return [
            jnp.where(is_frozen, 0, unknown[jax.lax.axis_index(axes)] if axes else unknown).astype(working_dtype(leaf))
            for unknown, axes, leaf, is_frozen in zip(step, self._shard_axes, self.arrays, self._is_frozen, strict=True)
        ]

    def moved_params(self, step: Vector) -> PyTree:
        """The parameters after a step, with the moved leaves in working precision."""
        return self.put(map(jnp.add, map(widen, self.arrays), self.own_steps(step), strict=True), self._params)
