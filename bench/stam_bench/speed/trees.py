"""The shapes of parameter trees to time, for a given size."""

import itertools
import math
from collections.abc import Callable
from functools import partial

Shapes = list[tuple[int, ...]]
USUAL = ("transformer", "convolutional", "table", "many-leaves")
TABLE_RATIO = 8
"""A matrix with this many times more rows than columns is a table of embeddings."""


def _transformer(size: int) -> Shapes:
    depth = 4
    width = 8 * math.ceil(math.sqrt(size / (12 * depth + 8)) / 8)
    matrices = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    block = [shape for matrix in matrices for shape in (matrix, matrix[1:])] + [(width,)] * 4
    return [(TABLE_RATIO * width, width), *block * depth]


def _convolutional(size: int) -> Shapes:
    base = 4 * math.ceil(math.sqrt(size / (9 * 4 * 85)) / 4)
    return [shape for c in (base, 2 * base, 4 * base, 8 * base) for shape in [(3, 3, c, c), (c,), (c,)] * 4]


def _table(size: int) -> Shapes:
    return [(math.ceil(size / 384), 384)]


def _many_leaves(leaves: int, size: int) -> Shapes:
    layers = math.ceil(leaves / 2)
    side = 2 * math.ceil(math.sqrt(size / layers) / 2)
    return ([(side, side), (side,)] * layers)[:leaves]


def _unlike_leaves(leaves: int, size: int) -> Shapes:
    """No two matrices have the same shape, so no compiled kernel serves twice."""
    layers = math.ceil(leaves / 2)
    sides = [math.ceil(math.sqrt(size / layers) / 2) + 2 * index for index in range(layers + 1)]
    return [shape for pair in itertools.pairwise(sides) for shape in (pair, pair[1:])][:leaves]


def trees(leaves: int) -> dict[str, Callable[[int], Shapes]]:
    return {
        "transformer": _transformer,
        "convolutional": _convolutional,
        "table": _table,
        "many-leaves": partial(_many_leaves, leaves),
        "unlike-leaves": partial(_unlike_leaves, leaves),
    }
