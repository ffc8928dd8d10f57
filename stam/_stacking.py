"""What counts as one tensor: `stacked_axes` divides a leaf, and `axis_name` joins its shards."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from stam._precision import is_trainable

Axes = tuple[int, ...]


def _is_axes(node: Any) -> bool:
    if type(node) is tuple:
        return all(type(axis) is int for axis in node) and len(set(node)) == len(node)
    return node is None or type(node) is int


def _is_names(node: Any) -> bool:
    names = node if type(node) in (tuple, list) else [node]
    return node is None or jax.tree_util.all_leaves(names)


def stacked_axes_per_tensor(option: Any, tree: PyTree) -> tuple[Axes, ...]:
    """Resolve the option to sorted, non-negative axes for each trainable leaf of `tree`, in order."""
    choices = _per_tensor("stacked_axes", option, tree, _is_axes)
    return tuple(_normalised(choice, np.ndim(leaf), path) for choice, leaf, path in choices)


def axis_names_per_tensor(option: Any, tree: PyTree) -> list[Any]:
    """Resolve the option to a name, several or `None` for each trainable leaf of `tree`, in order."""
    return [choice for choice, _, _ in _per_tensor("axis_name", option, tree, _is_names)]


def mask_per_tensor(mask: PyTree, tree: PyTree) -> list[PyTree]:
    """Resolve the option to a flag for each trainable leaf of `tree`, in order. No mask marks them all."""
    choices = _per_tensor("mask", True if mask is None else mask, tree, lambda node: node is None)
    return [bool(choice) for choice, _, _ in choices]


def resolved(option: Any, tree: PyTree) -> Any:
    """An Equinox module can be both callable and a tree of choices; only a callable leaf is a function."""
    return option(tree) if callable(option) and jax.tree_util.all_leaves([option]) else option


def _per_tensor(name: str, option: Any, tree: PyTree, is_choice: Callable[[Any], bool]) -> list[tuple[Any, Any, str]]:
    """Each trainable leaf's choice, with the leaf and its path, from a prefix of `tree` or a function."""
    if not jax.tree.leaves(tree):  # as under `optax.tree_map_params`, whose placeholder matches no option
        return []
    choices, structure = jax.tree_util.tree_flatten_with_path(resolved(option, tree), is_leaf=is_choice)
    try:
        subtrees = structure.flatten_up_to(tree)
    except ValueError as error:
        raise ValueError(f"{name} must match the parameters, or a prefix of their tree: {error}") from None
    return [
        (choice, leaf, jax.tree_util.keystr((*prefix, *path)))
        for (prefix, choice), subtree in zip(choices, subtrees, strict=True)
        for path, leaf in jax.tree.leaves_with_path(subtree)
        if is_trainable(leaf)
    ]


def _normalised(choice: Any, rank: int, path: str) -> Axes:
    if not _is_axes(choice):
        raise TypeError(
            f"stacked_axes must hold None, an int or a tuple of distinct ints, got {choice!r}. "
            "Under optax.inject_hyperparams, list it in static_args."
        )
    axes = () if choice is None else (choice,) if type(choice) is int else choice
    if not all(-rank <= axis < rank for axis in axes):
        raise ValueError(f"stacked_axes is {choice} for params{path}, which has only {rank} axes.")
    return tuple(sorted({axis % rank for axis in axes}))
