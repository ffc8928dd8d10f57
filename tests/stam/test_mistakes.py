"""Ordinary slips get a message that says what to do."""

import jax.numpy as jnp
import optax
import pytest

import stam

PARAMS = jnp.ones(2)


@pytest.mark.parametrize("factory", [stam.stam, stam.stam_lite])
def test_resuming_from_adamws_state(factory):
    with pytest.raises(TypeError, match=r"got a ScaleByAdamState.*convert AdamW's"):
        factory(0.1).update(PARAMS, optax.adamw(0.1).init(PARAMS), PARAMS)


def test_diagnostics_of_the_optimizer_instead_of_its_state():
    with pytest.raises(TypeError, match="not the optimizer"):
        stam.diagnostics(stam.stam(0.1))


@pytest.mark.parametrize("state", [optax.adam(0.1).init(PARAMS), optax.adamw(0.1).init(PARAMS), {"w": PARAMS}])
def test_a_state_that_lacks_the_schedules_count(state):
    with pytest.raises(TypeError, match="from this optimizer's init"):
        stam.stam(optax.constant_schedule(0.1)).update(PARAMS, state, PARAMS)
