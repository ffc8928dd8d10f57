"""An inner product over a whole tree, and over every device that holds a part of it."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array, PyTree

from stam._precision import is_trainable, real_dtype, widen, working_dtype
from stam._tensors import named_axes, varying_axes


def weighted_inner_product(left: PyTree, right: PyTree, weight: Array, like: Array, axis_name: Any) -> Array:
    """weight·Re⟨left, right⟩, in the dtype of the state's scalar `like`. The weight is applied first."""
    leaves, structure = jax.tree.flatten(left, is_leaf=lambda leaf: leaf is None)
    # XLA stores an operand of a sum in full if anything else uses it, so each sum gets a weight of its own.
    weights = jax.lax.optimization_barrier([weight] * len(leaves))
    names = structure.flatten_up_to(_names_per_leaf(axis_name, left))
    # Sums are grouped by the axes that they are split over: a replicated leaf must count once.
    sums: dict[frozenset[Hashable], list[Array]] = defaultdict(list)
    for a, b, own_weight, named in zip(leaves, structure.flatten_up_to(right), weights, names, strict=True):
        if is_trainable(a) and is_trainable(b):
            local = jnp.sum((_own(a).conj() * own_weight.astype(real_dtype(a)) * _own(b)).real)
            sums[_split_axes(local, like, named)].append(local.astype(like.dtype))
    totals = [
        jax.lax.psum(jnp.sum(jnp.stack(parts)), tuple(sorted(axes, key=str))) for axes, parts in sums.items()
    ]
    return sum(totals, jnp.zeros_like(like))


def _own(leaf: Any) -> Array:
    """A leaf in working precision, converted apart from its other uses."""
    return widen(leaf if jnp.result_type(leaf) == working_dtype(leaf) else jax.lax.optimization_barrier(leaf))


def _split_axes(local: Array, like: Array, named: frozenset[Hashable]) -> frozenset[Hashable]:
    # Where the state differs between devices too, each has a model of its own.
    shown = varying_axes(local) - varying_axes(like)
    # Along an axis that JAX tracks, it also knows which leaves are replicated.
    return shown | {name for name in named if varying_axes(jax.lax.axis_index(name)) <= varying_axes(local)}


def _names_per_leaf(axis_name: Any, tree: PyTree) -> PyTree:
    def fill(names: frozenset[Hashable], subtree: PyTree) -> PyTree:
        return jax.tree.map(lambda _: names, subtree)

    if not any(isinstance(leaf, PartitionSpec) for leaf in jax.tree.leaves(axis_name)):
        return fill(named_axes(axis_name), tree)
    return jax.tree.map(
        lambda spec, subtree: fill(frozenset().union(*map(named_axes, spec)), subtree), axis_name, tree
    )
