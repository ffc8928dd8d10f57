"""How a tensor is seen as a matrix, and which of its sides can afford a basis."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from stam._stacking import Axes

# A basis and its covariance take 2·side² numbers. With the momentum, the state stays under 6× the parameters.
_BUDGET, _SMALL_MODEL_BUDGET = 4.8, 2**20
# Beyond this multiple of its own tensor, a side is worth its time only within the small model's budget.
_DEAR = 8


class Layout(NamedTuple):
    """A leaf as a stack of matrices, with the longer side first.

    The other axes are cut where the two sides come out most alike. That separates a convolution's outputs from
    its inputs, whether they come first or last.
    """

    shape: tuple[int, ...]
    stacked: Axes

    @property
    def stack(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.stacked)

    @property
    def reduced(self) -> Axes:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.stacked)

    @property
    def sides(self) -> tuple[int, int]:
        return max(self._cut), min(self._cut)

    @property
    def size(self) -> int:
        """Of one matrix."""
        return math.prod(self._cut)

    @property
    def _own(self) -> list[int]:
        return [self.shape[axis] for axis in self.reduced]

    @property
    def _cut(self) -> tuple[int, int]:
        own = self._own
        return min(((math.prod(own[:at]), math.prod(own[at:])) for at in range(len(own) + 1)), key=max)

    def to_matrices(self, leaf: Array) -> Array:
        matrices = jnp.transpose(leaf, self.stacked + self.reduced).reshape(*self.stack, *self._cut)
        return matrices if self._cut == self.sides else matrices.mT

    def to_leaf(self, matrices: Array) -> Array:
        moved = (matrices if self._cut == self.sides else matrices.mT).reshape((*self.stack, *self._own))
        return jnp.moveaxis(moved, range(len(self.stacked)), self.stacked)


def sides_with_a_basis(layouts: Sequence[Layout], longest: int) -> list[tuple[bool, ...]]:
    """Sides are granted cheapest first while the budget lasts. Those of one kind all get a basis, or none does."""
    counts: Counter[tuple[int, int]] = Counter()
    for layout in layouts:
        for side in layout.sides:
            counts[side, layout.size] += math.prod(layout.stack) * (1 < side <= longest)
    total = sum(math.prod(layout.shape) for layout in layouts)
    granted, spent = set(), 0
    for side, size in sorted(+counts, key=lambda kind: (kind[0] ** 2 / kind[1], kind)):
        cost = 2 * side**2 * counts[side, size]
        if spent + cost <= max(_BUDGET * total * (2 * side**2 <= _DEAR * size), _SMALL_MODEL_BUDGET):
            granted.add((side, size))
            spent += cost
    return [tuple((side, layout.size) in granted for side in layout.sides) for layout in layouts]
