"""Which rows each step trains on."""

import abc

import equinox as eqx
import jax
from jaxtyping import Array, Int

from stam_tasks.task import Seed, key_chain


class Sampler(eqx.Module):
    size: int
    seed_offset: int = 0

    @abc.abstractmethod
    def __call__(self, seed: Seed, rows: int, steps: int) -> Int[Array, "steps size"]: ...


class Uniform(Sampler):
    """Independent draws with replacement, as in the paper."""

    def __call__(self, seed: Seed, rows: int, steps: int) -> Int[Array, "steps size"]:
        keys = key_chain(seed + self.seed_offset, steps)
        return jax.vmap(lambda key: jax.random.randint(key, (self.size,), 0, rows))(keys)


class Epochs(Sampler):
    """Shuffled passes over the data, each without its last partial batch."""

    def __call__(self, seed: Seed, rows: int, steps: int) -> Int[Array, "steps size"]:
        per_epoch = rows // self.size
        keys = key_chain(seed + self.seed_offset, -(-steps // per_epoch))
        orders = jax.vmap(lambda key: jax.random.permutation(key, rows))(keys)
        return orders[:, : per_epoch * self.size].reshape(-1, self.size)[:steps]


def sampler_for(size: int, rows: int, steps: int) -> Sampler:
    """Epochs, unless a run sees so few of the rows that shuffling them all would be most of its cost."""
    return Uniform(size) if rows > 4 * size * steps else Epochs(min(size, rows))
