"""What the first step learns about each tensor: its unit of length, and whether it has been trained before."""

from collections import defaultdict
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from stam._arrays import xla
from stam._auto.pool import Pool
from stam._rules import prior
from stam._rules.rate import AutoRule

_SMALLEST_PATCH, _WHOLE_SIDE, _LARGEST_PATCH = 8, 64, 256


class FirstLook(NamedTuple):
    """Fields of `AutoState`."""

    scale: Float[Array, " tensors"]
    least_size: Float[Array, " tensors"]
    fan: Float[Array, " tensors"]
    reach_share: Float[Array, " tensors"]
    log_rate: Float[Array, " tensors"]


def first_look(
    pool: Pool, size: Array, active: Array, has_gradient: Array, looks: Array, horizon: Array, rule: AutoRule
) -> FirstLook:
    elements, is_matrix = pool.each(lambda layout: layout.size), pool.flags(lambda layout: layout.is_matrix)
    longer, shorter = pool.each(lambda layout: max(layout.sides)), pool.each(lambda layout: min(layout.sides))
    fan = jnp.where(is_matrix, prior.fan(longer, shorter, active), elements)
    width = jnp.where(is_matrix, shorter, elements)
    # A frozen model has no vote on its adapters.
    can_tell = shorter >= _SMALLEST_PATCH
    is_trained = prior.is_trained(looks, can_tell, jnp.where(has_gradient, elements, 0))
    return FirstLook(
        *prior.scale_and_least_size(size, fan, is_matrix, is_trained & ~can_tell),
        fan=fan,
        reach_share=jnp.where(is_trained, prior.trained_share(rule.trained_reach, width, horizon), 1).astype(
            pool.dtype
        ),
        log_rate=prior.first_log_rate(size, elements),
    )


def inspect_weights(pool: Pool, weights: list[Array], wanted: Bool[Array, ""]) -> Bool[Array, " tensors"]:
    """For each tensor, from a patch in its middle; all false, at no cost, unless `wanted`."""
    by_shape: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for position, layout in enumerate(pool.layouts):
        if min(layout.sides) >= _SMALLEST_PATCH:
            by_shape[tuple(map(_patch_side, layout.sides))].append(position)
    owner, nothing = pool.repeat(range(len(weights))), jnp.zeros(pool.count, bool) & wanted

    def look(trained: Array) -> Array:
        for shape, positions in by_shape.items():
            patches = jnp.concatenate(
                [pool.everywhere(_patch(pool.layouts[at].to_matrices(weights[at]), shape)) for at in positions],
                dtype=pool.sample_dtype,
            )
            trained = trained.at[np.flatnonzero(np.isin(owner, positions))].set(
                jax.lax.map(prior.looks_trained, patches)
            )
        return trained

    return xla.only_if(wanted, look, nothing) if by_shape else nothing


def _patch_side(side: int) -> int:
    """A power of two, so that few shapes occur, and at most half of a long side, so that patches take little room."""
    return min(2 ** int(np.log2(max(min(side, _WHOLE_SIDE), side // 2))), _LARGEST_PATCH)


@jax.jit(static_argnums=1)
def _patch(matrices: Array, shape: tuple[int, ...]) -> Array:
    sides = zip(matrices.shape[-2:], shape, strict=True)
    rows, columns = ((side - own) // 2 + jnp.arange(own) for side, own in sides)
    return xla.gather(matrices, rows[:, None], columns[None, :]).reshape(-1, *shape)
