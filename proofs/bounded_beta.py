"""Proposition 1: the adaptive coefficient is bounded.

For a base b1 in [0, 1), a strength λ in [0, 1] and any finite gradients, at every step

    b1·(1 − λ) ≤ β ≤ b1.

The ratio z divides an average of squares by a positive number, so z ≥ 0 and s = z/(1 + z) lies in [0, 1).
β = b1·(1 − λ·s) falls linearly in s, from b1 at s = 0 to b1·(1 − λ) at s = 1.

In floating point s reaches 1, and z reaches ∞. The bounds are closed and rounding is monotone, so they hold
with no tolerance but for underflow, provided that s is computed without ∞/∞.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import stam

LARGEST, SMALLEST = float(np.finfo(np.float32).max), np.finfo(np.float32).tiny


def floats(low, high, **options):
    return st.floats(low, high, width=32, allow_subnormal=False, **options).map(np.float32)


bases, strengths, statistics = floats(0, 1, exclude_max=True), floats(0, 1), floats(0, LARGEST / 2)


def is_bounded(beta, base, strength):
    return np.all((base * (1 - strength) - SMALLEST <= beta) & (beta <= base))


@given(st.tuples(statistics, statistics, statistics, statistics))
@example((0.0, 0.0, 0.0, 0.0))
def test_the_ratio_is_never_negative(values):
    variance, tau, mean_square, mean_abs = map(jnp.float32, values)
    assert stam.variance_proxy(variance, tau, mean_square, mean_abs)[0] >= 0
    assert stam.moment_proxy(mean_abs, mean_square) >= 0


@given(floats(0, np.inf), bases, strengths)
@example(np.inf, np.float32(0.9), np.float32(0.2))
def test_beta_is_bounded_for_any_ratio(ratio, base, strength):
    assert is_bounded(stam.adaptive_beta(jnp.float32(ratio), base, strength), base, strength)


@jax.jit(static_argnums=0)
def betas(factory, gradients, base, strength):
    optimizer = factory(b1=base, adapt_strength=strength)

    def step(state, gradient):
        _, state = optimizer.update(gradient, state)
        return state, stam.diagnostics(state).beta1

    return jax.lax.scan(step, optimizer.init(gradients[0]), gradients)[1]


@pytest.mark.parametrize("factory", [stam.scale_by_stam, stam.scale_by_stam_lite])
@given(arrays(np.float32, (12, 4), elements=floats(-LARGEST, LARGEST)), bases, strengths)
@example(np.resize(np.float32([LARGEST, LARGEST, -LARGEST]), (12, 4)), np.float32(0.9), np.float32(1))
def test_the_optimizers_keep_beta_bounded(factory, gradients, base, strength):
    assert is_bounded(betas(factory, gradients, base, strength), base, strength)
