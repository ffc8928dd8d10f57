"""As α → ∞, E[δ] tends to suboptimality plus interpolation error plus, for SPS, lower-bound error.

    E[δ_SPP] → (f(x) − f*) + E[f* − inf f(·, s)]
    E[δ_SPS] → (f(x) − f*) + E[f* − inf f(·, s)] + E[inf f(·, s) − C_s]        and so does E[δ_NGN]

δ = f(x, s) − min(model(y) + ‖y − x‖²/(2α)) rises with α to f(x, s) − inf model. For SPP that infimum is inf
f(·, s). For SPS and NGN it is C_s, provided that g ≠ 0: at g = 0 their models are flat and δ = 0. Monotone
convergence carries the limit through the expectation; then add and subtract f* and E[inf f(·, s)].
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stam

SAMPLES = 5
STEP_SIZES = np.logspace(-1, 10, 12)


@jax.jit
def expected_indices(x, features, targets, infima, bounds):
    """E[δ] of SPP, SPS and NGN at each step size, for f(x, s) = (⟨a_s, x⟩ − b_s)²/2 + inf f(·, s)."""

    def index(method, alpha, feature, target, infimum, bound):
        def loss(x):
            return (feature @ x - target) ** 2 / 2 + infimum

        optimizer, (value, gradient) = method(alpha), jax.value_and_grad(loss)(x)
        _, state = optimizer.update(gradient, optimizer.init(x), x, value=value, value_fn=loss, lower_bound=bound)
        return stam.diagnostics(state).stability_index

    def expected(method):
        grid = jnp.vectorize(index, excluded={0}, signature="(),(d),(),(),()->()")
        return grid(method, STEP_SIZES[:, None], features, targets, infima, bounds).mean(axis=1)

    return tuple(map(expected, (stam.spp, stam.sps, stam.ngn)))


@given(st.integers(0, 2**32).map(np.random.default_rng))
@pytest.mark.lenient
def test_the_limit_splits_into_its_errors(rng):
    x, features, targets = rng.normal(size=2), rng.normal(size=(SAMPLES, 2)), rng.normal(size=SAMPLES)
    infima = rng.normal(size=SAMPLES)
    bounds = infima - rng.uniform(size=SAMPLES)
    with jax.enable_x64():
        spp, sps, ngn = jax.device_get(expected_indices(x, features, targets, infima, bounds))

    def loss(x):
        return np.mean((features @ x - targets) ** 2 / 2 + infima)

    least = loss(np.linalg.lstsq(features, targets)[0])
    suboptimality, interpolation, lower_bound = (
        loss(x) - least,
        np.mean(least - infima),
        np.mean(infima - bounds),
    )
    assert np.all(np.diff([spp, sps, ngn]) >= -1e-9)
    np.testing.assert_allclose(spp[-1], suboptimality + interpolation, rtol=1e-3)
    np.testing.assert_allclose([sps[-1], ngn[-1]], suboptimality + interpolation + lower_bound, rtol=1e-3)
