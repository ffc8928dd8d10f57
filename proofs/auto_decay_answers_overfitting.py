"""`stam_auto` restrains a model that shows signs of overfitting, and leaves one that is only converging alone.

Convergence. If the gradient shrinks by q at every step, its brief averages settle at 0.1/(1 − 0.9/q) of its size and
0.1/(1 − 0.9/q²) of its square. For q ≥ 0.97 the evenness is then over 0.8, and (1 − evenness)⁶ is nothing. A gradient
that points every way has a stretch near 0, so it causes no decay however far it fades.

Saturation. Once the data is separated, the gradient asks only for longer weights, so the stretch and the alignment tend
to 1. When it has also faded far below its peak while the rate stays high, the decay tends to 1.8/length. That is more
than a whitened step can lengthen the weights by, which is √2.5, so they shrink until the gradient returns.

Exact fits. A matrix on its way to a distant minimum asks only for longer weights too. But on a quadratic, the gradient
is the peak times the relative error. So `fading` ends the decay at an error of a fifth of a step, and the last step of
a run of T steps is 2/T of the others.
"""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import stam

STEPS, SHAPE = 400, (16, 16)
seeds = st.integers(0, 2**16)
few = settings(max_examples=10)


@jax.jit
def decays(gradients, weights):
    """The last decay, times the length. The weights stay still."""
    optimizer = stam.stam_auto(total_steps=2 * STEPS, light=True, rule=stam.AutoRule(hold=0.0, length_gain=0.0))
    state = optimizer.init(weights)
    state, _ = jax.lax.scan(lambda state, own: (optimizer.update(own, state, weights)[1], None), state, gradients)
    return state.restraint * jnp.maximum(state.scale, jnp.sqrt(jnp.mean(weights**2)))


def noise(seed, *stack):
    return np.random.default_rng(seed).standard_normal((*stack, *SHAPE), np.float32)


def fading(factor):
    return factor ** np.arange(STEPS, dtype=np.float32)[:, None, None]


@few
@given(seeds, st.floats(0.97, 1))
def test_a_gradient_that_only_fades_causes_no_decay(seed, factor):
    assert decays(noise(seed + 1, STEPS) * fading(factor), noise(seed)) < 1e-3


@few
@given(seeds, st.floats(0.97, 0.98))
def test_weights_shrink_once_a_gradient_that_asks_only_for_length_has_faded(seed, factor):
    weights = noise(seed)
    faded, steady = (decays(-weights * fading(own), weights) for own in (factor, 1.0))
    assert faded > 2.5**0.5 and steady < 0.01


@jax.jit
def error_of_a_fit(truth):
    optimizer = stam.stam_auto(total_steps=STEPS)

    def step(carry, _):
        updates, state = optimizer.update(carry[0] - truth, carry[1], carry[0])
        return (carry[0] + updates, state), None

    start = jnp.zeros(SHAPE)
    (weights, _), _ = jax.lax.scan(step, (start, optimizer.init(start)), length=STEPS)
    return jnp.linalg.norm(weights - truth) / jnp.linalg.norm(truth)


@few
@given(seeds, st.floats(0, 3))
def test_a_quadratic_is_solved_however_far_away_its_minimum_is(seed, exponent):
    assert error_of_a_fit(10**exponent * noise(seed)) < 2e-4
