"""The step u that an inner optimizer proposes, and its first-order decrease q = −⟨g, u⟩."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PyTree

from stam._arrays import arguments
from stam._arrays.arithmetic import square_ceiling
from stam._arrays.dtypes import is_trainable, widen
from stam._arrays.leaves import map_gradients
from stam._loss.inner_product import weighted_inner_product
from stam._shared.rate import StepSizeState, current, first_rate, recorded


class Batch(NamedTuple):
    """What one update is given."""

    gradients: PyTree
    params: PyTree
    loss: Float[Array, ""]
    """0 if it was not finite."""
    is_finite: Bool[Array, ""]
    keywords: dict[str, object]


class Proposal(NamedTuple):
    steps: PyTree
    state: PyTree
    """As it was, if the loss is not finite."""
    decrease: Float[Array, ""]
    """q/unit."""
    unit: Float[Array, ""]
    """A model reads q/(f − C) alone. In units of a large loss, q stays finite where ‖g‖² would not."""


class Proposer(NamedTuple):
    init: Callable[[PyTree], PyTree]
    propose: Callable[[Batch, PyTree, Array], Proposal]
    """From a batch, the inner state, and a scalar that is like the outer state's."""


def plain_sgd(learning_rate: optax.ScalarOrSchedule | int, axis_name: PyTree) -> Proposer:
    """q = α‖g‖², so u is never stored. It stays in working precision, where α·g cannot overflow before it is cut."""
    rates = arguments.non_negative_or_schedule("learning_rate", learning_rate)

    def propose(batch: Batch, state: PyTree, like: Array) -> Proposal:
        old = arguments.own_state(state, StepSizeState)
        new = recorded(old, current("learning_rate", rates, old.schedule))
        unit = _unit(batch.loss * jnp.minimum(new.step_size, 1))  # or α/unit could underflow
        decrease = weighted_inner_product(batch.gradients, batch.gradients, new.step_size / unit, like, axis_name)
        steps = map_gradients(
            lambda leaf: -new.step_size.astype(leaf.dtype) * leaf, map_gradients(widen, batch.gradients)
        )
        return Proposal(steps, optax.tree.where(batch.is_finite, new, old), decrease, unit)

    return Proposer(lambda params: first_rate(rates, params), propose)


def any_optimizer(optimizer: optax.GradientTransformation, axis_name: PyTree) -> Proposer:
    inner = optax.with_extra_args_support(optimizer)

    def propose(batch: Batch, state: PyTree, like: Array) -> Proposal:
        unit, gradients = _unit(batch.loss), batch.gradients
        steps, state = _unless_loss_failed(
            lambda: inner.update(gradients, state, batch.params, **batch.keywords),
            state,
            batch.is_finite,
            lambda: jnp.isfinite(weighted_inner_product(gradients, gradients, 0 * unit, like, axis_name)),
        )
        return Proposal(steps, state, weighted_inner_product(gradients, steps, -1 / unit, like, axis_name), unit)

    return Proposer(inner.init, propose)


def _unit(size: Array) -> Array:
    return jax.lax.stop_gradient(jnp.clip(jnp.abs(size), 1, math.sqrt(square_ceiling(size.dtype))))


def _unless_loss_failed(
    update: Callable[[], tuple[PyTree, PyTree]],
    state: PyTree,
    finite_loss: Array,
    finite_gradients: Callable[[], Array],
) -> tuple[PyTree, PyTree]:
    """`update()`, or zero steps and the old `state` if the loss is not finite though the gradients are.

    Bad gradients always reach the optimizer, which shows or handles them as it would alone.
    """
    if not arguments.is_traced(finite_loss) and finite_loss:
        return update()  # without `jit`, a `cond` would compile at every step

    def run() -> tuple[PyTree, PyTree]:
        steps, new_state = update()
        return jax.tree.map(lambda step: step if is_trainable(step) else widen(step), steps), new_state

    steps, new_state = jax.eval_shape(run)

    def skip() -> tuple[PyTree, PyTree]:
        return optax.tree.zeros_like(steps), optax.tree.cast_like(state, new_state)

    wanted = jax.lax.cond(finite_loss, lambda: finite_loss, lambda: ~finite_gradients())
    # A branch updates the state in place; choosing between old and new would store both.
    return jax.lax.cond(wanted, run, skip)
