"""The momentum of `stam_auto`: its β₁ is bounded, and its correction is exact.

Bounded. β is `b1`, which is checked to lie in [0, 1), so the product Bₜ = β₁⋯βₜ is below 1 from the first step on.

Exact. Let m₀ = 0 and mₜ = βₜ·mₜ₋₁ + (1 − βₜ)·gₜ. By induction mₜ combines g₁, …, gₜ with weights that are not
negative and sum to 1 − Bₜ. So mₜ/(1 − Bₜ) is a weighted mean of the gradients, however β varied, and so is the
direction ν·mₜ/(1 − Bₜ) + (1 − ν)·gₜ for any ν in [0, 1]. It never leaves their range, and for a constant gradient it is
that gradient. Hence under a constant gradient `stam_auto` steps as it would with no momentum, even if `b1` is changed
as it runs.

Nesterov's term. While gradients agree, a model without a matrix has ν = 0.5. When a gradient that has long been −g
becomes g, the momentum is (1 − 2β)·g, so the direction is ν·(1 − 2β)·g + (1 − ν)·g = (1 − 2νβ)·g. Without the term it
would be (1 − 2β)·g.

Swings. If the gradient changes its sign at every step, the momentum is g·(1 − β)/(1 + β), and the direction is that
times ν, plus (1 − ν)·g. Such gradients oppose the recent ones, so ν rises to almost 1, and only the first term is left.

Drift. In a model with a matrix, ν falls to almost 0 while a tensor's gradients agree. So it turns with its gradient,
without the lag that adds energy to a game's orbits.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import stam

STEPS = 12
coefficients = arrays(np.float32, STEPS, elements=st.floats(0, 0.96875, width=32, allow_subnormal=False))


@given(arrays(np.float32, STEPS, elements=st.floats(1, 2, width=32)), coefficients)
def test_the_direction_is_a_weighted_mean(gradients, betas):
    momentum, product = jnp.float32(0), jnp.float32(1)
    for step, (gradient, beta) in enumerate(zip(jnp.asarray(gradients), jnp.asarray(betas), strict=True), 1):
        momentum, product = stam.update_momentum(momentum, gradient, beta), product * beta
        direction = stam.nesterov_mean(momentum, gradient, beta, product)
        assert gradients[:step].min() - 1e-4 <= direction <= gradients[:step].max() + 1e-4
        assert stam.nesterov_mean(momentum, gradient, 0 * beta, product) == gradient


@jax.jit
def steps_and_betas(gradient, betas):
    optimizer, params = (
        optax.inject_hyperparams(stam.stam_auto)(1e-5, b1=0.5, light=True),
        jnp.ones(3),
    )  # the ceiling binds

    def step(state, beta):
        updates, state = optimizer.update(
            gradient, state._replace(hyperparams=state.hyperparams | {"b1": beta}), params, value=1.0
        )
        return state, (updates, stam.diagnostics(state).beta1)

    return jax.lax.scan(step, optimizer.init(params), betas)[1]


@given(arrays(np.float32, 3, elements=st.floats(2.0**-20, 2.0**20, width=32)), coefficients)
def test_the_optimizer_keeps_its_beta_and_steps_as_if_without_momentum(gradient, betas):
    steps, used = steps_and_betas(gradient, betas)
    np.testing.assert_array_equal(used, betas)
    np.testing.assert_allclose(steps, steps_and_betas(gradient, 0 * betas)[0], rtol=1e-4)


@given(st.floats(0, 0.75, width=32, allow_subnormal=False))
def test_the_optimizer_answers_a_change_of_sign_with_nesterovs_term(beta):
    np.testing.assert_allclose(last_step(jnp.ones(50).at[-1].set(-1), beta), 1 - 2 * 0.5 * beta, atol=1e-3)


@given(st.floats(0, 0.75, width=32, allow_subnormal=False))
def test_only_the_momentum_answers_a_gradient_that_swings(beta):
    np.testing.assert_allclose(last_step(jnp.ones(100).at[1::2].set(-1), beta), (1 - beta) / (1 + beta), atol=2e-3)


@given(st.floats(0, 0.75, width=32, allow_subnormal=False))
def test_a_matrix_whose_gradients_have_agreed_turns_at_once(beta):
    np.testing.assert_allclose(last_step(jnp.ones(50).at[-1].set(-1), beta, (3, 2)), 1, atol=0.01)


@jax.jit(static_argnums=2)
def last_step(signs, beta, shape=(3,)):
    """As a share of its rate."""
    rule = stam.AutoRule(length_gain=0.0, hold=0.0, fitted_decay=0.0)
    optimizer, params = stam.stam_auto(1e-5, b1=beta, light=True, rule=rule), jnp.ones(shape)
    state, steps = jax.lax.scan(
        lambda state, sign: optimizer.update(sign * params, state, params)[::-1], optimizer.init(params), signs
    )
    return steps[-1] / state.rate[0]
