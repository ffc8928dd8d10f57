"""Which matrices are clipped, and where the guesses at their leading singular vectors lie in one array."""

import itertools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from stam._arrays import xla
from stam._auto.batch import Batch
from stam._auto.batches import Batches
from stam._rules.spectrum import RANK, stirred


class Guesses:
    """The array has a row for each column of each matrix whose sides both have blocks, and are at least RANK long."""

    def __init__(self, pool: Batches) -> None:
        self._pool = pool
        has_blocks = pool.by_leaf([[min(batch.blocks) > 1] * len(batch.members) for batch in pool.batches])
        self._columns = [
            np.tile(np.arange(layout.sides[1] if has and min(layout.sides) >= RANK else 0), (layout.tensors, 1))
            for layout, has in zip(pool.layouts, has_blocks, strict=True)
        ]
        self._starts = [0, *itertools.accumulate(columns.size for columns in self._columns)]
        self._rows = {batch: rows for batch in pool.batches if (rows := self._rows_of(batch)).max() >= 0}

    def first(self) -> Array:
        return jnp.zeros((max(self._starts[-1], 1), RANK), self._pool.sample_dtype)  # Orbax cannot save an empty array

    def applies(self, batch: Batch) -> Array:
        """Whether each of a batch's matrices is clipped, ready to broadcast against them."""
        return jnp.asarray(self._rows[batch][..., :1, None] >= 0)

    def split(self, stored: Array) -> dict[Batch, Array]:
        """For each batch with something to clip. Padding gets any row, since it meets only zeros."""
        if not self._rows:
            return {}
        guesses = xla.once(stirred(stored, np.concatenate(self._columns, axis=None)))
        parts = {batch: xla.take(guesses, np.maximum(rows, 0)) for batch, rows in self._rows.items()}
        return {
            batch: (own if batch.dtype.kind == "c" else own.real).astype(batch.dtype) for batch, own in parts.items()
        }

    def join(self, parts: Sequence[Array]) -> Array:
        """The opposite of `split`."""
        rows, places = np.unique(np.concatenate(list(self._rows.values()), axis=None), return_index=True)
        flat = [self._pool.everywhere(part).reshape(-1, RANK) for part in parts]
        return xla.take(jnp.concatenate(flat, dtype=self._pool.sample_dtype), places[rows >= 0])

    def _rows_of(self, batch: Batch) -> np.ndarray:
        """The row for each column of each matrix, or −1."""
        width, rows = batch.layout.sides[1], []
        for position in batch.positions:
            own = np.arange(*self._starts[position : position + 2]).reshape(self._columns[position].shape)
            rows.append(np.pad(own, [(0, 0), (0, width - own.shape[1])], constant_values=-1))
        return np.concatenate(rows).reshape(*batch.layout.stack, width)
