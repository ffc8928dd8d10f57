"""From a direction to a step: AdamW's decoupled decay and learning rate."""

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import PyTree

from stam import _arguments
from stam._precision import real_dtype, rounded_once, with_gradients
from stam._stacking import resolved


class StepSizeState(NamedTuple):
    step_size: Any
    """The rate of the latest update; before any, of the first."""
    schedule: Any
    """The state of `optax.scale_by_learning_rate`."""


def descend(
    make_direction: eqx.Partial,
    learning_rate: optax.ScalarOrSchedule,
    weight_decay: optax.ScalarOrSchedule,
    mask: Any,
) -> optax.GradientTransformationExtraArgs:
    """θ ← θ − α·(direction + weight_decay·θ), with a state of three parts like `optax.adamw`'s.

    The whole update is one compiled program, so a caller without `jit` makes one pass over memory too. The
    direction comes as a recipe, so that the program outlives an optimizer that is rebuilt with a new rate, or by
    `optax.inject_hyperparams`.
    """
    learning_rate = _arguments.non_negative_or_schedule("learning_rate", learning_rate)
    weight_decay = _arguments.non_negative_or_schedule("weight_decay", weight_decay)
    decays = not _arguments.is_zero(weight_decay)
    arrays, rest = eqx.partition(make_direction, eqx.is_array)
    rest = jax.tree.map(lambda option: option if isinstance(option, Hashable) else functools.partial(option), rest)

    def update(updates: PyTree, state: PyTree, params: PyTree = None, **_: Any) -> tuple[PyTree, PyTree]:
        _check_state(state)
        if decays and params is None:
            raise ValueError(
                f"weight_decay={weight_decay} needs params, got None: "
                "call update(grads, state, params), or set weight_decay=0."
            )
        # The user's functions run out here, where a caller without `jit` may branch on values.
        rate = _now("learning_rate", learning_rate, getattr(state[2], "schedule", ()))
        decay = _now("weight_decay", weight_decay, state[1]) if decays else None
        # A module that serves as a mask may hold functions beside its flags.
        flags = jax.tree.map(lambda flag: flag if callable(flag) else bool(flag), resolved(mask, updates))
        leaves, structure = jax.tree.flatten((rest, flags))
        recipe = _Recipe(structure, tuple(leaves), callable(learning_rate), callable(weight_decay))
        params = None if params is None else with_gradients(params, updates)
        return _update(recipe, arrays, rate, decay, updates, state, params)

    init = _chain(make_direction(), learning_rate, weight_decay, mask).init
    return optax.GradientTransformationExtraArgs(init, update)


class _Recipe(NamedTuple):
    """What shapes the program: the direction's maker without its arrays, and the mask, flattened to be hashed."""

    structure: Any
    leaves: tuple[Any, ...]
    scheduled_rate: bool
    scheduled_decay: bool


@functools.partial(jax.jit, static_argnums=0)
def _update(
    recipe: _Recipe, arrays: PyTree, rate: Any, decay: Any, updates: PyTree, state: PyTree, params: PyTree
) -> tuple[PyTree, PyTree]:
    rest, mask = recipe.structure.unflatten(recipe.leaves)
    decay = 0.0 if decay is None else decay  # a constant zero, which Optax skips
    chain = _chain(
        eqx.combine(arrays, rest)(),
        (lambda _: rate) if recipe.scheduled_rate else rate,
        (lambda _: decay) if recipe.scheduled_decay else decay,
        mask,
    )
    return rounded_once(chain).update(updates, state, params)


def _chain(direction: optax.GradientTransformation, rate: Any, decay: Any, mask: Any) -> optax.GradientTransformation:
    return optax.chain(direction, optax.add_decayed_weights(decay, mask), scale_by_recorded_rate(rate))


def _now(name: str, value: optax.ScalarOrSchedule, state: PyTree) -> Any:
    """The value of a number or a schedule. A schedule's state holds its count and nothing else."""
    if not callable(value):
        return value
    if not (counts := jax.tree.leaves(state)):
        raise TypeError(f"{name} is a schedule, but state has no count: use the state from this optimizer's init.")
    return value(counts[0])


def _check_state(state: PyTree) -> None:
    if not isinstance(state, tuple | list) or len(state) != 3:
        raise TypeError("state must be the three parts from this optimizer's init: call update(grads, state, params).")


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
