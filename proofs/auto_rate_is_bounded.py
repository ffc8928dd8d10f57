"""Whatever the gradients, the rate of `stam_auto` is bounded, and weights cannot grow exponentially.

Bounded. log ρ is clipped to [LOWEST, HIGHEST] and then to the logarithm of `highest_rate` over the prior. So a rate is
at most e^HIGHEST times its prior, and at most a fixed share of the tensor's size.

Streams. There `urgency` multiplies the rate, and the result is cut to that same share and to the user's ceiling.
`urgency` is at most √40, since its short average gives no gradient over 40 times the weight that its long one does.

Not exponential. `gain` holds a whitened gradient's mean square to LARGEST_POWER, and the direction is a weighted mean
of those. The decay lengthens the weights by at most a few times the rate. The prior grows only as the root of the size
s. So s′ ≤ s + K·√s for a constant K, hence √s′ ≤ √s + K/2, and after t steps s is at most quadratic in t.
"""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import stam
from stam._rules import rate, whitening


def floats(low, high):
    return st.floats(low, high, allow_subnormal=False).map(jnp.float32)


@given(floats(rate.LOWEST, rate.HIGHEST), floats(-50, 50), floats(-50, 50), floats(0, 1), floats(-20, 20))
def test_no_drive_takes_the_rate_past_its_bounds(log_rate, search, settle, trust, highest):
    assert rate.LOWEST <= rate.next_log_rate(log_rate, search, settle, trust, highest) <= min(rate.HIGHEST, highest)


@given(floats(1e-3, 1e3), floats(1, 1e4), floats(1, 1e4), floats(1, 1e6))
def test_the_prior_grows_as_the_root_of_the_size(scale, growth, fan, horizon):
    before, after = (rate.prior_rate(jnp.float32(1), fan, scale, size, horizon) for size in (scale, growth * scale))
    assert before * 0.999 <= after <= before * jnp.sqrt(growth) * 1.001


@given(floats(0, 1e12), floats(0, 1e12))
def test_a_whitened_gradient_has_a_bounded_mean_square(sample, power):
    assert sample * whitening.gain(sample, power) ** 2 <= whitening.LARGEST_POWER * 1.001


@jax.jit
def on_a_stream(gradients, ceiling):
    """Each step's rate, and the highest that it may be. The weights stay still."""
    optimizer, weights = stam.stam_auto(ceiling), jnp.ones(200)

    def step(state, gradient):
        state = optimizer.update(gradient * weights, state, weights)[1]
        horizon = rate.Clock(state.count.astype(float), None).horizon
        return state, (state.rate, rate.highest_rate(stam.AutoRule().largest_step, state.fan, state.scale, horizon))

    return jax.lax.scan(step, optimizer.init(weights), gradients)[1]


@given(arrays(np.float32, 20, elements=st.floats(2.0**-10, 2.0**10, width=32)), floats(1e-3, 10))
def test_no_jump_of_the_gradient_takes_the_rate_of_a_stream_past_its_bounds(jumps, ceiling):
    rates, highest = on_a_stream(jnp.concatenate([jnp.ones(200), jumps]), ceiling)
    assert (rates <= 1.001 * jnp.minimum(highest, ceiling)).all()
