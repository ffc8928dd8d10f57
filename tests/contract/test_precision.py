"""Numbers: half and double precision."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from contract.harness import assert_close, feed, is_finite, noise, parameters, train, update
from contract.registry import every_optimizer, optimizers_with


def _float_dtypes(state):
    """The dtypes of `mu`, and of all the other floating-point state."""
    momentum, rest = set(), set()
    for path, leaf in jax.tree.leaves_with_path(state):
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            (momentum if jax.tree_util.GetAttrKey("mu") in path else rest).add(leaf.dtype.name)
    return momentum, rest


@every_optimizer
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_is_within_rounding_of_float32(make, dtype):
    # Long enough for a bfloat16 average to stall, and small enough for float16 squares to underflow.
    gradients = jnp.asarray(1e-3 * (1 + noise(1500, 16) / 4) * np.geomspace(1, 0.1, 1500)[:, None], dtype)
    params = jnp.ones(16, dtype)
    updates, state = feed(make(), params, gradients)
    expected, _ = feed(make(), params.astype(jnp.float32), gradients.astype(jnp.float32))
    assert updates.dtype == dtype
    assert _float_dtypes(state)[1] <= {"float32"}
    assert_close(updates.astype(jnp.float32), expected, rtol=0.03, atol=1e-4 if make.has_matrices else 1e-7)


@optimizers_with("mu_dtype")
@pytest.mark.parametrize(
    ("dtype", "mu_dtype", "stored"),
    [
        ("bfloat16", None, "bfloat16"),
        ("float16", None, "float32"),
        ("float16", "float16", "float16"),
        ("bfloat16", "float32", "float32"),
        ("float32", "bfloat16", "bfloat16"),
    ],
)
def test_the_dtype_of_the_momentum(make, dtype, mu_dtype, stored):
    optimizer = make(mu_dtype=mu_dtype)
    updates, state = jax.eval_shape(lambda p: update(optimizer, optimizer.init(p), p), parameters(dtype))
    assert _float_dtypes(state) == ({stored}, {"float32"})
    assert updates["w"].dtype == dtype


@optimizers_with("mu_dtype", matrices=False)
def test_float16_parameters_move_as_far_on_tiny_gradients(make):
    gradients = jnp.full((50, 4), 1.2e-7, jnp.float16)
    half, full = (feed(make(), jnp.ones(4, dtype), gradients.astype(dtype))[0] for dtype in ("float16", "float32"))
    assert_close(half.astype(jnp.float32), full, rtol=2e-3)


@optimizers_with("mu_dtype")
@pytest.mark.filterwarnings("error::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("mu_dtype", ["complex64", "float64"])
def test_a_mu_dtype_wider_than_the_parameters(make, mu_dtype):
    gradients = np.float32([[1, -2], [1e21, 1], [1, 1]])
    with jax.enable_x64():
        updates, state = feed(make(mu_dtype=mu_dtype), np.ones(2, np.float32), gradients)
    assert_close(updates, feed(make(), jnp.ones(2), gradients)[0])
    assert is_finite(state)


@every_optimizer
def test_float64_stays_float64(make):
    with jax.enable_x64():
        optimizer = make()
        run = jax.jit(lambda scale: train(optimizer, optax.tree.scale(scale, parameters(jnp.float64)), 5))
        (params, state), (near, _), (far, _) = run(1.0), run(1 + 1e-10), run(1 + 2e-10)
        assert set.union(*_float_dtypes((params, state))) == {"float64"}
        # Rounding to float32 anywhere would swallow so small a nudge, or turn it into a jump.
        assert_close(far["w"] - near["w"], near["w"] - params["w"], rtol=1e-2, atol=1e-14)
        assert (near["w"] != params["w"]).all()


@every_optimizer
def test_float32_stays_float32_when_float64_is_enabled(make):
    with jax.enable_x64():
        optimizer = make()
        result = jax.eval_shape(lambda p: update(optimizer, optimizer.init(p), p), parameters())
    assert set.union(*_float_dtypes(result)) == {"float32"}
