"""Small leaves are padded with zeros and stacked, so that their work compiles once. No result depends on it."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PyTree

from stam._arrays import xla
from stam._auto.matrices import Layout, Roots

# Stacking copies a leaf. A middling one is worth that only beside its products, and where few kernels serve twice.
_SMALL, _MANY_SHAPES = 2**12, 32
_USUAL_BATCH, _FEWEST_BATCHES = 2**19, 7  # a batch may be larger if it is still a small share of the tree
_WASTE, _FREE, _FREE_SHARE = 1.5, 2**10, 1 / 64  # a batch may hold this multiple of its leaves, plus some for free


class Batch(NamedTuple):
    """Leaves that are worked on as one stacked leaf. A leaf that is alone stays as it is."""

    positions: tuple[int, ...]
    """Among the trainable leaves."""
    members: tuple[Layout, ...]
    layout: Layout
    blocks: tuple[int, ...]
    """The length of a block on each side, or 1 for a side that has none."""
    dtype: np.dtype
    needed: int
    """The elements that the leaves would take apart, in whole blocks."""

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
        return xla.stack_padded(list(map(Layout.to_matrices, self.members, leaves)), self.layout.own, token)

    def unpack(self, packed: Array) -> list[Array]:
        if self.is_lone:
            return [packed]
        parts = _unstacked(packed, [(*member.stack, *member.sides) for member in self.members])
        return list(map(Layout.to_leaf, self.members, parts))

    def pack_roots(self, roots: list[Roots], token: Array) -> Roots:
        if self.is_lone:
            return roots[0]
        left, right = (
            None if length == 1 else xla.stack_padded(jax.tree.leaves(own), (side // length, length, length), token)
            for own, side, length in zip(zip(*roots, strict=True), self.layout.sides, self.blocks, strict=True)
        )
        return left, right

    def unpack_roots(self, packed: Roots, like: list[Roots]) -> list[Roots]:
        if self.is_lone:
            return [packed]
        left, right = (
            own if stack is None else _unstacked(stack, list(map(np.shape, jax.tree.leaves(own))))
            for stack, own in zip(packed, zip(*like, strict=True), strict=True)
        )
        return list(zip(left, right, strict=True))


def alone(position: int, layout: Layout, roots: Roots, dtype: np.dtype) -> Batch:
    blocks = tuple(1 if own is None else own.shape[-1] for own in roots)
    needed = layout.tensors * math.prod(map(_in_whole_blocks, layout.sides, blocks))
    return Batch((position,), (layout,), layout, blocks, dtype, needed)


def batched(leaves: Sequence[Batch]) -> list[Batch]:
    """From the largest leaf down, each joins the first batch that it suits."""
    total = sum(leaf.needed for leaf in leaves)
    largest, free = max(_USUAL_BATCH, total // _FEWEST_BATCHES), max(_FREE, int(_FREE_SHARE * total))
    limit = largest // 2 if len({leaf.layout.shape for leaf in leaves}) > _MANY_SHAPES else _SMALL
    large, batches = [], []
    for leaf in sorted(leaves, key=lambda leaf: -leaf.needed):
        if leaf.needed > (limit if max(leaf.blocks) > 1 else _SMALL):
            large.append(leaf)
            continue
        suited = ((at, joined) for at, batch in enumerate(batches) if (joined := _joined(batch, leaf, largest, free)))
        at, joined = next(suited, (len(batches), leaf))
        batches[at : at + 1] = [joined]
    return sorted(large + batches, key=lambda batch: batch.positions)


def _joined(first: Batch, second: Batch, largest: int, free: int) -> Batch | None:
    blocks = tuple(map(max, first.blocks, second.blocks))
    # Padding may lengthen a side's only block, but it must not move the cuts between blocks.
    keeps_blocks = all(
        own == common or 1 < own == side
        for batch in (first, second)
        for side, own, common in zip(batch.layout.sides, batch.blocks, blocks, strict=True)
    )
    sides = map(_in_whole_blocks, map(max, first.layout.sides, second.layout.sides), blocks)
    layout, needed = Layout((first.layout.tensors + second.layout.tensors, *sides), (0,)), first.needed + second.needed
    fits = math.prod(layout.shape) <= min(largest, _WASTE * needed + free)
    if not (keeps_blocks and fits and first.dtype == second.dtype):
        return None
    return Batch(
        first.positions + second.positions, first.members + second.members, layout, blocks, first.dtype, needed
    )


def _in_whole_blocks(side: int, length: int) -> int:
    return math.ceil(side / length) * length


def _unstacked(stack: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    rank = stack.ndim - 1
    ends = list(itertools.accumulate(math.prod(shape[:-rank]) for shape in shapes))
    return [
        jax.lax.slice(stack, (start, *[0] * rank), (end, *shape[-rank:])).reshape(shape)
        for start, end, shape in zip([0, *ends], ends, shapes, strict=False)
    ]
