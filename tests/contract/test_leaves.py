"""Drop-in: leaves and trees of unusual kinds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from contract.harness import (
    assert_close,
    assert_same_bits,
    has_learnt,
    is_finite,
    parameters,
    plain_run,
    respond,
    step,
    train,
)
from contract.registry import every_optimizer


@every_optimizer
def test_empty_integer_and_absent_leaves_are_passed_over(make):
    # The integers' gradients are `float0`.
    others = {"absent": None, "empty": jnp.zeros((0, 3)), "index": jnp.arange(3), "steps": jnp.int32(7)}
    params, state = train(make(), parameters() | others)
    assert_same_bits({name: params.pop(name) for name in others}, others)
    assert_close(params, plain_run(make)[0])
    assert is_finite(state)


@every_optimizer
def test_an_integer_gradient_of_a_float_parameter_is_a_number(make):
    optimizer, params = make(), jnp.ones(2)
    advance = jax.jit(lambda grads: respond(optimizer, grads, optimizer.init(params), params)[0])
    assert_close(advance(jnp.array([1, -2])), advance(jnp.array([1.0, -2.0])))


@every_optimizer
def test_a_scalar_is_a_tensor_of_one_element(make):
    params, state = train(make(), {"scalar": jnp.float32(2), "vector": jnp.full(1, 2.0)})
    assert has_learnt(params["scalar"], 2.0)
    assert_close(params["scalar"], params["vector"][0])
    assert is_finite(state)


@every_optimizer
@pytest.mark.parametrize("tree", [{}, {"index": np.arange(3, dtype=np.int32)}], ids=["empty", "integers"])
def test_a_tree_with_nothing_to_train(make, tree):
    optimizer = make()
    params, state = jax.jit(lambda tree: step(optimizer, tree, optimizer.init(tree)))(tree)
    assert_same_bits(params, tree)
    assert is_finite(state)


@every_optimizer
def test_complex_parameters_take_the_real_path_rotated(make):
    # Only a rule that reads |g|², rather than g² or the real part, commutes with a rotation.
    phase = np.complex64(np.exp(1j))
    params, state = train(make(), jax.tree.map(lambda leaf: leaf.astype(phase.dtype) * phase, parameters()))
    tolerance = 3e-4 if make.has_matrices else 1e-4  # whitening magnifies rounding
    assert_close(jax.tree.map(lambda leaf: leaf / phase, params), plain_run(make)[0], atol=tolerance)
    assert is_finite(state)


@every_optimizer
def test_a_parameter_without_a_gradient_may_be_anything(make):
    """As when an Equinox model, with its activation functions, is passed unfiltered."""
    optimizer, grads = make(), {"w": jnp.ones(2), "activation": None}

    def updates(params):
        extra = {"value": 1.0, "value_fn": lambda params: params["w"] @ params["w"] / 2}
        return optimizer.update(grads, optimizer.init(grads), params, **extra)[0]

    assert_same_bits(updates(grads | {"activation": jax.nn.relu}), updates(grads))
