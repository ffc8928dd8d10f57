"""The first-order decrease q = −⟨g, u⟩ of a step, over a whole tree and every device that holds a part."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array, PyTree

from stam._precision import is_trainable, map_gradients, widen
from stam._tensors import named_axes, varying_axes


def first_order_decrease(gradients: PyTree, steps: PyTree, unit: Array, like: Array, axis_name: Any) -> Array:
    """q/unit, in the dtype of the state's scalar `like`. It overflows only if the quotient does."""
    # Sums are grouped by the axes that they are split over: a replicated leaf must count once.
    sums: dict[frozenset[Hashable], list[Array]] = defaultdict(list)
    weight = -1 / unit

    def add(gradient: Any, step: Any, names: frozenset[Hashable]) -> None:
        if is_trainable(gradient) and is_trainable(step):
            gradient = widen(gradient)
            weighted = gradient.conj() * weight.astype(gradient.real.dtype)
            local = jnp.sum((weighted * widen(step)).real).astype(like.dtype)
            # Where the state differs between devices too, each has a model of its own.
            split = varying_axes(local) - varying_axes(like)
            sums[split | {name for name in names if varying_axes(local) >= _tracked(name)}].append(local)

    map_gradients(add, gradients, steps, _names_per_leaf(axis_name, gradients))
    totals = [
        jax.lax.psum(jnp.sum(jnp.stack(parts)), tuple(sorted(axes, key=str))) for axes, parts in sums.items()
    ]
    return sum(totals, jnp.zeros_like(like))


def _tracked(name: Hashable) -> frozenset[Hashable]:
    """`{name}` if JAX records which arrays vary along that axis, and so which are replicated; else empty."""
    return varying_axes(jax.lax.axis_index(name))


def _names_per_leaf(axis_name: Any, gradients: PyTree) -> PyTree:
    def fill(names: frozenset[Hashable], subtree: PyTree) -> PyTree:
        return jax.tree.map(lambda _: names, subtree)

    if not any(isinstance(leaf, PartitionSpec) for leaf in jax.tree.leaves(axis_name)):
        return fill(named_axes(axis_name), gradients)
    return jax.tree.map(
        lambda spec, subtree: fill(frozenset().union(*map(named_axes, spec)), subtree), axis_name, gradients
    )
