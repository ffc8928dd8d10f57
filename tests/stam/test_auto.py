"""What `stam_auto` promises beyond the contract."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from contract.harness import assert_close, assert_same_bits, is_finite, noise

import stam
from stam._auto.matrices import Layout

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
    np.testing.assert_allclose(path[:25], run()[2][:25], atol=0.02)


def test_a_ceiling_binds_only_when_it_is_low():
    np.testing.assert_array_equal(run(ceiling=100.0)[2], run()[2])
    assert run(ceiling=1e-3)[1].step_size.max() == pytest.approx(1e-3, rel=0.02)
    assert run(ceiling=1e-3)[1].step_size[-1] == pytest.approx(1e-3 / (0.5 * STEPS), rel=0.01)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_loss_that_is_not_finite_is_skipped_and_counted(bad):
    error, reports, path = run(bad_loss=bad)
    np.testing.assert_array_equal(path[30], path[29])
    assert reports.skipped_steps[-1] == 1 and error < 1e-4


def test_a_spike_shortens_its_step_and_does_not_end_training():
    error, reports, _ = run(spike=1e9)
    assert reports.step_scale[30] < 1e-6 and error < 1e-2


def _steps(optimizer, params, gradients, values=None):
    """The parameters after each update, and the last state."""

    def step(carry, inputs):
        updates, state = optimizer.update(inputs[0], carry[1], carry[0], value=inputs[1])
        return (carry[0] + updates, state), carry[0] + updates

    (_, state), path = jax.lax.scan(step, (params, optimizer.init(params)), (gradients, values))
    return path, state


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_costs_that_batch_only(poison):
    optimizer, gradients = stam.stam_auto(total_steps=30), noise(20, 12, 9)
    spoilt = np.insert(gradients, 10, gradients[10], axis=0)
    spoilt[10, 2, 3] = poison
    (path, state), (expected, _) = (_steps(optimizer, noise(12, 9, seed=1), own) for own in (spoilt, gradients))
    assert_same_bits(path[10], path[9])
    assert_close(np.delete(path, 10, axis=0), expected)
    assert (stam.diagnostics(state).skipped_steps, stam.diagnostics(state).reverted_steps) == (1, 0)


@pytest.mark.parametrize("light", [False, True])
def test_a_second_failure_in_a_row_takes_one_step_back(light):
    values = np.where((np.arange(16) < 10) | (np.arange(16) > 13), 1, np.nan).astype("f")
    path, state = _steps(stam.stam_auto(total_steps=30, light=light), noise(12, 9), noise(16, 12, 9, seed=1), values)
    assert np.abs(path[11] - path[8]).max() < 1e-4 * np.abs(path[9] - path[8]).max()
    assert_same_bits(path[13], path[11])
    assert (stam.diagnostics(state).skipped_steps, stam.diagnostics(state).reverted_steps) == (4, 1)


def test_a_direction_that_all_blocks_share_is_cut_to_about_the_size_of_the_others():
    shared = noise(60, 256, 1, seed=1) * noise(1, 1, 192, seed=2)
    optimizer = stam.stam_auto(total_steps=100, rule=stam.AutoRule(hold=0.0, length_gain=0.0))
    path, _ = _steps(optimizer, noise(256, 192), 10 * shared + noise(60, 256, 192, seed=3))
    values = np.linalg.svd(path[-1] - path[-2], compute_uv=False)
    assert values[0] < 1.3 * values[1]  # whitening alone leaves 1.6


@pytest.mark.parametrize("sign", [1, -1])
def test_weights_keep_the_symmetry_of_their_gradients(sign):
    gradients = noise(40, 24, 2, seed=1) @ noise(1, 2, 24, seed=2)
    path, _ = _steps(stam.stam_auto(total_steps=40), np.zeros((24, 24), "f"), gradients + sign * gradients.mT)
    assert np.abs(path[-1] - sign * path[-1].T).max() < 1e-3 * np.abs(path[-1]).max()


def test_the_index_is_that_of_the_step_that_was_taken():
    optimizer = stam.stam_auto(total_steps=100, rule=stam.AutoRule(hold=0.0, length_gain=0.0, fitted_decay=0.0))
    gradients = noise(8, 20, 2, seed=1) @ noise(8, 2, 12, seed=2)
    path, state = _steps(optimizer, noise(20, 12), gradients, np.ones(8, "f"))
    report = stam.diagnostics(state)
    assert report.step_scale == 1
    assert report.stability_index == pytest.approx(np.vdot(gradients[-1], path[-2] - path[-1]) / 2, rel=1e-3)


def test_a_matrix_whose_gradient_dies_stays_finite_while_its_momentum_underflows():
    gradients = np.zeros((500, 32, 32), "f")
    gradients[:10] = noise(10, 32, 1, seed=1) * noise(1, 1, 32, seed=2)
    path, state = _steps(stam.stam_auto(total_steps=1000), noise(32, 32), gradients)
    assert is_finite((path, state)) and stam.diagnostics(state).skipped_steps == 0


def test_a_run_that_leaves_the_domain_of_its_loss_returns_and_converges():
    optimizer = stam.stam_auto(total_steps=400)

    def step(carry, _):
        value, grads = jax.value_and_grad(lambda x: 200 * x - jnp.log(x - 5))(carry[0])
        updates, state = optimizer.update(grads, carry[1], carry[0], value=value)
        return (carry[0] + updates, state), None

    (found, state), _ = jax.lax.scan(step, (jnp.float32(9), optimizer.init(jnp.float32(9))), length=400)
    assert found == pytest.approx(5.005, abs=5e-4) and stam.diagnostics(state).reverted_steps > 0


def test_a_run_that_is_nan_throughout_does_not_look_healthy():
    path, state = _steps(stam.stam_auto(total_steps=30), noise(4), np.full((30, 4), np.nan, "f"))
    report = stam.diagnostics(state)
    assert (report.skipped_steps, report.step_size, report.step_scale) == (30, 0, 0)
    assert is_finite(state) and np.array_equal(path[-1], noise(4))


def test_trained_weights_get_a_lower_rate_than_a_fresh_head_even_if_loaded_after_init():
    fresh = {"body": noise(96, 96) / 10, "head": noise(96, 10, seed=1) / 10, "thin": noise(2, 96) / 10}
    trained = fresh | {"body": fresh["body"] + noise(96, 3, seed=2) @ noise(3, 96, seed=3) / 30}
    optimizer, grads = stam.stam_auto(total_steps=100), jax.tree.map(lambda leaf: noise(*leaf.shape, seed=4), fresh)
    sizes = jax.jit(lambda params: jax.tree.map(jnp.std, optimizer.update(grads, optimizer.init(fresh), params)[0]))
    ratios = jax.tree.map(jnp.divide, sizes(trained), sizes(fresh))
    assert max(ratios["body"], ratios["thin"]) < 0.2 and ratios["head"] == pytest.approx(1)


def test_diagnostics_give_each_tensors_rate_by_name_and_flatten_for_a_logger():
    params = {"head": {"bias": jnp.zeros(3)}, "index": jnp.arange(2), "layers": noise(2, 4, 4) * [[[1]], [[50]]]}
    params["layers"], axes = jnp.float32(params["layers"]), {"head": None, "index": None, "layers": 0}
    without_decay = stam.AutoRule(hold=0.0, length_gain=0.0)
    optimizer = optax.chain(optax.identity(), stam.stam_auto(total_steps=50, stacked_axes=axes, rule=without_decay))
    updates, state = optimizer.update(optax.tree.ones_like(params), optimizer.init(params), params)
    logs = stam.diagnostics(state).scalars()
    rates = [logs[name] for name in ("rate/head/bias", "rate/layers/0", "rate/layers/1")]
    assert_close(rates, [-updates["head"]["bias"][0], *-updates["layers"].mean((1, 2))], rtol=0.02)
    assert {type(value) for value in logs.values()} == {int, float} and logs["step_size"] == max(rates)
    assert_close(jax.jit(lambda state: stam.diagnostics(state).scalars())(state), logs)
    runs = jax.tree.map(lambda leaf: jnp.stack([leaf] * 40), state)
    assert stam.diagnostics(runs).scalars()["rate/layers/max"] == max(rates[1:])


def test_mistakes_are_named():
    optimizer, params = stam.stam_auto(), jnp.ones(2)
    with pytest.raises(ValueError, match="needs params"):
        optimizer.update(params, optimizer.init(params), value=1.0)
    with pytest.raises(ValueError, match="value must be a scalar"):
        optimizer.update(params, optimizer.init(params), params, value=params)
    with pytest.raises(ValueError, match=r"stam_auto\(total_steps=5000\)"):
        stam.stam_auto(5000)
    for name in stam.AutoRule._fields:
        with pytest.raises(ValueError, match=f"rule.{name} must be"):
            stam.stam_auto(rule=stam.AutoRule(**{name: -1.0}))


SHAPES = {
    "square": 4 * [(1024, 1024), (1024,)],
    "oblong": 2 * [(512, 2048), (2048, 512)],
    "table": [(100_003, 17)],
    "thin": [(4093, 21), (67, 22)],
    "thinnest that is clipped": [(8, 4096)],
    "vector": [(500,)],
    "just past a block": [(65, 16)],
    "vectors": 30 * [(2000,)] + [(1_000_003,)],
    "scalars": 3 * [()],
    "convolutions": 5 * [(3, 3, 128, 256), (256, 128, 3, 3)],
    "many small": 300 * [(48, 96)],
}


def _state(shapes, **options):
    return jax.eval_shape(stam.stam_auto(**options).init, [jax.ShapeDtypeStruct(shape, "f") for shape in shapes])


@pytest.mark.parametrize("shapes", SHAPES.values(), ids=SHAPES)
def test_the_state_is_bounded_whatever_the_shapes(shapes):
    full, light = (
        sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(_state(shapes, light=light)))
        for light in (False, True)
    )
    size = 4 * sum(map(np.prod, shapes))
    assert full <= 8 * size + 16_000 * len(shapes)
    assert light <= 2.5 * size + 2300 * len(shapes)


def test_a_layer_of_any_width_is_whitened_and_a_table_only_along_its_rows():
    layer, table = _state([(16_384, 65_536), (100_003, 512)]).roots
    assert [side.shape for side in layer] == [(256, 64, 64), (1024, 64, 64)]
    assert table[0] is None and table[1].shape == (8, 64, 64)


@pytest.mark.parametrize("window", [(3,), (1, 1), (5, 5), (1, 7), (3, 3, 3)], ids=str)
@pytest.mark.parametrize(("inputs", "outputs"), [(32, 16), (3, 64), (64, 64), (1, 8)])
def test_a_kernel_is_cut_between_inputs_and_outputs_in_either_layout(window, inputs, outputs):
    fan_in = inputs * np.prod(window)
    assert Layout((*window, inputs, outputs), ()).sides == (fan_in, outputs)
    assert Layout((outputs, inputs, *window), ()).sides == (outputs, fan_in)


def test_whitening_alone_removes_correlations_on_both_sides():
    whitening, gradients = stam.scale_by_whitening(b2=0.99), MIXING @ noise(1500, 12, 12) @ MIXING.T
    whitened = jax.lax.scan(lambda s, g: whitening.update(g, s)[::-1], whitening.init(gradients[0]), gradients)[1][500:]
    assert np.linalg.cond((gradients @ gradients.mT).mean(0)) > 300
    for matrices in (whitened, whitened.mT):
        assert np.linalg.cond((matrices @ matrices.mT).mean(0)) < 2


@pytest.mark.lenient
def test_every_step_does_the_same_work_by_matrix_products():
    """So no step stalls, and `optax.MultiSteps` has no costly one to repeat.

    Two loops are the first step's look, and the other takes eight turns over 8×8 matrices.
    """
    optimizer, params = optax.MultiSteps(stam.stam_auto(), 4), jnp.ones((128, 96))
    text = jax.jit(lambda state: optimizer.update(params, state, params)).lower(optimizer.init(params)).as_text()
    assert "dot_general" in text and "custom_call" not in text
    assert text.count("stablehlo.while") == 3
