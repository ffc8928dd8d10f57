"""A stream that isolates one event: the gradient's noise rises, and nothing else changes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from stam_tasks.task import Batch, Seed, Step, Task


class NoiseJump(Task):
    """Linear regression on fresh batches. From `jump_step` on, the targets' noise is `factor` times larger."""

    features: int
    outputs: int
    jump_step: int
    noise: float = 0.5
    factor: float = 10.0
    batch_size: int = 16
    is_stream = True

    def data(self, seed: Seed) -> tuple[Array, Array]:
        teacher_key, stream_key = jax.random.split(jax.random.PRNGKey(seed + 18000))
        return jax.random.normal(teacher_key, (self.features, self.outputs)) / self.features**0.5, stream_key

    def batch(self, data: PyTree, step: Step) -> Batch:
        teacher, stream_key = data
        input_key, noise_key = jax.random.split(jax.random.fold_in(stream_key, step))
        inputs = jax.random.normal(input_key, (self.batch_size, self.features))
        std = self.noise * jnp.where(step >= self.jump_step, self.factor, 1.0)
        return Batch(inputs, inputs @ teacher + std * jax.random.normal(noise_key, (self.batch_size, self.outputs)))
