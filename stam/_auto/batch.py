"""Small leaves are padded with zeros and stacked, so that their work compiles once. No result depends on it."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from stam._arrays import xla
from stam._auto.matrices import Layout, Roots

# Stacking copies a leaf. A middling one is worth that only beside its products, and where few kernels serve twice.
_SMALL, _MANY_SHAPES = 2**12, 32
_LARGEST_BATCH = 2**30  # its places are 32-bit integers
_USUAL_BATCH, _FEWEST_BATCHES = 2**19, 7  # a batch may be larger if it is still a small share of the tree
# The padding that it is worth to compile one batch fewer: a share of the tree in each round, or so many elements.
_WORTH, _FREE = (1 / 256, 1 / 64, 1 / 16), 2**10


class Batch(NamedTuple):
    """Leaves that are worked on as one stacked leaf. A leaf that is alone stays as it is."""

    positions: tuple[int, ...]
    """Among the trainable leaves."""
    members: tuple[Layout, ...]
    layout: Layout
    blocks: tuple[int, ...]
    """The length of a block on each side, or 1 for a side that has none."""
    dtype: np.dtype
    size: int
    """The elements that are worked on, in whole blocks."""

    @property
    def is_lone(self) -> bool:
        return len(self.members) == 1

    @property
    def sides(self) -> np.ndarray:
        """Of each matrix, before its padding."""
        return np.broadcast_to(self.each(lambda member: member.sides), (*self.layout.stack, 2)).astype(np.float32)

    def each(self, fact: Callable[[Layout], object]) -> np.ndarray:
        """A fact about each tensor, before its padding. A lone leaf gives it once for all of its tensors."""
        facts = np.array(list(map(fact, self.members)))
        return facts[0] if self.is_lone else np.repeat(facts, [member.tensors for member in self.members], axis=0)

    def own(self, leaves: Sequence[PyTree]) -> list[PyTree]:
        """The members' entries, from a list with one for every trainable leaf."""
        return [leaves[position] for position in self.positions]

    def pack(self, leaves: list[Array], token: Array) -> Array:
        """The members as one leaf of `layout`."""
        if self.is_lone:
            return leaves[0]
        shapes = tuple((*member.stack, *member.sides) for member in self.members)
        return xla.stack_padded(self._flat(leaves, token), shapes, self.layout.own)

    def matrices(self, leaves: Sequence[Array], token: Array) -> Array:
        """The members' matrices, from a list of all the leaves."""
        return self.layout.to_matrices(self.pack(self.own(leaves), token))

    def elements(self, leaves: list[Array], rows: np.ndarray, columns: np.ndarray) -> Array:
        """Of each matrix, at places that `each` has given."""
        if self.is_lone:
            return xla.gather(self.layout.to_matrices(leaves[0]), rows, columns)
        sizes, widths = self.each(lambda member: (member.size, member.sides[1])).T
        row_starts = (np.cumsum(sizes) - sizes + widths * rows.T).T.astype(np.int32)
        return xla.take(self._flat(leaves, jnp.zeros(())), jnp.add(row_starts, columns))

    def _flat(self, leaves: list[Array], token: Array) -> Array:
        return xla.flat_copy(
            list(map(Layout.to_matrices, self.members, leaves, strict=True)), self.layout.sides[1], token
        )

    def unpack(self, packed: Array, replaced: list[Array] | None) -> list[Array]:
        """The members, in the place of any that they replace. That is one kernel for a leaf, whatever it holds."""
        if self.is_lone:
            return [packed]
        parts = _unstacked(packed, [(*member.stack, *member.sides) for member in self.members])
        leaves = list(map(Layout.to_leaf, self.members, parts, strict=True))
        return leaves if replaced is None else list(map(xla.stored_over, leaves, replaced, strict=True))

    def factors(self, left: Array, right: Array) -> list[tuple[Array, Array]]:
        """Each member's part of two stacks whose product is like the batch's matrices."""
        if self.is_lone:
            return [(left, right)]
        lefts = _unstacked(left, [(*member.stack, member.sides[0], left.shape[-1]) for member in self.members])
        rights = _unstacked(right, [(*member.stack, right.shape[-2], member.sides[1]) for member in self.members])
        return list(zip(lefts, rights, strict=True))

    def pack_roots(self, roots: list[Roots], token: Array) -> Roots:
        if self.is_lone:
            return roots[0]
        lefts, rights = map(jax.tree.leaves, zip(*roots, strict=True))
        if not lefts + rights:
            return None, None
        flat, offsets = xla.flat_copy(lefts + rights, max(self.blocks), token), (0, sum(own.size for own in lefts))
        left, right = (
            xla.stack_padded(flat, tuple(map(np.shape, own)), (side // length, length, length), offset) if own else None
            for own, side, length, offset in zip((lefts, rights), self.layout.sides, self.blocks, offsets, strict=True)
        )
        return left, right

    def unpack_roots(self, packed: Roots, like: list[Roots], room: Mapping[int, int]) -> list[Roots]:
        """`room` has, for each length, the most blocks that a side of any batch has."""
        if self.is_lone:
            return [packed]
        left, right = (
            own if stack is None else _unstacked_roots(stack, list(map(np.shape, own)), room[stack.shape[-1]])
            for stack, own in zip(packed, zip(*like, strict=True), strict=True)
        )
        return list(zip(left, right, strict=True))


def alone(position: int, layout: Layout, roots: Roots, dtype: np.dtype) -> Batch:
    blocks = tuple(1 if own is None else own.shape[-1] for own in roots)
    size = layout.tensors * math.prod(map(_in_whole_blocks, layout.sides, blocks, strict=True))
    return Batch((position,), (layout,), layout, blocks, dtype, size)


def batched(leaves: Sequence[Batch]) -> list[Batch]:
    """Leaves that are much alike are joined first, and then batches that are less so."""
    total = sum(leaf.size for leaf in leaves)
    largest = min(max(_USUAL_BATCH, total // _FEWEST_BATCHES), _LARGEST_BATCH)
    limit = largest // 2 if len({leaf.layout.shape for leaf in leaves}) > _MANY_SHAPES else _SMALL
    large, batches = [], []
    for leaf in leaves:
        (large if leaf.size > (limit if max(leaf.blocks) > 1 else _SMALL) else batches).append(leaf)
    for share in _WORTH:
        batches = _joined_where_cheap(batches, largest, max(_FREE, int(share * total)))
    return sorted(large + batches, key=lambda batch: batch.positions)


def _joined_where_cheap(parts: list[Batch], largest: int, most_padding: int) -> list[Batch]:
    """From the largest part down, each joins the batch with which it needs the least padding."""
    batches: list[Batch] = []
    for part in sorted(parts, key=lambda part: -part.size):
        offers = (
            (joined.size - batch.size - part.size, at, joined)
            for at, batch in enumerate(batches)
            if (joined := _joined(batch, part)) and joined.size <= min(largest, batch.size + part.size + most_padding)
        )
        _, at, joined = min(offers, default=(0, len(batches), part))
        batches[at : at + 1] = [joined]
    return batches


def _joined(first: Batch, second: Batch) -> Batch | None:
    blocks = tuple(map(max, first.blocks, second.blocks, strict=True))
    # Padding may lengthen a side's only block, but it must not move the cuts between blocks.
    keeps_blocks = all(
        own == common or 1 < own == side
        for batch in (first, second)
        for side, own, common in zip(batch.layout.sides, batch.blocks, blocks, strict=True)
    )
    if not keeps_blocks or first.dtype != second.dtype:
        return None
    sides = map(_in_whole_blocks, map(max, first.layout.sides, second.layout.sides, strict=True), blocks, strict=True)
    layout = Layout((first.layout.tensors + second.layout.tensors, *sides), (0,))
    positions, members = first.positions + second.positions, first.members + second.members
    return Batch(positions, members, layout, blocks, first.dtype, math.prod(layout.shape))


def _in_whole_blocks(side: int, length: int) -> int:
    return math.ceil(side / length) * length


def _unstacked_roots(stack: Array, shapes: Sequence[tuple[int, ...]], room: int) -> list[Array]:
    """They are cut from an array of one shape in all batches, so that roots of one shape share a kernel."""
    tensors, count, length, _ = stack.shape
    blocks = xla.once(jnp.pad(stack.reshape(-1, length, length), [(0, room - tensors * count), (0, 0), (0, 0)]))
    ends = np.cumsum([math.prod(shape[:-3]) for shape in shapes])
    places = np.split(np.arange(tensors * count, dtype=np.int32).reshape(tensors, count), ends[:-1])
    return [_blocks_at(blocks, own[:, : shape[-3]], shape) for own, shape in zip(places, shapes, strict=True)]


@jax.jit(static_argnums=2)
@xla.inlining
def _blocks_at(blocks: Array, places: Array | np.ndarray, shape: tuple[int, ...]) -> Array:
    return xla.take(blocks, places)[..., : shape[-1], : shape[-1]].reshape(shape)


def _unstacked(stack: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    ends = list(itertools.accumulate(math.prod(shape[:-2]) for shape in shapes))
    return [
        jax.lax.slice(stack, (start, 0, 0), (end, *shape[-2:])).reshape(shape)
        for start, end, shape in zip([0, *ends], ends, shapes, strict=False)
    ]
