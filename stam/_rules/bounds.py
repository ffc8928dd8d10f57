"""What a run's step sizes α and stability indices δ say about its result."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from stam._arrays import arguments
from stam._arrays.dtypes import is_trainable, real_dtype

History = ArrayLike | Sequence[ArrayLike]
"""A number for each step."""


def suboptimality_bound(
    step_sizes: History | optax.Schedule, indices: History, distance: ArrayLike
) -> Float[Array, ""]:
    """Ω_T, which bounds E[f(x_T) − f*] at the point x_T *before* update T. It takes O(T) time.

    With every sum ending at t = T::

        Ω_T = D²/(2·Σα) + Σαδ/Σα + Σ_{k<T} α_k/(Σ_{t>k} α) · (Σ_{t≥k} αδ)/(Σ_{t≥k} α)

    It is a guarantee for convex losses and convex models that lie below them: SGD, SPP, and SPS with a true
    lower bound. For NGN, momentum or a non-convex loss it is a prediction.

    Args:
        step_sizes: The nominal α_t, not the c·α_t taken: T numbers, one number for all steps, or a schedule.
            The last must be positive.
        indices: E[δ_t] for the T steps, or one run's δ_t as an estimate. NaN or ∞ shows in the result.
        distance: D = ‖x₁ − x*‖.

    Example:
        >>> import stam
        >>> print(stam.suboptimality_bound(0.5, [0.25, 0.25], distance=1.0))
        1.0
    """
    alpha, delta = _history(step_sizes, indices)
    _require(alpha[-1] > 0, "The last of step_sizes must be > 0: leave out the final steps of size 0.")
    remaining = jax.lax.cumsum(alpha, reverse=True)
    tail_means = jax.lax.cumsum(alpha * delta, reverse=True) / remaining
    last_iterate_term = jnp.sum(alpha[:-1] / remaining[1:] * tail_means[:-1])
    return average_iterate_bound(alpha, delta, _scalar("distance", distance)) + last_iterate_term


def average_iterate_bound(
    step_sizes: History | optax.Schedule, indices: History, distance: ArrayLike
) -> Float[Array, ""]:
    """D²/(2·Σα) + Σαδ/Σα, which bounds E[f(x̄) − f*] at x̄ = Σα_t·x_t/Σα.

    Arguments and conditions are those of `suboptimality_bound`, except that the last step size may be zero.
    """
    alpha, delta = _history(step_sizes, indices)
    return (_scalar("distance", distance) ** 2 / 2 + jnp.sum(alpha * delta)) / jnp.sum(alpha)


def weakly_convex_bound(
    step_sizes: History | optax.Schedule,
    indices: History,
    initial_gap: ArrayLike,
    weak_convexity: ArrayLike,
    envelope_curvature: ArrayLike,
    *,
    exact_model: bool = False,
) -> Float[Array, ""]:
    """A bound on Σw·E‖∇φ(x_t)‖²/Σw, where φ(x) = min f(y) + ρ̄/2·‖y − x‖² is the Moreau envelope::

        ρ̄/(ρ̄ − ρ) · (φ(x₁) − f* + ρ̄·Σwδ)/Σw

    It holds if every batch's loss is ρ-weakly convex and f is bounded below by f*: for SGD and for SPS with a
    true lower bound with w = α, and for SPP with w = α/(1 − αρ).

    Args:
        step_sizes: The nominal α_t, as for `suboptimality_bound`.
        indices: E[δ_t], as for `suboptimality_bound`.
        initial_gap: φ(x₁) − f*, or anything larger, such as f(x₁) − f*.
        weak_convexity: ρ, such that adding ρ/2·‖x‖² makes every batch's loss convex.
        envelope_curvature: ρ̄ > ρ; the usual choice is 2ρ.
        exact_model: True for SPP, which needs every α < 1/ρ.
    """
    weights, delta = _history(step_sizes, indices)
    gap, rho = _scalar("initial_gap", initial_gap), _scalar("weak_convexity", weak_convexity)
    curvature = _scalar("envelope_curvature", envelope_curvature)
    _require(curvature > rho, f"envelope_curvature must exceed weak_convexity={rho}, got {envelope_curvature}.")
    if exact_model:
        _require(weights * rho < 1, f"With exact_model, step_sizes must be below 1/weak_convexity = 1/{rho}.")
        weights = weights / (1 - weights * rho)
    return curvature / (curvature - rho) * (gap + curvature * jnp.sum(weights * delta)) / jnp.sum(weights)


def _history(step_sizes: object, indices: object) -> tuple[Float[Array, " steps"], Float[Array, " steps"]]:
    delta = _real("indices", indices)
    if delta.ndim != 1 or not delta.size:
        raise ValueError(
            f"indices must hold one number per step, got shape {delta.shape}. "
            "Average over runs first, or map over them with jax.vmap."
        )
    alpha = jax.vmap(step_sizes)(jnp.arange(delta.size)) if callable(step_sizes) else step_sizes
    alpha = _real("step_sizes", alpha)
    if alpha.shape not in ((), delta.shape):
        raise ValueError(f"step_sizes must be a scalar or have the shape of indices, {delta.shape}, got {alpha.shape}.")
    for extreme in (alpha.min(), alpha.max()):
        arguments.non_negative("each of step_sizes", extreme)
    _require(jnp.any(alpha > 0), "step_sizes must not all be 0.")
    return jnp.broadcast_to(alpha, delta.shape), delta


def _require(holds: Array, message: str) -> None:
    """Traced conditions are not branched on."""
    if not arguments.is_traced(holds) and not np.all(holds):
        raise ValueError(message)


def _scalar(name: str, value: object) -> Float[Array, ""]:
    number = _real(name, value)
    if number.ndim:
        raise ValueError(f"{name} must be a scalar, got shape {number.shape}.")
    return jnp.asarray(arguments.non_negative(name, number))


def _real(name: str, values: object) -> Float[Array, "..."]:
    try:
        array = jnp.asarray(values)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from None
    if jnp.iscomplexobj(array):
        raise TypeError(f"{name} must hold real numbers, got {array.dtype}.")
    return array.astype(real_dtype(array) if is_trainable(array) else float)
