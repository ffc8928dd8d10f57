"""The truncated model without a known lower bound: it assumes one a few usual steps below the loss."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import PyTree

from stam._loss import checked_loss
from stam._model_based import model_based
from stam._precision import real_dtype, square_ceiling
from stam._rules import moving_average, warm_decay

_DECAY = 0.9


class SurpriseState(NamedTuple):
    """Its layout is a stored format: see docs/checkpoints.md."""

    model: PyTree
    count: Any
    mean_loss: Any
    mean_decrease: Any


def limit_surprise(optimizer: optax.GradientTransformation, surprise: Any) -> optax.GradientTransformationExtraArgs:
    """Shorten a step that promises more than `surprise` times the usual decrease, plus the loss's rise over its mean.

    Only differences of the loss are used, so its sign and offset do not matter, and no value of it stalls training.
    """
    truncated: Any = model_based(optimizer)

    def init(params: PyTree) -> SurpriseState:
        dtype = real_dtype(params)
        return SurpriseState(
            truncated.init(params), jnp.zeros((), jnp.int32), jnp.zeros((), dtype), jnp.zeros((), dtype)
        )

    def update(updates: PyTree, state: PyTree, params: PyTree = None, *, value: Any = None, **_: Any) -> Any:
        loss = jax.lax.stop_gradient(checked_loss(value, state.mean_loss))
        finite, endless = jnp.isfinite(loss), square_ceiling(loss.dtype)
        rise = jnp.where(finite, jnp.clip(loss - state.mean_loss, 0, endless) * (state.count > 0), jnp.nan)
        room = jnp.where(state.mean_decrease > 0, jnp.minimum(surprise * state.mean_decrease, endless), endless)
        steps, model = truncated.update(updates, state.model, params, value=rise, lower_bound=-room)

        scale, count = model.step_scale, optax.safe_increment(state.count)
        decrease = jax.lax.stop_gradient(jnp.abs(model.stability_index) / (scale * (1 - scale / 2)))
        decay = warm_decay(_DECAY, count)
        means = (
            count,
            moving_average(state.mean_loss, loss, decay),
            # One spike must not raise the limit for the steps that follow it.
            moving_average(state.mean_decrease, jnp.fmin(decrease, 10 * jnp.minimum(room, endless / 10)), decay),
        )
        return steps, SurpriseState(model, *optax.tree.where(finite, optax.tree.cast_like(means, state[1:]), state[1:]))

    return optax.GradientTransformationExtraArgs(init, update)
