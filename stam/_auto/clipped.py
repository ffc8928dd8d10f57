"""Which matrices are clipped, and the way between their batches and arrays that hold them all."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from stam._arrays import xla
from stam._auto.batch import Batch
from stam._auto.batches import Batches
from stam._rules.spectrum import RANK, stirred


class ClippedMatrices:
    """Those whose sides both have blocks, and are at least RANK long. The state has a guess for each of their columns.

    Lists here have an entry for each batch that holds one. *Stacks* have one for each matrix of those batches.
    """

    def __init__(self, pool: Batches) -> None:
        self.pool = pool
        has_blocks = pool.by_leaf([[min(batch.blocks) > 1] * len(batch.members) for batch in pool.batches])
        self._columns = [
            np.tile(np.arange(layout.sides[1] if has and min(layout.sides) >= RANK else 0), (layout.tensors, 1))
            for layout, has in zip(pool.layouts, has_blocks, strict=True)
        ]
        self._starts = [0, *itertools.accumulate(columns.size for columns in self._columns)]
        self._rows = {batch: rows for batch in pool.batches if (rows := self._rows_of(batch)).max() >= 0}

    def first_guesses(self) -> Array:
        return jnp.zeros((max(self._starts[-1], 1), RANK), self.pool.sample_dtype)  # Orbax cannot save an empty array

    def includes(self, position: int) -> bool:
        return self._columns[position].size > 0

    def guesses(self, stored: Array) -> dict[Batch, Array]:
        """Padding gets any row, since it meets only zeros."""
        if not self._rows:
            return {}
        guesses = xla.once(stirred(stored, np.concatenate(self._columns, axis=None)))
        return {batch: _as_in(batch, xla.take(guesses, np.maximum(rows, 0))) for batch, rows in self._rows.items()}

    def joined_guesses(self, parts: Sequence[Array]) -> Array:
        rows, places = np.unique(np.concatenate(list(self._rows.values()), axis=None), return_index=True)
        flat = [self.pool.everywhere(part).reshape(-1, RANK) for part in parts]
        return xla.take(jnp.concatenate(flat, dtype=self.pool.sample_dtype), places[rows >= 0])

    @property
    def applies(self) -> np.ndarray:
        """A stack that says which are clipped: the others only share a batch with them."""
        return np.concatenate([rows[..., 0] >= 0 for rows in self._rows.values()], axis=None)[:, None, None]

    def of_tensors(self, values: Array) -> Array:
        """A stack, from a value for each tensor of the pool."""
        return xla.take(values, self._tensors)[:, None, None]

    def on_tensors(self, values: Array) -> Array:
        """The opposite, with zero for the other tensors."""
        return jnp.zeros_like(values, shape=self.pool.count).at[self._tensors].set(values, unique_indices=True)

    def join(self, parts: Sequence[PyTree]) -> PyTree:
        """Stacks of small matrices."""

        def stack(*arrays: Array) -> Array:
            flat = [self.pool.everywhere(own).reshape(-1, *own.shape[-2:]) for own in arrays]
            is_complex = any(map(jnp.iscomplexobj, arrays))
            return jnp.concatenate(flat, dtype=self.pool.sample_dtype if is_complex else self.pool.dtype)

        return jax.tree.map(stack, *parts)

    def split(self, stacks: PyTree) -> list[PyTree]:
        """The opposite of `join`, for matrices of RANK×RANK."""
        leaves, structure = jax.tree.flatten(stacks)
        shapes = [(*batch.layout.stack, RANK, RANK) for batch in self._rows]
        parts = zip(self._rows, *(xla.parts(leaf.ravel(), shapes) for leaf in leaves), strict=True)
        return [structure.unflatten(_as_in(batch, own) for own in arrays) for batch, *arrays in parts]

    @property
    def _tensors(self) -> np.ndarray:
        return np.concatenate([self.pool.tensors_of(position) for batch in self._rows for position in batch.positions])

    def _rows_of(self, batch: Batch) -> np.ndarray:
        """The row for each column of each matrix, or −1."""
        width, rows = batch.layout.sides[1], []
        for position in batch.positions:
            own = np.arange(*self._starts[position : position + 2]).reshape(self._columns[position].shape)
            rows.append(np.pad(own, [(0, 0), (0, width - own.shape[1])], constant_values=-1))
        return np.concatenate(rows).reshape(*batch.layout.stack, width)


def _as_in(batch: Batch, array: Array) -> Array:
    """A tree may mix real leaves with complex ones."""
    return (array if batch.dtype.kind == "c" else array.real).astype(batch.dtype)
