"""The `stacked_axes` option: which axes of each leaf index separate tensors."""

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


def stacked_axes_per_tensor(option: Any, tree: PyTree) -> tuple[Axes, ...]:
    """Resolve the option to sorted, non-negative axes for each trainable leaf of `tree`, in order."""
    if option is None or not jax.tree.leaves(tree):
        return tuple(() for leaf in jax.tree.leaves(tree) if is_trainable(leaf))
    # An Equinox module can be both callable and a tree of axes; only a callable leaf is a function.
    if callable(option) and jax.tree_util.all_leaves([option]):
        option = option(tree)
    choices, structure = jax.tree_util.tree_flatten_with_path(option, is_leaf=_is_axes)
    try:
        subtrees = structure.flatten_up_to(tree)
    except ValueError as error:
        raise ValueError(
            f"stacked_axes must match the parameters, or a prefix of their tree: {error}"
        ) from None
    return tuple(
        _normalised(choice, np.ndim(leaf), jax.tree_util.keystr((*prefix, *path)))
        for (prefix, choice), subtree in zip(choices, subtrees, strict=True)
        for path, leaf in jax.tree.leaves_with_path(subtree)
        if is_trainable(leaf)
    )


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
