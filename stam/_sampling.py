"""A fixed sample of a tree's elements, for statistics that need a memory but not a whole buffer."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from stam._matrices import Layout
from stam._precision import working_dtype
from stam._stacking import Axes

_SHARE, _FEWEST, _MOST = 32, 64, 2048
_GOLDEN = (math.sqrt(5) - 1) / 2


def sample(leaves: Sequence[Array], stacked: Sequence[Axes]) -> Array:
    """One vector with the same elements of every tensor each time; never empty, since Orbax could not save it."""
    parts = [_of_leaf(leaf, Layout(jnp.shape(leaf), axes)) for leaf, axes in zip(leaves, stacked, strict=True)]
    return jax.lax.stop_gradient(jnp.concatenate(parts or [jnp.zeros(1)], dtype=working_dtype(leaves)))


def blank_sample(leaves: Sequence[Any], stacked: Sequence[Axes]) -> Array:
    """Zeros in the shape of `sample`, which take no sharding from the leaves."""
    shapes = [jax.ShapeDtypeStruct(jnp.shape(leaf), jnp.result_type(leaf)) for leaf in leaves]
    sampled = jax.eval_shape(lambda leaves: sample(leaves, stacked), shapes)
    return jnp.zeros(sampled.shape, sampled.dtype)


def _of_leaf(leaf: Array, layout: Layout) -> Array:
    count = min(max(layout.size // _SHARE, _FEWEST), _MOST)
    if count >= layout.size:
        return jnp.ravel(leaf)
    # One from each stretch, at offsets that never repeat, so that no row or column is favoured.
    index = np.arange(count)
    places = ((index + index * _GOLDEN % 1) * (layout.size / count)).astype(np.int64)
    coordinates = np.unravel_index(places, [layout.shape[axis] for axis in layout.reduced])
    return jnp.transpose(leaf, layout.stacked + layout.reduced)[(..., *coordinates)].ravel()
