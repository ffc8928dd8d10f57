"""Any optimizer's step, rescaled by a model of the loss. SPS and NGN are that around SGD."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PyTree

from stam._arrays import arguments
from stam._arrays.dtypes import inexact_gradient, narrow, real_dtype, widen
from stam._arrays.leaves import map_gradients, with_gradients
from stam._loss.proposals import Batch, Proposer, any_optimizer, plain_sgd
from stam._rules import loss_models
from stam._rules.loss_models import Level, LossModel
from stam._shared.loss import checked_loss, checked_scalar, count_skipped


class ModelBasedState(NamedTuple):
    """State of `model_based`, `sps` and `ngn`. Its layout is a stored format: see docs/checkpoints.md."""

    inner: PyTree
    """The inner optimizer's state."""
    step_scale: Float[Array, ""]
    """The latest c; 1 at the start."""
    stability_index: Float[Array, ""]
    """The latest δ; 0 at the start."""
    level: Level
    """What stands in for the lower bound, if the loss has gone below it."""
    skipped_steps: Int[Array, ""]
    """How many steps had c = 0."""


def model_based(
    optimizer: optax.GradientTransformation,
    model: LossModel = "truncated",
    lower_bound: ArrayLike = 0.0,
    *,
    axis_name: PyTree = None,
) -> optax.GradientTransformationExtraArgs:
    """Scale the step u of any optimizer by a model of the loss, and record its stability index δ.

    With the loss f, its lower bound C and q = −⟨g, u⟩, the update is c·u::

        linear        c = 1                         δ = q/2
        truncated     c = min(1, (f − C)/q)         δ = c·(1 − c/2)·q
        square_root   c = 1/(1 + q/(2(f − C)))      δ = c·q/2

    The last two stand still if f = C to within rounding, and otherwise take the whole step if q ≤ 0. A loss that is
    not finite gives no step and leaves the state of `optimizer` as it was. `diagnostics` counts the steps with c = 0.

    A loss that is clearly below C shows the bound to be false. C is then replaced by the lowest recent loss, less a
    margin that grows while steps gain and shrinks while they do not. A run that has stood at C for 20 steps, with a
    gradient, tries once whether the loss can go lower.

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
    return _modelled(any_optimizer(optimizer, axis_name), loss_models.checked_model(model), lower_bound)


def _modelled(proposer: Proposer, model: LossModel, lower_bound: ArrayLike) -> optax.GradientTransformationExtraArgs:
    usual_bound = arguments.finite("lower_bound", lower_bound)

    def init(params: PyTree) -> ModelBasedState:
        scale, index, lowest, margin, gap = (jnp.full((), value, real_dtype(params)) for value in (1, 0, 0, 0, 0))
        level = Level(lowest, margin, gap, jnp.zeros((), jnp.int32))
        return ModelBasedState(proposer.init(params), scale, index, level, jnp.zeros((), jnp.int32))

    def update(
        updates: PyTree,
        state: PyTree,
        params: PyTree = None,
        *,
        value: object = None,
        lower_bound: object = None,
        **extra_args: object,
    ) -> tuple[PyTree, ModelBasedState]:
        old, targets = arguments.own_state(state, ModelBasedState), updates if params is None else params
        loss = checked_loss(value, old.step_scale)
        bound = checked_scalar("lower_bound", usual_bound if lower_bound is None else lower_bound, old.step_scale)
        gradients, is_finite = map_gradients(inexact_gradient, updates, targets), jnp.isfinite(loss)
        batch = Batch(gradients, params, jnp.where(is_finite, loss, 0), is_finite, extra_args | {"value": value})
        proposal = proposer.propose(batch, old.inner, old.step_scale)
        scale, index, level = _judged(
            model, batch.loss, is_finite, bound, proposal.decrease, proposal.unit, old._replace(inner=None)
        )
        new = ModelBasedState(proposal.state, scale, index, level, count_skipped(old.skipped_steps, scale == 0))
        return _rescaled(proposal.steps, scale, with_gradients(targets, proposal.steps)), new

    return optax.GradientTransformationExtraArgs(init, update)


@jax.jit(static_argnums=0)
def _judged(
    model: LossModel, loss: Array, is_finite: Array, bound: Array, decrease: Array, unit: Array, old: ModelBasedState
) -> tuple[Array, Array, Level]:
    """c, δ and the next level."""
    is_usable, gap = is_finite & ~jnp.isnan(decrease), loss - bound
    rounding = loss_models.rounding_of_the_loss(bound, unit * decrease)
    moved = loss_models.next_level(old.level, gap, rounding, (old.step_scale < 1) & (decrease > 0))
    level = Level(*(jnp.where(is_usable, new, kept) for new, kept in zip(moved, old.level, strict=True)))
    scale = loss_models.step_scale(model, decrease, loss_models.gap_to(level, rounding) / unit)
    scale = jnp.where(is_usable, scale, 0)
    return scale, jnp.nan_to_num(unit * loss_models.stability_index(model, decrease, scale)), level


@jax.jit
def _rescaled(steps: PyTree, scale: Array, like: PyTree) -> PyTree:
    """A product rather than a choice, so that a NaN gradient shows even in a step that is skipped."""
    wide = map_gradients(widen, steps)
    return map_gradients(lambda step, leaf: narrow(step * scale.astype(step.dtype), leaf), wide, like)


def sps(
    learning_rate: optax.ScalarOrSchedule, lower_bound: ArrayLike = 0.0, *, axis_name: PyTree = None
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
    return _modelled(plain_sgd(learning_rate, axis_name), "truncated", lower_bound)


def ngn(
    learning_rate: optax.ScalarOrSchedule, lower_bound: ArrayLike = 0.0, *, axis_name: PyTree = None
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
    return _modelled(plain_sgd(learning_rate, axis_name), "square_root", lower_bound)
