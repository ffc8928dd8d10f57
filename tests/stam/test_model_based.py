import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from contract.harness import assert_close, device_mesh, parameters, train
from jax.sharding import PartitionSpec as P

import stam

GRADIENT = np.array([3.0, -4.0], np.float32)


def first_step(optimizer, gradient=GRADIENT, **keywords):
    def run(gradient, keywords):
        params = jnp.ones_like(gradient)
        updates, state = optimizer.update(gradient, optimizer.init(params), params, **keywords)
        return updates, stam.diagnostics(state)

    return jax.jit(run)(gradient, keywords)


@pytest.mark.parametrize(
    ("optimizer", "size", "index"),
    [
        (stam.sps(0.1), 0.1, 1.25),
        (stam.sps(2.0), 0.2, 0.2 * (1 - 0.2 / 4) * 25),
        (stam.sps(2.0, lower_bound=-5.0), 0.4, 0.4 * (1 - 0.4 / 4) * 25),
        (stam.ngn(2.0), 1 / 3, 25 / 6),
    ],
)
def test_the_posters_formulas(optimizer, size, index):
    updates, report = first_step(optimizer, value=5.0)
    assert_close((updates, report.step_size, report.stability_index), (-size * GRADIENT, size, index))
    assert report.skipped_steps == 0


def test_a_lower_bound_in_update_replaces_the_default():
    given_late = first_step(stam.sps(2.0, lower_bound=4.0), value=5.0, lower_bound=-5.0)
    assert_close(given_late, first_step(stam.sps(2.0, lower_bound=-5.0), value=5.0))


def test_a_run_at_a_true_bound_is_probed_once_and_stays_there():
    optimizer = stam.sps(1.0)

    def step(carry, _):
        value, grads = jax.value_and_grad(jnp.abs)(carry[0])
        updates, state = optimizer.update(grads, carry[1], value=value)
        return (carry[0] + updates, state), carry[0]

    path = jax.lax.scan(step, (jnp.float32(0.5), optimizer.init(jnp.float32(0))), length=100)[1]
    assert np.count_nonzero(path[1:]) == 1 and np.abs(path[1:]).max() < 2e-5


@pytest.mark.parametrize("method", [stam.sps, stam.ngn])
@pytest.mark.parametrize(("dtype", "centre", "depth"), [("float32", 30, 100), ("float16", 3, 2), ("bfloat16", 3, 2)])
def test_a_run_passes_a_false_bound_that_it_comes_to_from_above(method, dtype, centre, depth):
    optimizer, start = method(0.1), jnp.zeros(2, dtype)

    def step(carry, _):
        value, grads = jax.value_and_grad(lambda w: jnp.sum((w - centre) ** 2) - depth)(carry[0])
        updates, state = optimizer.update(grads, carry[1], value=value)
        return (carry[0] + updates, state), value

    assert float(jax.lax.scan(step, (start, optimizer.init(start)), length=300)[1][-1]) < -0.98 * depth


def test_one_stray_negative_loss_is_forgotten():
    optimizer, values = stam.sps(100.0), jnp.full(1500, 0.01).at[5].set(-5) * jnp.linspace(1, 2, 1500)
    state, _ = jax.lax.scan(lambda s, v: optimizer.update(GRADIENT, s, value=v)[::-1], optimizer.init(GRADIENT), values)
    assert stam.diagnostics(state).step_size == pytest.approx(0.02 / 25)


def test_sps_is_optaxs_polyak_step():
    assert_close(train(stam.sps(0.5), parameters(), 5)[0], train(optax.polyak_sgd(0.5), parameters(), 5)[0])


@pytest.mark.parametrize("inner", [optax.adamw(0.05), optax.contrib.muon(0.05)], ids=["adamw", "muon"])
@pytest.mark.lenient
def test_the_linear_model_only_measures(inner):
    params, state = train(stam.model_based(inner, "linear"), parameters(), 5)
    assert_close((params, state.inner), train(inner, parameters(), 5))
    assert stam.diagnostics(state).stability_index > 0


@pytest.mark.parametrize("model", ["truncated", "square_root"])
def test_an_uphill_proposal_is_taken_whole_unless_the_loss_is_at_its_bound(model):
    uphill = stam.model_based(optax.scale(1.0), model)
    assert_close(first_step(uphill, value=1.0)[0], GRADIENT)
    assert not first_step(uphill, value=0.0)[0].any()


@pytest.mark.parametrize(("method", "length"), [(stam.sps, 1), (stam.ngn, 2)])
def test_a_step_is_exact_where_the_squared_gradient_overflows(method, length):
    updates, report = first_step(method(1.0), jnp.array([1e21, 0.0]), value=1e21)
    assert_close((updates[0], report.stability_index), (-length, 1e21))


def test_float16_gradients_survive_a_large_rate():
    updates, _ = first_step(stam.sps(1e3), jnp.array([300, -400], jnp.float16), value=250.0)
    assert_close(updates, jnp.array([-0.3, 0.4], jnp.float16), rtol=1e-3)


def test_a_guard_inside_still_meets_bad_gradients_when_the_loss_is_bad_too():
    updates, _ = first_step(stam.model_based(optax.apply_if_finite(optax.sgd(1.0), 3)), GRADIENT * np.nan, value=np.nan)
    np.testing.assert_array_equal(updates, [0, 0])


@pytest.mark.parametrize(
    ("optimizer", "dtype", "copies"),
    [
        (stam.sps(1.0), "float32", 0),
        (stam.ngn(optax.cosine_decay_schedule(1.0, 10)), "bfloat16", 0),
        (stam.model_based(optax.adamw(1.0)), "float32", 1),
        (stam.model_based(stam.stam(1.0)), "float32", 1),
    ],
    ids=["sps", "ngn", "adamw", "stam"],
)
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="pins how XLA's CPU back end fuses the update")
@pytest.mark.lenient
def test_temporaries_are_at_most_the_proposed_step(optimizer, dtype, copies):
    def step(params, state, grads, value):
        updates, state = optimizer.update(grads, state, params, value=value)
        return optax.apply_updates(params, updates), state

    params = [jax.ShapeDtypeStruct((512, 512), dtype)] * 2
    lowered = jax.jit(step, donate_argnums=(0, 1)).lower(params, jax.eval_shape(optimizer.init, params), params, 1.0)
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in params)
    assert lowered.compile().memory_analysis().temp_size_in_bytes < (copies + 0.01) * size


def test_devices_with_a_state_each_are_separate_runs():
    optimizer, mesh = stam.sps(2.0), device_mesh((2,), ("x",))
    grads, values = np.stack([GRADIENT, 2 * GRADIENT]), np.float32([5, 3])
    update = jax.vmap(lambda grads, state, value: optimizer.update(grads, state, value=value))
    arguments = grads, jax.vmap(optimizer.init)(grads), values
    mapped = jax.shard_map(update, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    assert_close(jax.jit(mapped)(*arguments), jax.jit(update)(*arguments))


@pytest.mark.lenient
def test_step_size_is_known_for_stam_and_for_an_injected_rate():
    for inner in (stam.stam(2.0), optax.inject_hyperparams(optax.adamw)(2.0)):
        _, report = first_step(optax.apply_if_finite(optax.chain(stam.model_based(inner)), 1), value=7.0)
        assert_close((report.step_scale, report.step_size), (0.5, 1.0))
    assert first_step(stam.model_based(optax.sgd(2.0)), value=7.0)[1].step_size is None


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"model must be one of 'linear', .* got 'sqrt'"):
        inspect.unwrap(stam.model_based)(optax.sgd(1.0), "sqrt")  # as users have it, without beartype
    with pytest.raises(ValueError, match="lower_bound must be a finite number, got nan"):
        stam.sps(1.0, lower_bound=np.nan)
    with pytest.raises(ValueError, match=r"lower_bound must be a scalar, got shape \(2,\)"):
        first_step(stam.sps(1.0), value=1.0, lower_bound=np.zeros(2))
    with pytest.raises(TypeError, match="optimizer"):
        stam.model_based(optax.adamw)
