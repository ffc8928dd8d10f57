"""Each rule at points that can be worked out on paper. The proofs say what the rules guarantee."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from stam._rules import decay, jumps, loss_models, momentum, overfitting, prior, rate, spectrum, whitening
from stam._rules.loss_models import Level
from stam._rules.rate import Clock


def gives(expected, rule, *arguments):
    """Floats, lists of them and booleans become arrays."""
    arrays = (jnp.asarray(own) if isinstance(own, bool | float | list) else own for own in arguments)
    np.testing.assert_allclose(np.array(rule(*arrays), float), expected, rtol=2e-5, atol=1e-9)


def test_momentum():
    gives(2.75, momentum.update_momentum, 5.0, 2.0, 0.25)
    gives([0.8, 0.9], lambda *counts: [momentum.warm_decay(0.9, count) for count in counts], 5.0, 50.0)
    gives(0.973, momentum.bias_correction, 0.3, 3.0)
    gives(-5, momentum.residual, 2.0, 7.0)
    gives([4 / 9, 4, 3], momentum.variance_proxy, 1.0, 6.0, 5.0, 1.0, 0.25, 0.4)
    gives([1e-10 / (4e-8 + 1e-8), 1e-10, 2e-4], momentum.variance_proxy, 0.0, 0.0, 1e-7, 0.02)
    gives([0.1, 0, 0.75], momentum.moment_proxy, [3.0, 3.0, 0.0], [10.0, 8.0, 3e-8])
    gives(0.8 * (1 - 0.4 * 0.75), momentum.adaptive_beta, 3.0, 0.8, 0.4)
    gives(0.25 * 4 + 0.75 * 8, momentum.nesterov_mean, 2.8, 8.0, 0.25, 0.3)


def test_loss_models():
    decrease, gap = [12.0, 2.0, -1.0, 3.0, 3.0, 3.0], [3.0, 3.0, 3.0, 0.0, -0.5, 0.5]
    gives(6 * [1], loss_models.step_scale, "linear", decrease, gap)
    gives([1 / 4, 1, 1, 0, 0, 1 / 6], loss_models.step_scale, "truncated", decrease, gap)
    gives([1 / 3, 3 / 4, 1, 0, 0, 1 / 4], loss_models.step_scale, "square_root", decrease, gap)
    gives(0.3 * 0.85 * 7, loss_models.stability_index, "truncated", 7.0, 0.3)
    gives(0.3 * 3.5, loss_models.stability_index, "square_root", 7.0, 0.3)
    gives([5 - 3 / 0.6, 5], loss_models.proximal_index, [5.0, 5.0], [3.0, 0.0], [0.3, 0.0])
    with pytest.raises(ValueError, match="model must be one of"):
        loss_models.checked_model("cubic")


@pytest.mark.parametrize(("bound", "decrease", "size"), [(-50.0, 7.0, 50), (0.0, -7.0, 1), (0.0, 3e-3, 0.3)])
def test_rounding_of_the_loss(bound, decrease, size):
    gives(16 * size, lambda *arrays: loss_models.rounding_of_the_loss(*arrays) * 2**23, bound, decrease)


@pytest.mark.parametrize(
    ("level", "gap", "was_shortened", "expected"),
    [
        ((0.0, 0.0, 3.0, 0), 3.0, True, (0, 0, 0)),
        ((0.0, 0.0, 3.0, 0), -0.01, False, (0, 0, 0)),
        ((0.0, 0.0, 3.0, 0), -0.015, False, (-0.015, 0.0015, 0)),
        ((-5.0, 0.4, -5.0, 0), -5.11, False, (-5.11, 0.8, 0)),
        ((-5.0, 0.4, -5.0, 0), -5.09, True, (-5.09, 0.32, 0)),
        ((-0.05, 0.4, -0.05, 0), -0.05, True, (-0.05, 0.8, 0)),
        ((-5.0, 1e-5, -5.0, 0), 2.0, False, (-4.95, 5e-5, 0)),
        ((-0.01, 0.4, -0.1, 0), 0.5, False, (0, 0, 0)),
        ((-5.0, 0.4, -5.0, 0), -0.5, False, (-5, 0.32, 0)),
        ((0.0, 0.0, 0.09, 3), 0.09, True, (0, 0, 4)),
        ((0.0, 0.0, 0.09, 3), 0.09, False, (0, 0, 0)),
        ((0.0, 0.0, 0.09, 19), 0.08, True, (0, 0, 0)),
        ((0.0, 0.0, 0.09, 20), 0.08, True, (0, 0, 33)),
        ((0.0, 0.0, 0.0, 33), 0.0, True, (0, 0, 33)),
    ],
)
def test_the_level_that_stands_in_for_a_false_bound(level, gap, was_shortened, expected):
    lowest, margin, count = expected
    gives(
        [lowest, margin, gap, count], loss_models.next_level, Level(*map(jnp.asarray, level)), gap, 0.01, was_shortened
    )


@pytest.mark.parametrize(("standstills", "probe"), [(19, 0), (20, 4), (22, 64), (32, 4**13), (33, 0)])
def test_the_gap_to_that_level(standstills, probe):
    gives(3.5 + 0.01 * probe, loss_models.gap_to, Level(*map(jnp.asarray, (-5.0, 0.5, -2.0, standstills))), 0.01)


def test_priors():
    weights, gradients = (
        [[3.0, 2999.0, -3001.0], [0.0, 999.0, -1e4], [5.0, 1e9, -1e30]],
        [[1.0, 0.0, 0.0]] * 2 + [[0.0] * 3],
    )
    gives([[3, 2999, 0], [0, 999, 0], [5, 1e9, 0]], prior.without_masks, weights, gradients)
    gives([81, 3, 3 * 27**0.3], prior.fan, 3 * [81.0], 3 * [3.0], [1.0, 0.0, 0.3])
    sizes = [0.1, 3.0, 0.1, 3.0, 0.0, 0.1, 3.0]
    own_unit, is_thin = 5 * [False] + 2 * [True], [False, False, True, True, True, False, True]
    scales = [0.4, 3, 0.1, 0.4, 0.4, 0.1, 3]
    gives([scales, [*scales[:5], 0.002, 0.06]], prior.scale_and_least_size, sizes, 7 * [25.0], own_unit, is_thin)
    gives([0.2, 0.2 / 3], lambda *arrays: prior.trained_share(0.2, *arrays), [8.0, 450.0], 50.0)
    gives([math.log(0.24), 0, 0], prior.first_log_rate, [True, True, False], [24.0, 300.0, 24.0])


@pytest.mark.parametrize(("largest", "expected"), [(4.4, False), (4.5, True)])
def test_weights_look_trained_past_five_deviations(largest, expected):
    # With 8 rows and 32 columns, the bar is (1/8 + 1/32)·(1 + 5/16) = 0.205. These two give 0.203 and 0.206.
    weights = jnp.eye(8, 32).at[0, 0].set(largest**0.5)
    stack = jnp.stack([weights, jnp.eye(8, 32), 3 * weights])[None]
    for matrices in (stack, stack.mT, jnp.pad(stack, [(0, 0), (0, 0), (0, 56), (0, 3)])):
        assert prior.looks_trained(matrices, jnp.float32(8), jnp.float32(32)).tolist() == [[expected, False, expected]]


def test_tensors_that_show_nothing_follow_the_vote():
    looks, can_tell = [True, False, False], [True, True, False]
    gives([1, 0, 1], prior.is_trained, looks, can_tell, [5.0, 4.0, 100.0])
    gives([1, 0, 0], prior.is_trained, looks, can_tell, [5.0, 5.0, 1.0])
    gives([1, 0, 0], prior.is_trained, looks, can_tell, [4.0, 5.0, 1.0])


@pytest.mark.parametrize(
    ("step", "total", "horizon", "warm_up", "cool_down", "window"),
    [
        (6, 1000, 1000, [0.4, 0.12, 0.06], 1, 10),
        (40, 1000, 1000, [1, 0.8, 0.4], 1, 20),
        (751, 1000, 1000, [1, 1, 1], 0.5, 1000 / 6),
        (1500, 1000, 1000, [1, 1, 1], 1 / 500, 1000 / 6),
        (3, None, 175, [2 / 3, 0.2, 0.1], 1, 10),
        (1000, None, 25_100, [1, 1, 1], 1, 100),
    ],
)
def test_the_clock(step, total, horizon, warm_up, cool_down, window):
    clock = Clock(jnp.float32(step), total)
    gives([horizon, cool_down, window], lambda: [clock.horizon, clock.cool_down(jnp.array(False)), clock.window])
    gives(warm_up, clock.warm_up, [1.0, 200.0, 1e4])


def test_a_fine_tune_cools_down_from_its_first_step():
    gives(
        [1, 0.75, 0.001], lambda: [Clock(jnp.float32(step), 1000).cool_down(jnp.array(True)) for step in (1, 251, 1000)]
    )


def test_the_constants_of_the_rate_are_those_that_the_published_results_had():
    assert rate.AutoRule() == (2.6, 0.17, 3.6, 0.5, 0.15, 0.7, 0.25, 3.0, 1.0, 0.25, 8.0)


def test_the_answer_to_a_jump():
    sizes = [1.0, 1.0, 2.0], [2.0, 99.0, 99.0], [1.0, 3.0, 1.0]
    gives([2.2**0.5, 58.2**0.5, 28**0.5], jumps.next_latest_size, *sizes, 9.0)
    gives([3, 1, 1], jumps.urgency, [6.0, 0.5, 0.0], [4.0, 4.0, 0.0])
    gives([-0.5 * math.log(3), 0, 0], jumps.alarm_drive, [-0.5, 0.5, 0.5], [12.0, 3.0, 0.0], [2.0, 2.0, 0.0])


def test_the_rate():
    gives([7 * 0.3 / 5 / 10, 7 * 0.9 / 5 / 10], rate.prior_rate, [7.0] * 2, [625.0] * 2, [0.3] * 2, [0.1, 2.7], 100.0)
    gives(0.7 * 7 / 3, lambda *arrays: rate.highest_rate(0.3, *arrays), 81.0, 7.0, 100.0)
    gives([0.3 / (3 * (1 - 0.85**3)), 1], rate.clarity, [0.3, 9.0], [3.0, 3.0], 4.0)
    gives([-0.15, 0], rate.search_drive, [-0.3, -0.3], [0.65, 0.2], 50.0)
    gives([-0.06, 0], rate.search_drive, [-0.3, -0.3], [0.72, 0.6], 100 * 2.0**12)
    log_rates = [0.0, math.log(7), 5 * math.log(7), math.log(7), 3 * math.log(0.28)]
    evidence = [1.0, *4 * [81.0]], log_rates, [1.0, 1.0, 0.2, 1.0, 2.0], [False, False, False, True, True]
    gives([0, 1, 0, 3 - 5, 3 - 0.8], rate.settle_drive, *evidence, [False, False, True, True, True])
    gives([0, 1, 1, 3 - 5, 3 - 0.8], rate.settle_drive, *evidence, 5 * [True])
    signs = [-1.0, 0.5, 0.5], [9.0, 2**0.5, 0.3]
    gives([1, 0.3, 0], rate.stream_strictness, *signs, [True, False, False])
    gives([0, 0, 0], rate.stream_strictness, *signs, 3 * [True])
    gives([0.19, 0.24, 0.19], rate.next_chatter, 3 * [0.2], [0.15 / 1.85, 0.0, 0.0], [True, True, False])
    gives([3, 3 * 32, 3 * 10**2.5], rate.beyond_chatter, 3 * [3.0], [-2.0, 15 / 16, 1.0])
    growths = (1.15 * np.exp([2, -2, 2, 2, 2])).tolist(), (8 * np.exp([0.75, 3, -1, 3, 3])).tolist()
    gives([6, 9, 9, 1, -1], lambda *arrays: rate.braked(*arrays, False), [9.0, 9.0, 9.0, 2.5, -1.0], *growths)
    gives([6, 9, 9, 2, -1], lambda *arrays: rate.braked(*arrays, True), [9.0, 9.0, 9.0, 2.5, -1.0], *growths)
    gives(0.19 + 0.03, rate.next_swing, 0.2, -0.6)
    for is_network, least in ((False, 0.5), (True, 0.1)):
        gives([least, 0.9], lambda *own: rate.momentum_share(2.0, *own), [-math.log(3), math.log(3)], is_network)
    gives([1, 3, 25, 5, 1000], spectrum.leeway, [0.5, 3, 1, 1, 1], [-1, 0, math.log(5), 0, 0], [1, 0.3, 1, 0.05, 0])
    promises, log_rates = [1.0, 1.0, 1.0, 0.01, 0.0, 16.99], [-5.0, -0.5, 2.0, -9.0, -9.0, -9.0]
    gives([math.log(4), 0.5, 0, 3, 0, 0], rate.lift_drive, promises, log_rates)
    drives = [3.0, -50.0, 50.0, 50.0], [-0.7, 0.0, 0.0, 0.0]
    gives([1.2, -25, 9, 4], rate.next_log_rate, 4 * [1.0], *drives, 4 * [0.3], [20.0, 20.0, 20.0, 4.0])
    gives([0.7 * 0.04, 0.7], rate.trust_in_a_rise, [0.7, 0.7], [0.06, 0.9])
    gives([0.6, 1, 1], rate.evenness, [3.0, 3.0, 0.0], [15.0, 0.5, 0.0])
    gives(0.6, rate.evenness, 0.3, 0.15)


def test_the_decay():
    gives([0.65, 0.05, 0.45], decay.next_pull, 3 * [0.5], [6.0, -30.0, 0.0], [3.0, 3.0, 0.0])
    gives(
        [0.6 / 1.5 / 2, -0.6 / 1.5 / 2 * 0.3 / 6.12],
        decay.length_decay,
        [0.6, -0.6],
        *([x] * 2 for x in (0.3, 2048.0, 2.0)),
    )
    held = 0.4 * 0.7 * np.array([math.log2(10) / 81, math.log2(1.04) / 9])
    for step, share in ((15.0, 0.25), (600.0, 1)):
        gives(
            share * held / [1, 5],
            decay.holding_decay,
            [0.7] * 2,
            [-2.0, math.log(5)],
            [0.4] * 2,
            [3.0] * 2,
            [9.0, 0.6],
            step,
        )
    parts = [1.0, 1.0, 1.0, -9.0], 4 * [2.0], 4 * [4.0]
    gives([7, 0.75, 2, -2], decay.total_decay, *parts, [True, False, True, True], [0.01, 0.01, 0.25, 0.25])


def test_the_signs_of_overfitting():
    gives([0.51, 0.47, 0.49], overfitting.next_stretch, 3 * [0.5], [-7.0, 1e-9, 0.0])
    gives([0.495, 0.47, 0.49], overfitting.next_alignment, 3 * [0.5], [-1.5, 9.0, 0.0], 3 * [2.0], [3.0, 3.0, 0.0])
    gives(0.9**6, overfitting.uneven_decay, 1.0, 10.0)
    for step, first in ((59.0, 2), (60.0, 3)):
        gives([first, 4, 5], overfitting.next_peak_size, 3 * [3.0], [0.5, 4.0, 9.0], [9.0, 9.0, 5.0], step)
    gives([1, 0.2, 0], overfitting.fading, [0.0, 8.0, 0.0], [1e3, 1e3, 0.0], 3 * [0.02])
    signs = [0.9, 0.5, 0.9, -0.5], [0.5, 0.5, -0.5, 0.5], [0.5, 8.0, 1.0, 8.0]
    gives([2.4, 1.3 * 0.5 * 3, 0, 0], overfitting.saturation_decay, *signs)


def test_the_whitening():
    gives([10**0.75, 0.5, 10**0.75], whitening.tilt, [0.0, 15.999 * 3, 0.0], [3.0, 3.0, 0.0])
    gives([[1, 1], [4, 3]], whitening.tilted, [[1.0, 2.0], [2.0, 3.0]], [[3.0], [6.0]])
    gives([1, 1, 0.03, 0.1], whitening.spike_factor, [5.0, 3e3, 1e5, 0.3], [0.0, 3.0, 0.3, 3e-6])
    gives([1 / 6, 1e4 / 3, 0, 1 / 0.6], whitening.line_factor, [324.0, 0.0, 0.0, 0.0324], [81.0, 81.0, 0.0, 0.0081])
    gives([-30, 7, 30], whitening.limited, [-50.0, 7.0, 31.0])
    with jax.numpy_dtype_promotion("standard"):
        np.testing.assert_allclose(whitening.limited(jnp.array([30 + 40j, 3 + 4j])), [18 + 24j, 3 + 4j], rtol=1e-5)
    gives([0.125, 0.125 * 0.027], whitening.pace, 1.0, [1.0, 0.3])
    gives([0.12], whitening.pace, 30.0, [1.0])
    gives([1 / 3, 0.05**-0.5, 0.2], whitening.gain, [3.0, 0.01, 62.5], [9.0, 0.01, 9.0])
    gives([1.94 + 0.15, 1.94 + 3], whitening.next_whitened_power, [2.0, 2.0], [5.0, 1e6], 500.0)


def test_one_move_of_a_root():
    root, covariance, pace = np.array([[3, 0.5], [0.5, 1]]), np.array([[5, -1], [-1, 0.3]]), 0.3
    damped = covariance + 0.02 * root @ root
    change = (damped - np.eye(2)) @ root * pace / (1 + 4 * pace * np.linalg.norm(damped))
    expected = root - (change + change.T) / 2 - 0.05 * pace * (root - np.eye(2))
    gives(expected, whitening.next_root, *(own.tolist() for own in (root, root @ root, covariance)), [[pace]])
    stacks = (np.broadcast_to(own, (1, 3, 2, 2)).tolist() for own in (root, root @ root, covariance))
    gives([3 * [expected]], whitening.next_root, *stacks, np.full((1, 3, 1, 1), pace).tolist())


def test_the_loss_models_and_the_whitening_have_finite_derivatives_at_zero():
    scale = jax.grad(lambda both: loss_models.step_scale("square_root", *both))
    assert np.isfinite(scale(jnp.array([3.0, 0.0]))).all()
    assert np.isfinite(jax.grad(lambda both: whitening.line_factor(*both))(jnp.zeros(2))).all()
