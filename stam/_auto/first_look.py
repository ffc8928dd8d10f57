"""What the first step learns about each tensor: its unit of length, and whether it has been trained before."""

from collections import defaultdict
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from stam._arrays import xla
from stam._auto.batch import Batch
from stam._auto.batches import Batches
from stam._auto.matrices import Layout
from stam._auto.pool import Pool
from stam._auto.whitening import Whitened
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
    pool: Pool, size: Array, has_mask: Array, whitened: Whitened, looks: Array, horizon: Array, rule: AutoRule
) -> FirstLook:
    """`size` is that of the weights, and `looks` says which of them look trained."""
    elements, is_matrix = pool.each(lambda layout: layout.size), pool.flags(lambda layout: layout.is_matrix)
    longer, shorter = pool.each(lambda layout: max(layout.sides)), pool.each(lambda layout: min(layout.sides))
    fan = jnp.where(is_matrix, prior.fan(longer, shorter, whitened.active), elements)
    width = jnp.where(is_matrix, shorter, elements)
    is_thin = shorter < _SMALLEST_PATCH
    can_tell = ~is_thin & ~has_mask  # a mask would look like a pattern that was learnt
    # A frozen model has no vote on its adapters.
    is_trained = prior.is_trained(looks & can_tell, can_tell, jnp.where(whitened.mean_square > 0, elements, 0))
    has_own_unit = ~is_matrix & (size > 0)
    return FirstLook(
        *prior.scale_and_least_size(size, fan, has_own_unit, is_trained & is_thin),
        fan=fan,
        reach_share=jnp.where(is_trained, prior.trained_share(rule.trained_reach, width, horizon), 1).astype(
            pool.dtype
        ),
        log_rate=prior.first_log_rate(has_own_unit, elements),
    )


def inspect_weights(pool: Batches, weights: list[Array], wanted: Bool[Array, ""]) -> Bool[Array, " tensors"]:
    """For each tensor, from a patch in its middle; all false, at no cost, unless `wanted`."""
    by_shape: dict[tuple[int, ...], list[Batch]] = defaultdict(list)
    for batch in pool.batches:
        if any(min(member.sides) >= _SMALLEST_PATCH for member in batch.members):
            by_shape[tuple(sorted(_largest_patch(batch)))].append(batch)
    sides = pool.repeat(list(map(_patch_sides, pool.layouts))).astype(pool.dtype)
    nothing = jnp.zeros(pool.count, bool) & wanted

    def look(trained: Array) -> Array:
        tensors, looks = [], []
        for batches in by_shape.values():
            patches = [pool.everywhere(_patches(batch, weights)) for batch in batches]
            tensors.append(np.concatenate([pool.tensors_of(at) for batch in batches for at in batch.positions]))
            each = (jnp.concatenate(patches, dtype=pool.sample_dtype), *jnp.asarray(sides[tensors[-1]].T))
            looks.append(jax.lax.map(lambda own: prior.looks_trained(*own), each))
        return trained.at[np.concatenate(tensors)].set(jnp.concatenate(looks))

    return xla.only_if(wanted, look, nothing) if by_shape else nothing


def _patch_sides(layout: Layout) -> tuple[int, ...]:
    """Powers of two, so that few shapes occur, and at most half of a long side, so that patches take little room."""
    longest = (max(min(side, _WHOLE_SIDE), side // 2) for side in layout.sides)
    return tuple(min(2 ** int(np.log2(own)), _LARGEST_PATCH) for own in longest)


def _largest_patch(batch: Batch) -> tuple[int, ...]:
    return tuple(map(max, zip(*map(_patch_sides, batch.members), strict=True)))


def _patches(batch: Batch, weights: list[Array]) -> Array:
    """Padded with zeros to the largest, and with the shorter side first."""
    shape = _largest_patch(batch)
    whole, own = (batch.each(fact)[..., None, None, :] for fact in (lambda member: member.sides, _patch_sides))
    offsets = np.ix_(*map(np.arange, shape))
    rows, columns = (
        ((whole - own)[..., axis] // 2 + np.minimum(offsets[axis], own[..., axis] - 1)).astype(np.int32)
        for axis in range(2)
    )
    patches = batch.elements(batch.own(weights), rows, columns)
    patches = jnp.where((offsets[0] < own[..., 0]) & (offsets[1] < own[..., 1]), patches, 0).reshape(-1, *shape)
    return patches if shape[0] <= shape[1] else patches.mT
