"""Small statistics of all the tensors in one array each, so that their algebra compiles once and not for every leaf."""

import itertools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from stam._arrays import xla
from stam._arrays.dtypes import real_dtype, working_dtype
from stam._arrays.leaves import Leaves
from stam._arrays.stacking import Axes
from stam._auto.matrices import Layout

_SAMPLE = 256
_GOLDEN = (math.sqrt(5) - 1) / 2


class Pool(Leaves):
    """The tensors of a tree in order: those of its first trainable leaf, then those of the next.

    A *line* is a row or a column of a tensor's matrix.
    """

    def __init__(self, tree: PyTree, stacked: Sequence[Axes]) -> None:
        super().__init__(tree)
        leaves = self.arrays
        self.layouts = list(map(Layout, map(np.shape, leaves), stacked))
        self.leaf_dtypes = list(map(working_dtype, leaves))
        self.dtype, self.sample_dtype = real_dtype(leaves), working_dtype(leaves)
        meshes = (jax.typeof(leaf).sharding.mesh for leaf in leaves)
        self._meshes = [mesh for mesh in meshes if mesh.size > 1 and mesh.are_all_axes_auto]
        self._starts = [0, *itertools.accumulate(layout.tensors for layout in self.layouts)]
        # Never empty, since Orbax cannot save an empty array.
        self.count = max(self._starts[-1], 1)
        self.lines = max(sum(layout.tensors * sum(layout.sides) for layout in self.layouts), 1)
        self.sample_size = min(_SAMPLE, max((layout.size for layout in self.layouts), default=1))

    def each(self, fact: Callable[[Layout], int]) -> Array:
        """A number for each tensor, from its shape."""
        return jnp.asarray(self.repeat([float(fact(layout)) for layout in self.layouts]), self.dtype)

    def flags(self, fact: Callable[[Layout], bool]) -> Array:
        return self.each(fact) > 0

    def repeat(self, per_leaf: Sequence[object]) -> np.ndarray:
        return np.repeat(np.array(per_leaf), np.diff(self._starts))

    def everywhere(self, part: Array) -> Array:
        """Whole on every device. To join parts that are split would pass slivers between all the devices."""
        if not self._meshes:
            return part
        return jax.lax.with_sharding_constraint(part, NamedSharding(self._meshes[0], PartitionSpec()))

    def join(self, parts: Sequence[Array]) -> Array:
        return jnp.concatenate([self.everywhere(part).ravel() for part in parts], dtype=self.dtype)

    def split(self, values: Array) -> list[Array]:
        """Each leaf's part of an array with an entry for each tensor, ready to broadcast against its matrices."""
        return [
            values[start : start + layout.tensors].reshape(*layout.stack, 1, 1).astype(jnp.finfo(dtype).dtype)
            for start, layout, dtype in zip(self._starts, self.layouts, self.leaf_dtypes, strict=False)
        ]

    def split_as_leaves(self, values: Array) -> list[Array]:
        """The same, ready to broadcast against the leaves themselves."""
        return [
            part.reshape([size if axis in layout.stacked else 1 for axis, size in enumerate(layout.shape)])
            for part, layout in zip(self.split(values), self.layouts, strict=True)
        ]

    def matrices(self, leaves: Sequence[Array]) -> list[Array]:
        return [layout.to_matrices(leaf) for layout, leaf in zip(self.layouts, leaves, strict=True)]

    def on_lines(self, values: Array) -> Array:
        """Each tensor's value at each of its lines. A leaf's rows come before its columns."""
        owners = [
            np.repeat(np.arange(start, start + layout.tensors, dtype=np.int32), side)
            for start, layout in zip(self._starts, self.layouts, strict=False)
            for side in layout.sides
        ]
        return values.at[np.concatenate(owners)].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def split_lines(self, values: Array) -> list[tuple[Array, Array]]:
        """Each leaf's values for its rows and for its columns, ready to broadcast against its matrices."""
        sizes = [layout.tensors * side for layout in self.layouts for side in layout.sides]
        parts = iter(jax.lax.split(self.everywhere(values), sizes))
        return [
            (
                next(parts).reshape(*layout.stack, -1, 1).astype(jnp.finfo(dtype).dtype),
                next(parts).reshape(*layout.stack, 1, -1).astype(jnp.finfo(dtype).dtype),
            )
            for layout, dtype in zip(self.layouts, self.leaf_dtypes, strict=True)
        ]

    def sample(self, matrices: Sequence[Array]) -> Array:
        """A row for each tensor, with the same elements of it every time. Small tensors repeat theirs."""
        rows = [self.everywhere(_sample(leaf, self.sample_size)) for leaf in matrices]
        return jax.lax.stop_gradient(jnp.concatenate(rows, dtype=self.sample_dtype))


@jax.jit(static_argnums=1)
def _sample(matrices: Array, length: int) -> Array:
    size, index = math.prod(matrices.shape[-2:]), np.arange(length)
    # One from each stretch, at offsets that never repeat, so that no row or column is favoured.
    offsets = index * _GOLDEN % 1 if size > length else 0
    places = ((index + offsets) * (size / length)).astype(np.int64)
    return xla.gather(matrices, *np.unravel_index(places, matrices.shape[-2:])).reshape(-1, length)
