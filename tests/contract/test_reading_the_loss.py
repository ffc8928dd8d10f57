"""Optimizers that read the loss."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import PartitionSpec as P

import stam
from contract.harness import assert_close, assert_same_bits, device_mesh, gradient, loss, parameters

MODELS = {
    "sps": stam.sps,
    "ngn": stam.ngn,
    "truncated momentum": lambda rate: stam.model_based(optax.sgd(rate, momentum=0.5)),
}
READERS = MODELS | {
    "linear momentum": lambda rate: stam.model_based(optax.sgd(rate, momentum=0.5), "linear"),
    "spp": stam.spp,
}
every_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
every_reader = pytest.mark.parametrize("make", READERS.values(), ids=READERS)


@functools.partial(jax.jit, static_argnums=0)
def run(make, rate=0.3, scale=1.0, offsets=(0.0, 0.0, 0.0), poison=0.0):
    """Three steps on a scaled loss with a decaying rate; `update` is told each value plus its offset."""
    optimizer = make(lambda count: rate / (1 + count.astype("f")))

    def scaled(params):
        return scale * loss(params)

    def step(carry, offset):
        params, state = carry
        value, grads = jax.value_and_grad(scaled)(params)
        grads["b"] += poison
        updates, state = optimizer.update(grads, state, params, value=value + offset, value_fn=scaled)
        return (optax.apply_updates(params, updates), state), (updates, stam.diagnostics(state))

    return jax.lax.scan(step, (parameters(), optimizer.init(parameters())), jnp.asarray(offsets))[1]


def steps(make, rate=0.3, scale=1.0, offsets=(0.0, 0.0, 0.0), poison=0.0):
    """`run` with every argument traced, so that each optimizer compiles once."""
    return jax.device_get(run(make, rate, scale, offsets, poison))


def at(index, tree):
    return jax.tree.map(lambda leaf: leaf[index], tree)


@every_reader
def test_a_value_that_is_missing_or_not_a_scalar(make):
    optimizer, params = make(1.0), parameters()
    update = functools.partial(optimizer.update, params, optimizer.init(params), params, value_fn=loss)
    with pytest.raises(TypeError, match=r"update\(grads, state, params, value=loss\)"):
        update()
    with pytest.raises(ValueError, match=r"value must be a scalar, got shape \(12,\): pass the mean"):
        update(value=jnp.ones(12))
    with pytest.raises(TypeError, match="value must be a real scalar"):
        update(value=(1.0, {"accuracy": 0.5}))


@every_reader
def test_a_value_that_differs_between_devices(make):
    optimizer, params = make(1.0), parameters()

    @jax.shard_map(mesh=device_mesh((2,), ("x",)), in_specs=P("x"), out_specs=P())
    def update(values):
        return optimizer.update(params, optimizer.init(params), params, value=values[0], value_fn=loss)

    with pytest.raises(ValueError, match=r"value differs between devices along \['x'\].*pmean"):
        jax.eval_shape(update, jnp.ones(2))


@every_model
@pytest.mark.parametrize("bound", [0.0, 50.0])
def test_rounding_just_below_the_bound_gives_no_step(make, bound):
    optimizer, params = make(0.3), parameters()
    state = optimizer.init(params)
    updates, state = optimizer.update(params, state, params, value=bound - 2e-7 * max(bound, 1), lower_bound=bound)
    assert not updates["w"].any() and stam.diagnostics(state).skipped_steps == 1
    assert state.level.margin == 0


@pytest.mark.parametrize("make", [stam.sps, stam.ngn])
def test_a_loss_below_its_bound_goes_on_falling_and_runs_beside_it_are_unharmed(make):
    def remaining(offset, scale, rate):
        optimizer = make(rate / scale)

        def step(carry, _):
            value, grads = jax.value_and_grad(lambda params: scale * (loss(params) + offset))(carry[0])
            updates, state = optimizer.update(grads, carry[1], carry[0], value=value)
            return (optax.apply_updates(carry[0], updates), state), None

        return loss(jax.lax.scan(step, (parameters(), optimizer.init(parameters())), length=150)[0][0])

    cases = jnp.array([(0, 1, 0.02), (-100, 1, 0.3), (-100, 1e-8, 0.3), (-100, 1, 100), (-1e4, 1, 100), (-10, 1, 0.3)])
    left = jax.vmap(remaining)(*cases.T)
    assert (left[1:] < 0.01 * loss(parameters())).all()
    assert_close(left[0], remaining(*cases[0]))


@pytest.mark.lenient
@every_reader
def test_a_wrapper_that_drops_the_value_is_named_with_the_order_that_works(make):
    params, clip = parameters(), optax.clip_by_global_norm(1.0)
    dropping = optax.chain(clip, optax.MultiSteps(make(1.0), 2))
    with pytest.raises(TypeError, match=r"a wrapper has dropped it.*MultiSteps\(optax.chain\(clip, optimizer\)"):
        dropping.update(params, dropping.init(params), params, value=1.0, value_fn=loss)


@every_reader
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_loss_that_is_not_finite_leaves_no_trace_but_the_count(make, bad):
    updates, report = steps(make, offsets=(0.0, bad, 0.0))
    assert not any(leaf.any() for leaf in jax.tree.leaves(at(1, updates)))
    assert_same_bits(at(2, updates), at(1, steps(make)[0]))
    assert report.skipped_steps.tolist() == [0, 1, 1]
    assert report.stability_index[1] == 0


@every_reader
def test_a_nan_gradient_shows_even_when_the_loss_rules_the_step_out(make):
    for offset in (np.nan, -1e3):
        updates, _ = steps(make, offsets=(offset, 0.0, 0.0), poison=np.nan)
        assert np.isnan(updates["b"][0]).all()


@every_reader
@pytest.mark.parametrize("scale", [1e-8, 1e-24, 1e22])
def test_scaling_the_loss_against_the_rate_keeps_the_path(make, scale):
    (updates, report), (expected, expected_report) = steps(make, 2 / scale, scale), steps(make, 2.0)
    assert_close(updates, expected, rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(report.stability_index / scale, expected_report.stability_index, rtol=1e-3)


def _one_step(optimizer):
    params = parameters()
    return jax.jit(lambda: optimizer.update(gradient(params), optimizer.init(params), params, value=loss(params)))()


@pytest.mark.parametrize("model", ["truncated", "square_root"])
def test_clipping_inside_never_lengthens_the_step(model):
    def length(limit):
        inner = optax.chain(optax.clip_by_global_norm(limit), optax.sgd(10.0))
        return optax.tree.norm(_one_step(stam.model_based(inner, model))[0])

    lengths = jax.vmap(length)(jnp.array([1e-2, 1e-1, 1.0, 1e3]))
    assert np.all(np.diff(lengths) >= -1e-5)
    assert lengths[0] < lengths[-1] / 10


def test_parameter_groups_inside_spend_the_gap_once():
    groups = optax.partition({"w": stam.stam(10.0), "b": stam.stam_lite(30.0)}, {"w": "w", "b": "b"})
    updates, state = _one_step(stam.model_based(groups))
    assert_close(-optax.tree.vdot(gradient(parameters()), updates), loss(parameters()))
    report = stam.diagnostics(state)
    assert_close(report.step_size, report.step_scale * jnp.array([30.0, 10.0]))
