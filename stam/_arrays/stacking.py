"""What counts as one tensor: `stacked_axes` divides a leaf into several."""

import math
from typing import NamedTuple

import jax
from jaxtyping import PyTree

from stam._arrays.options import Choice, choices_per_leaf

Axes = tuple[int, ...]


class Stacking(NamedTuple):
    """A leaf as a stack of tensors."""

    shape: tuple[int, ...]
    stacked: Axes

    @property
    def stack(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.stacked)

    @property
    def tensors(self) -> int:
        """How many tensors the leaf holds."""
        return math.prod(self.stack)

    @property
    def reduced(self) -> Axes:
        """The axes of one tensor."""
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.stacked)

    @property
    def own(self) -> tuple[int, ...]:
        """The shape of one tensor."""
        return tuple(self.shape[axis] for axis in self.reduced)

    @property
    def size(self) -> int:
        """Of one tensor."""
        return math.prod(self.own)


def stacked_axes_per_leaf(option: PyTree, tree: PyTree) -> tuple[Axes, ...]:
    """Sorted, non-negative axes for each trainable leaf of `tree`, in order."""
    return tuple(map(_normalised, choices_per_leaf("stacked_axes", option, tree, _is_axes)))


def _is_axes(node: object) -> bool:
    if type(node) is tuple:
        return all(type(axis) is int for axis in node) and len(set(node)) == len(node)
    return node is None or type(node) is int


def _normalised(choice: Choice) -> Axes:
    value, rank, path = choice
    if not _is_axes(value):
        raise TypeError(
            f"stacked_axes must hold None, an int or a tuple of distinct ints, got {value!r}. "
            "Under optax.inject_hyperparams, list it in static_args."
        )
    axes = () if value is None else (value,) if type(value) is int else value
    if not all(-rank <= axis < rank for axis in axes):
        raise ValueError(f"stacked_axes is {value} for params{jax.tree_util.keystr(path)}, which has only {rank} axes.")
    return tuple(sorted({axis % rank for axis in axes}))
