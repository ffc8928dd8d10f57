"""Σw·E‖∇φ(x_t)‖²/Σw ≤ ρ̄/(ρ̄ − ρ)·(φ(x₁) − f* + ρ̄·Σw·E[δ])/Σw, for φ(x) = min f(y) + ρ̄/2·‖y − x‖².

Conditions: each f(·, s) is ρ-weakly convex; f ≥ f*; ρ̄ > ρ; α_t is fixed beforehand; samples are independent;
and Eq. 1 is solved exactly. Either the model is convex and at most f(y, s) + ρ/2·‖y − x‖², and w = α: so for
SGD, and for SPS if C_s ≤ inf f(·, s), but not for NGN. Or it is the loss itself (SPP), α < 1/ρ, and w = α/(1
− αρ).

Let z attain φ(x) and r = ‖z − x‖ = ‖∇φ(x)‖/ρ̄. Eq. 1 is 1/w-strongly convex, which in either case gives

    ‖x⁺ − z‖² ≤ r² + 2w·(f(z, s) − f(x, s) + ρ/2·r² + δ).

The problem that defines z is (ρ̄ − ρ)-strongly convex, so f(z) − f(x) + ρ/2·r² ≤ −(ρ̄ − ρ)·r². Hence

    E[φ(x⁺)] ≤ f(z) + ρ̄/2·E‖x⁺ − z‖² ≤ φ(x) − w·(ρ̄ − ρ)/ρ̄·‖∇φ(x)‖² + ρ̄·w·E[δ].

Sum over t, and use φ(x_{T+1}) ≥ f*. The test keeps E[φ(x_{T+1})] in place of f*: a stronger claim, and nearly
tight.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stam

SAMPLES, STEPS = 2, 3
EVERY_SEQUENCE = np.array(list(itertools.product(range(SAMPLES), repeat=STEPS)))
METHODS = {"sgd": lambda rate: stam.model_based(optax.sgd(rate), "linear"), "sps": stam.sps, "spp": stam.spp}


@functools.partial(jax.jit, static_argnums=0)
def both_sides(method, alphas, start, gains, intensities, rho, curvature):
    optimizer, exact = METHODS[method](lambda count: alphas[count]), method == "spp"

    def loss(x, sample=...):  # phase retrieval, with its kink rounded off for SPP's solver
        return jnp.mean(jnp.hypot((gains[sample] * x) ** 2 - intensities[sample], 0.1 if exact else 0.0))

    def envelope(x):  # φ and ∇φ, by bisection on the slope of a convex function
        def halve(k, z):
            return z - jnp.sign(jax.grad(loss)(z) + curvature * (z - x)) * 1e3 / 2.0**k

        z = jax.lax.fori_loop(0, 60, halve, x)
        return loss(z) + curvature / 2 * (z - x) ** 2, curvature * (x - z)

    def step(carry, sample):
        (x, state), value_fn = carry, functools.partial(loss, sample=sample)
        value, gradient = jax.value_and_grad(value_fn)(x)
        move, state = optimizer.update(gradient, state, x, value=value, value_fn=value_fn)
        return (x + move, state), (envelope(x)[1] ** 2, stam.diagnostics(state).stability_index)

    (ends, _), (slopes, indices) = jax.vmap(lambda s: jax.lax.scan(step, (start, optimizer.init(start)), s))(
        EVERY_SEQUENCE
    )
    gap = jnp.maximum(envelope(start)[0] - jax.vmap(envelope)(ends)[0].mean(), 0)
    weights = alphas / (1 - alphas * rho) if exact else alphas
    bound = stam.weakly_convex_bound(alphas, indices.mean(axis=0), gap, rho, curvature, exact_model=exact)
    return jnp.average(slopes.mean(axis=0), weights=weights), bound


@pytest.mark.parametrize("method", METHODS)
@given(rng=st.integers(0, 2**32).map(np.random.default_rng), ratio=st.floats(1.1, 10))
def test_the_bound_holds_on_phase_retrieval(method, rng, ratio):
    gains, intensities = rng.uniform(0.8, 1, SAMPLES), rng.uniform(0, 20, SAMPLES)
    rho = 2 * np.max(gains**2)
    alphas = rng.uniform(0.3, 1, STEPS) * 10 ** rng.uniform(-3, 0 if method == "spp" else 0.5) / rho
    with jax.enable_x64():
        slope, bound = both_sides(method, alphas, rng.normal(size=()), gains, intensities, rho, ratio * rho)
        assert slope <= bound * (1 + 1e-9)
