"""One small problem, and ways to drive any optimizer on it. Every update is given `value` and `value_fn`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

STEPS = 30


def device_mesh(shape, names, axis_type=jax.sharding.AxisType.Auto):
    """A CPU is split into four devices for the tests. With a single GPU, the test is skipped."""
    if jax.device_count() < np.prod(shape):
        pytest.skip(f"needs {np.prod(shape)} devices")
    return jax.make_mesh(shape, names, (axis_type,) * len(shape))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def parameters(dtype=jnp.float32):
    """Rows and columns differ in scale, so the statistics of any part differ from those of the whole."""
    scale = np.outer(np.geomspace(0.2, 1.5, 8), np.geomspace(1.5, 0.2, 12))
    return {"b": jnp.asarray(noise(12, seed=1), dtype), "w": jnp.asarray(noise(8, 12) * scale, dtype)}


def _inexact_leaves(tree):
    return [leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(jnp.result_type(leaf), jnp.inexact)]


def _wide(leaf):
    return jnp.asarray(leaf, jnp.float32 if jnp.result_type(leaf) in (jnp.float16, jnp.bfloat16) else None)


def loss(params):
    """Convex, least at zero, and a sum over elements: it applies to any tree and to any shard of one."""
    squares = [jnp.real(x * jnp.conj(x)) for x in map(_wide, _inexact_leaves(params))]
    return jnp.asarray(sum((jnp.sum(square / 2 + square**2 / 20) for square in squares), 0.0))


def gradient(params):
    grads = jax.grad(loss, allow_int=True)(params)
    return jax.tree.map(lambda g: jnp.conj(g) if jnp.iscomplexobj(g) else g, grads)


def update(optimizer, state, params, **extra):
    return optimizer.update(gradient(params), state, params, value=loss(params), value_fn=loss, **extra)


def step(optimizer, params, state):
    updates, state = update(optimizer, state, params)
    return optax.apply_updates(params, updates), state


def loop(optimizer, params, state, steps=STEPS):
    return jax.lax.scan(lambda carry, _: (step(optimizer, *carry), None), (params, state), length=steps)[0]


def train(optimizer, params, steps=STEPS):
    """The parameters and the state after some steps on `loss`."""
    return jax.jit(lambda params: loop(optimizer, params, optimizer.init(params), steps))(params)


@functools.cache
def plain_run(make):
    """`train` on `parameters()`: the run that many rows compare theirs with."""
    return train(make(), parameters())


def respond(optimizer, grads, state, params):
    """One update for a chosen gradient, as if from a loss that is 1 here and has that slope."""

    def tangent(point):
        trees = (jax.tree.leaves(tree) for tree in (grads, point, params))
        terms = (jnp.conj(_wide(g)) * (_wide(y) - _wide(x)) for g, y, x in zip(*trees, strict=True))
        return 1 + sum(jnp.sum(jnp.real(term)) for term in terms)

    return optimizer.update(grads, state, params, value=jnp.float32(1), value_fn=tangent)


def feed(optimizer, params, gradients):
    """The updates for gradients stacked along a first axis, with the parameters held still; and the state."""

    def body(state, grads):
        return respond(optimizer, grads, state, params)[::-1]

    return jax.jit(lambda gradients: jax.lax.scan(body, optimizer.init(params), gradients))(gradients)[::-1]


def reading_the_loss(optimizer, loss=loss):
    """For callers that cannot pass keywords on to `update`: evaluate the loss inside it."""

    def update(grads, state, params):
        return optimizer.update(grads, state, params, value=loss(params), value_fn=loss)

    return optax.GradientTransformation(optimizer.init, update)


def _pairs(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    return zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True)


def assert_close(actual, expected, rtol=1e-4, atol=1e-5):
    for (path, a), e in _pairs(actual, expected):
        np.testing.assert_allclose(a, e, rtol, atol, equal_nan=False, err_msg=jax.tree_util.keystr(path))


def assert_same_path(make, actual, expected):
    """For runs that differ in rounding, which whitening magnifies."""
    assert_close(actual, expected, *(1e-3, 3e-3) if make.has_matrices else ())


def assert_same_bits(actual, expected):
    for (path, a), e in _pairs(actual, expected):
        np.testing.assert_array_equal(a, e, strict=True, err_msg=jax.tree_util.keystr(path))


def is_finite(tree):
    return all(np.isfinite(np.asarray(leaf)).all() for leaf in _inexact_leaves(tree))


def has_learnt(params, start=None):
    return loss(params) < 0.75 * loss(parameters() if start is None else start)
