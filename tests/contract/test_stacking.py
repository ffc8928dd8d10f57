"""Numbers: tensors stacked on an axis."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from contract.harness import assert_close, assert_same_path, feed, noise, parameters, train
from contract.registry import optimizers_with

every_stacking_optimizer = optimizers_with("stacked_axes")


@every_stacking_optimizer
@pytest.mark.parametrize("axes", [0, -1, (0, 2)], ids=str)
def test_stacked_layers_equal_the_unstacked_model(make, axes):
    stack, bias = noise(2, 5, 2) * np.geomspace(0.01, 3, 20, dtype="f").reshape(2, 5, 2), parameters()["b"]

    def unstack(array):
        kept = np.atleast_1d(axes)
        moved = np.moveaxis(np.asarray(array), kept, range(len(kept)))
        return list(moved.reshape(-1, *moved.shape[len(kept) :]))

    optimizer = make(stacked_axes={"bias": None, "layers": axes})
    stacked, _ = train(optimizer, {"bias": bias, "layers": stack})
    separate, _ = train(make(), {"bias": bias, "layers": unstack(stack)})
    assert_same_path(make, stacked | {"layers": unstack(stacked["layers"])}, separate)


class Block(eqx.Module):
    w: jax.Array
    b: jax.Array

    def __call__(self, x):
        raise AssertionError("A module that is used as a tree must not be called.")


@every_stacking_optimizer
@pytest.mark.parametrize(
    "option",
    [(0,), {"block": 0}, lambda params: jax.tree.map(lambda _: 0, params), {"block": Block(w=-2, b=0)}],
    ids=["tuple", "prefix", "function", "module"],
)
def test_every_spelling_of_the_option_makes_the_same_state(make, option):
    params = {"block": Block(**parameters())}
    expected = jax.eval_shape(make(stacked_axes=0).init, params)
    assert jax.eval_shape(make(stacked_axes=option).init, params) == expected
    assert jax.eval_shape(make().init, params) != expected


@every_stacking_optimizer
def test_injection_needs_the_option_to_be_static(make):
    def init(**injection):
        optimizer = optax.inject_hyperparams(make.factory, **injection)(**make.arguments, stacked_axes=0)
        return jax.eval_shape(optimizer.init, parameters())

    assert init(static_args="stacked_axes").inner_state == jax.eval_shape(make(stacked_axes=0).init, parameters())
    with pytest.raises(TypeError, match="list it in static_args"):
        init()


@every_stacking_optimizer
def test_rows_of_a_sparse_embedding_take_steps_of_about_the_rate(make):
    gradients = np.zeros((1, 2500, 4), np.float32)
    gradients[0, 7] = 1
    updates, _ = feed(make(learning_rate=1e-3, stacked_axes=0), jnp.zeros((2500, 4)), gradients)
    assert_close(updates / 1e-3, -gradients, rtol=1e-3)
