"""The shapes of parameter trees to time, for a given size."""

import itertools
import math
from collections.abc import Callable
from functools import partial

import numpy as np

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


def _random_leaves(leaves: int, size: int) -> Shapes:
    """Matrices, kernels and vectors, whose sides differ thirtyfold. Each size draws another tree."""
    random = np.random.default_rng(size)
    kinds = random.choice(["matrix", "kernel", "vector"], leaves, p=[0.45, 0.15, 0.4])
    sides = 30 ** random.random((leaves, 2))
    sides *= math.sqrt(size / sides.prod(1).sum() / 0.6)

    def shape(kind: str, rows: int, columns: int) -> tuple[int, ...]:
        kernel = 3, 3, math.ceil(rows / 3), math.ceil(columns / 3)
        return {"matrix": (rows, columns), "kernel": kernel, "vector": (rows,)}[kind]

    return [shape(kind, *map(math.ceil, own)) for kind, own in zip(kinds, sides, strict=True)]


def trees(leaves: int) -> dict[str, Callable[[int], Shapes]]:
    return {
        "transformer": _transformer,
        "convolutional": _convolutional,
        "table": _table,
        "many-leaves": partial(_many_leaves, leaves),
        "unlike-leaves": partial(_unlike_leaves, leaves),
        "random-leaves": partial(_random_leaves, leaves),
    }
