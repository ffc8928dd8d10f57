"""The momentum of `stam_auto`: its β₁ is bounded, and its correction is exact.

Bounded. For 0 ≤ b1_min ≤ b1 < 1 and any finite gradients, b1_min ≤ β ≤ b1 at every step. The new β is clipped to
that range, so it is enough that the correlation is a number. It is a cosine of two vectors that are first divided
by their largest elements, so nothing overflows, and it is zero if either vector is.

Exact. Let m₀ = 0, mₜ = βₜ·mₜ₋₁ + (1 − βₜ)·gₜ and Bₜ = β₁⋯βₜ. By induction mₜ is a combination of g₁, …, gₜ with
weights that are not negative and sum to 1 − Bₜ. So mₜ/(1 − Bₜ) is a weighted mean of the gradients, however β
varied, and so is the output βₜ·mₜ/(1 − Bₜ) + (1 − βₜ)·gₜ. Hence an element whose gradient is constant gets exactly
that gradient back, while the other elements move β as they like.
"""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import stam

LARGEST = float(np.finfo(np.float32).max)
ranges = st.tuples(*[st.floats(0, 0.96875, width=32, allow_subnormal=False)] * 2).map(sorted)


def histories(largest):
    return arrays(np.float32, (12, 4), elements=st.floats(-largest, largest, width=32, allow_subnormal=False))


@jax.jit(static_argnums=0)
def run(factory, gradients, lowest, highest):
    optimizer, params = factory(b1=highest, b1_min=lowest), jnp.ones(4)

    def step(state, gradient):
        direction, state = optimizer.update(gradient, state, params, value=1.0)
        return state, (direction, stam.diagnostics(state).beta1)

    return jax.lax.scan(step, optimizer.init(params), gradients)[1]


@given(st.sampled_from([stam.scale_by_tracking, stam.stam_auto]), histories(LARGEST), ranges)
@example(stam.scale_by_tracking, np.cumsum(np.ones((12, 4), np.float32), axis=0), [0.5, 0.75])
@example(stam.stam_auto, np.resize(np.float32([LARGEST, LARGEST, -LARGEST]), (12, 4)), [0.25, 0.75])
def test_beta_is_bounded(factory, gradients, betas):
    beta = run(factory, gradients, *betas)[1]
    assert np.all((betas[0] <= beta) & (beta <= betas[1]))


@given(histories(1e6), st.floats(2.0**-20, 2.0**20, width=32), ranges)
def test_a_constant_element_comes_back_whatever_beta_does(gradients, constant, betas):
    gradients[:, 0] = constant
    np.testing.assert_allclose(run(stam.scale_by_tracking, gradients, *betas)[0][:, 0], constant, rtol=1e-4)
