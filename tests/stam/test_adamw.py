"""With `adapt_strength=0`, STAM is `optax.adamw`."""

import inspect

import jax.numpy as jnp
import optax
import pytest
from contract.harness import assert_close, parameters, train

import stam

pytestmark = pytest.mark.lenient


def _arguments(factory):
    return [(p.name, p.kind, p.default) for p in inspect.signature(factory).parameters.values()]


def test_the_arguments_are_adamws_in_order_and_default():
    adamw = _arguments(optax.adamw)
    assert _arguments(stam.stam)[: len(adamw)] == adamw
    lite = [(name, kind, 0.99 if name == "b2" else default) for name, kind, default in adamw]
    assert _arguments(stam.stam_lite)[: len(adamw)] == lite


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 1e-6),
        ({"b1": 0.7, "b2": 0.9, "eps": 0.1, "eps_root": 0.2, "nesterov": True}, 1e-6),
        ({"weight_decay": 0.3, "mask": {"b": False, "w": True}}, 1e-6),
        ({"learning_rate": optax.warmup_cosine_decay_schedule(0, 0.1, 5, 30)}, 1e-6),
        # Optax multiplies by b1 in bfloat16, where STAM only stores in it.
        ({"mu_dtype": jnp.bfloat16}, 1e-2),
    ],
)
def test_the_path_and_the_moments_are_adamws(options, tolerance):
    def outcome(factory, **extra):
        params, state = train(factory(**{"learning_rate": 0.05} | options, **extra), parameters())
        mu, nu = state[0].mu, state[0].nu
        return optax.tree.dtype(mu), optax.tree.cast((params, mu, nu), jnp.float32)

    (dtype, ours), (adamw_dtype, theirs) = outcome(stam.stam, adapt_strength=0), outcome(optax.adamw)
    assert dtype == adamw_dtype
    assert_close(ours, theirs, rtol=tolerance, atol=2 * tolerance)
