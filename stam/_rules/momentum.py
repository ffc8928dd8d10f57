"""The rules for the momentum, as pure functions on arrays. The optimizers call these and no copy of them."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Inexact, ScalarLike

from stam._arrays.arithmetic import squared_magnitude

# The ε of Eq. 5. It is not the optimizers' `eps`, which guards the step's denominator.
RATIO_EPS = 1e-8


def moving_average(
    average: Inexact[Array, "*shape"],
    sample: Inexact[Array, "*shape"],
    decay: ScalarLike | Float[Array, "..."],
) -> Inexact[Array, "*shape"]:
    """One step of an exponential moving average."""
    return average * decay + sample * (1 - decay)


def warm_decay(decay: ScalarLike, count: ScalarLike) -> Float[Array, ""]:
    """The decay for sample number `count` of an average that needs no correction: it starts as a plain mean."""
    return jnp.minimum(decay, 1 - 1 / count)


def bias_correction(decay: ScalarLike, count: Float[Array, ""]) -> Float[Array, ""]:
    """1 − decayᵗ: the total weight of t samples in an average that began at zero."""
    return 1 - jnp.asarray(decay, count.dtype) ** count


def residual(gradient: Inexact[Array, "*shape"], momentum: Inexact[Array, "*shape"]) -> Inexact[Array, "*shape"]:
    """The part of the gradient that the previous momentum did not predict (Eq. 2)."""
    return gradient - momentum


def variance_proxy(
    variance: Float[Array, "*stack"],
    tau: Float[Array, "*stack"],
    mean_square: Float[Array, "*stack"],
    mean_abs: Float[Array, "*stack"],
    variance_decay: ScalarLike = 0.999,
    tau_decay: ScalarLike = 0.99,
) -> tuple[Float[Array, "*stack"], Float[Array, "*stack"], Float[Array, "*stack"]]:
    """Advance σ² and τ by a residual's mean(r²) and mean(|r|); return `(z, σ², τ)` (Eq. 3-5).

    The ratio z = σ² / (τ² + 1e-8) is never negative, and may overflow to infinity.
    """
    variance = moving_average(variance, mean_square, variance_decay)
    tau = moving_average(tau, mean_abs, tau_decay)
    return variance / (tau * tau + RATIO_EPS), variance, tau


def moment_proxy(mean: Inexact[Array, "*stack"], mean_square: Float[Array, "*stack"]) -> Float[Array, "*stack"]:
    """STAMLite's ratio z in [0, 1], from bias-corrected averages of mean(g) and mean(g²) (Eq. 9)."""
    return jnp.maximum(mean_square - squared_magnitude(mean), 0) / (mean_square + RATIO_EPS)


def adaptive_beta(ratio: Float[Array, "*stack"], base: ScalarLike, strength: ScalarLike) -> Float[Array, "*stack"]:
    """Momentum coefficient for a variance ratio (Eq. 6-7); lies in [base * (1 - strength), base]."""
    signal = 1 - 1 / (1 + ratio)  # z / (1 + z), in a form that also holds at z = ∞
    return (1 - signal * strength) * base


def update_momentum(
    momentum: Inexact[Array, "*shape"], gradient: Inexact[Array, "*shape"], beta: Float[Array, "*#shape"]
) -> Inexact[Array, "*shape"]:
    """m ← β·m + (1 − β)·g, for a β that may change from step to step."""
    return moving_average(momentum, gradient, beta)


def running_product_correction(
    momentum: Inexact[Array, "*shape"], product: Float[Array, "*#shape"]
) -> Inexact[Array, "*shape"]:
    """Remove the bias of a momentum that began at zero, given the product B of its βs so far (Eq. 8).

    B may underflow to zero, which is the right limit. The paper's fallback B ≈ b1ᵗ would break Theorem 1.
    """
    return momentum / (1 - product)


def nesterov_mean(
    momentum: Inexact[Array, "*shape"],
    gradient: Inexact[Array, "*shape"],
    beta: Float[Array, "*#shape"],
    product: Float[Array, "*#shape"],
) -> Inexact[Array, "*shape"]:
    """The direction of `stam_auto`: the corrected momentum, moved one more step towards the latest gradient.

    With the momentum's own β this is Nesterov's. `stam_auto` uses another share, as quasi-hyperbolic momentum does.
    """
    return update_momentum(running_product_correction(momentum, product), gradient, beta)
