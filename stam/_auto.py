"""`stam_auto`: whitening, momentum and a search for the step size, put together."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from stam import _arguments
from stam._descent import StepSizeState
from stam._evidence import evidence_and_scales
from stam._loss import checked_loss
from stam._momentum import fold_in, gradients_and_momenta, zero_momentum
from stam._precision import in_working_precision, real_dtype, widen
from stam._rate_search import LIGHT_RULE, AutoRule, Clock, RateState, first_rate_state, search_rate
from stam._rules import nesterov_mean
from stam._sampling import blank_sample
from stam._stacking import stacked_axes_per_tensor
from stam._surprise import SurpriseState, limit_surprise
from stam._tensors import AxisName, Tensors
from stam._whitening import B2, LONGEST_SIDE, REFRESH_EVERY, ScaleByWhiteningState, scale_by_whitening, whiten
from stam._whole import on_whole_tensors

_B1, _B1_IN_A_STREAM = 0.8, 0.6


class MomentumState(NamedTuple):
    mu: PyTree
    beta1: Any
    beta1_product: Any


class AutoState(NamedTuple):
    """The state of `stam_auto` within its model of the loss. Its layout is a stored format: see docs/checkpoints.md."""

    whitening: ScaleByWhiteningState
    momentum: MomentumState
    decay: PyTree
    search: RateState
    rate: StepSizeState


def stam_auto(
    learning_rate: optax.ScalarOrSchedule | None = None,
    *,
    total_steps: ArrayLike | None = None,
    weight_decay: optax.ScalarOrSchedule = 0.0,
    mask: Any = None,
    light: bool = False,
    b1: ArrayLike | None = None,
    mu_dtype: Any = None,
    stacked_axes: Any = None,
    axis_name: AxisName = None,
    rule: AutoRule | None = None,
) -> optax.GradientTransformationExtraArgs:
    """An optimizer that needs no tuning. Call `update(grads, state, params, value=loss)`.

    It whitens the gradient (`scale_by_whitening`), averages it (`nesterov_mean`), and steps at a rate that it
    searches for, in proportion to each tensor's size. The truncated model of `model_based` then shortens a step
    that promises far more than usual. The loss may have any scale, sign and offset. docs/stam-auto.md has the rule.

    Args:
        learning_rate: A ceiling on each tensor's rate, as a number or a schedule. Too high a value does no harm.
        total_steps: The length of the run, over which the rate falls linearly to 1/`total_steps` of its size.
            Leave it out for a stream with no end.
        weight_decay: Decoupled decay, a number or a schedule. As in AdamW, it is multiplied by the rate.
        mask: Which leaves decay, as for `stam`.
        light: Keep no bases. The state falls from at most 6× the parameters to between 1× and about 2×.
        b1: The momentum's β₁, in [0, 1): by default 0.8, or 0.6 for a stream.
        mu_dtype: The dtype that the momentum is stored in; by default the parameters'.
        stacked_axes: Axes that index separate tensors, as for `stam`.
        axis_name: Under `shard_map` with split parameters, their `PartitionSpec`s, or a prefix of that tree.
            A name or a tuple of names stands for the spec with those entries.
        rule: Other constants for the search, for ablations.

    Example:
        >>> import jax, jax.numpy as jnp, optax, stam
        >>> optimizer, params = stam.stam_auto(total_steps=300), jnp.zeros(2)
        >>> def step(carry, _):
        ...     params, state = carry
        ...     loss, grads = jax.value_and_grad(lambda x: jnp.sum((x - jnp.array([50.0, -3.0])) ** 2))(params)
        ...     updates, state = optimizer.update(grads, state, params, value=loss)
        ...     return (optax.apply_updates(params, updates), state), loss
        >>> (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), length=300)
        >>> print(params.round(1))
        [50. -3.]
    """
    ceiling = _arguments.ceiling("learning_rate", math.inf if learning_rate is None else learning_rate)
    total_steps = None if total_steps is None else _arguments.period("total_steps", total_steps)
    beta = _arguments.decay("b1", (_B1_IN_A_STREAM if total_steps is None else _B1) if b1 is None else b1)
    longest_side = 0 if _arguments.switch("light", light) else LONGEST_SIDE
    rule = rule or (LIGHT_RULE if light else AutoRule())
    if not isinstance(rule, AutoRule):
        raise TypeError(f"rule must be a stam.AutoRule, got {rule!r}.")
    whitening = scale_by_whitening(longest_side=longest_side, stacked_axes=stacked_axes)
    decay = optax.add_decayed_weights(_arguments.non_negative_or_schedule("weight_decay", weight_decay), mask)

    def init(params: PyTree) -> AutoState:
        stacked, dtype = stacked_axes_per_tensor(stacked_axes, params), real_dtype(params)
        momentum = MomentumState(zero_momentum(params, mu_dtype), jnp.full((), beta, dtype).copy(), jnp.ones((), dtype))
        search = first_rate_state(rule, blank_sample(Tensors(params, stacked).take(params), stacked), dtype)
        rate = StepSizeState(jnp.zeros((), dtype), optax.EmptyState())
        factors: Any = whitening.init(params)
        return AutoState(factors, momentum, decay.init(params), search, rate)

    def update(updates: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, AutoState]:
        stacked = stacked_axes_per_tensor(stacked_axes, state.momentum.mu)
        tensors = Tensors(state.momentum.mu, stacked)
        gradients, momenta = gradients_and_momenta(tensors, updates, state.momentum.mu)
        gradients, momenta = list(map(widen, gradients)), list(map(widen, momenta))
        whitened, whitening_state = whiten(gradients, state.whitening, B2, REFRESH_EVERY, stacked)
        directions, momentum_state = _average(tensors, whitened, state.momentum, beta)

        # A leaf with no gradient is passed over, so it has no weights here either.
        weights = [0 * g if w is None else w for g, w in zip(gradients, tensors.take(params), strict=True)]
        _, old_beta, old_product = state.momentum
        evidence, scales = evidence_and_scales(weights, whitened, momenta, old_beta, old_product, stacked)
        clock = Clock(whitening_state.count.astype(evidence.speed.dtype), total_steps)
        relative, search = search_rate(state.search, evidence, clock, rule)
        limit: Any = ceiling(state.whitening.count) if callable(ceiling) else ceiling
        rates = [jnp.minimum(relative * scale, limit) * clock.decay for scale in scales]

        decayed, decay_state = decay.update(tensors.put(directions, updates), state.decay, params)
        steps: Any = [None if d is None else -rate * d for d, rate in zip(tensors.take(decayed), rates, strict=True)]
        largest = jnp.max(jnp.stack([rate.max() for rate in rates] or [relative]))
        new_state = AutoState(
            whitening_state, momentum_state, decay_state, search, state.rate._replace(step_size=largest)
        )
        return tensors.put(steps, updates), optax.tree.cast_like(new_state, state)

    guarded = limit_surprise(optax.GradientTransformation(init, update), rule.surprise)
    return _checked_and_compiled(in_working_precision(on_whole_tensors(guarded, axis_name, _map_momentum)))


def _average(
    tensors: Tensors, gradients: list[Array], state: MomentumState, b1: Any
) -> tuple[list[Array], MomentumState]:
    """The running product keeps the correction exact when `b1` is injected and changes."""
    beta = jnp.asarray(b1, state.beta1.dtype)
    product, directions, momenta = state.beta1_product * beta, [], []
    for stored, gradient in zip(tensors.take(state.mu), gradients, strict=True):
        dtype = real_dtype(gradient)
        momentum, kept = fold_in(stored, gradient, beta.astype(dtype))
        directions.append(nesterov_mean(momentum, gradient, beta.astype(dtype), product.astype(dtype)))
        momenta.append(kept)
    return directions, MomentumState(tensors.put(momenta, state.mu), beta, product)


def _map_momentum(function: Callable[[PyTree], PyTree], state: PyTree) -> PyTree:
    inner = state.model.inner
    momentum = inner.momentum._replace(mu=function(inner.momentum.mu))
    return state._replace(model=state.model._replace(inner=inner._replace(momentum=momentum)))


def _checked_and_compiled(inner: optax.GradientTransformationExtraArgs) -> optax.GradientTransformationExtraArgs:
    # Compiled as a whole, so that a caller without `jit` pays one dispatch rather than dozens per leaf.
    compiled = eqx.filter_jit(inner.update)

    def update(updates: PyTree, state: PyTree, params: PyTree = None, *, value: Any = None, **_: Any) -> Any:
        if params is None:
            raise ValueError(
                "stam_auto sizes its steps by the weights, so it needs params, got None: "
                "call update(grads, state, params, value=loss)."
            )
        state = _arguments.own_state(state, SurpriseState)
        return compiled(updates, state, params, value=checked_loss(value, state.mean_loss))

    return optax.GradientTransformationExtraArgs(inner.init, update)
