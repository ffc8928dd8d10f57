"""Small leaves are stacked only to save time, so nothing but the size of the program may show it."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import stam
from stam._auto import batches

SHAPES = [(), (1,), (7,), (9,), (40,), (50,), (200,), (300,), (5, 6), (7, 4), (70, 30), (66, 31), (100, 3), (120, 2)]
SHAPES += [(3, 3, 2, 5), (2, 17, 5), (1, 8), (1, 9)]
STACKED = [0 if shape == (2, 17, 5) else None for shape in SHAPES]


def _run(optimizer, dtypes):
    random = np.random.default_rng(0)

    def draw(*lead):
        leaves = [random.normal(size=(*lead, *shape)) + 1j * random.normal(size=(*lead, *shape)) for shape in SHAPES]
        return [
            jnp.asarray(own if dtype == "complex64" else own.real, dtype)
            for own, dtype in zip(leaves, dtypes, strict=True)
        ]

    params, gradients = draw(), draw(12)
    gradients[10] = gradients[10].at[:, ::3, 1::2].set(0)
    gradients[2] = gradients[2].at[np.array([6, 7]), 0].set(jnp.nan if hasattr(optimizer.init(params), "mu") else 1)

    def step(carry, gradient):
        updates, state = optimizer.update(gradient, carry[1], carry[0], value=jnp.ones(()))
        return (optax.apply_updates(carry[0], updates), state), updates

    return jax.lax.scan(step, (params, optimizer.init(params)), gradients)


@pytest.mark.parametrize(
    ("optimizer", "dtypes"),
    [
        (lambda: stam.stam_auto(total_steps=20, stacked_axes=STACKED), ["float32"] * 18),
        (lambda: stam.stam_auto(light=True), ["float32"] * 18),
        (lambda: stam.scale_by_whitening(longest_side=24), ["float32"] * 8 + ["complex64"] * 4 + ["float32"] * 6),
    ],
    ids=["full", "light", "whitening"],
)
def test_stacked_leaves_get_the_steps_and_the_state_that_they_would_get_apart(optimizer, dtypes, monkeypatch):
    counts, batched = [], batches.batched
    monkeypatch.setattr(batches, "batched", lambda leaves: counts.append(len(batched(leaves))) or batched(leaves))
    together = _run(optimizer(), dtypes)
    monkeypatch.setattr(batches, "batched", list)
    jax.clear_caches()
    apart = _run(optimizer(), dtypes)
    assert 0 < max(counts) <= len(SHAPES) // 2
    # The light mode rounds its whitened gradient to bfloat16, where the last bit may fall either way.
    tolerance = 1e-2 if any(leaf.dtype == jnp.bfloat16 for leaf in jax.tree.leaves(apart)) else 1e-3
    for ours, theirs in zip(jax.tree.leaves(together), jax.tree.leaves(apart), strict=True):
        ours, theirs = np.asarray(ours).astype(complex), np.asarray(theirs).astype(complex)
        np.testing.assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max() + 1e-6, equal_nan=False)


def test_a_hundred_unlike_leaves_share_a_few_products():
    def products(count):
        params = [jax.ShapeDtypeStruct((20 + at, 30 + at), "f") for at in range(count)]
        optimizer = stam.stam_auto()
        traced = jax.jit(optimizer.update).trace(params, jax.eval_shape(optimizer.init, params), params)
        return traced.lower().as_text().count("dot_general")

    assert products(100) < 12 * products(1)


def test_the_places_in_a_batch_fit_32_bits_however_large_the_tree():
    params = [jax.ShapeDtypeStruct(shape, "f") for shape in 120 * [(8192, 16384)] + [(at,) for at in range(1, 34)]]

    @jax.jit
    def check(params):
        pool = batches.Batches(params, [()] * len(params), stam.stam_auto().init(params).roots)
        assert 2**28 < max(batch.size for batch in pool.batches) < 2**31

    check.trace(params)


def test_a_nan_in_one_leaf_does_not_reach_the_whitening_of_another():
    gradients = [jnp.ones(shape) for shape in 6 * [(30, 30)] + [(70, 100), (80, 100)]]
    gradients[0], gradients[6] = gradients[0].at[0, 0].set(jnp.nan), gradients[6].at[0, 0].set(jnp.inf)
    whitening = stam.scale_by_whitening()
    updates, _ = whitening.update(gradients, whitening.init(gradients))
    assert [bool(jnp.isfinite(own).all()) for own in updates] == [False, *5 * [True], False, True]
