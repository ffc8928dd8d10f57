"""An inner product over a whole tree, and over every device that holds a part of it."""

from collections import defaultdict

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from stam._arrays import xla
from stam._arrays.devices import Names, axis_name_per_leaf, in_order, is_tracked, named_axes, varying_axes
from stam._arrays.dtypes import mixing_dtypes, real_dtype
from stam._arrays.leaves import Leaves


@eqx.filter_jit
def weighted_inner_product(left: PyTree, right: PyTree, weight: Array, like: Array, axis_name: PyTree) -> Array:
    """weight·Re⟨left, right⟩, in the dtype of the state's scalar `like`. The weight is applied first."""
    leaves = Leaves(left)
    weights, names = xla.private_copies(weight, len(leaves.arrays)), axis_name_per_leaf(axis_name, left)
    # Sums are grouped by the axes that they are split over: a replicated leaf must count once.
    sums: dict[Names, list[Array]] = defaultdict(list)
    for a, b, own_weight, own_names in zip(leaves.arrays, leaves.take(right), weights, names, strict=True):
        if b is not None:
            (a,), (b,) = xla.widen_privately(a, 1), xla.widen_privately(b, 1)
            with mixing_dtypes((a, b)):
                local = jnp.sum((a.conj() * own_weight.astype(real_dtype(a)) * b).real)
            sums[_split_axes(local, like, named_axes(own_names))].append(local.astype(like.dtype))
    totals = [jax.lax.psum(jnp.sum(jnp.stack(parts)), in_order(axes)) for axes, parts in sums.items()]
    return sum(totals, jnp.zeros_like(like))


def _split_axes(local: Array, like: Array, named: Names) -> Names:
    # Where the state differs between devices too, each has a model of its own.
    shown = varying_axes(local) - varying_axes(like)
    # Along an axis that JAX tracks, it also knows which leaves are replicated.
    return shown | {name for name in named if not is_tracked(name) or name in varying_axes(local)}
