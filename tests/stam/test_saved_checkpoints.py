"""Checkpoints of every format still resume. The files are stored data: never write them again."""

from pathlib import Path

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from contract.harness import assert_close, assert_same_bits, gradient, loop, loss, noise, parameters, train
from flax import nnx, traverse_util

import stam

FOLDER = Path(__file__).parent / "checkpoints"
SAVED_AT = 7  # between two of STAMLite's refreshes, so that the held β matters


def optimizer_and_params(name):
    """A run that uses every part of the format: schedules, a mask, and pooled, stacked and integer leaves."""
    rate = optax.linear_schedule(0.1, 0.01, 20)
    options = {
        "weight_decay": optax.constant_schedule(0.1),
        "mask": {"b": False, "index": False, "scale": True, "w": True},
        "stacked_axes": {"b": None, "index": None, "scale": None, "w": 0},
    }
    if name == "model_based":
        optimizer = stam.model_based(stam.stam(rate, **options))
    elif name == "stam_auto":
        optimizer = stam.stam_auto(rate, total_steps=40, **options | {"stacked_axes": None})
    else:
        optimizer = getattr(stam, name)(rate, **options if name.startswith("stam") else {})
    return optimizer, parameters() | {"index": np.arange(2, dtype=np.int32), "scale": np.float32(2)}


def by_path(tree):
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def layout(arrays):
    return [(path, array.shape, array.dtype) for path, array in arrays.items()]


@pytest.mark.parametrize("name", ["stam", "stam_lite", "model_based", "sps", "ngn", "spp"])
def test_a_saved_run_resumes_on_the_path_of_an_unbroken_one(name):
    optimizer, params = optimizer_and_params(name)
    unbroken = train(optimizer, params, SAVED_AT + 8)
    saved = dict(np.load(FOLDER / f"{name}-format-1.npz"))
    kept = {path: leaf for path, leaf in by_path(unbroken).items() if "/level/" not in path}
    assert layout(saved) == layout(kept)

    stored = stam.upgrade_state(list(saved.values()), unbroken)
    assert_same_bits({path: by_path(stored)[path] for path in saved}, saved)
    assert_same_bits(stam.upgrade_state(nested(saved), unbroken), stored)
    assert_same_bits(stam.upgrade_state(jax.tree.leaves(stored), unbroken), stored)
    assert_close(loop(optimizer, *stored, 8), unbroken)


def test_a_level_that_stands_in_for_a_false_bound_comes_back():
    like, saved = stam.sps(1.0).init(np.ones(2, "f")), dict(np.load(FOLDER / "sps-format-2.npz"))
    assert layout(saved) == layout(by_path(like))
    for form in (list(saved.values()), nested(saved)):
        assert_close(tuple(stam.upgrade_state(form, like).level), (-5.0, 0.5, -5.0, 0))


@pytest.mark.parametrize("factory", [stam.stam, stam.stam_lite])
def test_a_float16_momentum_is_widened(factory):
    params = parameters(np.float16)
    old = train(factory(0.05, mu_dtype=np.float16), params, 3)  # which release 0.1.0 had by default
    params, state = stam.upgrade_state(jax.tree.leaves(old), (params, factory(0.05).init(params)))
    assert_same_bits(state[0].mu, optax.tree.cast(old[1][0].mu, np.float32))
    assert loss(loop(factory(0.05), params, state, 3)[0]) < loss(params)


def nested(arrays):
    """As Orbax restores them without a template."""
    return traverse_util.unflatten_dict(arrays, sep="/")


@pytest.mark.parametrize("form", [lambda arrays: list(arrays.values()), nested], ids=["leaves", "tree"])
def test_format_1_of_stam_auto_is_upgraded(form):
    optimizer, params = optimizer_and_params("stam_auto")
    saved = dict(np.load(FOLDER / "stam_auto-format-1.npz"))
    params, state = stam.upgrade_state(form(saved), (params, optimizer.init(params)))
    assert (state.format, state.count) == (2, saved["1/count"])
    assert_same_bits(state.mu["w"], saved["1/model/inner/momentum/mu/w"])
    assert state.power[-1] == pytest.approx(saved["1/model/inner/whitening/factors/2/0/variance"].mean())
    assert state.beta1_product == saved["1/model/inner/momentum/beta1_product"]
    assert loss(loop(optimizer, params, state, 8)[0]) < loss(params)


@pytest.mark.lenient
def test_format_1_keeps_the_boxes_of_flax_nnx():
    optimizer, params = optimizer_and_params("stam_auto")
    like = jax.tree.map(nnx.Variable, optimizer.init(params))
    state = stam.upgrade_state(list(np.load(FOLDER / "stam_auto-format-1.npz").values())[len(params) :], like)
    assert jax.tree.structure(state) == jax.tree.structure(like) and state.count[...] == SAVED_AT


def regression(light):
    """The run of the files that were saved halfway: its optimizer, its start, and one step."""
    optimizer = optax.chain(optax.scale_by_schedule(lambda _: 1.0), stam.stam_auto(total_steps=400, light=light))
    inputs, teacher = noise(400, 64, 16) * np.geomspace(0.3, 3, 16, dtype="f"), noise(16, 4, seed=1) / 4

    def step(carry, x):
        def error(p):
            return jax.numpy.mean((jax.nn.tanh(x @ p["in"] + p["bias"]) @ p["out"] - jax.numpy.sin(x @ teacher)) ** 2)

        value, grads = jax.value_and_grad(error)(carry[0])
        updates, state = optimizer.update(grads, carry[1], carry[0], value=value)
        return (optax.apply_updates(carry[0], updates), state), (value, stam.diagnostics(state).step_size)

    params = {"in": noise(16, 32, seed=2) / 4, "bias": np.zeros(32, "f"), "out": noise(32, 4, seed=3) / 6}
    return (params, optimizer.init(params)), step, inputs


@pytest.mark.parametrize("light", [False, True])
@pytest.mark.lenient
def test_a_run_upgraded_halfway_keeps_its_rate_and_its_loss_does_not_jump(light):
    like, step, inputs = regression(light)
    saved = dict(np.load(FOLDER / f"stam_auto{'_light' * light}-halfway-format-1.npz"))
    unbroken = saved.pop("losses")  # of the second half, under the release that saved it
    losses, rates = jax.lax.scan(step, stam.upgrade_state(list(saved.values()), like), inputs[200:])[1]
    assert 0.5 < rates[0] / saved["1/1/model/inner/rate/step_size"] < 2
    assert np.max(losses.reshape(-1, 10).mean(1) / unbroken.reshape(-1, 10).mean(1)) < 1.25


def test_steps_that_had_faded_below_their_rate_stay_short_after_an_upgrade():
    optimizer, params = optimizer_and_params("stam_auto")
    saved = dict(np.load(FOLDER / "stam_auto-format-1.npz"))

    def log_rate(factor):
        leaves = [factor * leaf if "/mu/" in path else leaf for path, leaf in saved.items()]
        return stam.upgrade_state(leaves, (params, optimizer.init(params)))[1].log_rate

    np.testing.assert_array_equal(log_rate(1), log_rate(2))
    np.testing.assert_allclose(log_rate(1e-3) - log_rate(1e-2), np.log(0.1), rtol=1e-4)


def test_a_gradient_that_had_become_small_gives_a_small_step_after_an_upgrade():
    optimizer, params = optimizer_and_params("stam_auto")
    params, state = stam.upgrade_state(
        list(np.load(FOLDER / "stam_auto-format-1.npz").values()), (params, optimizer.init(params))
    )
    state = state._replace(mu=optax.tree.zeros_like(state.mu))
    usual, small = (
        optimizer.update(gradient(params) | {"b": factor * params["b"]}, state, params)[0]["b"] for factor in (1, 1e-3)
    )
    assert np.abs(small).max() < 0.03 * np.abs(usual).max()  # the holding decay is still there


def test_format_2_comes_back_as_it_was(tmp_path):
    optimizer, params = optimizer_and_params("stam_auto")
    like, saved = (params, optimizer.init(params)), dict(np.load(FOLDER / "stam_auto-format-2.npz"))
    assert layout(saved) == layout(by_path(like))
    stored = stam.upgrade_state(list(saved.values()), like)
    assert_same_bits(by_path(stored), saved)
    assert_close(loop(optimizer, *stored, 8)[0], train(optimizer, params, SAVED_AT + 8)[0], atol=1e-3)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "saved", stored)
        checkpointer.wait_until_finished()
        assert_same_bits(stam.upgrade_state(checkpointer.restore(tmp_path / "saved"), like), stored)


def test_a_state_that_does_not_fit_is_refused():
    optimizer, params = optimizer_and_params("stam_auto")
    like, old = optimizer.init(params), list(np.load(FOLDER / "stam_auto-format-1.npz").values())[len(params) :]
    with pytest.raises(ValueError, match="no stam_auto state of format 1 for these parameters"):
        stam.upgrade_state(old, optimizer.init(params | {"w": np.ones((3, 3), "f")}))
    with pytest.raises(ValueError, match="1 more arrays"):
        stam.upgrade_state([*old, np.zeros(1)], like)
    with pytest.raises(ValueError, match="format 3"):
        stam.upgrade_state(jax.tree.leaves(like._replace(format=np.int32(3))), like)
