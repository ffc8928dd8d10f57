"""Each closed-form step solves its model's proximal problem (Eq. 1), and each closed-form δ is that of Eq. 2.

With d = y − x, the gap G = f − C > 0 and a fixed positive diagonal P (the identity in the poster), the models
are

    linear       f + ⟨g, d⟩
    truncated    max(f + ⟨g, d⟩, C)
    square root  C + (√G + ⟨g, d⟩/(2√G))²

and the problem is to minimise the model plus ⟨d, P⁻¹d⟩/(2α). A model sees d only through ⟨g, d⟩, so the
solution is c·u with u = −αPg. With q = −⟨g, u⟩ the objective, less f, is then

    −cq + c²q/2,        max(−cq, −G) + c²q/2,        −cq + c²q²/(4G) + c²q/2,

least at c = 1, min(1, G/q) and 1/(1 + q/(2G)). δ is the negative of that least value.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import stam

MODELS = {
    "linear": lambda slope, gap: slope,
    "truncated": lambda slope, gap: np.maximum(slope, -gap),
    "square_root": lambda slope, gap: (np.sqrt(gap) + slope / (2 * np.sqrt(gap))) ** 2 - gap,
}
positive = st.floats(-3, 3).map(lambda exponent: 10**exponent)
vectors = arrays(float, 3, elements=st.floats(-5, 5))


@functools.partial(jax.jit, static_argnums=0)
def step(model, alpha, metric, gradient, gap, bound):
    optimizer = stam.model_based(optax.sgd(alpha * metric), model, bound)
    move, state = optimizer.update(gradient, optimizer.init(jnp.zeros(3)), value=bound + gap)
    return move, stam.diagnostics(state).stability_index


@pytest.mark.parametrize("model", MODELS)
@given(positive, arrays(float, 3, elements=st.floats(0.1, 10)), vectors, positive, st.floats(-3, 3), vectors)
def test_the_step_is_the_minimiser_and_the_index_its_value(model, alpha, metric, gradient, gap, bound, other):
    def objective(move):
        return MODELS[model](move @ gradient, gap) + np.sum(move**2 / metric, axis=-1) / (2 * alpha)

    with jax.enable_x64():
        move, index = jax.device_get(step(model, alpha, metric, gradient, gap, bound))

    # The objective is convex, so no nearby point being better means that none is.
    directions = np.stack([move, other, *np.eye(3)])
    rivals = move + np.multiply.outer([-1, -1e-3, 1e-3, 1], directions)
    assert objective(move) <= objective(rivals).min() + 1e-10 * (gap + index)
    assert index == pytest.approx(-objective(move), rel=1e-8, abs=1e-12 * gap)
