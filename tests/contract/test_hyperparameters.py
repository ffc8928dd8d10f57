"""Drop-in: schedules, masks, and hyperparameters that are injected, mapped or differentiated."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from contract.harness import (
    STEPS,
    assert_close,
    assert_same_bits,
    assert_same_path,
    has_learnt,
    is_finite,
    loss,
    parameters,
    plain_run,
    respond,
    step,
    train,
    update,
)
from contract.registry import every_optimizer, optimizers_with

LOW_RATE = 1e-4  # so low that it is the rate even where it is only a ceiling


@optimizers_with("b1", "b2", "weight_decay")
def test_the_call_in_the_papers_appendix_f(make):
    optimizer = make.factory(learning_rate=1e-3, b1=0.9, b2=0.999, weight_decay=0.01)
    assert loss(train(optimizer, parameters())[0]) < loss(parameters())


@every_optimizer
def test_a_warm_up_from_zero_stands_still_and_then_learns(make):
    optimizer, params = make(learning_rate=optax.linear_schedule(0, make.rate, 3)), parameters()
    advance = jax.jit(lambda params, state: step(optimizer, params, state))
    params, state = advance(params, optimizer.init(params))
    assert_same_bits(params, parameters())
    assert is_finite(state)
    for _ in range(STEPS):
        params, state = advance(params, state)
    assert has_learnt(params)


def _at_zero_gradient(optimizer, params, steps=1):
    """With no gradient, all that is left of an update is the decay."""
    state, zeros, history = optimizer.init(params), jax.tree.map(jnp.zeros_like, params), []
    advance = jax.jit(lambda state: respond(optimizer, zeros, state, params))
    for _ in range(steps):
        updates, state = advance(state)
        history.append(updates)
    return history


@optimizers_with("weight_decay")
def test_the_rate_and_the_decay_follow_their_schedules(make):
    rate, decay = optax.linear_schedule(LOW_RATE, 4 * LOW_RATE, 3), optax.linear_schedule(0.5, 0.2, 3)
    history = _at_zero_gradient(make.factory(rate, weight_decay=decay), jnp.ones(2), steps=4)
    np.testing.assert_allclose(np.array(history)[:, 0] / LOW_RATE, [-0.5, -0.8, -0.9, -0.8], rtol=1e-5)


class Affine(eqx.Module):
    w: jax.Array
    b: jax.Array

    def __call__(self, x):
        raise AssertionError("A module that is used as a tree must not be called.")


@optimizers_with("mask", "weight_decay")
@pytest.mark.parametrize(
    "mask",
    [Affine(w=True, b=False), lambda params: jax.tree.map(lambda leaf: leaf.ndim > 1, params)],
    ids=["callable module", "function"],
)
def test_a_mask_decays_the_marked_leaves(make, mask):
    params = Affine(**parameters())
    [updates] = _at_zero_gradient(make(learning_rate=LOW_RATE, weight_decay=0.5 / LOW_RATE, mask=mask), params)
    assert_close(updates, Affine(w=-0.5 * params.w, b=0 * params.b))


@optimizers_with("mask", "weight_decay")
def test_a_mask_may_be_a_prefix_of_the_tree(make):
    params = {"decayed": parameters(), "kept": jnp.ones(2)}
    [updates] = _at_zero_gradient(
        make(learning_rate=LOW_RATE, weight_decay=0.5 / LOW_RATE, mask={"decayed": True, "kept": False}), params
    )
    assert_close(updates["decayed"], optax.tree.scale(-0.5, parameters()))
    assert not updates["kept"].any()


@every_optimizer
def test_injected_hyperparameters_change_nothing_and_can_be_set(make):
    optimizer, params = optax.inject_hyperparams(make.factory)(**make.arguments), parameters()
    advance, state = jax.jit(lambda params, state: step(optimizer, params, state)), optimizer.init(params)
    for _ in range(STEPS):
        params, state = advance(params, state)
    assert_close(params, plain_run(make)[0], atol=1e-4)

    state.hyperparams["learning_rate"] *= 0
    assert_same_bits(advance(params, state)[0], params)


@every_optimizer
def test_injection_into_half_precision_works_with_float32_hyperparameters(make):
    optimizer = optax.inject_hyperparams(make.factory, hyperparam_dtype=jnp.float32)(**make.arguments)
    params = parameters(jnp.bfloat16)
    updates, state = jax.jit(lambda: update(optimizer, optimizer.init(params), params))()
    assert is_finite(state)
    assert optax.tree.dtype(updates) == jnp.bfloat16
    assert loss(optax.apply_updates(params, updates)) < loss(params)


def _swept(make):
    candidates = {
        "learning_rate": make.rate,
        "b1": 0.8,
        "b2": 0.9,
        "adapt_strength": 0.5,
        "weight_decay": 0.5,
    }
    return {name: jnp.float32(value) for name, value in candidates.items() if make.takes(name)}


@every_optimizer
def test_vmap_over_hyperparameters_equals_separate_runs(make):
    grid = {name: jnp.stack([value / 2, value]) for name, value in _swept(make).items()}
    together = jax.vmap(lambda point: train(make(**point), parameters())[0])(grid)
    alone, _ = train(make(**{name: float(values[1]) for name, values in grid.items()}), parameters())
    assert_same_path(make, jax.tree.map(lambda leaf: leaf[1], together), alone)
    assert not np.allclose(together["w"][0], together["w"][1], atol=1e-3)


@every_optimizer
def test_grad_over_hyperparameters_equals_finite_differences(make):
    final = jax.jit(jax.value_and_grad(lambda point: loss(train(make(**point), parameters(), steps=8)[0])))
    point = _swept(make)
    _, slopes = final(point)
    if make.has_matrices:  # its statistics stop gradients, so the slopes are those of the steps alone
        assert is_finite(slopes) and slopes["b1"] != 0
        return
    for name, value in point.items():
        above, below = (final(point | {name: value * factor})[0] for factor in (1.02, 0.98))
        np.testing.assert_allclose(slopes[name], (above - below) / (0.04 * value), 0.05, 1e-3, err_msg=name)
