"""Drop-in: inside Optax's combinators."""

import jax
import jax.numpy as jnp
import optax
import pytest

from contract.harness import (
    STEPS,
    assert_close,
    assert_same_bits,
    gradient,
    has_learnt,
    loss,
    parameters,
    plain_run,
    reading_the_loss,
    respond,
    train,
    update,
)
from contract.registry import every_optimizer


@every_optimizer
def test_chain_passes_keywords_and_unknown_ones_are_ignored(make):
    chained, plain, params = optax.chain(optax.identity(), make(), optax.scale(0.5)), make(), parameters()
    halved, _ = jax.jit(lambda: update(chained, chained.init(params), params, unheard_of=1))()
    whole, _ = jax.jit(lambda: update(plain, plain.init(params), params))()
    assert_close(optax.tree.scale(2, halved), whole)


def _partition(optimizer):
    return optax.partition({"on": optimizer, "off": optax.set_to_zero()}, {"w": "on", "b": "off"})


def _masked(optimizer):
    return optax.chain(optax.masked(optimizer, {"w": True, "b": False}), optax.freeze({"w": False, "b": True}))


def _frozen_in_front(optimizer):
    return optax.chain(optax.freeze({"w": False, "b": True}), optimizer)


@every_optimizer
@pytest.mark.parametrize("wrap", [_partition, _masked, _frozen_in_front])
def test_a_group_trains_and_the_rest_is_left_alone(make, wrap):
    start = parameters()
    params, _ = train(wrap(make(weight_decay=0.0) if make.takes("weight_decay") else make()), start)
    assert has_learnt(params["w"], start["w"])
    assert_same_bits(params["b"], start["b"])


@pytest.mark.lenient
@every_optimizer
def test_multi_steps_makes_one_step_of_each_accumulation(make):
    params, _ = train(optax.MultiSteps(make(), 2), parameters(), steps=2 * STEPS)
    # Whitening magnifies the rounding of another program.
    assert_close(params, plain_run(make)[0], atol=3e-4 if make.has_matrices else 1e-5)


@every_optimizer
def test_apply_if_finite_keeps_a_bad_gradient_out_of_the_state(make):
    optimizer, params = optax.apply_if_finite(make(), max_consecutive_errors=5), parameters()
    advance = jax.jit(lambda grads, state: respond(optimizer, grads, state, params))
    good, before = advance(gradient(params), optimizer.init(params))
    bad, after = advance(optax.tree.scale(jnp.nan, params), before)
    assert loss(optax.apply_updates(params, good)) < loss(params)
    assert_same_bits((bad, after.inner_state), (optax.tree.zeros_like(params), before.inner_state))


@pytest.mark.lenient
@every_optimizer
def test_lookahead(make):
    optimizer = optax.lookahead(reading_the_loss(make()), sync_period=5, slow_step_size=0.8)

    def body(_, carry):
        params, state = carry
        updates, state = optimizer.update(gradient(params.fast), state, params)
        return optax.apply_updates(params, updates), state

    start = optax.LookaheadParams.init_synced(parameters())
    params, _ = jax.lax.fori_loop(0, STEPS, body, (start, optimizer.init(start)))
    assert has_learnt(params.slow)
