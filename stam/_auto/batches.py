"""A pool whose leaves are worked on in batches, and the way between a batch's statistics and the pool's."""

import functools
import itertools
import math
from collections.abc import Callable, Container, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from stam._arrays import xla
from stam._arrays.stacking import Axes
from stam._auto.batch import Batch, alone, batched
from stam._auto.matrices import Layout
from stam._auto.pool import Pool, real_parts

_GOLDEN = (math.sqrt(5) - 1) / 2


class Batches(Pool):
    """Lists here have an entry for each batch, unless they are called `leaves`."""

    def __init__(self, tree: PyTree, stacked: Sequence[Axes], roots: PyTree) -> None:
        super().__init__(tree, stacked)
        leaves = list(map(alone, itertools.count(), self.layouts, roots, self.leaf_dtypes))
        # To stack leaves that are split would pass them between devices.
        self.batches = leaves if self.is_spread else batched(leaves)

    def in_turn[Result](self, work: Callable[[Batch, Array], Result], copying: Container[Batch] = ()) -> list[Result]:
        """`work(batch, token)` for each batch. The token holds it back until earlier copies are freed, to save memory.

        Batches of several leaves make copies, and so do those in `copying`.
        """
        token, results = xla.token_of([]), []
        for batch in self.batches:
            results.append(work(batch, token))
            if not batch.is_lone or batch in copying:
                token = xla.token_of([jax.tree.leaves(results[-1])[0].ravel()[0]])
        return results

    def by_leaf[Result](self, parts: Sequence[Sequence[Result]]) -> list[Result]:
        """From a list of each batch's members to a list of all the leaves."""
        positions = [position for batch in self.batches for position in batch.positions]
        flat = [own for part in parts for own in part]
        return [flat[at] for at in np.argsort(positions)]

    def join(self, parts: Sequence[Array]) -> Array:
        """An array with an entry for each tensor."""
        return self._in_order(jnp.concatenate([self.everywhere(part).ravel() for part in parts], dtype=self.dtype))

    def split(self, values: Array) -> list[Array]:
        """The opposite of `join`, with each part ready to broadcast against its matrices."""
        shapes = [(*batch.layout.stack, 1, 1) for batch in self.batches]
        return real_parts(_taken(values, self._tensors), shapes, [batch.dtype for batch in self.batches])

    def join_lines(self, parts: Sequence[tuple[Array, Array]]) -> Array:
        """An array with an entry for each line, from each batch's rows and columns."""
        joined = jnp.concatenate([self.everywhere(own).ravel() for part in parts for own in part], dtype=self.dtype)
        return _taken(joined, np.unique(self._lines, return_index=True)[1])

    def split_lines(self, values: Array) -> list[tuple[Array, Array]]:
        """The opposite of `join_lines`, with each part ready to broadcast against its matrices."""
        layouts = [batch.layout for batch in self.batches]
        shapes = [(*own.stack, *sides) for own in layouts for sides in ((own.sides[0], 1), (1, own.sides[1]))]
        dtypes = [batch.dtype for batch in self.batches for _ in range(2)]
        parts = real_parts(_taken(self.everywhere(values), self._lines), shapes, dtypes)
        return list(zip(parts[::2], parts[1::2], strict=True))

    def sample(self, leaves: Sequence[Array]) -> Array:
        """A row for each tensor, with the same elements of it every time. Small tensors repeat theirs."""
        parts = []
        for batch in self.batches:
            places = batch.each(lambda layout: _sampled_places(layout, self.sample_size)).astype(np.int32)
            part = batch.elements(batch.own(leaves), places[..., 0, :], places[..., 1, :])
            parts.append(self.everywhere(part.reshape(-1, self.sample_size)))
        return jax.lax.stop_gradient(self._in_order(jnp.concatenate(parts, dtype=self.sample_dtype)))

    @functools.cached_property
    def room(self) -> dict[int, int]:
        """For each length, the most blocks that a side of any batch of several leaves has."""
        counts = [
            (length, batch.layout.tensors * side // length)
            for batch in self.batches
            for side, length in zip(batch.layout.sides, batch.blocks, strict=True)
            if not batch.is_lone
        ]
        return dict(sorted(counts))  # the last of each length is the largest

    @functools.cached_property
    def _tensors(self) -> np.ndarray:
        """The pool's number of each tensor, in the order of the batches."""
        return np.concatenate([self.tensors_of(position) for batch in self.batches for position in batch.positions])

    @functools.cached_property
    def _lines(self) -> np.ndarray:
        """The same for each line. One that is padding repeats its tensor's last."""
        return np.concatenate(
            [
                np.pad(lines, [(0, 0), (0, length - lines.shape[1])], mode="edge").ravel()
                for batch in self.batches
                for side, length in enumerate(batch.layout.sides)
                for lines in (self.lines_of(position, side) for position in batch.positions)
            ]
        )

    def _in_order(self, values: Array) -> Array:
        return _taken(values, np.argsort(self._tensors))


def _taken(values: Array, places: np.ndarray) -> Array:
    return values if np.array_equal(places, np.arange(len(values))) else xla.take(values, places)


def _sampled_places(layout: Layout, length: int) -> tuple[np.ndarray, ...]:
    """One from each stretch, at offsets that never repeat, so that no row or column is favoured."""
    index = np.arange(length)
    offsets = index * _GOLDEN % 1 if layout.size > length else 0
    return np.unravel_index(((index + offsets) * (layout.size / length)).astype(np.int64), layout.sides)
