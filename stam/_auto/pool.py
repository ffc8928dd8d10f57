"""Small statistics of all the tensors in one array each, so that their algebra compiles once and not for every leaf."""

import itertools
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


class Pool(Leaves):
    """The tensors of a tree in order: those of its first trainable leaf, then those of the next.

    A *line* is a row or a column of a tensor's matrix.
    """

    def __init__(self, tree: PyTree, stacked: Sequence[Axes]) -> None:
        super().__init__(tree)
        leaves = self.arrays
        self.layouts = list(map(Layout, map(np.shape, leaves), stacked, strict=True))
        self.leaf_dtypes = list(map(working_dtype, leaves))
        self.dtype, self.sample_dtype = real_dtype(leaves), working_dtype(leaves)
        meshes = [mesh for leaf in leaves if (mesh := jax.typeof(leaf).sharding.mesh).size > 1]
        self._meshes = [mesh for mesh in meshes if mesh.are_all_axes_auto]
        self.is_spread = any(not mesh.are_all_axes_manual for mesh in meshes)
        self._starts = [0, *itertools.accumulate(layout.tensors for layout in self.layouts)]
        self._line_starts = [0, *itertools.accumulate(own.tensors * side for own in self.layouts for side in own.sides)]
        # Never empty, since Orbax cannot save an empty array.
        self.count = max(self._starts[-1], 1)
        self.lines = max(self._line_starts[-1], 1)
        self.sample_size = min(_SAMPLE, max((layout.size for layout in self.layouts), default=1))

    def each(self, fact: Callable[[Layout], int]) -> Array:
        """A number for each tensor, from its shape."""
        return jnp.asarray(self.repeat([float(fact(layout)) for layout in self.layouts]), self.dtype)

    def flags(self, fact: Callable[[Layout], bool]) -> Array:
        return self.each(fact) > 0

    def repeat(self, per_leaf: Sequence[object]) -> np.ndarray:
        return np.repeat(np.array(per_leaf), np.diff(self._starts), axis=0)

    def everywhere(self, part: Array) -> Array:
        """Whole on every device. To join parts that are split would pass slivers between all the devices."""
        if not self._meshes:
            return part
        return jax.lax.with_sharding_constraint(part, NamedSharding(self._meshes[0], PartitionSpec()))

    def tensors_of(self, position: int) -> np.ndarray:
        return np.arange(self._starts[position], self._starts[position + 1])

    def lines_of(self, position: int, side: int) -> np.ndarray:
        """A row for each tensor of a leaf. All of a leaf's rows come before its columns."""
        start, end = self._line_starts[2 * position + side :][:2]
        return np.arange(start, end).reshape(self.layouts[position].tensors, -1)

    def split_as_leaves(self, values: Array) -> list[Array]:
        """Each leaf's part of a last axis with an entry for each tensor, ready to broadcast against the leaf."""
        return real_parts(values, [layout.per_tensor for layout in self.layouts], self.leaf_dtypes)

    @property
    def line_lengths(self) -> Array:
        """How many elements each line has."""
        lengths = [side for layout in self.layouts for side in reversed(layout.sides)]
        return jnp.asarray(np.repeat(lengths, np.diff(self._line_starts)), self.dtype)

    def on_lines(self, values: Array) -> Array:
        """Each tensor's value at each of its lines."""
        owners = [np.repeat(self.tensors_of(at), side) for at, own in enumerate(self.layouts) for side in own.sides]
        return xla.take(values, np.concatenate(owners))

    def over_lines(self, values: Array) -> Array:
        """Each tensor's mean of a value for each line, from its shorter side."""
        lines = [self.lines_of(at, int(np.argmin(own.sides))) for at, own in enumerate(self.layouts)]
        most, counts = max(own.shape[1] for own in lines), self.each(lambda layout: min(layout.sides))[:, None]
        starts, padded = np.concatenate([own[:, 0] for own in lines]).astype(np.uint32), jnp.pad(values, (0, most))
        windows = jax.vmap(lambda start: jax.lax.dynamic_slice_in_dim(padded, start, most))(starts)
        return (windows / counts).sum(-1, where=jnp.arange(most, dtype=self.dtype)[None] < counts)


def real_parts(values: Array, shapes: Sequence[tuple[int, ...]], dtypes: Sequence[np.dtype]) -> list[Array]:
    """Each in the precision of its dtype."""
    parts = xla.parts(xla.once(values), shapes)
    return [part.astype(jnp.finfo(dtype).dtype) for part, dtype in zip(parts, dtypes, strict=True)]
