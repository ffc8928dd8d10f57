"""Running a rule that needs whole tensors on parameters that are spread over devices."""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import PartitionSpec
from jaxtyping import Array, PyTree

from stam._inner_product import is_tracked
from stam._precision import is_trainable
from stam._stacking import axis_names_per_tensor
from stam._tensors import AxisName, named_axes, varying_axes

Split = list[tuple[int, tuple[Hashable, ...]]]
"""The dimensions of a leaf that are split, each with the mapped axes that split it."""


def on_whole_tensors(
    inner: optax.GradientTransformationExtraArgs,
    axis_name: AxisName,
    map_buffers: Callable[[Callable[[PyTree], PyTree], PyTree], PyTree],
) -> optax.GradientTransformationExtraArgs:
    """Under `jit`, XLA exchanges what is needed. Under `shard_map`, each tensor is put together for the step.

    `map_buffers(function, state)` applies a function to the part of the state that is like the parameters. That
    part stays sharded, and the rest is the same on every device.
    """

    def init(params: PyTree) -> PyTree:
        splits = _splits(params, axis_name, None) if axis_name is not None and _is_mapped(axis_name) else []
        return map_buffers(lambda tree: _each(_part, tree, splits), inner.init(_each(_whole, params, splits)))

    def update(
        updates: PyTree, state: PyTree, params: PyTree = None, *, value: Any = None, **_: Any
    ) -> tuple[PyTree, PyTree]:
        splits = _splits(params, axis_name, jax.tree.leaves(state)[0])

        def whole(tree: PyTree) -> PyTree:
            return _each(_whole, tree, splits, params)

        def part(tree: PyTree) -> PyTree:
            return _each(_part, tree, splits, params)

        def step(updates: PyTree, state: PyTree, params: PyTree, value: Any) -> tuple[PyTree, PyTree]:
            steps, state = inner.update(whole(updates), map_buffers(whole, state), whole(params), value=value)
            return part(steps), map_buffers(part, state)

        shardings = jax.tree.map(lambda leaf: jax.typeof(leaf).sharding, (updates, state))
        if explicit := {axis for sharding in jax.tree.leaves(shardings) for axis in sharding.mesh.explicit_axes}:
            # With explicit axes, a product over a sharded dimension must say where its result goes.
            specs = jax.tree.map(lambda sharding: sharding.spec, shardings)
            mesh = next(sharding.mesh for sharding in jax.tree.leaves(shardings) if sharding.mesh.explicit_axes)
            with jax.sharding.use_abstract_mesh(mesh):
                automatic: Any = jax.sharding.auto_axes(step, axes=tuple(explicit), out_sharding=specs)
                return automatic(updates, state, params, value)
        return step(updates, state, params, value)

    return optax.GradientTransformationExtraArgs(init, update)


def _entries(choice: Any) -> tuple[Any, ...]:
    return tuple(choice) if isinstance(choice, tuple | list | PartitionSpec) else (choice,)


def _is_mapped(axis_name: AxisName) -> bool:
    try:
        for choice in jax.tree.leaves(axis_name):
            jax.lax.axis_size(tuple(named_axes(_entries(choice))))
    except NameError:
        return False
    return True


def _splits(params: PyTree, axis_name: AxisName, scalar: Any) -> list[Split]:
    """For each trainable leaf. Where the state's `scalar` differs between devices too, each has its own model."""
    own = frozenset() if scalar is None else varying_axes(scalar)
    splits = []
    for leaf, choice in zip(
        filter(is_trainable, jax.tree.leaves(params)), axis_names_per_tensor(axis_name, params), strict=True
    ):
        varying = varying_axes(leaf)
        named = [
            tuple(name for name in jax.tree.leaves(entry) if name in varying or not is_tracked(name))
            for entry in _entries(choice)
        ]
        missing = sorted(varying - own - named_axes(named), key=str)
        if missing or any(named[jnp.ndim(leaf) :]):
            raise ValueError(
                f"A parameter of shape {jnp.shape(leaf)} is split over devices, and axis_name={choice!r} does not "
                f"say how{f' along {missing}' if missing else ''}: "
                "give the parameters' PartitionSpecs as axis_name."
            )
        splits.append([(dimension, names) for dimension, names in enumerate(named) if names])
    return splits


def _each(function: Callable[[Array, Split], Array], tree: PyTree, splits: list[Split], like: PyTree = None) -> PyTree:
    if not any(splits):
        return tree
    remaining = iter(splits)

    def apply(reference: Any, leaf: Any) -> Any:
        split = next(remaining) if is_trainable(reference) else []
        return leaf if leaf is None else function(leaf, split)

    return jax.tree.map(apply, tree if like is None else like, tree)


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
