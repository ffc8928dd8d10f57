"""`diagnostics` finds β₁ and the step size wherever the state is."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from contract.harness import assert_close
from flax import nnx

import stam

# At the first step z = 10·mean(g²)/mean(|g|)² for STAM, and 1 − mean(g)²/mean(g²) for STAMLite.
GRADS = {"b": jnp.array([2.0, 2.0]), "w": jnp.array([[3.0, 0.0], [1.0, -1.0]])}
STAM_Z, LITE_Z = {"b": 10, "w": 17.6}, {"b": 0, "w": 1 - 0.75**2 / 2.75}


def beta(z, strength=0.2):
    return 0.9 * (1 - strength * z / (1 + z))


def report(optimizer, params=GRADS, grads=GRADS):
    return stam.diagnostics(optimizer.update(grads, optimizer.init(params), params)[1])


WRAPPERS = {
    "none": lambda inner: inner,
    "chain": lambda inner: optax.chain(optax.zero_nans(), optax.named_chain(("inner", inner))),
    "nested": lambda inner: optax.MultiSteps(optax.apply_if_finite(inner, 3), 1),
    "injected": lambda inner: optax.inject_hyperparams(lambda gain: optax.chain(inner, optax.scale(gain)))(1.0),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.lenient
def test_through_wrappers_under_jit(wrapper):
    found = jax.jit(lambda: report(WRAPPERS[wrapper](stam.stam(0.5))))()
    assert_close(found, stam.Diagnostics(beta1=jax.tree.map(beta, STAM_Z), step_size=0.5))


def test_parameter_groups_merge_into_one_tree():
    groups = {"full": stam.stam(0.5), "lite": stam.stam_lite(0.25), "other": optax.sgd(1.0)}
    optimizer = optax.partition(groups, {"layer": {"b": "full", "w": "lite"}, "head": "other"})
    params = {"layer": GRADS, "head": jnp.ones(2)}
    found = jax.jit(lambda: report(optimizer, params, params))()
    assert_close(found.beta1, {"layer": {"b": beta(STAM_Z["b"]), "w": beta(LITE_Z["w"])}, "head": None})
    assert_close(found.step_size, np.array([0.5, 0.25]))


def test_a_stacked_leaf_has_one_beta_per_layer_and_a_passed_over_leaf_none():
    optimizer = stam.stam(0.5, stacked_axes={"b": None, "w": 0, "index": None})
    params = GRADS | {"index": jnp.arange(2)}
    found = jax.jit(lambda: report(optimizer, params, params))()
    assert_close(found.beta1, {"b": beta(10), "w": beta(np.array([20, 10])), "index": None})


def test_a_state_that_vmap_has_batched():
    def state_at(rate, strength):
        optimizer = stam.stam_lite(rate, adapt_strength=strength)
        return optimizer.update(GRADS, optimizer.init(GRADS), GRADS)[1]

    rates, strengths = np.float32([0.1, 0.2, 0.3]), np.float32([0, 0.5, 1])
    found = stam.diagnostics(jax.jit(jax.vmap(state_at))(rates, strengths))
    expected = {name: beta(z, strengths) for name, z in LITE_Z.items()}
    assert_close(found, stam.Diagnostics(beta1=expected, step_size=rates))


def test_the_step_size_is_that_of_the_latest_update():
    optimizer = stam.stam(optax.linear_schedule(1.0, 4.0, 3))
    state, sizes = optimizer.init(GRADS), []
    for _ in range(4):
        sizes.append(stam.diagnostics(state).step_size)
        _, state = optimizer.update(GRADS, state, GRADS)
    assert_close(sizes, [1, 1, 2, 3])


@pytest.mark.parametrize("stacked_axes", [None, 0])
def test_a_flax_nnx_optimizer(stacked_axes):
    model = nnx.Dict(jax.tree.map(nnx.Param, GRADS))
    optimizer = nnx.Optimizer(model, stam.stam(0.5, stacked_axes=stacked_axes), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer):
        optimizer.update(model, nnx.state(model, nnx.Param))
        return stam.diagnostics(optimizer.opt_state)

    expected = jax.jit(lambda: report(stam.stam(0.5, stacked_axes=stacked_axes)))()
    for found in (step(model, optimizer), stam.diagnostics(optimizer.opt_state)):
        assert_close(nnx.to_pure_dict(found.beta1), expected.beta1)
        assert found.step_size == 0.5


def test_another_librarys_optimizer_has_nothing_to_report():
    assert stam.diagnostics(optax.adamw(0.1).init(GRADS)) == stam.Diagnostics()


def test_the_optimizers_of_two_models_are_both_reported():
    first, second = (stam.stam(0.1, b1=b1).init for b1 in (0.5, 0.75))
    weights = jnp.ones(2)
    assert stam.diagnostics((first({"g": weights}), second({"d": weights}))).beta1 == ({"g": 0.5}, {"d": 0.75})
    assert stam.diagnostics((first(weights), second(weights))).beta1.tolist() == [0.5, 0.75]
