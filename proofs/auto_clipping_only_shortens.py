"""Clipping the singular values of a direction only shortens it, and finds those that stand out.

Shortens. The columns z are orthonormal, so the direction U is the sum of the orthogonal parts z·zᴴU and a remainder.
Clipping multiplies each part by a number in [0, 1]. So it is U ↦ M·U for a symmetric M with eigenvalues in [0, 1],
whatever the guess. No singular value grows, and the inner product with U is not negative. (`stam_auto` leaves elements
without a gradient as they were, so for its step this holds where the gradient is dense.)

Finds. Each step multiplies the guess by UᴴU, so its first columns turn towards the leading singular vectors, as in any
subspace iteration. A singular value above the limit then comes out at the limit.

Level. If all singular values are equal, each is their root mean square, so nothing is clipped.
"""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stam._rules import spectrum

ROWS, COLUMNS = 40, 24
seeds = st.integers(0, 2**16)


def matrix(seed, singular_values):
    left, _, right = np.linalg.svd(np.random.default_rng(seed).standard_normal((ROWS, COLUMNS)), full_matrices=False)
    return jnp.float32(left * singular_values @ right)


@jax.jit
def clipped(direction, guess):
    sketch, summary = spectrum.sketch(direction, spectrum.stirred(guess, np.arange(COLUMNS)))
    core, to_guess = spectrum.clipping(summary, jnp.full((1, 1), COLUMNS, float), jnp.ones((1, 1)))
    return direction - jnp.matmul(*spectrum.excess_factors(sketch, core)), spectrum.next_guess(sketch, to_guess)


def singular_values(direction):
    return np.linalg.svd(direction, compute_uv=False)


@given(seeds, st.integers(0, COLUMNS), st.floats(0, 6), st.floats(-25, 3))
def test_no_singular_value_grows_whatever_the_rank_the_scale_and_the_guess(seed, rank, spread, scale):
    direction = matrix(seed, 10**scale * np.logspace(0, -spread, COLUMNS) * (np.arange(COLUMNS) < rank))
    guess = np.random.default_rng(seed + 1).standard_normal((COLUMNS, spectrum.RANK), np.float32)
    (result, found), before = clipped(direction, guess), singular_values(direction)
    assert (singular_values(result) <= before + 1e-3 * before[0]).all()
    assert (result * direction).sum() >= 0 and jnp.isfinite(found).all()


@given(seeds, st.integers(1, 4), st.floats(5, 100))
def test_values_that_stand_out_end_at_the_root_mean_square(seed, count, height):
    values = np.where(np.arange(COLUMNS) < count, height * 1.5 ** -np.arange(COLUMNS), 1)
    direction, guess = matrix(seed, values), jnp.zeros((COLUMNS, spectrum.RANK))
    for _ in range(20):
        result, guess = clipped(direction, guess)
    np.testing.assert_allclose(singular_values(result), np.minimum(values, np.sqrt(np.mean(values**2))), rtol=0.02)


@given(seeds)
def test_a_level_direction_is_left_as_it_is(seed):
    direction = matrix(seed, np.ones(COLUMNS))
    np.testing.assert_allclose(clipped(direction, jnp.zeros((COLUMNS, spectrum.RANK)))[0], direction, atol=1e-4)
