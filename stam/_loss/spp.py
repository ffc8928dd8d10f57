"""SPP: the stochastic proximal point method, whose model of the loss is the loss itself."""

import inspect
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PyTree

from stam._arrays import arguments
from stam._arrays.dtypes import real_dtype
from stam._loss.proximal import ProximalStep, proximal_step
from stam._loss.unknowns import Unknowns, Vector
from stam._shared.loss import checked_loss, checked_scalar, count_skipped
from stam._shared.rate import StepSizeState, current, first_rate, recorded


class SppState(NamedTuple):
    """State of `spp`. Its layout is a stored format: see docs/checkpoints.md."""

    rate: StepSizeState
    """The latest α, and a schedule's count."""
    stability_index: Float[Array, ""]
    """The latest δ; 0 at the start."""
    solver_residual: Float[Array, ""]
    """The latest solve's residual; 0 at the start."""
    skipped_steps: Int[Array, ""]
    """How many updates gave no step."""


def spp(
    learning_rate: optax.ScalarOrSchedule, *, tolerance: ArrayLike | None = None, max_steps: ArrayLike = 100
) -> optax.GradientTransformationExtraArgs:
    """Stochastic proximal point (Asi and Duchi, 2019): x ← argmin f(y) + ‖y − x‖²/(2α), solved by L-BFGS.

    Call `update(grads, state, params, value=loss, value_fn=loss_fn)`, where `loss_fn(params)` is the loss on
    the current batch. As in Optax's line searches, it also gets the other keyword arguments that it names.
    It is called with parameters in float32 or wider. Elements whose gradient is `None`, or was set to zero,
    are held fixed.

    The step never leads to a worse point than x: if the solver finds no better one, or the loss is not
    finite, there is no step. `diagnostics` counts those, and reports the solver's residual.

    Args:
        learning_rate: α, a number or a schedule.
        tolerance: The relative error of the step at which the solver stops; by default 2e-5 in float32 and
            4e-11 in float64. It also stops once rounding halts its progress.
        max_steps: The most L-BFGS iterations in one update.

    Example:
        >>> import jax, jax.numpy as jnp, stam
        >>> optimizer = stam.spp(learning_rate=2.0)
        >>> params, loss_fn = jnp.array([1.0, -2.0]), lambda x: x @ x
        >>> loss, grads = jax.value_and_grad(loss_fn)(params)
        >>> updates, _ = optimizer.update(grads, optimizer.init(params), params, value=loss, value_fn=loss_fn)
        >>> print((params + updates).round(3))
        [ 0.2 -0.4]
    """
    rates = arguments.non_negative_or_schedule("learning_rate", learning_rate)
    tolerance = None if tolerance is None else arguments.non_negative("tolerance", tolerance)
    most_steps = arguments.period("max_steps", max_steps)

    def init(params: PyTree) -> SppState:
        dtype = real_dtype(params)
        return SppState(first_rate(rates, params), jnp.zeros((), dtype), jnp.zeros((), dtype), jnp.zeros((), jnp.int32))

    def update(
        updates: PyTree,
        state: PyTree,
        params: PyTree = None,
        *,
        value: object = None,
        value_fn: Callable[..., object] | None = None,
        **extra_args: object,
    ) -> tuple[PyTree, SppState]:
        old = arguments.own_state(state, SppState)
        like = old.stability_index
        finite = jnp.isfinite(checked_loss(value, like))
        if params is None or not callable(value_fn):
            raise TypeError(
                "spp evaluates the loss at other points: call update(grads, state, params, value=loss, "
                "value_fn=loss_fn), where loss_fn(params) is the loss on this batch."
            )
        unknowns, loss_fn = Unknowns(updates, params, like), _with_keywords(value_fn, extra_args)

        def loss_at(point: PyTree) -> Array:
            return checked_scalar("value_fn's result", loss_fn(point), like)

        def loss_after(step: Vector) -> Array:
            return loss_at(unknowns.moved_params(step))

        rate = recorded(old.rate, current("learning_rate", rates, old.rate.schedule))
        accuracy = jnp.asarray(jnp.finfo(like.dtype).eps ** (2 / 3) if tolerance is None else tolerance, like.dtype)
        if origin := unknowns.zeros():
            with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):  # for Optax's L-BFGS
                unknowns.freeze_where_hidden(updates, loss_at)
                solved = proximal_step(loss_after, origin, rate.step_size, accuracy, jnp.asarray(most_steps, jnp.int32))
        else:
            solved = ProximalStep([], jnp.zeros_like(like), jnp.zeros_like(like), jnp.array(False))

        # The solver takes its own gradients; the caller's are consulted so that a NaN in them shows.
        pairs = zip(unknowns.gradients(updates), unknowns.own_steps(solved.step), strict=True)
        steps = [jnp.where(jnp.isfinite(gradient), jnp.where(finite, step, 0), jnp.nan) for gradient, step in pairs]
        return unknowns.as_updates(steps, updates, params), SppState(
            cast(StepSizeState, optax.tree.where(finite, rate, old.rate)),
            jnp.where(finite, solved.stability_index, 0),
            jnp.where(finite, solved.residual, 1),
            count_skipped(old.skipped_steps, solved.failed | ~finite),
        )

    return optax.GradientTransformationExtraArgs(init, update)


def _with_keywords(value_fn: Callable[..., object], keywords: dict[str, object]) -> Callable[[PyTree], object]:
    names = inspect.signature(value_fn).parameters if keywords else ()
    return lambda params: value_fn(params, **{name: keywords[name] for name in keywords if name in names})
