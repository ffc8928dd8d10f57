"""Ω_T is no guarantee for NGN, even on a convex loss, because the square-root model can rise above the loss.

Take f = |x|, x₁ = 1 and T = 1, so that D = 1 and f(x₁) − f* = 1. The model (1 + y)²/4 is 1/4 at the solution
y = 0. There δ = α/(2 + α) and Ω₁ = 1/(2α) + α/(2 + α), which is below 1 exactly when α > 2/3: at α = 100 it
is 0.985. The truncated model max(y, 0) stays below |y|, and its Ω₁ never drops under 1.
"""

import jax
import jax.numpy as jnp
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stam


def first_bound(method, alpha):
    optimizer, x = method(alpha), jnp.float32(1)
    value, gradient = jax.value_and_grad(jnp.abs)(x)
    _, state = optimizer.update(gradient, optimizer.init(x), x, value=value)
    return stam.suboptimality_bound(alpha, stam.diagnostics(state).stability_index[None], distance=1.0)


compiled_bound = jax.jit(first_bound, static_argnums=0)


def test_the_counter_example():
    assert compiled_bound(stam.ngn, 100.0) == pytest.approx(0.985, abs=5e-4)


@given(st.floats(0.7, 1e3))
def test_ngn_breaks_the_bound_where_sps_keeps_it(alpha):
    assert compiled_bound(stam.ngn, alpha) < 1 - 1e-6 <= compiled_bound(stam.sps, alpha)
