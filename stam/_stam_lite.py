"""STAMLite: one buffer, and one step size and one β₁ per tensor."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import PyTree

from stam import _arguments
from stam._descent import descend
from stam._momentum import advance_momentum, gradients_and_momenta, zero_momentum
from stam._precision import (
    map_gradients,
    real_dtype,
    root,
    rounded_once,
    saturate,
    squared_magnitude,
    widen,
    working_dtype,
)
from stam._rules.momentum import adaptive_beta, moment_proxy, moving_average
from stam._stacking import Axes, stacked_axes_per_tensor
from stam._tensors import AxisName, PerTensor, Tensors, map_statistics


class ScaleByStamLiteState(NamedTuple):
    """State of `scale_by_stam_lite`. Its layout is a stored format: see docs/checkpoints.md."""

    count: Any
    mu: PyTree
    mean: PerTensor
    mean_square: PerTensor
    beta1: PerTensor
    beta1_product: PerTensor


class _Settings(NamedTuple):
    b1: Any
    b2: Any
    eps: Any
    eps_root: Any
    adapt_strength: Any
    refresh_every: Any
    nesterov: bool
    axis_name: AxisName


def scale_by_stam_lite(
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.99,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    mu_dtype: Any = None,
    *,
    nesterov: bool = False,
    adapt_strength: ArrayLike = 0.2,
    refresh_every: ArrayLike = 5,
    stacked_axes: Any = None,
    axis_name: AxisName = None,
) -> optax.GradientTransformationExtraArgs:
    """STAMLite's direction, without decay or learning rate, for `optax.chain`. See `stam_lite`."""
    settings = _Settings(
        b1=_arguments.decay("b1", b1),
        b2=_arguments.decay("b2", b2),
        eps=_arguments.non_negative("eps", eps),
        eps_root=_arguments.non_negative("eps_root", eps_root),
        adapt_strength=_arguments.fraction("adapt_strength", adapt_strength),
        refresh_every=_arguments.period("refresh_every", refresh_every),
        nesterov=_arguments.switch("nesterov", nesterov),
        axis_name=axis_name,
    )

    def init(params: PyTree) -> ScaleByStamLiteState:
        tensors, dtype = Tensors(params, stacked_axes_per_tensor(stacked_axes, params)), real_dtype(params)
        return ScaleByStamLiteState(
            count=jnp.zeros((), jnp.int32),
            mu=zero_momentum(params, mu_dtype),
            mean=tensors.full(0, working_dtype(params)),
            mean_square=tensors.full(0, dtype),
            beta1=tensors.full(settings.b1, dtype),
            beta1_product=tensors.full(1, dtype),
        )

    def update(updates: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, ScaleByStamLiteState]:
        state = _arguments.own_state(state, ScaleByStamLiteState)
        return _step(updates, state, settings, stacked_axes_per_tensor(stacked_axes, state.mu))

    return rounded_once(optax.GradientTransformation(init, update))


@eqx.filter_jit
def _step(
    updates: PyTree, state: ScaleByStamLiteState, settings: _Settings, stacked: tuple[Axes, ...]
) -> tuple[PyTree, ScaleByStamLiteState]:
    tensors = Tensors(state.mu, stacked, settings.axis_name)
    gradients, _ = gradients_and_momenta(tensors, updates, state.mu)
    count = optax.safe_increment(state.count)
    filled = 1 - settings.b2**count
    # A saturated counter would otherwise hold β for good.
    refresh = (state.count % settings.refresh_every == 0) | (count == state.count)

    def adapt(mean: Any, mean_square: Any, held: Any, sample: Any, square: Any, ceiling: Any) -> tuple[Any, ...]:
        # When the sum of squares saturates, so must the gradient, or the step would outgrow its denominator.
        saturated = square > ceiling
        limit = jnp.where(saturated, jnp.sqrt(ceiling), jnp.inf)
        mean = moving_average(mean, jnp.where(saturated, 0, sample), settings.b2)
        mean_square = moving_average(mean_square, jnp.minimum(square, ceiling), settings.b2)
        fresh = adaptive_beta(moment_proxy(mean / filled, mean_square / filled), settings.b1, settings.adapt_strength)
        scale = 1 / (root(mean_square / filled + settings.eps_root) + settings.eps)
        return mean, mean_square, jnp.where(refresh, fresh, held), scale, limit

    mean, mean_square, beta1, scale, limit = map_statistics(
        adapt,
        state.mean,
        state.mean_square,
        state.beta1,
        *tensors.means((jnp.positive, squared_magnitude), gradients, like=(state.mean, state.mean_square)),
        tensors.mean_square_ceiling(state.mean_square),
    )
    gradients = list(map(jax.jit(saturate), map(widen, gradients), tensors.spread(limit)))
    estimates, mu, product = advance_momentum(
        tensors, state.mu, gradients, beta1, state.beta1_product, settings.nesterov
    )
    directions = [estimate * factor for estimate, factor in zip(estimates, tensors.spread(scale), strict=True)]
    new_state = ScaleByStamLiteState(count, mu, mean, mean_square, beta1, product)
    return tensors.put(directions, map_gradients(widen, updates)), optax.tree.cast_like(new_state, state)


def stam_lite(
    learning_rate: optax.ScalarOrSchedule,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.99,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    mu_dtype: Any = None,
    weight_decay: optax.ScalarOrSchedule = 1e-4,
    mask: Any = None,
    *,
    nesterov: bool = False,
    adapt_strength: ArrayLike = 0.2,
    refresh_every: ArrayLike = 5,
    stacked_axes: Any = None,
    axis_name: AxisName = None,
) -> optax.GradientTransformationExtraArgs:
    """STAMLite (Sabry, 2026): half of AdamW's state, because each tensor has one step size.

    With every state zero at the start, B = 1 and t counted from 1::

        a ← b2·a + (1 − b2)·mean(g)        â = a / (1 − b2ᵗ)
        q ← b2·q + (1 − b2)·mean(g²)       q̂ = q / (1 − b2ᵗ)
        z = max(q̂ − â², 0) / (q̂ + 1e-8)
        β = b1·(1 − adapt_strength·z/(1 + z))      at t = 1, 1 + refresh_every, …; held in between
        m ← β·m + (1 − β)·g        B ← B·β
        θ ← θ − α·(m/(1 − B) / (√(q̂ + eps_root) + eps) + weight_decay·θ)

    The arguments are those of `stam`, and `refresh_every`, the number of steps that β is held for.
    Give an embedding table with sparse gradients `stacked_axes=0`, so that each row has its own step size.

    Example:
        >>> import jax.numpy as jnp, optax, stam
        >>> optimizer = stam.stam_lite(learning_rate=0.1)
        >>> params = jnp.array([1.0, -7.0])
        >>> updates, state = optimizer.update(2 * params, optimizer.init(params), params)
        >>> print(updates.round(2))
        [-0.02  0.14]
    """
    direction = eqx.Partial(
        scale_by_stam_lite,
        b1,
        b2,
        eps,
        eps_root,
        mu_dtype,
        nesterov=_arguments.switch("nesterov", nesterov),
        adapt_strength=adapt_strength,
        refresh_every=refresh_every,
        stacked_axes=stacked_axes,
        axis_name=axis_name,
    )
    return descend(direction, learning_rate, weight_decay, mask)
