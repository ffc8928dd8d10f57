"""A block of the whitening stays positive, moves by a bounded share of itself, and rests where the gradient is white.

Bounded. Let D = C + DAMPING·P. A root moves by s·(D − I)·Q, made symmetric, with s = pace/(1 + 4·pace·‖D‖), and by a
pull towards I. Since s·‖D‖ < ¼ and s ≤ pace, no covariance, however large, changes Q by more than (¼ + pace)·‖Q‖ and
that pull.

Positive. Q stays symmetric, so P = Q² has no negative eigenvalue.

At rest. At Q = I and D = I both terms vanish. A louder direction shrinks, and a quieter one grows.
"""

import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stam._rules.whitening import DAMPING, next_root

SIZE, IDENTITY = 6, jnp.eye(6)
paces = st.floats(0.01, 0.25).map(lambda pace: jnp.full((1, 1), pace))


@given(st.integers(0, 2**16), st.floats(-6, 6), paces)
def test_a_root_stays_symmetric_and_moves_by_a_bounded_share(seed, exponent, pace):
    root, factor = jnp.asarray(np.random.default_rng(seed).standard_normal((2, SIZE, SIZE), np.float32))
    root = IDENTITY + root @ root.T
    moved = next_root(root, root @ root, 10.0**exponent * factor @ factor.T, pace)
    np.testing.assert_array_equal(moved, moved.T)
    assert jnp.linalg.norm(moved - root, 2) <= (0.25 + 1.1 * pace.item()) * jnp.linalg.norm(root, 2)


@given(st.floats(0.1, 0.9), paces)
def test_it_shrinks_loud_directions_and_grows_quiet_ones(excess, pace):
    variances = 1 - DAMPING + excess * jnp.array([1.0, 1, 0, 0, -1, -1])
    change = jnp.diag(next_root(IDENTITY, IDENTITY, jnp.diag(variances), pace) - IDENTITY)
    assert change[0] < -1e-4 and abs(change[2]) < 1e-6 and change[4] > 1e-4
