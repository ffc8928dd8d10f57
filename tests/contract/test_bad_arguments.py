"""Bad arguments: each error names the argument, the value and what is allowed."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from contract.harness import loss, parameters, update
from contract.registry import OPTIMIZERS, optimizers_with

OUT_OF_RANGE = {
    "learning_rate": (">= 0", [-0.1, np.nan]),
    "b1": ("[0, 1)", [-0.1, 1.0, np.nan]),
    "total_steps": (">= 1", [0, 2.5]),
    "b2": ("[0, 1)", [-0.1, 1.0]),
    "eps": (">= 0", [-0.1, np.inf]),
    "eps_root": (">= 0", [-0.1]),
    "weight_decay": (">= 0", [-0.1]),
    "adapt_strength": ("[0, 1]", [-0.1, 1.5]),
    "tau_decay": ("[0, 1)", [1.0]),
    "variance_decay": ("[0, 1)", [1.0]),
    "refresh_every": (">= 1", [0, 2.5]),
}


@pytest.mark.parametrize(
    ("make", "argument"),
    [
        pytest.param(make, argument, id=f"{name}-{argument}")
        for name, make in OPTIMIZERS.items()
        for argument in OUT_OF_RANGE
        if make.takes(argument)
    ],
)
def test_a_value_out_of_range(make, argument):
    allowed, values = OUT_OF_RANGE[argument]
    for value in values:
        for given in (value, np.float64(value), jnp.asarray(value)):
            with pytest.raises(ValueError, match=f"{argument} .*{re.escape(allowed)}.* {value}"):
                make(**{argument: given})


@optimizers_with("b1")
def test_several_values_in_place_of_one(make):
    with pytest.raises(TypeError, match=r"b1 must be a number in \[0, 1\), got .*0\.8, 0\.9"):
        make(b1=np.array([0.8, 0.9]))


@optimizers_with("b2")
def test_a_decay_that_injection_rounds_to_one(make):
    optimizer = optax.inject_hyperparams(make.factory)(**make.arguments, b2=0.999)
    with pytest.raises(ValueError, match=r"b2 .*got 1.*hyperparam_dtype=jnp.float32"):
        optimizer.init(parameters(jnp.bfloat16))


@optimizers_with("weight_decay", matrices=False)
def test_only_decay_needs_the_parameters(make):
    params = parameters()

    def without_params(optimizer):
        state = optimizer.init(params)
        return jax.eval_shape(lambda: optimizer.update(params, state, value=1.0, value_fn=loss)[0])

    with pytest.raises(ValueError, match=r"weight_decay=0\.1 needs params"):
        without_params(make(weight_decay=0.1))
    assert without_params(make(weight_decay=0.0))["w"].shape == params["w"].shape


@optimizers_with("mu_dtype")
@pytest.mark.parametrize(("dtype", "mu_dtype"), [("float32", "int32"), ("complex64", "float32")])
def test_a_mu_dtype_that_cannot_hold_the_momentum(make, dtype, mu_dtype):
    optimizer = make(mu_dtype=mu_dtype)
    with pytest.raises(ValueError, match="mu_dtype"):
        jax.eval_shape(lambda p: update(optimizer, optimizer.init(p), p), parameters(dtype))


@optimizers_with("stacked_axes")
@pytest.mark.parametrize(
    ("option", "error", "message"),
    [
        (1, ValueError, r"stacked_axes is 1 for params\['b'\], which has only 1 ax"),
        ({"typo": 0}, ValueError, "stacked_axes must match the parameters"),
        ("rows", TypeError, "stacked_axes must hold None, an int or a tuple .*'rows'"),
    ],
)
def test_stacked_axes_that_do_not_fit(make, option, error, message):
    with pytest.raises(error, match=message):
        make(stacked_axes=option).init(parameters())


@optimizers_with("stacked_axes")
def test_a_state_made_with_other_stacked_axes(make):
    state = make(stacked_axes=0).init(parameters())
    with pytest.raises(ValueError, match="Use the stacked_axes that made the state"):
        update(make(), state, parameters())
