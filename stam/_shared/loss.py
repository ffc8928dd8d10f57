"""The loss as `update` receives it, and the count of the steps that it rules out."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from stam._arrays.devices import varying_axes


def checked_loss(value: object, like: Array) -> Array:
    """The `value=` argument of `update`, in the dtype of the state's scalar `like`."""
    if value is None:
        raise TypeError(
            "This optimizer reads the loss, and none reached it: call update(grads, state, params, value=loss), "
            "where loss, grads = jax.value_and_grad(loss_fn)(params). If you did, a wrapper has dropped it. "
            "optax.chain passes no keywords to an optax.MultiSteps inside it, so put MultiSteps outermost: "
            "optax.MultiSteps(optax.chain(clip, optimizer), k). optax.lookahead passes none at all."
        )
    return checked_scalar("value", value, like)


def checked_scalar(name: str, value: object, like: Array) -> Array:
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
