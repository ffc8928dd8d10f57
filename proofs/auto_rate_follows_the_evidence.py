"""Pure noise does not stall `stam_auto`, jitter lowers its rate, and the scale of the loss does not matter.

Noise. Independent gradients have a persistence of 1, where `settle_drive` has the sign of −log ρ. So the rate is drawn
to its prior from both sides, and a plateau is crossed at that rate.

Jitter. Gradients that cancel have a persistence near 0, where the drive is negative for every ρ. The rate falls without
a floor.

Chatter. A drift of d beneath such gradients has a persistence of about 2·window·d², which may be far below 1. Their
clarity is a sixth of that of noise, so `beyond_chatter` counts the drift about ten times, and the rate holds.

Runaway. While the gradient and the weights both grow, `braked` takes the product of their logarithms off log ρ at every
step. So a persistent gradient that keeps growing earns a far lower rate than one that keeps its size.

Others' jitter. A tensor whose step promises less than the others' is lifted, but never past its prior.

Jumps. On a stream, one odd gradient of any size counts as a few usual ones, so the rate changes by a bounded factor.
Large gradients that keep agreeing raise `latest_size` geometrically, and `alarm_drive` adds its logarithm to log ρ at
every step. So a rate that a quiet spell has brought low rises over a thousandfold within ten steps.

Scale. Multiplying the gradients by c multiplies every power by c², and each row's and column's factor by 1/√c. The
whitened gradient is unchanged, and the rate reads nothing else but ratios.
"""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import stam

STEPS, SHAPE = 600, (16, 16)
seeds = st.integers(0, 2**16)
few = settings(max_examples=10)


@jax.jit
def respond(gradients, log_rate):
    """The steps, and the logarithm of the rate over its prior halfway, from a given one. The weights stay still."""
    optimizer, weights = stam.stam_auto(total_steps=2 * STEPS), jnp.zeros(SHAPE)
    _, state = optimizer.update(gradients[0], optimizer.init(weights), weights)
    state = state._replace(log_rate=jnp.full(1, log_rate))
    state, steps = jax.lax.scan(lambda state, own: optimizer.update(own, state, weights)[::-1], state, gradients[1:])
    return steps, state.log_rate[0]


def noise(seed, steps=STEPS):
    return np.random.default_rng(seed).standard_normal((steps, *SHAPE), np.float32)


@few
@given(seeds, st.floats(-3, 2))
def test_noise_draws_the_rate_towards_its_prior(seed, start):
    assert abs(respond(noise(seed), start)[1]) < 0.3 + abs(start) / 3


@few
@given(seeds)
def test_gradients_that_cancel_lower_the_rate(seed):
    assert respond(np.diff(noise(seed, STEPS + 1), axis=0), 0.0)[1] < -3


@few
@given(seeds)
def test_a_slow_drift_beneath_them_keeps_the_rate_up(seed):
    assert respond(np.diff(noise(seed, STEPS + 1), axis=0) + 0.05 * noise(seed + 1, 1), 0.0)[1] > -0.5


@jax.jit
def after_the_weights_have_grown(gradients):
    optimizer, weights = stam.stam_auto(total_steps=2 * STEPS, light=True), jnp.full(SHAPE, 1e3)
    _, state = optimizer.update(gradients[0], optimizer.init(weights), 0 * weights)
    return jax.lax.scan(lambda state, own: optimizer.update(own, state, weights)[::-1], state, gradients)[0].log_rate


@few
@given(seeds, st.floats(1.02, 1.1))
def test_a_gradient_that_grows_with_the_weights_earns_a_lower_rate_than_a_steady_one(seed, factor):
    steady = noise(seed, 200) + noise(seed + 1, 1)
    growing = steady * factor ** np.arange(200, dtype=np.float32)[:, None, None]
    assert after_the_weights_have_grown(growing) < 2 < after_the_weights_have_grown(steady)


@jax.jit
def beside_a_louder_tensor(gradients, lift_gain):
    optimizer, weights = (
        stam.stam_auto(total_steps=2 * STEPS, rule=stam.AutoRule(lift_gain=lift_gain)),
        jnp.zeros(SHAPE),
    )

    def step(state, own):
        return optimizer.update([own, 1e3 * own], state, [weights, weights])[1], None

    return jax.lax.scan(step, optimizer.init([weights, weights]), gradients)[0].log_rate


@few
@given(seeds)
def test_only_the_tensor_that_promises_less_is_lifted(seed):
    gradients = np.diff(noise(seed, STEPS + 1), axis=0)
    (quiet, loud), (_, unlifted) = (
        beside_a_louder_tensor(gradients, gain) for gain in (stam.AutoRule().lift_gain, 0.0)
    )
    assert loud + 1 < quiet < 0 and abs(loud - unlifted) < 0.5


@jax.jit
def rates_on_a_stream(gradients):
    optimizer, weights = stam.stam_auto(), jnp.zeros(SHAPE)

    def step(state, own):
        state = optimizer.update(own, state, weights)[1]
        return state, (state.rate[0], state.log_rate[0])

    return jax.lax.scan(step, optimizer.init(weights), gradients)[1]


@few
@given(seeds, st.floats(30, 1e6))
def test_a_stream_passes_over_one_odd_gradient_and_answers_a_jump(seed, size):
    quiet, large = np.diff(noise(seed, STEPS + 1), axis=0), size * noise(seed + 1, 1)[0]
    odd, jumped = quiet.copy(), quiet.copy()
    odd[-10] += large
    jumped[-10:] += large
    (usual, low), (disturbed, _), (_, raised) = map(rates_on_a_stream, (quiet, odd, jumped), strict=True)
    assert (disturbed < 3 * usual).all()
    assert raised[-1] - low[-1] > np.log(1000)


@few
@given(seeds, st.integers(-40, 40))
def test_the_scale_of_the_loss_does_not_matter(seed, exponent):
    gradients = noise(seed)
    np.testing.assert_allclose(
        respond(gradients * 2.0**exponent, 0.0)[0], respond(gradients, 0.0)[0], atol=3e-4
    )  # a step is 0.01
