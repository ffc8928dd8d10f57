"""A whitened gradient points downhill, however its lines differ in size and are correlated.

With the lines' factors S² and a positive block B, a side multiplies the gradient by (S·B·S⁻¹)·S² = S·B·S. That is
positive too, so ⟨g, S·B·S·g⟩ > 0. Without the tilt it would be B·S², and a product of two positive matrices need not
be. The claim is for lines whose power is well above a thousandth of their tensor's, where the tilt has its floor.
"""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import stam

STEPS, SIDE = 300, 4


@jax.jit
def slopes(gradients, probes):
    """Of each probe along its own whitening, once the blocks have learnt from the gradients."""
    whitening = stam.scale_by_whitening()
    state, _ = jax.lax.scan(lambda state, own: whitening.update(own, state)[::-1], whitening.init(probes[0]), gradients)
    return jax.vmap(lambda probe: jnp.sum(probe * whitening.update(probe, state)[0]))(probes)


@settings(max_examples=10)
@given(st.integers(0, 2**16), st.sampled_from([(SIDE, 1), (1, SIDE)]))
def test_any_gradient_has_a_positive_slope_along_its_whitening(seed, shape):
    random, sizes = np.random.default_rng(seed), np.geomspace(1, 15, SIDE)
    gradients = sizes * (random.normal(size=(STEPS, 1)) + 0.03 * random.normal(size=(STEPS, SIDE)))
    probes = sizes**0.5 * random.normal(size=(500, SIDE))
    assert (slopes(*(jnp.asarray(own.reshape(-1, *shape), jnp.float32) for own in (gradients, probes))) > 0).all()
