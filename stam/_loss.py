"""The loss as `update` receives it, and the steps that it rules out."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from stam._precision import is_trainable, widen
from stam._tensors import varying_axes


def checked_loss(value: Any, like: Array) -> Array:
    """The `value=` argument of `update`, in the dtype of the state's scalar `like`."""
    if value is None:
        raise TypeError(
            "This optimizer reads the loss: call update(grads, state, params, value=loss), "
            "where loss, grads = jax.value_and_grad(loss_fn)(params)."
        )
    return checked_scalar("value", value, like)


def checked_scalar(name: str, value: Any, like: Array) -> Array:
    """A real scalar that describes the whole batch, and so is the same wherever the state is."""
    if not isinstance(value, int | float | np.number | np.ndarray | jax.Array) or jnp.iscomplexobj(value):
        raise TypeError(f"{name} must be a real scalar, got {value!r}.")
    if np.ndim(value):
        raise ValueError(
            f"{name} must be a scalar, got shape {np.shape(value)}: "
            "pass the mean over the batch that the gradients come from."
        )
    value = jnp.asarray(value, like.dtype)
    if axes := varying_axes(value) - varying_axes(like):
        raise ValueError(
            f"{name} differs between devices along {sorted(axes, key=str)}, but they share one optimizer: "
            "pass the whole batch's, from jax.lax.pmean or jax.lax.psum."
        )
    return value


def count_skipped(count: Array, skipped: Array) -> Array:
    return jnp.where(skipped, optax.safe_increment(count), count)


def update_unless_loss_failed(
    update: Callable[[], tuple[PyTree, PyTree]],
    state: PyTree,
    finite_loss: Array,
    finite_gradients: Callable[[], Array],
) -> tuple[PyTree, PyTree]:
    """`update()`, or zero steps and the old `state` if the loss is not finite though the gradients are.

    Bad gradients always reach the optimizer, which shows or handles them as it would alone.
    """
    if not isinstance(finite_loss, jax.core.Tracer) and finite_loss:  # pyright: ignore[reportAttributeAccessIssue]
        return update()  # without `jit`, a `cond` would compile at every step

    def run() -> tuple[PyTree, PyTree]:
        steps, new_state = update()
        return jax.tree.map(lambda step: step if is_trainable(step) else widen(step), steps), new_state

    steps, new_state = jax.eval_shape(run)

    def skip() -> tuple[PyTree, PyTree]:
        return optax.tree.zeros_like(steps), optax.tree.cast_like(state, new_state)

    wanted = jax.lax.cond(finite_loss, lambda: finite_loss, lambda: ~finite_gradients())
    # A branch lets XLA update the state in place; choosing between old and new would store both.
    return jax.lax.cond(wanted, run, skip)
