import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from contract.harness import assert_close, device_mesh, noise
from jax.sharding import PartitionSpec as P

import stam

RATES = np.logspace(-8, 2, 11, dtype=np.float32)


def solve(optimizer, loss, params, **keywords):
    value, grads = jax.value_and_grad(loss)(params, **keywords)
    updates, state = optimizer.update(grads, optimizer.init(params), params, value=value, value_fn=loss, **keywords)
    return updates, stam.diagnostics(state)


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, None, None, None, None))
def least_squares_step(rate, features, targets, x, max_steps):
    def loss(x, features):
        return jnp.mean((features @ x - targets) ** 2) / 2

    return solve(stam.spp(rate, max_steps=max_steps), loss, x, features=features)


def least_squares(seed):
    """A batch of 5 from 50 rows whose 10 columns have norm 10; the exact steps and indices; and δ_SGD."""
    features = noise(50, 10, seed=seed)
    features = (10 * features / np.linalg.norm(features, axis=0))[:5]
    targets, x = noise(5, seed=seed + 10), noise(10, seed=seed + 20)
    rows = features.astype(np.float64)
    gradient = rows.T @ (rows @ x - targets) / 5
    steps = np.stack([-np.linalg.solve(rows.T @ rows / 5 + np.eye(10) / rate, gradient) for rate in RATES])
    return (features, targets, x), steps, -steps @ gradient / 2, RATES * (gradient @ gradient) / 2


@pytest.mark.parametrize("seed", range(5))
def test_least_squares_in_float32_from_tiny_rates_to_huge(seed):
    problem, steps, indices, _ = least_squares(seed)
    updates, report = least_squares_step(RATES, *problem, 100)
    assert np.all(np.linalg.norm(updates - steps, axis=1) < 1e-4 * np.linalg.norm(steps, axis=1))
    np.testing.assert_allclose(report.stability_index, indices, rtol=1e-4)
    np.testing.assert_array_equal(report.step_size, RATES)
    assert report.solver_residual.max() < 1e-4
    assert report.step_scale is None


def test_the_residual_bounds_how_far_a_short_solve_understates_the_index():
    problem, _, indices, sgd_indices = least_squares(0)
    _, report = least_squares_step(RATES, *problem, 1)
    shortfall = indices - report.stability_index
    assert shortfall[-1] > 0.1 * indices[-1]
    assert np.all(shortfall <= report.solver_residual**2 * sgd_indices + 1e-5 * indices)


AWKWARD = {
    "kinked": lambda x: jnp.where(x >= 0, x, -x).sum(),
    "rugged": lambda x: (jnp.sin(30 * x) + x**2).sum(),
    "NaN beyond an edge": lambda x: (jnp.sqrt(x + 4) + x).sum(),
}


@jax.jit
def awkward_step(choice, rate, x):
    """How much the step lowers the proximal objective; the step; and the report."""
    loss = functools.partial(jax.lax.switch, choice, list(AWKWARD.values()))
    updates, report = solve(stam.spp(rate), loss, x)
    return loss(x) - loss(x + updates) - updates @ updates / (2 * rate), updates, report


@pytest.mark.parametrize("choice", range(len(AWKWARD)), ids=AWKWARD)
def test_no_step_is_worse_than_standing_still(choice):
    cases = zip(np.geomspace(1e-2, 1e3, 32, dtype=np.float32), noise(32, 3), strict=True)
    gains, _, reports = zip(*jax.device_get([awkward_step(choice, *case) for case in cases]), strict=True)
    assert min(gains) >= 0
    assert np.median(gains) > 0.1
    np.testing.assert_allclose([report.stability_index for report in reports], gains, atol=1e-4)


def test_a_solve_that_finds_nothing_better_gives_no_step_and_is_counted():
    _, updates, report = awkward_step(0, np.float32(1), np.zeros(3, np.float32))
    assert not updates.any()
    assert (report.skipped_steps, report.solver_residual, report.stability_index) == (1, 1, 0)


def test_mixed_leaves_reach_the_loss_and_those_without_a_gradient_stay():
    params = {
        "half": jnp.ones(2, jnp.bfloat16),
        "single": jnp.ones(2),
        "frozen": jnp.float32(3),
        "pick": jnp.int32(1),
    }
    grads = params | {"frozen": None, "pick": None}

    def loss(p):
        return p["frozen"] * (p["half"][p["pick"]] ** 2 + p["single"][0] ** 2) / 2

    optimizer = stam.spp(1.0)
    updates, _ = jax.jit(lambda: optimizer.update(grads, optimizer.init(params), params, value=3.0, value_fn=loss))()
    assert updates["half"].dtype == jnp.bfloat16
    assert_close(
        jax.tree.map(np.float32, updates),
        grads | {"half": np.array([0, -0.75]), "single": np.array([-0.75, 0])},
    )


def test_bad_arguments():
    optimizer, params = stam.spp(1.0), jnp.ones(2)
    update = functools.partial(optimizer.update, params, optimizer.init(params), value=1.0)
    for incomplete in ({"params": params}, {"value_fn": jnp.sum}):
        with pytest.raises(TypeError, match="params, value=loss, value_fn=loss_fn"):
            update(**incomplete)
    with pytest.raises(ValueError, match=r"value_fn's result must be a scalar, got shape \(2,\)"):
        update(params, value_fn=jnp.square)
    with pytest.raises(ValueError, match="max_steps must be a whole number >= 1"):
        stam.spp(1.0, max_steps=0)
    with pytest.raises(ValueError, match="tolerance must be a finite number >= 0"):
        stam.spp(1.0, tolerance=-1.0)


def test_shards_that_jax_does_not_track_are_refused():
    mesh = device_mesh((2,), ("x",))
    mapped = jax.shard_map(
        lambda x: solve(stam.spp(1.0), jnp.sum, x)[0],
        mesh=mesh,
        in_specs=P("x"),
        out_specs=P("x"),
        check_vma=False,
    )
    with pytest.raises(ValueError, match="spp needs check_vma=True"):
        jax.eval_shape(mapped, jnp.ones(4))
