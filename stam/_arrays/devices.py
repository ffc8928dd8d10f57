"""The mapped axes of `shard_map`: those that JAX shows an array to vary over, and those that the user names."""

from collections.abc import Hashable, Iterable

import jax
from jax.typing import ArrayLike
from jaxtyping import PyTree

from stam._arrays.options import choices_per_leaf

Names = frozenset[Hashable]


def varying_axes(array: ArrayLike | jax.ShapeDtypeStruct) -> Names:
    return jax.typeof(array).manual_axis_type.varying


def named_axes(axis_name: PyTree) -> Names:
    return frozenset(jax.tree.leaves(axis_name))


def in_order(names: Iterable[Hashable]) -> tuple[Hashable, ...]:
    return tuple(sorted(names, key=str))


def is_tracked(axis_name: Hashable) -> bool:
    """Whether JAX records which arrays vary along a mapped axis, as `shard_map(check_vma=True)` does."""
    return axis_name in varying_axes(jax.lax.axis_index(axis_name))


def axis_name_per_leaf(option: PyTree, tree: PyTree) -> list[PyTree]:
    """A name, several or `None` for each trainable leaf of `tree`, in order."""
    return [choice.value for choice in choices_per_leaf("axis_name", option, tree, _is_names)]


def _is_names(node: object) -> bool:
    names = node if type(node) is tuple or type(node) is list else [node]
    return node is None or jax.tree_util.all_leaves(names)
