"""The trainable leaves of a tree, as a flat list. Every optimizer goes from trees to arrays and back through here."""

from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from stam._arrays.dtypes import inexact_gradient, is_trainable, narrow


def _is_none(node: object) -> bool:
    return node is None


class Leaves:
    """The places at which `tree` has a trainable leaf. Other trees must have its structure, but may hold `None`."""

    def __init__(self, tree: PyTree) -> None:
        nodes, self._structure = jax.tree.flatten(tree, is_leaf=_is_none)
        self._places = [place for place, leaf in enumerate(nodes) if is_trainable(leaf)]
        self.arrays: list[Array] = [nodes[place] for place in self._places]

    def take(self, tree: PyTree) -> list[PyTree]:
        """What another tree holds at these places."""
        nodes = self._structure.flatten_up_to(tree)
        return [nodes[place] for place in self._places]

    def put(self, values: Iterable[PyTree], tree: PyTree = None) -> PyTree:
        """A tree with `values` at these places. The others hold what `tree` does, or `None`."""
        nodes = [None] * self._structure.num_leaves if tree is None else self._structure.flatten_up_to(tree)
        for place, value in zip(self._places, values, strict=True):
            nodes[place] = value
        return self._structure.unflatten(nodes)

    def gradients(self, updates: PyTree) -> list[Array]:
        """The gradient of each leaf. `None` counts as zero."""
        pairs = zip(self.take(updates), self.arrays, strict=True)
        return [
            jnp.zeros_like(leaf) if own is None else jnp.asarray(inexact_gradient(own, leaf)) for own, leaf in pairs
        ]

    def as_updates(self, steps: Iterable[Array], gradients: PyTree, params: PyTree) -> PyTree:
        """Each step rounded once, to its parameter's dtype. Other leaves get zeros, and `None` stays `None`."""
        tree, like = self.put(steps, gradients), gradients if params is None else params
        return map_gradients(lambda _, step, leaf: narrow(step, leaf), gradients, tree, like)


def map_gradients(function: Callable[..., object], gradients: PyTree, *rest: PyTree) -> PyTree:
    """`jax.tree.map` that keeps a `None` gradient, whatever the other trees hold in its place."""
    return jax.tree.map(
        lambda gradient, *others: None if gradient is None else function(gradient, *others),
        gradients,
        *rest,
        is_leaf=_is_none,
    )


def with_gradients(params: PyTree, gradients: PyTree) -> PyTree:
    """Only the parameters that have a gradient. The rest may be things that `jit` refuses, such as functions."""
    return None if params is None else map_gradients(lambda _, param: param, gradients, params)
