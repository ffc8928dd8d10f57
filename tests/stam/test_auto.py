"""What `stam_auto` promises beyond the contract."""

import re

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from contract.harness import noise

import stam

STEPS = 400
MIXING = np.linalg.qr(noise(12, 12))[0] * np.geomspace(1, 0.05, 12, dtype="f")


@jax.jit(static_argnames="light")
def fit(distance=1.0, scale=1.0, offset=0.0, ceiling=np.inf, bad_loss=0.0, spike=1.0, light=False):
    """Ill-conditioned regression from zero: the share of the error left, the diagnostics and the weights per step."""
    optimizer, truth = stam.stam_auto(ceiling, total_steps=STEPS, light=light), distance * noise(12, 3, seed=1)

    def step(carry, batch):
        (weights, state), (inputs, struck) = carry, batch
        value, grads = jax.value_and_grad(lambda w: scale * (jnp.mean((inputs @ (w - truth)) ** 2) + offset))(weights)
        grads, value = jnp.where(struck, spike * grads, grads), jnp.where(struck, value + bad_loss, value)
        updates, state = optimizer.update(grads, state, weights, value=value)
        return (weights + updates, state), (stam.diagnostics(state), weights + updates)

    start, batches = jnp.zeros((12, 3)), (noise(STEPS, 16, 12, seed=2) @ MIXING.T, np.arange(STEPS) == 30)
    (weights, _), (reports, path) = jax.lax.scan(step, (start, optimizer.init(start)), batches)
    return jnp.sum((MIXING.T @ (weights - truth)) ** 2) / jnp.sum((MIXING.T @ truth) ** 2), reports, path


def run(**changes):
    defaults = {"distance": 1.0, "scale": 1.0, "offset": 0.0, "ceiling": np.inf, "bad_loss": 0.0, "spike": 1.0}
    return jax.device_get(fit(**defaults | changes))


@pytest.mark.parametrize("distance", [1e-4, 1.0, 300.0])
def test_weights_are_found_at_any_distance(distance):
    assert run(distance=distance)[0] < 1e-4


def test_the_light_mode_finds_them_too():
    assert run(light=True)[0] < 1e-2


@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0.0), (1e6, 0.0), (1.0, -1e6), (1e-6, 1e9)])
def test_the_scale_sign_and_offset_of_the_loss_do_not_matter(scale, offset):
    error, reports, path = run(scale=scale, offset=offset)
    assert error < 1e-4 and reports.skipped_steps[-1] == 0
    np.testing.assert_allclose(path[:40], run()[2][:40], atol=0.02)


def test_a_ceiling_binds_only_when_it_is_low():
    np.testing.assert_array_equal(run(ceiling=100.0)[2], run()[2])
    assert run(ceiling=1e-3)[1].step_size.max() == pytest.approx(1e-3, rel=0.02)
    assert run(ceiling=1e-3)[1].step_size[-1] == pytest.approx(1e-3 / STEPS, rel=0.01)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_loss_that_is_not_finite_is_skipped_and_counted(bad):
    error, reports, path = run(bad_loss=bad)
    np.testing.assert_array_equal(path[30], path[29])
    assert reports.skipped_steps[-1] == 1 and error < 1e-4


def test_a_spike_shortens_its_step_and_does_not_end_training():
    error, reports, _ = run(spike=1e21)
    assert reports.step_scale[30] < 1e-6 and error < 1e-2


def test_what_update_lacks_is_named():
    optimizer, params = stam.stam_auto(), jnp.ones(2)
    with pytest.raises(TypeError, match="value=loss"):
        optimizer.update(params, optimizer.init(params), params)
    with pytest.raises(ValueError, match="needs params"):
        optimizer.update(params, optimizer.init(params), value=1.0)
    with pytest.raises(ValueError, match="value must be a scalar"):
        optimizer.update(params, optimizer.init(params), params, value=params)


SHAPES = {
    "square": 4 * [(1024, 1024), (1024,)],
    "oblong": 2 * [(512, 2048), (2048, 512)],
    "table": [(100_003, 17)],
    "vectors": 30 * [(2000,)] + [(1_000_003,)],
    "convolutions": 5 * [(3, 3, 128, 256), (256, 128, 3, 3)],
    "many small": 300 * [(48, 96)],
}


@pytest.mark.parametrize("shapes", SHAPES.values(), ids=SHAPES)
def test_the_state_is_bounded_whatever_the_shapes(shapes):
    params = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    full, light = (jax.eval_shape(stam.stam_auto(light=light).init, params) for light in (False, True))
    size, full_size, light_size = (sum(leaf.size for leaf in jax.tree.leaves(tree)) for tree in (params, full, light))
    assert full_size <= 6 * size
    assert light_size <= 2.1 * size


def test_whitening_alone_removes_correlations_on_both_sides():
    whitening, gradients = stam.scale_by_whitening(b2=0.99), MIXING @ noise(1500, 12, 12) @ MIXING.T
    whitened = jax.lax.scan(lambda s, g: whitening.update(g, s)[::-1], whitening.init(gradients[0]), gradients)[1][500:]
    for matrices in (whitened, whitened.mT):
        np.testing.assert_allclose((matrices @ matrices.mT).mean(0) / 12, np.eye(12), atol=0.08)


def test_bases_are_not_recomputed_at_every_step_under_vmap():
    optimizer, params = stam.stam_auto(), jnp.ones((3, 4, 4))
    step = jax.vmap(lambda p, s: optimizer.update(p, s, p, value=1.0))

    def outside_loops(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.primitive.name
            if equation.primitive.name != "while":
                yield from (
                    name for inner in jax.extend.core.jaxprs_in_params(equation.params) for name in outside_loops(inner)
                )

    program = jax.make_jaxpr(step)(params, jax.vmap(optimizer.init)(params))
    assert "eigh" in str(program) and "eigh" not in set(outside_loops(program.jaxpr))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="about the CPU's thread pool")
def test_no_batch_of_matrices_reaches_lapack_where_it_could_deadlock():
    optimizer, params = stam.stam_auto(stacked_axes=0), jnp.ones((2, 3, 7, 5))

    def step(params):
        return optimizer.update(params, optimizer.init(params), params, value=1.0)

    text = jax.jit(jax.vmap(step)).lower(params).as_text()
    assert set(re.findall(r"syevd.*? : \(tensor<(\w+)xf32>", text)) == {"7x7", "5x5"}
