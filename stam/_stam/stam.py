"""STAM: AdamW whose β₁ follows the momentum residual, tensor by tensor."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Int, PyTree

from stam._arrays import arguments
from stam._arrays.arguments import Number
from stam._arrays.arithmetic import root, saturate, square_ceiling, squared_magnitude
from stam._arrays.dtypes import real_dtype, widen
from stam._arrays.tensors import PerTensor, Tensors, map_statistics
from stam._rules.momentum import adaptive_beta, bias_correction, moving_average, residual, variance_proxy
from stam._shared.recipe import with_recipe
from stam._stam.momentum import advance_momentum
from stam._stam.step import Moments, Options, checked_moments, descent_by, direction_of


class ScaleByStamState(NamedTuple):
    """State of `scale_by_stam`. Its layout is a stored format: see docs/checkpoints.md."""

    count: Int[Array, ""]  # pyright: ignore[reportIncompatibleMethodOverride]
    """Steps taken. It stops at 2³¹ − 1."""
    mu: PyTree
    """The momentum m, like the parameters."""
    nu: PyTree
    """The average v of |g|², like the parameters."""
    variance: PerTensor
    """σ², the average of the residual's mean square."""
    tau: PerTensor
    """τ, the average of the residual's mean size."""
    beta1: PerTensor
    """The latest β₁; `b1` at the start."""
    beta1_product: PerTensor
    """B, the product of every β₁ so far."""


class _Rule(NamedTuple):
    moments: Moments
    tau_decay: Number
    variance_decay: Number

    def own_state(self, state: object) -> ScaleByStamState:
        return arguments.own_state(state, ScaleByStamState)

    def first_state(self, tensors: Tensors, params: PyTree, mu: PyTree) -> ScaleByStamState:
        dtype = real_dtype(params)
        return ScaleByStamState(
            count=jnp.zeros((), jnp.int32),
            mu=mu,
            nu=jax.tree.map(lambda leaf: jnp.zeros_like(leaf, real_dtype(leaf)), params),
            variance=tensors.full(0, dtype),
            tau=tensors.full(0, dtype),
            beta1=tensors.full(self.moments.b1, dtype),
            beta1_product=tensors.full(1, dtype),
        )

    def step(
        self, tensors: Tensors, gradients: list[Array], state: ScaleByStamState
    ) -> tuple[list[Array], ScaleByStamState]:
        b1, b2, eps, eps_root, strength, nesterov = self.moments
        count = jnp.asarray(optax.safe_increment(state.count))
        correction = bias_correction(b2, count.astype(real_dtype(state.tau)))

        def adapt(variance: Array, tau: Array, square: Array, size: Array, ceiling: Array) -> tuple[Array, ...]:
            square, size = jnp.minimum(square, ceiling), jnp.minimum(size, jnp.sqrt(ceiling))
            ratio, variance, tau = variance_proxy(variance, tau, square, size, self.variance_decay, self.tau_decay)
            return adaptive_beta(ratio, b1, strength), variance, tau

        @jax.jit
        def normalise(estimate: Array, gradient: Array, square: Array) -> tuple[Array, Array]:
            square = moving_average(square, squared_magnitude(gradient), b2)
            return estimate / (root(square / correction.astype(square.dtype) + eps_root) + eps), square

        residuals = tensors.means(
            (_squared_residual, _absolute_residual), gradients, tensors.arrays, like=(state.variance, state.tau)
        )
        ceiling = tensors.mean_square_ceiling(state.variance)
        beta1, variance, tau = map_statistics(adapt, state.variance, state.tau, *residuals, ceiling)
        gradients = list(map(_squarable, gradients))
        estimates, mu, product = advance_momentum(tensors, state.mu, gradients, beta1, state.beta1_product, nesterov)
        results = list(map(normalise, estimates, gradients, tensors.take(state.nu), strict=True))
        nu = tensors.put([square for _, square in results], state.nu)
        return [direction for direction, _ in results], ScaleByStamState(count, mu, nu, variance, tau, beta1, product)


def _squared_residual(gradient: Array, momentum: Array) -> Array:
    return squared_magnitude(residual(gradient, momentum))


def _absolute_residual(gradient: Array, momentum: Array) -> Array:
    return jnp.abs(residual(gradient, momentum))


@jax.jit
def _squarable(gradient: Array) -> Array:
    return saturate(widen(gradient), math.sqrt(square_ceiling(real_dtype(gradient))))


def _checked_rule(moments: Moments, tau_decay: ArrayLike, variance_decay: ArrayLike | None) -> _Rule:
    slow = moments.b2 if variance_decay is None else arguments.decay("variance_decay", variance_decay)
    return _Rule(moments, arguments.decay("tau_decay", tau_decay), slow)


def scale_by_stam(
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    mu_dtype: DTypeLike | None = None,
    *,
    nesterov: bool = False,
    adapt_strength: ArrayLike = 0.2,
    tau_decay: ArrayLike = 0.99,
    variance_decay: ArrayLike | None = None,
    stacked_axes: PyTree = None,
    axis_name: PyTree = None,
) -> optax.GradientTransformationExtraArgs:
    """STAM's direction, without decay or learning rate, for `optax.chain`. See `stam` for the arguments."""
    rule = _checked_rule(checked_moments(b1, b2, eps, eps_root, adapt_strength, nesterov), tau_decay, variance_decay)
    return direction_of(rule, Options(mu_dtype, stacked_axes, axis_name))


@with_recipe
def stam(
    learning_rate: optax.ScalarOrSchedule,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    mu_dtype: DTypeLike | None = None,
    weight_decay: optax.ScalarOrSchedule = 1e-4,
    mask: PyTree = None,
    *,
    nesterov: bool = False,
    adapt_strength: ArrayLike = 0.2,
    tau_decay: ArrayLike = 0.99,
    variance_decay: ArrayLike | None = None,
    stacked_axes: PyTree = None,
    axis_name: PyTree = None,
) -> optax.GradientTransformationExtraArgs:
    """STAM (Sabry, 2026): `optax.adamw` with a β₁ that adapts per tensor, unless `adapt_strength=0`.

    With every state zero at the start and B = 1::

        r  = g − m
        σ² ← variance_decay·σ² + (1 − variance_decay)·mean(r²)
        τ  ← tau_decay·τ + (1 − tau_decay)·mean(|r|)
        z  = σ² / (τ² + 1e-8)
        β  = b1·(1 − adapt_strength·z/(1 + z))
        m  ← β·m + (1 − β)·g        B ← B·β        v ← b2·v + (1 − b2)·g²
        θ  ← θ − α·(m/(1 − B) / (√(v/(1 − b2ᵗ) + eps_root) + eps) + weight_decay·θ)

    Args:
        learning_rate: α, a number or a schedule.
        b1: The largest β, in [0, 1).
        b2: The decay of v, in [0, 1).
        eps: Added to the denominator, outside the root.
        eps_root: Added to the denominator, under the root.
        mu_dtype: The dtype that m is stored in; by default the parameters', or float32 for float16.
        weight_decay: Decoupled decay, a number or a schedule.
        mask: Which leaves decay: a tree of booleans, a prefix of one, or a function that returns one.
        nesterov: Use β·m/(1 − B·β) + (1 − β)·g/(1 − B) in place of m/(1 − B).
        adapt_strength: How far β may fall below `b1`, as a fraction of it in [0, 1].
        tau_decay: The decay of τ, in [0, 1).
        variance_decay: The decay of σ², in [0, 1); by default `b2`.
        stacked_axes: Axes that index separate tensors, such as layers under `scan`: an int or a tuple for all
            leaves, a tree (or prefix) of those and `None`, or a function from the parameters to such a tree.
        axis_name: Mapped axes that single tensors are split over: a name or a tuple for all leaves, or a tree
            of those. Needed only where JAX does not track them itself, as under `shard_map(check_vma=False)`.

    Example:
        >>> import jax.numpy as jnp, optax, stam
        >>> optimizer = stam.stam(learning_rate=0.1)
        >>> params = jnp.array([1.0, -2.0])
        >>> updates, state = optimizer.update(2 * params, optimizer.init(params), params)
        >>> print(optax.apply_updates(params, updates).round(2))
        [ 0.9 -1.9]
    """
    rule = _checked_rule(checked_moments(b1, b2, eps, eps_root, adapt_strength, nesterov), tau_decay, variance_decay)
    return descent_by(rule, Options(mu_dtype, stacked_axes, axis_name), learning_rate, weight_decay, mask)
