"""Timing an optimizer's step."""

import time
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike
from jaxtyping import PyTree


def tree_bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _squared_norm(params: PyTree) -> ArrayLike:
    """A loss for the optimizers that evaluate one."""
    return optax.tree.norm(params, squared=True)


INTERFACES = ("jit", "scan", "vmap", "eager", "sharded")
_SCANNED, _MAPPED = 4, 2


class Stepper:
    """`update` plus `apply_updates`, called as a trainer would, with parameters and state of its own.

    Times and sizes are those of one step of one model, also where a call makes several.
    """

    def __init__(
        self, optimizer: optax.GradientTransformation, params: PyTree, grads: PyTree, interface: str = "jit"
    ) -> None:
        optimizer = optax.with_extra_args_support(optimizer)

        def step(params: PyTree, state: PyTree, grads: PyTree, loss: jax.Array) -> tuple[PyTree, PyTree]:
            updates, state = optimizer.update(grads, state, params, value=loss, grad=grads, value_fn=_squared_norm)
            return optax.apply_updates(params, updates), state

        def scanned(params: PyTree, state: PyTree, grads: PyTree, loss: jax.Array) -> tuple[PyTree, PyTree]:
            def body(carry: PyTree, _: None) -> tuple[PyTree, None]:
                # Tied to the carry, or XLA would take the gradient's statistics out of the loop.
                (params, state), fresh = jax.lax.optimization_barrier((carry, grads))
                return step(params, state, fresh, loss), None

            return jax.lax.scan(body, (params, state), length=_SCANNED)[0]

        state = optimizer.init(jax.device_put(params))
        self.state_bytes, self._repeats = tree_bytes(state), {"scan": _SCANNED, "vmap": _MAPPED}.get(interface, 1)
        arguments = jax.tree.map(partial(_placed, interface), (params, state, grads, np.float32(1)))
        (self.params, self._state), self._inputs = arguments[:2], arguments[2:]
        self.temporary_bytes: int | None = None
        started = time.perf_counter()
        if interface == "eager":
            self._step: Callable[..., PyTree] = step
            self.seconds()
        else:
            program = {"scan": scanned, "vmap": jax.vmap(step)}.get(interface, step)
            layout = jax.tree.map(lambda leaf: leaf.sharding, arguments[:2]) if interface == "sharded" else None
            self._step = jax.jit(program, donate_argnums=(0, 1), out_shardings=layout).lower(*arguments).compile()
            analysis = self._step.memory_analysis()
            self.temporary_bytes = (analysis.temp_size_in_bytes if analysis else 0) // (
                _MAPPED if interface == "vmap" else 1
            )
        self.compile_seconds = time.perf_counter() - started
        self.seconds()

    def seconds(self) -> float:
        """Take a step, and return how long it took."""
        started = time.perf_counter()
        self.params, self._state = jax.block_until_ready(self._step(self.params, self._state, *self._inputs))
        return (time.perf_counter() - started) / self._repeats


def _placed(interface: str, leaf: np.ndarray | jax.Array) -> jax.Array:
    """A copy, since donation needs buffers that nothing else shares."""
    copy = np.stack([leaf] * _MAPPED) if interface == "vmap" else np.array(leaf)
    if interface != "sharded":
        return jax.device_put(copy)
    split = copy.ndim > 1 and copy.shape[-1] % jax.device_count() == 0
    spec = PartitionSpec(*[None] * (copy.ndim - 1), "x") if split else PartitionSpec()
    return jax.device_put(copy, NamedSharding(Mesh(np.array(jax.devices()), ("x",)), spec))
