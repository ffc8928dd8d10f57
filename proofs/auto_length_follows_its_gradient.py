"""The decay of `stam_auto` moves a tensor's length downhill, by a bounded step, whatever the scale of the loss.

Downhill. Multiplying the weights w by 1 − ε changes the loss by −ε·⟨g, w⟩ to first order. The pull is an average of
⟨g, w⟩ over its usual size, and the length's decay has the pull's sign. So a steady gradient along the weights shortens
them, and one against them lengthens them.

Bounded. Each term of that average is cut to ±STRONGEST_PULL, so the pull is too. The decay is at most pull/length, so
it moves the weights by at most STRONGEST_PULL times the rate. The whole decay is cut to LARGEST_CHANGE/rate, so it
never changes a weight's sign.
"""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import stam
from stam._rules import decay


def floats(low, high):
    return st.floats(low, high, allow_subnormal=False).map(jnp.float32)


@jax.jit
def decay_after(gradients, weights):
    optimizer = stam.stam_auto(total_steps=100, light=True, rule=stam.AutoRule(hold=0.0, fitted_decay=0.0))

    def step(state, gradient):
        return optimizer.update(gradient, state, weights)[1], None

    return jax.lax.scan(step, optimizer.init(weights), gradients)[0].restraint[0]


@settings(max_examples=20)
@given(st.integers(0, 2**16), st.sampled_from([-1, 1]), st.integers(-40, 40))
def test_a_gradient_along_the_weights_sets_the_sign_of_the_decay(seed, sign, exponent):
    weights, *noise = np.random.default_rng(seed).standard_normal((41, 8, 8), np.float32)
    gradients = np.array(noise) + sign * weights / 2
    assert sign * decay_after(gradients, weights) > 0.3
    np.testing.assert_allclose(decay_after(gradients * 2.0**exponent, weights), decay_after(gradients, weights), 1e-4)


@given(floats(-4, 4), floats(-1e9, 1e9), floats(0, 1e9), floats(0, 1), floats(2, 1e9), floats(1e-6, 1e6))
def test_the_length_moves_by_a_few_rates_at_most(pull, slope, usual, evenness, elements, length):
    own = decay.length_decay(decay.next_pull(pull, slope, usual), evenness, elements, length)
    assert abs(own) * length <= 1.001 * decay.STRONGEST_PULL


@given(floats(-1e6, 1e6), floats(0, 1e6), floats(0, 1e6), st.booleans(), floats(0, 1e6))
def test_no_decay_takes_more_than_half_of_a_weight(pulled, holding, fitted, is_matrix, rate):
    assert abs(decay.total_decay(pulled, holding, fitted, jnp.asarray(is_matrix), rate)) * rate <= 0.5001
