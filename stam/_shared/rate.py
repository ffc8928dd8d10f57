"""A learning rate that may be a schedule, and is recorded for `diagnostics`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PyTree

from stam._arrays.arguments import Number
from stam._arrays.dtypes import real_dtype


class StepSizeState(NamedTuple):
    """The learning rate's part of a state. Its layout is a stored format: see docs/checkpoints.md."""

    step_size: Float[Array, ""]
    """The rate of the latest update; before any, of the first."""
    schedule: optax.EmptyState | optax.ScaleByScheduleState
    """A schedule's count."""


def first_rate(learning_rate: Number | optax.Schedule, params: PyTree) -> StepSizeState:
    schedule = optax.ScaleByScheduleState(jnp.zeros((), jnp.int32)) if callable(learning_rate) else optax.EmptyState()
    # A copy, or a donated state would take the caller's own array with it.
    return StepSizeState(jnp.array(current("learning_rate", learning_rate, schedule), real_dtype(params)), schedule)


def current(name: str, value: Number | optax.Schedule, state: PyTree) -> ArrayLike:
    """The value of a number or a schedule, given a state that holds its count and nothing else."""
    if not callable(value):
        return value
    if not (counts := jax.tree.leaves(state)):
        raise TypeError(f"{name} is a schedule, but state has no count: use the state from this optimizer's init.")
    return value(counts[0])


def counted(state: PyTree) -> PyTree:
    """A schedule's state, one step on."""
    return jax.tree.map(optax.safe_increment, state)


def recorded(state: StepSizeState, rate: ArrayLike) -> StepSizeState:
    return StepSizeState(jnp.asarray(rate, state.step_size.dtype), counted(state.schedule))
