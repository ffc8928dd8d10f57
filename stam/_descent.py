"""From a direction to a step: AdamW's decoupled decay and learning rate."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import PyTree

from stam import _arguments
from stam._precision import in_working_precision, real_dtype


class StepSizeState(NamedTuple):
    step_size: Any
    """The rate of the latest update; before any, of the first."""
    schedule: Any
    """The state of `optax.scale_by_learning_rate`."""


def descend(
    direction: optax.GradientTransformation,
    learning_rate: optax.ScalarOrSchedule,
    weight_decay: optax.ScalarOrSchedule,
    mask: Any,
) -> optax.GradientTransformationExtraArgs:
    """θ ← θ − α·(direction + weight_decay·θ), with a state of three parts like `optax.adamw`'s."""
    rate = scale_by_recorded_rate(_arguments.non_negative_or_schedule("learning_rate", learning_rate))
    decay = add_decay(_arguments.non_negative_or_schedule("weight_decay", weight_decay), mask)
    return in_working_precision(optax.chain(direction, decay, rate))


def add_decay(weight_decay: optax.ScalarOrSchedule, mask: Any) -> optax.GradientTransformation:
    decay = optax.add_decayed_weights(weight_decay, mask)

    def update(updates: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        if params is not None:
            return decay.update(updates, state, params)
        if _arguments.is_zero(weight_decay):
            return updates, state
        raise ValueError(
            f"weight_decay={weight_decay} needs params, got None: "
            "call update(grads, state, params), or set weight_decay=0."
        )

    return optax.GradientTransformation(decay.init, update)


def scale_by_recorded_rate(learning_rate: optax.ScalarOrSchedule) -> optax.GradientTransformation:
    scale = optax.scale_by_learning_rate(learning_rate)

    def rate_at(schedule: PyTree, dtype: Any) -> Any:
        return jnp.asarray(learning_rate(schedule.count) if callable(learning_rate) else learning_rate, dtype)

    def init(params: PyTree) -> StepSizeState:
        schedule = scale.init(params)
        # A copy, or a donated state would take the caller's own array with it.
        return StepSizeState(rate_at(schedule, real_dtype(params)).copy(), schedule)

    def update(updates: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, StepSizeState]:
        updates, schedule = scale.update(updates, state.schedule, params)
        return updates, StepSizeState(rate_at(state.schedule, state.step_size.dtype), schedule)

    return optax.GradientTransformation(init, update)
