"""Runs side by side: mapped on each device, and sharded over the local devices.

A device always gets the same number of runs. That bounds memory, and makes a run's rounding independent of
which other runs were asked for, and of how many devices there are.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from stam_bench.storage.provenance import is_typed_key
from stam_tasks.task import Task

MOST_LANES = 10
_MAPPED_OPERATIONS, _MAPPED_INPUTS = 10**7, 10**4
_AXIS = "runs"


class Lanes(NamedTuple):
    per_device: int
    devices: int = 1

    def map(self, function: Callable[..., PyTree], axes: tuple[int | None, ...]) -> Callable[..., PyTree]:
        """`function` in every lane. Arguments whose axis is `None` are shared."""
        mapped = _alone(function, axes) if self.per_device == 1 else jax.vmap(function, axes, axis_size=self.per_device)
        if self.devices == 1:
            return mapped
        specs = tuple(PartitionSpec() if axis is None else PartitionSpec(_AXIS) for axis in axes)
        return jax.shard_map(mapped, mesh=self._mesh, in_specs=specs, out_specs=PartitionSpec(_AXIS), check_vma=False)

    def stack(self, trees: Sequence[PyTree]) -> PyTree:
        """One tree per lane; the last fills those that are left."""
        padded = [*trees, *[trees[-1]] * (self.per_device * self.devices - len(trees))]
        return self._place(jax.tree.map(_stacked, *padded), PartitionSpec(_AXIS))

    def share(self, tree: PyTree) -> PyTree:
        return self._place(tree, PartitionSpec())

    def _place(self, tree: PyTree, spec: PartitionSpec) -> PyTree:
        return jax.device_put(tree, NamedSharding(self._mesh, spec) if self.devices > 1 else None)

    @property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(jax.local_devices()[: self.devices]), (_AXIS,))


def _stacked(*leaves: Array) -> Array | np.ndarray:
    return jnp.stack(leaves) if is_typed_key(leaves[0]) else np.stack(leaves)


def _alone(function: Callable[..., PyTree], axes: tuple[int | None, ...]) -> Callable[..., PyTree]:
    """`vmap` over a single lane, without its cost: it would compute both sides of every branch."""

    def mapped(*arguments: PyTree) -> PyTree:
        own = (
            argument if axis is None else jax.tree.map(lambda leaf: leaf[0], argument)
            for argument, axis in zip(arguments, axes, strict=True)
        )
        return jax.tree.map(lambda leaf: jnp.expand_dims(leaf, 0), function(*own))

    return mapped


def lanes_that_pay(task: Task) -> int:
    """Mapping pays only while a step is too cheap to hide its own dispatch."""

    def shapes(task: Task) -> tuple[PyTree, Array, Array]:
        zero = jnp.int32(0)
        model, inputs = task.start(zero), task.batch(task.data(zero), zero).inputs
        return model, inputs, model(inputs)

    model, inputs, outputs = eqx.filter_eval_shape(shapes, task)
    operations = sum(leaf.size for leaf in jax.tree.leaves(model)) * math.prod(outputs.shape[:-1])
    # The count misses how often a convolution reuses its weights; the size of its images does not.
    return MOST_LANES if operations <= _MAPPED_OPERATIONS and inputs.size <= _MAPPED_INPUTS else 1


def one_lane(task: object) -> int:
    """For searches that ask for a few runs at a time, and would leave lanes idle."""
    return 1
