"""Theorem 1: the running product corrects the momentum exactly, however β varies.

Let m₀ = 0, mₜ = βₜ·mₜ₋₁ + (1 − βₜ)·g for a constant g and any βₜ in [0, 1), and Bₜ = β₁⋯βₜ. Then

    mₜ / (1 − Bₜ) = g    for every t.

By induction mₜ = (1 − Bₜ)·g: it holds at t = 0, and βₜ·(1 − Bₜ₋₁)·g + (1 − βₜ)·g = (1 − βₜ·Bₜ₋₁)·g.
So under a constant gradient an optimizer takes the very steps that it would take with no momentum.

In floating point each step adds a few roundings, which the subtraction 1 − Bₜ magnifies by 1/(1 − Bₜ).
The one condition is that (1 − β)·g does not underflow: g is zero or at least 2⁻¹⁰⁰ in size.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import stam

STEPS, FLOAT = 24, np.finfo(np.float32)
coefficients = st.floats(0, 1, exclude_max=True, width=32)


def gradients(largest):
    sizes = st.floats(2.0**-100, largest, width=32)
    return arrays(np.float32, 3, elements=st.just(0.0) | sizes | sizes.map(lambda size: -size))


def equal_but_for_rounding(estimates, exact, betas):
    tolerance = 4 * FLOAT.eps * np.arange(1, STEPS + 1) / (1 - np.cumprod(betas, dtype=np.float64))
    return np.all(np.abs(estimates - exact) <= tolerance[:, None] * np.abs(exact) + FLOAT.tiny)


@given(gradients(2.0**126), arrays(np.float32, STEPS, elements=coefficients))
def test_the_corrected_momentum_is_the_gradient(gradient, betas):
    momentum, product, estimates = jnp.zeros(3), jnp.float32(1), []
    for beta in map(jnp.asarray, betas):
        momentum, product = stam.update_momentum(momentum, jnp.asarray(gradient), beta), product * beta
        estimates.append(stam.running_product_correction(momentum, product))
    assert equal_but_for_rounding(np.array(estimates), gradient, betas)


@jax.jit(static_argnums=0)
def directions(factory, gradient, base, strength):
    optimizer = factory(b1=base, adapt_strength=strength)
    steps = jax.lax.scan(
        lambda state, _: optimizer.update(gradient, state)[::-1], optimizer.init(gradient), length=STEPS
    )
    return steps[1]


@pytest.mark.parametrize("factory", [stam.scale_by_stam, stam.scale_by_stam_lite])
@given(gradients(float(FLOAT.max)), coefficients, st.floats(0, 1, width=32))
@example(np.float32([1, -2, 3]), 0.999, 1.0)  # where the paper's fallback B ≈ b1ᵗ is far off
def test_the_optimizers_step_as_if_without_momentum(factory, gradient, base, strength):
    actual, exact = (np.array(directions(factory, gradient, b1, strength)) for b1 in (base, 0.0))
    assert equal_but_for_rounding(actual, exact, np.full(STEPS, base))
