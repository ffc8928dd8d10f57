"""The main result: δ_SPS, δ_NGN and δ_SPP are at most δ_SGD = α‖g‖²/2, and unlike it they stay bounded in α.

    δ_SPS ≤ min(α‖g‖², f − C)        δ_NGN ≤ f − C        δ_SPP ≤ f − inf f

By Eq. 2, δ = f − min(model(y) + ‖y − x‖²/(2α)), so a higher model has a smaller δ. The truncated and
square-root models lie above the linear one, and so does a convex loss: that is the main result. Leaving out
the distance gives δ ≤ f − inf model, and the infima are C, C and inf f.
"""

import jax
import jax.numpy as jnp
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import stam


@jax.jit
def indices(alpha, features, x, infimum, bound):
    def loss(x):  # convex, not quadratic, and least at zero
        return infimum + jnp.mean(jnp.sqrt(1 + (features @ x) ** 2) - 1)

    value, gradient = jax.value_and_grad(loss)(x)

    def index(optimizer):
        _, state = optimizer.update(gradient, optimizer.init(x), x, value=value, value_fn=loss)
        return stam.diagnostics(state).stability_index

    sgd = stam.model_based(optax.sgd(alpha), "linear")
    methods = sgd, stam.sps(alpha, bound), stam.ngn(alpha, bound), stam.spp(alpha)
    return value, gradient @ gradient, *map(index, methods)


@given(
    alpha=st.floats(-3, 4).map(lambda exponent: 10**exponent),
    features=arrays(float, (4, 3), elements=st.floats(-3, 3)),
    x=arrays(float, 3, elements=st.floats(-3, 3)),
    infimum=st.floats(-2, 2),
    slack=st.floats(0, 2),
)
def test_the_indices_obey_their_bounds(alpha, features, x, infimum, slack):
    bound = infimum - slack
    with jax.enable_x64():
        value, slope, sgd, sps, ngn, spp = map(float, indices(alpha, features, x, infimum, bound))

    assert sgd == pytest.approx(alpha * slope / 2)
    assert 0 <= sps <= min(sgd, alpha * slope, value - bound) + 1e-10
    assert 0 <= ngn <= min(sgd, value - bound) + 1e-10
    assert 0 <= spp <= min(sgd, value - infimum) + 1e-10
