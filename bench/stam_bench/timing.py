"""Timing a jitted, donated optimizer step."""

import time
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import PyTree


def tree_bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _squared_norm(params: PyTree) -> Any:
    """A loss for the optimizers that evaluate one."""
    return optax.tree.norm(params, squared=True)


class Stepper:
    """`update` plus `apply_updates`, compiled as a trainer would, with parameters and state of its own."""

    def __init__(self, optimizer: optax.GradientTransformation, params: PyTree, grads: PyTree) -> None:
        optimizer = optax.with_extra_args_support(optimizer)

        def step(params: PyTree, state: PyTree, grads: PyTree, loss: Any) -> tuple[PyTree, PyTree]:
            updates, state = optimizer.update(grads, state, params, value=loss, value_fn=_squared_norm)
            return optax.apply_updates(params, updates), state

        # Copies, since donation needs buffers that nothing else shares.
        self.params, self._state = jax.tree.map(
            lambda leaf: jax.device_put(np.array(leaf)), (params, optimizer.init(params))
        )
        self._inputs = grads, jax.device_put(np.float32(1))
        self.state_bytes = tree_bytes(self._state)
        started = time.perf_counter()
        self._step = jax.jit(step, donate_argnums=(0, 1)).lower(self.params, self._state, *self._inputs).compile()
        self.compile_seconds = time.perf_counter() - started
        memory: Any = self._step.memory_analysis()
        self.temporary_bytes: int = memory.temp_size_in_bytes

    def seconds(self) -> float:
        """Take one step, and return how long it took."""
        started = time.perf_counter()
        self.params, self._state = jax.block_until_ready(self._step(self.params, self._state, *self._inputs))
        return time.perf_counter() - started
