import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import stam


def as_printed(alpha, delta, distance):
    def mean_from(k):
        return alpha[k:] @ delta[k:] / alpha[k:].sum()

    average = distance**2 / (2 * alpha.sum()) + mean_from(0)
    return average, average + sum(alpha[k] / alpha[k + 1 :].sum() * mean_from(k) for k in range(len(alpha) - 1))


@pytest.mark.parametrize("steps", [1, 40])
def test_the_bounds_are_the_printed_sums(steps):
    alpha, delta = np.random.default_rng(0).lognormal(size=(2, steps))
    bounds = [jax.jit(bound)(alpha, delta, 3.0) for bound in (stam.average_iterate_bound, stam.suboptimality_bound)]
    np.testing.assert_allclose(bounds, as_printed(alpha, delta, 3.0), rtol=1e-5)


def test_a_million_steps_in_float32():
    steps, bound = 10**6, jax.jit(stam.suboptimality_bound)
    harmonic = np.sum(1 / np.arange(1, steps))
    constant = bound(np.full(steps, 0.1), np.full(steps, 0.3), 50.0)
    assert constant.dtype == jnp.float32
    assert constant == pytest.approx(50**2 / (0.2 * steps) + 0.3 * (1 + harmonic), rel=1e-5)

    alpha = 1 + np.cos(np.pi * np.arange(steps) / steps)
    delta = alpha * np.random.default_rng(0).lognormal(size=steps)
    single = float(bound(alpha, delta, 50.0))
    with jax.enable_x64():
        assert single == pytest.approx(float(bound(alpha, delta, 50.0)), rel=1e-5)


def test_step_sizes_may_be_a_list_a_number_or_a_schedule():
    indices = [1, 2, 3]
    assert stam.suboptimality_bound(2, indices, 1) == stam.suboptimality_bound([2, 2, 2], indices, 1)
    warm_up = stam.suboptimality_bound(optax.linear_schedule(0, 2, 2), indices, 1)
    assert warm_up == pytest.approx(as_printed(np.arange(3.0), np.array(indices), 1)[1])


def test_a_diverged_run_has_no_finite_bound():
    assert stam.suboptimality_bound(1.0, [1.0, np.inf, 1.0], 1.0) == np.inf
    assert np.isnan(stam.suboptimality_bound(1.0, [1.0, np.nan, 1.0], 1.0))


def test_the_weakly_convex_bound_weights_the_exact_model_differently():
    arguments = [0.1, 0.25, 0.0], [1.0, 2.0, 9.0], 3.0, 2.0, 4.0
    assert stam.weakly_convex_bound(*arguments) == pytest.approx(2 * (3 + 4 * 0.6) / 0.35)
    assert stam.weakly_convex_bound(*arguments, exact_model=True) == pytest.approx(2 * (3 + 4 * 1.125) / 0.625)
    assert stam.weakly_convex_bound(0.5, [1.0], 3.0, 1.0, 5.0) == pytest.approx(1.25 * (3 + 2.5) / 0.5)


def test_half_precision_indices_are_summed_in_float32():
    assert stam.suboptimality_bound(*(jnp.ones(shape, jnp.bfloat16) for shape in (9, 9, ()))).dtype == jnp.float32


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([1, 1, 0], [1, 1, 1], 1), ValueError, "last of step_sizes must be > 0"),
        (([1, -2, 1], [1, 1, 1], 1), ValueError, "step_sizes must be a finite number >= 0, got -2"),
        (([1, np.nan, 1], [1, 1, 1], 1), ValueError, "step_sizes must be a finite number >= 0, got nan"),
        ((0, [1, 1, 1], 1), ValueError, "step_sizes must not all be 0"),
        (([1, 1], [1, 1, 1], 1), ValueError, r"shape of indices, \(3,\), got \(2,\)"),
        ((1, [], 1), ValueError, "one number per step"),
        ((1, 1, 1), ValueError, "one number per step"),
        ((1, [[1, 1]], 1), ValueError, "Average over runs"),
        ((1, None, 1), TypeError, "indices must hold real numbers"),
        ((1, [1j], 1), TypeError, "indices must hold real numbers"),
        ((1, [1, 1, 1], -1), ValueError, "distance must be a finite number >= 0"),
        ((1, [1, 1, 1], [1, 2]), ValueError, "distance must be a scalar"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        inspect.unwrap(stam.suboptimality_bound)(*arguments)  # as users have it, without beartype


def test_the_weakly_convex_bound_checks_its_conditions():
    with pytest.raises(ValueError, match=r"envelope_curvature must exceed weak_convexity=2\.0, got 2"):
        stam.weakly_convex_bound(0.1, [1, 1, 1], 1, 2, 2)
    with pytest.raises(ValueError, match="must exceed"):
        stam.weakly_convex_bound(0.1, [1, 1, 1], 1, 2, 1)
    for rate in (0.5, 0.7):
        with pytest.raises(ValueError, match="below 1/weak_convexity"):
            stam.weakly_convex_bound(rate, [1, 1, 1], 1, 2, 4, exact_model=True)
