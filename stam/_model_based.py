"""Any optimizer's step, rescaled by a model of the loss. SPS and NGN are that around SGD."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from stam import _arguments
from stam._descent import StepSizeState, scale_by_recorded_rate
from stam._inner_product import weighted_inner_product
from stam._loss import checked_loss, checked_scalar, count_skipped, update_unless_loss_failed
from stam._loss_models import checked_model, stability_index, step_scale
from stam._precision import inexact_gradient, map_gradients, narrow, real_dtype, square_ceiling, widen, with_gradients
from stam._tensors import AxisName


class ModelBasedState(NamedTuple):
    """State of `model_based`, `sps` and `ngn`. Its layout is a stored format: see docs/checkpoints.md."""

    inner: PyTree
    step_scale: Any
    stability_index: Any
    skipped_steps: Any


def model_based(
    optimizer: optax.GradientTransformation,
    model: str = "truncated",
    lower_bound: ArrayLike = 0.0,
    *,
    axis_name: AxisName = None,
) -> optax.GradientTransformationExtraArgs:
    """Scale the step u of any optimizer by a model of the loss, and record its stability index δ.

    With the loss f, its lower bound C and q = −⟨g, u⟩, the update is c·u::

        linear        c = 1                         δ = q/2
        truncated     c = min(1, (f − C)/q)         δ = c·(1 − c/2)·q
        square_root   c = 1/(1 + q/(2(f − C)))      δ = c·q/2

    The last two stand still if f ≤ C, and otherwise take the whole step if q ≤ 0. A loss that is not finite
    gives no step and leaves the state of `optimizer` as it was. `diagnostics` counts the steps with c = 0.

    Call `update(grads, state, params, value=loss)`. A `lower_bound=` there holds for that step alone.

    Args:
        optimizer: Proposes u, learning rate included. Clipping, schedules and parameter groups go inside it.
            The theory covers u = −αPg for a fixed positive definite P; with momentum it is a heuristic.
        model: "linear", which only measures, "truncated" or "square_root".
        lower_bound: C, a number that no batch's loss goes below.
        axis_name: Mapped axes that every leaf is split over or, if the leaves differ, a tree of those with
            `None` at the replicated ones. Needed only where JAX does not track them itself, as under
            `shard_map(check_vma=False)`.

    Example:
        >>> import jax, jax.numpy as jnp, optax, stam
        >>> optimizer = stam.model_based(optax.adamw(10.0))
        >>> params = jnp.array([1.0, -2.0])
        >>> loss, grads = jax.value_and_grad(lambda x: x @ x)(params)
        >>> updates, state = optimizer.update(grads, optimizer.init(params), params, value=loss)
        >>> print(f"{stam.diagnostics(state).step_scale:.3f}")
        0.083
    """
    if isinstance(optimizer, optax.MultiSteps):
        raise TypeError("Put optax.MultiSteps outside: optax.MultiSteps(stam.model_based(optimizer), ...).")
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer must be an Optax optimizer, such as optax.sgd(0.1), got {optimizer!r}.")
    inner = optax.with_extra_args_support(optimizer)
    model, default_bound = checked_model(model), _arguments.finite("lower_bound", lower_bound)

    def init(params: PyTree) -> ModelBasedState:
        dtype = real_dtype(params)
        return ModelBasedState(inner.init(params), jnp.ones((), dtype), jnp.zeros((), dtype), jnp.zeros((), jnp.int32))

    def update(
        updates: PyTree,
        state: PyTree,
        params: PyTree = None,
        *,
        value: Any = None,
        lower_bound: Any = None,
        **extra_args: Any,
    ) -> tuple[PyTree, ModelBasedState]:
        like, targets = state.step_scale, updates if params is None else params
        updates = map_gradients(inexact_gradient, updates, targets)
        loss = checked_loss(value, like)
        bound = checked_scalar("lower_bound", default_bound if lower_bound is None else lower_bound, like)
        finite = jnp.isfinite(loss)
        loss = jnp.where(finite, loss, 0)

        def propose() -> tuple[PyTree, PyTree]:
            return inner.update(updates, state.inner, params, value=value, **extra_args)

        def along_gradient(tree: PyTree, weight: Array) -> Array:
            return weighted_inner_product(updates, tree, weight, like, axis_name)

        if isinstance(state.inner, StepSizeState):  # plain SGD: q = α‖g‖², so u need never be stored
            steps, inner_state = propose()
            unit = _unit(loss * jnp.minimum(inner_state.step_size, 1))  # or α/unit could underflow
            decrease = along_gradient(updates, inner_state.step_size / unit)
            inner_state = optax.tree.where(finite, inner_state, state.inner)
        else:
            unit = _unit(loss)
            steps, inner_state = update_unless_loss_failed(
                propose, state.inner, finite, lambda: jnp.isfinite(along_gradient(updates, 0 * unit))
            )
            decrease = along_gradient(steps, -1 / unit)
        scale = jnp.where(finite & ~jnp.isnan(decrease), step_scale(model, decrease, (loss - bound) / unit), 0)
        index = jnp.nan_to_num(unit * stability_index(model, decrease, scale))

        new_state = ModelBasedState(inner_state, scale, index, count_skipped(state.skipped_steps, scale == 0))
        return _rescaled(steps, scale, with_gradients(targets, steps)), new_state

    return optax.GradientTransformationExtraArgs(init, update)


@jax.jit
def _rescaled(steps: PyTree, scale: Array, like: PyTree) -> PyTree:
    """A product rather than a choice, so that a NaN gradient shows even in a step that is skipped."""
    return map_gradients(lambda step, leaf: narrow(widen(step) * scale.astype(real_dtype(step)), leaf), steps, like)


def _unit(size: Array) -> Array:
    """c depends on q/(f − C) alone. In units of a large loss, q stays finite where ‖g‖² would not."""
    return jax.lax.stop_gradient(jnp.clip(jnp.abs(size), 1, math.sqrt(square_ceiling(size.dtype))))


def _sgd(learning_rate: optax.ScalarOrSchedule) -> optax.GradientTransformation:
    """SGD whose step stays in working precision, where α·g cannot overflow before c has shortened it."""
    rate = scale_by_recorded_rate(_arguments.non_negative_or_schedule("learning_rate", learning_rate))
    return optax.GradientTransformation(
        rate.init, lambda updates, state, params=None: rate.update(map_gradients(widen, updates), state)
    )


def sps(
    learning_rate: optax.ScalarOrSchedule, lower_bound: ArrayLike = 0.0, *, axis_name: AxisName = None
) -> optax.GradientTransformationExtraArgs:
    """The stochastic Polyak step (Loizou et al., 2021): x ← x − min(α, (f − C)/‖g‖²)·g.

    It is `model_based` with the truncated model around SGD; see there for the arguments.

    Example:
        >>> import jax, jax.numpy as jnp, stam
        >>> optimizer = stam.sps(learning_rate=100.0)
        >>> params = jnp.array([1.0, -2.0])
        >>> loss, grads = jax.value_and_grad(lambda x: x @ x)(params)
        >>> updates, state = optimizer.update(grads, optimizer.init(params), params, value=loss)
        >>> print(f"{stam.diagnostics(state).step_size:.2f}")
        0.25
    """
    return model_based(_sgd(learning_rate), "truncated", lower_bound, axis_name=axis_name)


def ngn(
    learning_rate: optax.ScalarOrSchedule, lower_bound: ArrayLike = 0.0, *, axis_name: AxisName = None
) -> optax.GradientTransformationExtraArgs:
    """The non-negative Gauss-Newton step (Orvieto and Xiao, 2024): x ← x − α/(1 + α‖g‖²/(2(f − C)))·g.

    It is `model_based` with the square-root model around SGD; see there for the arguments.

    Example:
        >>> import jax, jax.numpy as jnp, stam
        >>> optimizer = stam.ngn(learning_rate=2.0)
        >>> params = jnp.array([1.0, -2.0])
        >>> loss, grads = jax.value_and_grad(lambda x: x @ x)(params)
        >>> updates, state = optimizer.update(grads, optimizer.init(params), params, value=loss)
        >>> print(f"{stam.diagnostics(state).step_size:.2f}")
        0.40
    """
    return model_based(_sgd(learning_rate), "square_root", lower_bound, axis_name=axis_name)
