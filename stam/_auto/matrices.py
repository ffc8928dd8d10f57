"""How a leaf is seen as a stack of matrices, and how their sides are cut into blocks."""

import functools
import math

import jax.numpy as jnp
from jaxtyping import Array

from stam._arrays.stacking import Stacking

# A side's blocks may hold this multiple of their matrix or, if that is more, this many numbers.
_SHARE, _ALLOWANCE = 3, 1024
_SMALLEST_BLOCK = 8
# A side this long, and this many times the other, lists unrelated things such as words. Blocks of them are no use.
_TABLE_ROWS, _TABLE_RATIO = 4096, 8
_WIDEST_WINDOW = 16

Roots = tuple[Array | None, Array | None]
"""The roots of a leaf's blocks, of shape (*stack, blocks, length, length): those of its rows, and of its columns."""


class Layout(Stacking):
    """A leaf as a stack of matrices. A vector is one column, and a kernel is cut between its inputs and outputs."""

    __slots__ = ()

    @property
    def is_matrix(self) -> bool:
        return len(self.own) > 1 and self.size > 1

    @property
    def sides(self) -> tuple[int, int]:
        return _sides(self)

    @property
    def per_tensor(self) -> tuple[int, ...]:
        """The shape of a number for each tensor, ready to broadcast against the leaf."""
        return tuple(size if axis in self.stacked else 1 for axis, size in enumerate(self.shape))

    def blocks(self, longest: int) -> tuple[int, int]:
        """The length of a block on each side, or 1 for a side that has none."""
        rows, columns = self.sides
        return _block(rows, columns, longest), _block(columns, rows, longest)

    def to_matrices(self, leaf: Array) -> Array:
        return jnp.transpose(leaf, self.stacked + self.reduced).reshape(*self.stack, *self.sides)

    def to_leaf(self, matrices: Array) -> Array:
        return jnp.moveaxis(matrices.reshape((*self.stack, *self.own)), range(len(self.stacked)), self.stacked)


@functools.lru_cache(maxsize=4096)
def _sides(layout: Layout) -> tuple[int, int]:
    own, size = layout.own, layout.size
    if len(own) < 2:
        return size, 1
    # The window is at one end, beside the inputs, and the outputs are at the other.
    window_is_first = _unlike_a_window(own[:-2]) <= _unlike_a_window(own[2:])
    rows = size // own[-1] if window_is_first else own[0]
    return rows, size // rows


def _unlike_a_window(sizes: tuple[int, ...]) -> tuple[bool, int]:
    """Windows are usually square, and smaller than the channels."""
    return len(set(sizes)) > 1 or max(sizes, default=0) > _WIDEST_WINDOW, math.prod(sizes)


def _block(side: int, other: int, longest: int) -> int:
    most = min(longest, max(_SHARE * other, _ALLOWANCE // side))
    if side <= most:
        return side
    if most < min(_SMALLEST_BLOCK, max(longest, 2)) or side > max(_TABLE_ROWS, _TABLE_RATIO * other):
        return 1
    # Few lengths occur, so that leaves of unlike shapes can be stacked.
    return min(side, longest, 2 ** round(math.log2(most)))
