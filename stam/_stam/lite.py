"""STAMLite: one buffer, and one step size and one β₁ per tensor."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Int, PyTree

from stam._arrays import arguments
from stam._arrays.arguments import Number
from stam._arrays.arithmetic import root, saturate, squared_magnitude
from stam._arrays.dtypes import real_dtype, widen, working_dtype
from stam._arrays.tensors import PerTensor, Tensors, map_statistics
from stam._rules.momentum import adaptive_beta, bias_correction, moment_proxy, moving_average
from stam._shared.recipe import with_recipe
from stam._stam.momentum import advance_momentum
from stam._stam.step import Moments, Options, checked_moments, descent_by, direction_of


class ScaleByStamLiteState(NamedTuple):
    """State of `scale_by_stam_lite`. Its layout is a stored format: see docs/checkpoints.md."""

    count: Int[Array, ""]  # pyright: ignore[reportIncompatibleMethodOverride]
    """Steps taken. It stops at 2³¹ − 1."""
    mu: PyTree
    """The momentum m, like the parameters."""
    mean: PerTensor
    """The average a of mean(g). It is complex if any parameter is."""
    mean_square: PerTensor
    """The average q of mean(|g|²)."""
    beta1: PerTensor
    """The latest β₁; `b1` at the start."""
    beta1_product: PerTensor
    """B, the product of every β₁ so far."""


class _Rule(NamedTuple):
    moments: Moments
    refresh_every: Number

    def own_state(self, state: object) -> ScaleByStamLiteState:
        return arguments.own_state(state, ScaleByStamLiteState)

    def first_state(self, tensors: Tensors, params: PyTree, mu: PyTree) -> ScaleByStamLiteState:
        dtype = real_dtype(params)
        return ScaleByStamLiteState(
            count=jnp.zeros((), jnp.int32),
            mu=mu,
            mean=tensors.full(0, working_dtype(params)),
            mean_square=tensors.full(0, dtype),
            beta1=tensors.full(self.moments.b1, dtype),
            beta1_product=tensors.full(1, dtype),
        )

    def step(
        self, tensors: Tensors, gradients: list[Array], state: ScaleByStamLiteState
    ) -> tuple[list[Array], ScaleByStamLiteState]:
        b1, b2, eps, eps_root, strength, nesterov = self.moments
        count = jnp.asarray(optax.safe_increment(state.count))
        correction = bias_correction(b2, count.astype(real_dtype(state.mean_square)))
        # A saturated counter would otherwise hold β for good.
        refresh = (state.count % jnp.asarray(self.refresh_every, count.dtype) == 0) | (count == state.count)

        def adapt(
            mean: Array, mean_square: Array, held: Array, sample: Array, square: Array, ceiling: Array
        ) -> tuple[Array, ...]:
            # When the sum of squares saturates, so must the gradient, or the step would outgrow its denominator.
            saturated = square > ceiling
            limit = jnp.where(saturated, jnp.sqrt(ceiling), jnp.inf)
            mean = moving_average(mean, jnp.where(saturated, 0, sample), b2)
            mean_square = moving_average(mean_square, jnp.minimum(square, ceiling), b2)
            fresh = adaptive_beta(moment_proxy(mean / correction, mean_square / correction), b1, strength)
            scale = 1 / (root(mean_square / correction + eps_root) + eps)
            return mean, mean_square, jnp.where(refresh, fresh, held), scale, limit

        samples = tensors.means((jnp.positive, squared_magnitude), gradients, like=(state.mean, state.mean_square))
        mean, mean_square, beta1, scale, limit = map_statistics(
            adapt, state.mean, state.mean_square, state.beta1, *samples, tensors.mean_square_ceiling(state.mean_square)
        )
        gradients = list(map(jax.jit(saturate), map(widen, gradients), tensors.spread(limit), strict=True))
        estimates, mu, product = advance_momentum(tensors, state.mu, gradients, beta1, state.beta1_product, nesterov)
        directions = [estimate * factor for estimate, factor in zip(estimates, tensors.spread(scale), strict=True)]
        return directions, ScaleByStamLiteState(count, mu, mean, mean_square, beta1, product)


def scale_by_stam_lite(
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.99,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    mu_dtype: DTypeLike | None = None,
    *,
    nesterov: bool = False,
    adapt_strength: ArrayLike = 0.2,
    refresh_every: ArrayLike = 5,
    stacked_axes: PyTree = None,
    axis_name: PyTree = None,
) -> optax.GradientTransformationExtraArgs:
    """STAMLite's direction, without decay or learning rate, for `optax.chain`. See `stam_lite`."""
    moments = checked_moments(b1, b2, eps, eps_root, adapt_strength, nesterov)
    rule = _Rule(moments, arguments.period("refresh_every", refresh_every))
    return direction_of(rule, Options(mu_dtype, stacked_axes, axis_name))


@with_recipe
def stam_lite(
    learning_rate: optax.ScalarOrSchedule,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.99,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    mu_dtype: DTypeLike | None = None,
    weight_decay: optax.ScalarOrSchedule = 1e-4,
    mask: PyTree = None,
    *,
    nesterov: bool = False,
    adapt_strength: ArrayLike = 0.2,
    refresh_every: ArrayLike = 5,
    stacked_axes: PyTree = None,
    axis_name: PyTree = None,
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
    moments = checked_moments(b1, b2, eps, eps_root, adapt_strength, nesterov)
    rule = _Rule(moments, arguments.period("refresh_every", refresh_every))
    return descent_by(rule, Options(mu_dtype, stacked_axes, axis_name), learning_rate, weight_decay, mask)
