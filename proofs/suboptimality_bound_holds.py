"""For convex losses and convex models below them, E[f(x_T) − f*] ≤ Ω_T and E[f(x̄) − f*] ≤ Ω_T − V_T.

Here x̄ = Σαx/Σα. The step sizes are fixed beforehand with α_T > 0, and the samples are independent. Eq. 1 is
1/α-strongly convex, so for any z that does not depend on sample t,

    α_t·E[f(x_t) − f(z)] ≤ E[‖x_t − z‖² − ‖x_{t+1} − z‖²]/2 + α_t·E[δ_t].

Let S_k be the α-weighted mean of E[f(x_t)] over t ≥ k. Summing from 1 with z = x* bounds S_1 − f*, and
Jensen's inequality gives the average iterate. Summing from k with z = x_k bounds S_k − E[f(x_k)] by the
weighted mean of E[δ_t] over t ≥ k. Now S_{k+1} − S_k = α_k·(S_k − E[f(x_k)])/Σ_{t>k} α_t, and these add up to
S_T − S_1 ≤ V_T.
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

SAMPLES, STEPS = 3, 3
EVERY_SEQUENCE = np.array(list(itertools.product(range(SAMPLES), repeat=STEPS)))
METHODS = {"sgd": lambda rate: stam.model_based(optax.sgd(rate), "linear"), "sps": stam.sps, "spp": stam.spp}


@functools.partial(jax.jit, static_argnums=0)
def losses_and_bounds(method, alphas, start, best, features, targets):
    optimizer = METHODS[method](lambda count: alphas[count])

    def loss(x, sample=...):
        return jnp.mean((features[sample] @ x - targets[sample]) ** 2) / 2

    def step(carry, sample):
        (x, state), value_fn = carry, functools.partial(loss, sample=sample)
        value, gradient = jax.value_and_grad(value_fn)(x)
        move, state = optimizer.update(gradient, state, x, value=value, value_fn=value_fn)
        return (x + move, state), (x, stam.diagnostics(state).stability_index)

    paths, indices = jax.vmap(lambda s: jax.lax.scan(step, (start, optimizer.init(start)), s)[1])(EVERY_SEQUENCE)
    points = paths[:, -1], jnp.average(paths, axis=1, weights=alphas)
    arguments = alphas, indices.mean(axis=0), jnp.linalg.norm(start - best)
    excess = [jax.vmap(loss)(point).mean() - loss(best) for point in points]
    return excess, (stam.suboptimality_bound(*arguments), stam.average_iterate_bound(*arguments))


@pytest.mark.parametrize("method", METHODS)
@given(rng=st.integers(0, 2**32).map(np.random.default_rng), offset=st.sampled_from([0, 0.1, 1, 10]))
def test_the_bounds_hold_in_exact_expectation(method, rng, offset):
    features, targets = rng.normal(size=(SAMPLES, 2)), rng.normal(size=SAMPLES)
    alphas, best = 10 ** rng.uniform(-2, 2, STEPS), np.linalg.lstsq(features, targets)[0]
    with jax.enable_x64():
        excess, bounds = losses_and_bounds(method, alphas, best + offset * rng.normal(size=2), best, features, targets)
        assert excess[0] <= bounds[0]
        assert excess[1] <= bounds[1]
