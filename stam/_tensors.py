"""Per-tensor statistics: how they are gathered from a tree, stored, and handed back to its leaves.

The scalars of all ordinary tensors share one vector. Their algebra then compiles once rather than once
per leaf, and no tool mistakes them for parameters that it should shard. A stacked leaf has an array of
its own, shaped and sharded like its stacked axes.

Work on a single leaf is jitted here and in the optimizers, so that leaves of one shape are traced once.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from stam._precision import is_trainable, real_dtype, square_ceiling, widen_apart
from stam._stacking import Axes, axis_names_per_tensor

# The shared vector alone or, if leaves are stacked, `{"pooled": vector, "<tensor's position>": array}`.
PerTensor = Any
# `None`, a mapped axis's name or a tuple of names; or a tree of those, like the parameters.
AxisName = Any
Term = Callable[..., Array]
_POOLED = "pooled"


def _blocks(statistic: PerTensor) -> dict[str, Array]:
    blocks = statistic if isinstance(statistic, dict) else {_POOLED: statistic}
    return {name: jax.tree.leaves(block)[0] for name, block in blocks.items()}  # Flax NNX boxes its arrays


def _from_blocks(blocks: dict[str, Array]) -> PerTensor:
    return blocks if len(blocks) > 1 else blocks[_POOLED]


def varying_axes(array: Any) -> frozenset[Hashable]:
    return jax.typeof(array).manual_axis_type.varying


def named_axes(axis_name: AxisName) -> frozenset[Hashable]:
    return frozenset(jax.tree.leaves(axis_name))


@jax.jit
def _opaque_zero() -> Array:
    """A barrier alone would not hide it: XLA may drop that before it fuses. It keeps a branch."""
    return jax.lax.cond(jax.lax.optimization_barrier(True), lambda: np.uint32(0), lambda: np.uint32(1))


@jax.jit
def _entry(vector: Array, slots: Array, zero: Array) -> Array:
    """`vector[slots[0]]`, by an index that XLA cannot fold in, so that leaves of one shape share a compiled kernel.

    `slots` has a second, different entry only because XLA would fold a scalar or a repeated one.
    """
    slot = jax.lax.dynamic_index_in_dim(slots, zero, keepdims=False)
    return jax.lax.dynamic_index_in_dim(vector, slot, axis=-1, keepdims=False)


def _split(statistic: PerTensor, count: int) -> list[Array]:
    blocks, zero = _blocks(statistic), _opaque_zero()
    pooled = (_entry(blocks[_POOLED], np.array([slot, count], np.uint32), zero) for slot in range(count))
    return [blocks[str(position)] if str(position) in blocks else next(pooled) for position in range(count)]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _sums(terms: tuple[Term, ...], axes: Axes, *leaves: Array) -> list[Array]:
    copies = zip(*(widen_apart(leaf, len(terms)) for leaf in leaves), strict=True)
    return [jnp.sum(term(*own), axes) for term, own in zip(terms, copies, strict=True)]


def map_statistics(function: Callable[..., tuple[Array, ...]], *statistics: PerTensor) -> tuple[PerTensor, ...]:
    """Apply scalar algebra with several results to every tensor at once."""
    blocks = [_blocks(statistic) for statistic in statistics]
    results = [function(*(block[name] for block in blocks)) for name in blocks[0]]
    return tuple(_from_blocks(dict(zip(blocks[0], values, strict=True))) for values in zip(*results, strict=True))


def as_tree(statistic: PerTensor, like: PyTree) -> PyTree:
    """A statistic in the structure of `like`, with `None` at the leaves that are passed over."""
    values = iter(_split(statistic, sum(map(is_trainable, jax.tree.leaves(like)))))
    return jax.tree.map(lambda leaf: next(values) if is_trainable(leaf) else None, like)


class Tensors:
    """The trainable leaves of a tree, as a flat list, and the statistics that belong to them."""

    def __init__(self, tree: PyTree, stacked: tuple[Axes, ...], axis_name: AxisName = None) -> None:
        leaves, self._structure = jax.tree.flatten(tree, is_leaf=lambda leaf: leaf is None)
        self._positions = [position for position, leaf in enumerate(leaves) if is_trainable(leaf)]
        self._leaves = [leaves[position] for position in self._positions]
        self._stacked = stacked
        self._reduced = [
            tuple(axis for axis in range(np.ndim(leaf)) if axis not in axes)
            for leaf, axes in zip(self._leaves, stacked, strict=True)
        ]
        self._sizes = [
            math.prod(np.shape(leaf)[axis] for axis in axes)
            for leaf, axes in zip(self._leaves, self._reduced, strict=True)
        ]
        # A pooled tensor that lacks one of the pool's axes is the same along it, so averaging is harmless.
        self._axis_names = self._gather(axis_names_per_tensor(axis_name, tree), list)

    def take(self, tree: PyTree) -> list[Any]:
        """What a tree of the same structure holds at the trainable leaves."""
        leaves = self._structure.flatten_up_to(tree)
        return [leaves[position] for position in self._positions]

    def put(self, values: Sequence[Array], tree: PyTree) -> PyTree:
        """`tree` with `values` at the trainable leaves, in those leaves' dtypes. A `None` stays `None`."""
        leaves = self._structure.flatten_up_to(tree)
        for position, value in zip(self._positions, values, strict=True):
            if leaves[position] is not None:
                # A complex `mu_dtype` makes a real leaf's momentum complex too, with no imaginary part.
                value = value if jnp.iscomplexobj(leaves[position]) else value.real
                leaves[position] = value.astype(leaves[position].dtype)
        return self._structure.unflatten(leaves)

    def full(self, value: Any, dtype: np.dtype) -> PerTensor:
        """A statistic that is `value` for every tensor."""
        blocks = {_POOLED: jnp.full(self._pooled_length(), value, dtype)}
        for position, leaf in enumerate(self._leaves):
            if not self._stacked[position]:
                continue
            if varying_axes(leaf):
                raise ValueError(
                    "With stacked_axes, call init outside shard_map: inside, it cannot tell whether "
                    "the devices hold different layers or parts of the same ones."
                )
            blocks[str(position)] = jnp.full_like(jnp.sum(leaf, self._reduced[position]), value, dtype)
        return _from_blocks(blocks)

    def means(self, terms: tuple[Term, ...], *operands: list[Array], like: Sequence[PerTensor]) -> list[PerTensor]:
        """The mean of each term over each whole tensor, across devices too, to be folded into a statistic of `like`."""
        sums = [_sums(terms, axes, *leaves) for axes, *leaves in zip(self._reduced, *operands, strict=True)]
        return [self._mean([own[index] for own in sums], statistic) for index, statistic in enumerate(like)]

    def mean_square_ceiling(self, like: PerTensor) -> PerTensor:
        """The largest mean square that each tensor can sum without overflow."""
        stored = square_ceiling(real_dtype(like))
        ceilings = [
            min(square_ceiling(real_dtype(leaf)), stored) / size
            for leaf, size in zip(self._leaves, self._sizes, strict=True)
        ]
        return _from_blocks(self._constant(ceilings, like))

    def spread(self, statistic: PerTensor) -> list[Array]:
        """Each tensor's share of a statistic, ready to broadcast against it."""
        values = _split(statistic, len(self._leaves))
        return [
            (jnp.expand_dims(value, reduced) if stacked else value).astype(real_dtype(leaf))
            for value, leaf, stacked, reduced in zip(values, self._leaves, self._stacked, self._reduced, strict=True)
        ]

    def _mean(self, sums: list[Array], like: PerTensor) -> PerTensor:
        stored = _blocks(like)
        blocks = self._gather(sums, lambda pooled: jnp.stack(pooled) if pooled else jnp.zeros(1))
        if jax.tree.map(jnp.shape, blocks) != jax.tree.map(jnp.shape, stored):
            raise ValueError(
                f"The state holds statistics of shapes {jax.tree.map(jnp.shape, stored)}, but these "
                f"gradients need {jax.tree.map(jnp.shape, blocks)}. Use the stacked_axes that made the state "
                "and, under shard_map, split a stacked leaf's statistics as its stacked axes are split."
            )
        sizes = self._constant(self._sizes, like)
        return _from_blocks(
            {
                name: self._across_devices(block.astype(stored[name].dtype) / sizes[name], stored[name], name)
                for name, block in blocks.items()
            }
        )

    def _pooled_length(self) -> int:
        return max(self._stacked.count(()), 1)  # never empty, since Orbax cannot save an empty array

    def _gather(self, values: Sequence[Any], pool: Callable[[list[Any]], Any]) -> dict[str, Any]:
        pooled = pool([value for value, axes in zip(values, self._stacked, strict=True) if not axes])
        return {_POOLED: pooled} | {str(i): value for i, value in enumerate(values) if self._stacked[i]}

    def _constant(self, values: Sequence[int | float], like: PerTensor) -> dict[str, Array]:
        blocks = self._gather([float(value) for value in values], lambda pooled: np.array(pooled or [1.0]))
        return {name: jnp.asarray(block, real_dtype(like)) for name, block in blocks.items()}

    def _across_devices(self, local: Array, stored: Array, name: str) -> Array:
        named = named_axes(self._axis_names[name])
        # Where the stored statistic differs between devices too, each device has tensors of its own.
        axes = (varying_axes(local) | named) - varying_axes(stored)
        if name == _POOLED:
            axes |= named
        if not axes:
            return local
        # Shards are equal in size, so the mean of their means is exact.
        return jax.lax.pmean(local, tuple(sorted(axes, key=str)))
