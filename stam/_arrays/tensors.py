"""The per-tensor statistics of STAM and STAMLite: how they are gathered, stored, and handed back to the leaves.

The scalars of all ordinary tensors share one vector. Their algebra then compiles once rather than once
per leaf, and no tool mistakes them for parameters that it should shard. A stacked leaf has an array of
its own, shaped and sharded like its stacked axes.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Inexact, PyTree

from stam._arrays import xla
from stam._arrays.arithmetic import square_ceiling
from stam._arrays.devices import Names, in_order, varying_axes
from stam._arrays.dtypes import real_dtype
from stam._arrays.leaves import Leaves
from stam._arrays.stacking import Axes, Stacking

PerTensor = Inexact[Array, "*batch tensors"] | dict[str, Inexact[Array, "..."]]
"""The shared vector alone or, if leaves are stacked, `{"pooled": vector, "<leaf's position>": array}`."""
_POOLED = "pooled"


def _blocks(statistic: PerTensor) -> dict[str, Array]:
    return statistic if isinstance(statistic, dict) else {_POOLED: statistic}


def _from_blocks(blocks: dict[str, Array]) -> PerTensor:
    return blocks if len(blocks) > 1 else blocks[_POOLED]


def per_leaf(statistic: PerTensor, count: int) -> list[Array]:
    """The share of each of `count` leaves: a scalar, or an array like its stacked axes."""
    blocks = _blocks(statistic)
    pooled = iter(xla.parts(blocks[_POOLED], [()] * (count - len(blocks) + 1)))
    return [blocks[str(position)] if str(position) in blocks else next(pooled) for position in range(count)]


def map_statistics(function: Callable[..., tuple[Array, ...]], *statistics: PerTensor) -> tuple[PerTensor, ...]:
    """Apply scalar algebra with several results to every tensor at once."""
    blocks = [_blocks(statistic) for statistic in statistics]
    results = [function(*(block[name] for block in blocks)) for name in blocks[0]]
    return tuple(_from_blocks(dict(zip(blocks[0], values, strict=True))) for values in zip(*results, strict=True))


class Tensors(Leaves):
    """The trainable leaves of a tree, and the statistics that belong to them."""

    def __init__(self, tree: PyTree, stacked: Sequence[Axes], split_over: Sequence[Names] = ()) -> None:
        super().__init__(tree)
        self._stackings = [Stacking(np.shape(leaf), axes) for leaf, axes in zip(self.arrays, stacked, strict=True)]
        # A pooled tensor that lacks one of the pool's axes is the same along it, so averaging is harmless.
        self._split_over = self._gather(split_over or [Names()] * len(stacked), lambda names: Names().union(*names))

    def full(self, value: ArrayLike, dtype: np.dtype) -> PerTensor:
        """A statistic that is `value` for every tensor."""
        # Never empty, since Orbax cannot save an empty array.
        blocks = {_POOLED: jnp.full(max(sum(not own.stacked for own in self._stackings), 1), value, dtype)}
        for position, (leaf, stacking) in enumerate(zip(self.arrays, self._stackings, strict=True)):
            if not stacking.stacked:
                continue
            if varying_axes(leaf):
                raise ValueError(
                    "With stacked_axes, call init outside shard_map: inside, it cannot tell whether "
                    "the devices hold different layers or parts of the same ones."
                )
            blocks[str(position)] = jnp.full_like(jnp.sum(leaf, stacking.reduced), value, dtype)
        return _from_blocks(blocks)

    def means(
        self, terms: tuple[Callable[..., Array], ...], *operands: list[Array], like: Sequence[PerTensor]
    ) -> list[PerTensor]:
        """The mean of each term over each whole tensor, across devices too, to be folded into a statistic of `like`."""
        sums = [xla.sums(terms, own.reduced, *leaves) for own, *leaves in zip(self._stackings, *operands, strict=True)]
        return [self._mean([own[index] for own in sums], statistic) for index, statistic in enumerate(like)]

    def mean_square_ceiling(self, like: PerTensor) -> PerTensor:
        """The largest mean square that each tensor can sum without overflow."""
        stored = square_ceiling(real_dtype(like))
        ceilings = [
            min(square_ceiling(real_dtype(leaf)), stored) / stacking.size
            for leaf, stacking in zip(self.arrays, self._stackings, strict=True)
        ]
        return _from_blocks(self._constant(ceilings, like))

    def spread(self, statistic: PerTensor) -> list[Array]:
        """Each tensor's share of a statistic, ready to broadcast against it."""
        values = per_leaf(statistic, len(self.arrays))
        return [
            (jnp.expand_dims(value, stacking.reduced) if stacking.stacked else value).astype(real_dtype(leaf))
            for value, leaf, stacking in zip(values, self.arrays, self._stackings, strict=True)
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
        sizes = self._constant([stacking.size for stacking in self._stackings], like)
        return _from_blocks(
            {
                name: self._across_devices(block.astype(stored[name].dtype) / sizes[name], stored[name], name)
                for name, block in blocks.items()
            }
        )

    def _gather[Part](self, values: Sequence[Part], pool: Callable[[list[Part]], Part]) -> dict[str, Part]:
        pairs = list(enumerate(zip(values, self._stackings, strict=True)))
        pooled = pool([value for _, (value, own) in pairs if not own.stacked])
        return {_POOLED: pooled} | {str(position): value for position, (value, own) in pairs if own.stacked}

    def _constant(self, values: Sequence[int | float], like: PerTensor) -> dict[str, Array]:
        blocks = self._gather([np.array(value, float) for value in values], lambda pooled: np.array(pooled or [1.0]))
        return {name: jnp.asarray(block, real_dtype(like)) for name, block in blocks.items()}

    def _across_devices(self, local: Array, stored: Array, name: str) -> Array:
        named = self._split_over[name]
        # Where the stored statistic differs between devices too, each device has tensors of its own.
        axes = (varying_axes(local) | named) - varying_axes(stored)
        if name == _POOLED:
            axes |= named
        # Shards are equal in size, so the mean of their means is exact.
        return jax.lax.pmean(local, in_order(axes)) if axes else local
