"""STAM: AdamW whose β₁ follows the momentum residual, tensor by tensor."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from stam import _arguments
from stam._descent import descend
from stam._momentum import advance_momentum, gradients_and_momenta, zero_momentum
from stam._precision import (
    map_gradients,
    real_dtype,
    root,
    rounded_once,
    saturate,
    square_ceiling,
    squared_magnitude,
    widen,
)
from stam._rules.momentum import adaptive_beta, moving_average, residual, variance_proxy
from stam._stacking import Axes, stacked_axes_per_tensor
from stam._tensors import AxisName, PerTensor, Tensors, map_statistics


class ScaleByStamState(NamedTuple):
    """State of `scale_by_stam`. Its layout is a stored format: see docs/checkpoints.md."""

    count: Any
    mu: PyTree
    nu: PyTree
    variance: PerTensor
    tau: PerTensor
    beta1: PerTensor
    beta1_product: PerTensor


class _Settings(NamedTuple):
    b1: Any
    b2: Any
    eps: Any
    eps_root: Any
    adapt_strength: Any
    tau_decay: Any
    variance_decay: Any
    nesterov: bool
    axis_name: AxisName


def scale_by_stam(
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    mu_dtype: Any = None,
    *,
    nesterov: bool = False,
    adapt_strength: ArrayLike = 0.2,
    tau_decay: ArrayLike = 0.99,
    variance_decay: ArrayLike | None = None,
    stacked_axes: Any = None,
    axis_name: AxisName = None,
) -> optax.GradientTransformationExtraArgs:
    """STAM's direction, without decay or learning rate, for `optax.chain`. See `stam` for the arguments."""
    settings = _Settings(
        b1=_arguments.decay("b1", b1),
        b2=_arguments.decay("b2", b2),
        eps=_arguments.non_negative("eps", eps),
        eps_root=_arguments.non_negative("eps_root", eps_root),
        adapt_strength=_arguments.fraction("adapt_strength", adapt_strength),
        tau_decay=_arguments.decay("tau_decay", tau_decay),
        variance_decay=_arguments.decay("variance_decay", b2 if variance_decay is None else variance_decay),
        nesterov=_arguments.switch("nesterov", nesterov),
        axis_name=axis_name,
    )

    def init(params: PyTree) -> ScaleByStamState:
        tensors, dtype = Tensors(params, stacked_axes_per_tensor(stacked_axes, params)), real_dtype(params)
        return ScaleByStamState(
            count=jnp.zeros((), jnp.int32),
            mu=zero_momentum(params, mu_dtype),
            nu=jax.tree.map(lambda leaf: jnp.zeros_like(leaf, real_dtype(leaf)), params),
            variance=tensors.full(0, dtype),
            tau=tensors.full(0, dtype),
            beta1=tensors.full(settings.b1, dtype),
            beta1_product=tensors.full(1, dtype),
        )

    def update(updates: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, ScaleByStamState]:
        state = _arguments.own_state(state, ScaleByStamState)
        return _step(updates, state, settings, stacked_axes_per_tensor(stacked_axes, state.mu))

    return rounded_once(optax.GradientTransformation(init, update))


# Compiled as a whole, so that `scale_by_stam` without `jit` costs one dispatch rather than several per leaf.
@eqx.filter_jit
def _step(
    updates: PyTree, state: ScaleByStamState, settings: _Settings, stacked: tuple[Axes, ...]
) -> tuple[PyTree, ScaleByStamState]:
    tensors = Tensors(state.mu, stacked, settings.axis_name)
    gradients, momenta = gradients_and_momenta(tensors, updates, state.mu)
    count = optax.safe_increment(state.count)

    mean_square, mean_abs = tensors.means(
        (_squared_residual, _absolute_residual), gradients, momenta, like=(state.variance, state.tau)
    )

    def adapt(variance: Any, tau: Any, mean_square: Any, mean_abs: Any, ceiling: Any) -> tuple[Any, ...]:
        ratio, variance, tau = variance_proxy(
            variance,
            tau,
            jnp.minimum(mean_square, ceiling),
            jnp.minimum(mean_abs, jnp.sqrt(ceiling)),
            settings.variance_decay,
            settings.tau_decay,
        )
        return adaptive_beta(ratio, settings.b1, settings.adapt_strength), variance, tau

    ceiling = tensors.mean_square_ceiling(state.variance)
    beta1, variance, tau = map_statistics(adapt, state.variance, state.tau, mean_square, mean_abs, ceiling)

    gradients = list(map(_squarable, gradients))
    estimates, mu, product = advance_momentum(
        tensors, state.mu, gradients, beta1, state.beta1_product, settings.nesterov
    )
    filled = 1 - settings.b2**count

    @jax.jit
    def normalise(estimate: Array, gradient: Array, square: Array) -> tuple[Array, Array]:
        square = moving_average(square, squared_magnitude(gradient), settings.b2)
        return estimate / (root(square / filled + settings.eps_root) + settings.eps), square

    results = list(map(normalise, estimates, gradients, tensors.take(state.nu)))
    directions, squares = [direction for direction, _ in results], [square for _, square in results]
    new_state = ScaleByStamState(count, mu, tensors.put(squares, state.nu), variance, tau, beta1, product)
    return tensors.put(directions, map_gradients(widen, updates)), optax.tree.cast_like(new_state, state)


def _squared_residual(gradient: Array, momentum: Array) -> Array:
    return squared_magnitude(residual(gradient, momentum))


def _absolute_residual(gradient: Array, momentum: Array) -> Array:
    # Reversed, so that each sum has a residual of its own, which XLA fuses into it.
    # A shared one is stored in full, and that doubles the step's time.
    return jnp.abs(residual(momentum, gradient))


@jax.jit
def _squarable(gradient: Array) -> Array:
    return saturate(widen(gradient), math.sqrt(square_ceiling(real_dtype(gradient))))


def stam(
    learning_rate: optax.ScalarOrSchedule,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    mu_dtype: Any = None,
    weight_decay: optax.ScalarOrSchedule = 1e-4,
    mask: Any = None,
    *,
    nesterov: bool = False,
    adapt_strength: ArrayLike = 0.2,
    tau_decay: ArrayLike = 0.99,
    variance_decay: ArrayLike | None = None,
    stacked_axes: Any = None,
    axis_name: AxisName = None,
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
        mu_dtype: The dtype that m is stored in; by default the parameters'.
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
    direction = eqx.Partial(
        scale_by_stam,
        b1,
        b2,
        eps,
        eps_root,
        mu_dtype,
        nesterov=_arguments.switch("nesterov", nesterov),
        adapt_strength=adapt_strength,
        tau_decay=tau_decay,
        variance_decay=variance_decay,
        stacked_axes=stacked_axes,
        axis_name=axis_name,
    )
    return descend(direction, learning_rate, weight_decay, mask)
