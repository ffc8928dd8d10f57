"""An inner product over a whole tree, and over every device that holds a part of it."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from stam._precision import is_trainable, real_dtype, widen_apart
from stam._stacking import axis_names_per_tensor
from stam._tensors import named_axes, varying_axes


@eqx.filter_jit
def weighted_inner_product(left: PyTree, right: PyTree, weight: Array, like: Array, axis_name: Any) -> Array:
    """weight·Re⟨left, right⟩, in the dtype of the state's scalar `like`. The weight is applied first."""
    leaves, structure = jax.tree.flatten(left, is_leaf=lambda leaf: leaf is None)
    pairs = [(a, b) for a, b in zip(leaves, structure.flatten_up_to(right), strict=True) if is_trainable(a)]
    # XLA stores an operand of a sum in full if anything else uses it, so each sum gets a weight of its own.
    weights = jax.lax.optimization_barrier([weight] * len(pairs))
    # Sums are grouped by the axes that they are split over: a replicated leaf must count once.
    sums: dict[frozenset[Hashable], list[Array]] = defaultdict(list)
    for (a, b), own_weight, names in zip(pairs, weights, axis_names_per_tensor(axis_name, left), strict=True):
        if b is not None:
            (a,), (b,) = widen_apart(a, 1), widen_apart(b, 1)
            local = jnp.sum((a.conj() * own_weight.astype(real_dtype(a)) * b).real)
            sums[_split_axes(local, like, named_axes(names))].append(local.astype(like.dtype))
    totals = [jax.lax.psum(jnp.sum(jnp.stack(parts)), tuple(sorted(axes, key=str))) for axes, parts in sums.items()]
    return sum(totals, jnp.zeros_like(like))


def _split_axes(local: Array, like: Array, named: frozenset[Hashable]) -> frozenset[Hashable]:
    # Where the state differs between devices too, each has a model of its own.
    shown = varying_axes(local) - varying_axes(like)
    # Along an axis that JAX tracks, it also knows which leaves are replicated.
    return shown | {name for name in named if not is_tracked(name) or name in varying_axes(local)}


def is_tracked(axis_name: Hashable) -> bool:
    """Whether JAX records which arrays vary along a mapped axis, as `shard_map(check_vma=True)` does."""
    return axis_name in varying_axes(jax.lax.axis_index(axis_name))
