"""Next-token prediction."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from stam_tasks.task import Batch, Scalar, Seed, Step, Task, key_chain


class Counting(Task):
    """Each token is the last plus one with probability `regularity`, else uniform. Every batch is fresh."""

    vocabulary: int = 64
    length: int = 32
    batch_size: int = 64
    test_size: int = 128
    regularity: float = 0.85
    seed_offset: int = 11000

    def data(self, seed: Seed) -> Array:
        return key_chain(seed + self.seed_offset, 1 + self.steps)  # the first key is the test set's

    def batch(self, data: PyTree, step: Step) -> Batch:
        return self._sequences(data[1 + step], self.batch_size)

    def evaluate(self, model: PyTree, data: PyTree, part: Step) -> dict[str, Scalar]:
        return {"final_loss": self.loss(model, self._sequences(data[0], self.test_size))}

    def _sequences(self, key: Array, count: int) -> Batch:
        jump_key, token_key = jax.random.split(key)
        shape, position = (count, self.length + 1), jnp.arange(self.length + 1)
        jumps = ~jax.random.bernoulli(jump_key, self.regularity, shape)
        last_jump = jax.lax.cummax(jnp.where(jumps, position, 0), axis=1)
        landings = jax.random.randint(token_key, shape, 0, self.vocabulary)
        tokens = (jnp.take_along_axis(landings, last_jump, axis=1) + position - last_jump) % self.vocabulary
        return Batch(tokens[:, :-1], tokens[:, 1:])


class Text(Task):
    """Windows from the first nine tenths of a text; the score is on evenly spaced ones from the rest.

    The model predicts what follows each of a window's last `predicted` tokens, by default all of them.
    """

    tokens: np.ndarray | Array
    length: int
    batch_size: int
    predicted: int | None = None
    test_size: int = 512

    def data(self, seed: Seed) -> Array:
        key = jax.random.PRNGKey(seed + 22000)
        return jax.random.randint(key, (self.steps, self.batch_size), 0, self._boundary - self.length)

    def batch(self, data: PyTree, step: Step) -> Batch:
        return self._windows(data[step])

    def evaluate(self, model: PyTree, data: PyTree, part: Step) -> dict[str, Scalar]:
        starts = np.linspace(self._boundary, len(self.tokens) - self.length - 1, self.test_size, dtype=np.int32)
        parts = jnp.asarray(starts).reshape(self.evaluation_parts, -1)
        return {"final_loss": self.loss(model, self._windows(parts[part]))}

    @property
    def _boundary(self) -> int:
        return len(self.tokens) * 9 // 10

    def _windows(self, starts: Array) -> Batch:
        tokens = jnp.asarray(self.tokens)[starts[:, None] + jnp.arange(self.length + 1)]
        return Batch(tokens[:, :-1], tokens[:, -(self.predicted or self.length) :])
