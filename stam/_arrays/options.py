"""Options that are given for a whole tree, a prefix of it, or by a function, resolved leaf by leaf."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from stam._arrays.dtypes import is_trainable


class Choice(NamedTuple):
    value: PyTree
    rank: int
    """Of the leaf that it is for."""
    path: jax.tree_util.KeyPath


def choices_per_leaf(name: str, option: PyTree, tree: PyTree, is_choice: Callable[[object], bool]) -> list[Choice]:
    """The choice for each trainable leaf of `tree`, in order."""
    if not jax.tree.leaves(tree):  # as under `optax.tree_map_params`, whose placeholder matches no option
        return []
    # An Equinox module can be both callable and a tree of choices; only a callable leaf is a function.
    option = option(tree) if callable(option) and jax.tree_util.all_leaves([option]) else option
    choices, structure = jax.tree.flatten_with_path(option, is_leaf=is_choice)
    try:
        subtrees = structure.flatten_up_to(tree)
    except ValueError as error:
        raise ValueError(f"{name} must match the parameters, or a prefix of their tree: {error}") from None
    return [
        Choice(choice, np.ndim(leaf), (*prefix, *path))
        for (prefix, choice), subtree in zip(choices, subtrees, strict=True)
        for path, leaf in jax.tree.leaves_with_path(subtree)
        if is_trainable(leaf)
    ]


def mask_per_leaf(mask: PyTree, tree: PyTree) -> tuple[bool, ...]:
    """No mask marks every leaf."""
    choices = choices_per_leaf("mask", True if mask is None else mask, tree, lambda node: node is None)
    return tuple(bool(choice.value) for choice in choices)
