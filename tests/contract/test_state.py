"""Drop-in: the state under JAX's control flow, donation, checkpoints and very long runs."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest

from contract.harness import (
    STEPS,
    assert_close,
    assert_same_bits,
    is_finite,
    loss,
    parameters,
    plain_run,
    step,
)
from contract.registry import every_optimizer


def _types(tree):
    return jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype, jax.typeof(leaf).weak_type), tree)


@every_optimizer
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.complex64])
def test_a_step_keeps_the_structure_dtypes_and_weak_types(make, dtype):
    optimizer, params = make(), parameters(dtype) | {"weak": jnp.asarray(1.0)}
    state = optimizer.init(params)
    _, stepped = jax.eval_shape(lambda *carry: step(optimizer, *carry), params, state)
    assert _types(stepped) == _types(state)


@every_optimizer
def test_cond_and_donation_compile_once(make):
    rate, traces = jnp.float32(make.rate), []
    optimizer, params = make(learning_rate=rate), parameters()

    @jax.jit(donate_argnums=(0, 1))
    def maybe_step(params, state, wanted):
        traces.append(None)
        return jax.lax.cond(wanted, lambda: step(optimizer, params, state), lambda: (params, state))

    state = optimizer.init(params)
    for index in range(2 * STEPS):
        buffers = [leaf.unsafe_buffer_pointer() for leaf in jax.tree.leaves((params, state, rate))]
        assert len(set(buffers)) == len(buffers), "leaves alias"
        params, state = maybe_step(params, state, index % 2 == 0)
    assert len(traces) == 1
    assert_close(params, plain_run(make)[0])


def _through_orbax(tree, like, folder):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "saved", tree)
        checkpointer.wait_until_finished()
        return checkpointer.restore(folder / "saved", like)


def _through_equinox(tree, like, folder):
    eqx.tree_serialise_leaves(folder / "saved.eqx", tree)
    return eqx.tree_deserialise_leaves(folder / "saved.eqx", like)


@every_optimizer
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(make, tmp_path):
    advance = jax.jit(lambda carry: step(make(), *carry))
    fresh = (parameters(), make().init(parameters()))
    unbroken = [plain_run(make)]
    for _ in range(7):
        unbroken.append(advance(unbroken[-1]))
    for round_trip in (_through_orbax, _through_equinox):
        carry = jax.device_get(round_trip(unbroken[2], fresh, tmp_path))
        for expected in unbroken[3:]:
            carry = advance(carry)
            assert_same_bits(carry, expected)


@every_optimizer
def test_the_step_counter_saturates(make):
    largest = np.iinfo(np.int32).max
    optimizer, (start, state) = make(learning_rate=lambda count: make.rate / 10), plain_run(make)

    def counters(state):
        paths = jax.tree.leaves_with_path(state)
        return [leaf for path, leaf in paths if jax.tree_util.keystr(path).endswith("count")]

    state = optimizer.init(start)
    aged = eqx.tree_at(counters, state, replace_fn=lambda count: jnp.full_like(count, largest - 1))
    advance, carry = jax.jit(lambda carry: step(optimizer, *carry)), (start, aged)
    for _ in range(3):
        carry = advance(carry)
    params, state = carry
    assert {int(count) for count in counters(state)} == {largest}
    assert is_finite(state)
    assert loss(params) < loss(start)
