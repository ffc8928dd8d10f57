"""Running a rule that needs whole tensors on parameters that are spread over devices."""

import functools
from collections.abc import Callable, Hashable
from typing import cast

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array, PyTree

from stam._arrays.devices import axis_name_per_leaf, in_order, is_tracked, named_axes, varying_axes
from stam._arrays.leaves import Leaves
from stam._auto.state import AutoState

Init = Callable[..., PyTree]
Update = Callable[[PyTree, PyTree, PyTree, Array | None], tuple[PyTree, PyTree]]
"""From the gradients, the state, the parameters and the loss."""
Split = list[tuple[int, tuple[Hashable, ...]]]
"""The dimensions of a leaf that are split, each with the mapped axes that split it."""


def on_whole_tensors(inner_init: Init, inner_update: Update, axis_name: PyTree) -> tuple[Init, Update]:
    """Under `jit`, XLA exchanges what is needed. Under `shard_map`, each tensor is put together for the step.

    The part of the state that is like the parameters stays sharded, and the rest is the same on every device.
    """

    def init(params: PyTree) -> PyTree:
        is_split = axis_name is not None and _is_mapped(axis_name)
        whole, part = _converters(params, _splits(params, axis_name, None) if is_split else [])
        return _map_buffers(part, inner_init(whole(params)))

    def update(updates: PyTree, state: PyTree, params: PyTree, value: Array | None) -> tuple[PyTree, PyTree]:
        whole, part = _converters(params, _splits(params, axis_name, state.format))

        def step(updates: PyTree, state: PyTree, params: PyTree, value: Array | None) -> tuple[PyTree, PyTree]:
            steps, state = inner_update(whole(updates), _map_buffers(whole, state), whole(params), value)
            return part(steps), _map_buffers(part, state)

        shardings = jax.tree.map(lambda leaf: jax.typeof(leaf).sharding, (updates, state))
        if explicit := {axis for sharding in jax.tree.leaves(shardings) for axis in sharding.mesh.explicit_axes}:
            # With explicit axes, a product over a sharded dimension must say where its result goes.
            specs = jax.tree.map(lambda sharding: sharding.spec, shardings)
            mesh = next(sharding.mesh for sharding in jax.tree.leaves(shardings) if sharding.mesh.explicit_axes)
            with jax.sharding.use_abstract_mesh(mesh):
                automatic = cast(Update, jax.sharding.auto_axes(step, axes=tuple(explicit), out_sharding=specs))
                return automatic(updates, state, params, value)
        return step(updates, state, params, value)

    return init, update


def _map_buffers(function: Callable[[PyTree], PyTree], state: AutoState) -> AutoState:
    return state._replace(mu=function(state.mu), whitened=function(state.whitened))


def _entries(choice: PyTree) -> tuple[PyTree, ...]:
    return tuple(choice) if isinstance(choice, tuple | list | PartitionSpec) else (choice,)


def _is_mapped(axis_name: PyTree) -> bool:
    try:
        for choice in jax.tree.leaves(axis_name):
            jax.lax.axis_size(tuple(named_axes(_entries(choice))))
    except NameError:
        return False
    return True


def _splits(params: PyTree, axis_name: PyTree, scalar: Array | None) -> list[Split]:
    """For each trainable leaf. Where the state's `scalar` differs between devices too, each has its own model."""
    own = frozenset() if scalar is None else varying_axes(scalar)
    splits = []
    for leaf, choice in zip(Leaves(params).arrays, axis_name_per_leaf(axis_name, params), strict=True):
        varying = varying_axes(leaf)
        named = [
            tuple(name for name in jax.tree.leaves(entry) if name in varying or not is_tracked(name))
            for entry in _entries(choice)
        ]
        missing = list(in_order(varying - own - named_axes(named)))
        if missing or any(named[jnp.ndim(leaf) :]):
            raise ValueError(
                f"A parameter of shape {jnp.shape(leaf)} is split over devices, and axis_name={choice!r} does not "
                f"say how{f' along {missing}' if missing else ''}: "
                "give the parameters' PartitionSpecs as axis_name."
            )
        splits.append([(dimension, names) for dimension, names in enumerate(named) if names])
    return splits


def _converters(params: PyTree, splits: list[Split]) -> list[Callable[[PyTree], PyTree]]:
    """From this device's part of a tree like the parameters to the whole, and back."""
    leaves = Leaves(params)

    def convert(function: Callable[[Array, Split], Array], tree: PyTree) -> PyTree:
        if not any(splits):
            return tree
        pairs = zip(leaves.take(tree), splits, strict=True)
        return leaves.put([None if leaf is None else function(leaf, split) for leaf, split in pairs], tree)

    return [functools.partial(convert, function) for function in (_whole, _part)]


def _whole(leaf: Array, split: Split) -> Array:
    for dimension, names in split:
        length = leaf.shape[dimension]
        shape = (*leaf.shape[:dimension], length * jax.lax.axis_size(names), *leaf.shape[dimension + 1 :])
        placed = jax.lax.dynamic_update_slice_in_dim(
            jnp.zeros_like(leaf, shape=shape), leaf, length * jax.lax.axis_index(names), dimension
        )
        leaf = jax.lax.psum(placed, names)  # unlike a gather, JAX knows the sum to be the same on every device
    return leaf


def _part(leaf: Array, split: Split) -> Array:
    for dimension, names in split:
        length = leaf.shape[dimension] // jax.lax.axis_size(names)
        leaf = jax.lax.dynamic_slice_in_dim(leaf, length * jax.lax.axis_index(names), length, dimension)
    return leaf
