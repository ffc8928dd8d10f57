"""Drawn tasks: what a draw holds, and that each kind's score is zero at its true answer."""

import dataclasses
import hashlib
import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

from stam_bench.storage.provenance import describe
from stam_models.convolution import convolve_by_patches
from stam_tasks.population import EDITION, Slot
from stam_tasks.population.kinds import KINDS

ZERO = jnp.int32(0)


def first(kind, wanted=lambda task: True):
    slot = Slot(0, list(KINDS).index(kind), quick=True)
    return next(task for task in map(slot.task, range(200)) if task.bad_step is None and wanted(task))


def drawn(draw):
    return {slot.name: slot.task(0) for slot in (Slot(draw, number) for number in range(150))}


def test_a_seed_draws_what_it_drew_in_this_edition():
    digest = hashlib.sha256(json.dumps([describe(task) for task in drawn(0).values()]).encode()).hexdigest()
    assert (EDITION, digest[:12]) == (1, "a2237295deae"), "other tasks need another EDITION"


def test_draws_and_attempts_share_no_task():
    tasks = [*drawn(0).values(), *drawn(1).values(), Slot(0, 0).task(1)]
    assert len({task.world for task in tasks}) == len(tasks)


@pytest.mark.parametrize("draw", range(5))
def test_a_draw_holds_every_known_trap_and_the_extremes(draw):
    traps = {
        "saddle": lambda name, task: name.startswith(("embeddings", "parity")),
        "fitted long ago": lambda name, task: task.steps * (task.batch_size or task.rows) > 500 * task.rows,
        "free size in float16": lambda name, task: task.half_precision and "layer" in task.architecture.arguments,
        "boundary": lambda name, task: name.startswith("likelihood"),
        "offset": lambda name, task: getattr(task, "shape", "") == "peak",
        "masked": lambda name, task: task.pruned,
        "bad batch": lambda name, task: task.bad_step is not None,
        "two players": lambda name, task: task.players == 2,
        "30 steps": lambda name, task: task.steps == 30,
        "30,000 steps": lambda name, task: task.steps == 30_000,
        "one row": lambda name, task: task.batch_size == 1,
        "all rows": lambda name, task: task.batch_size is None,
    }
    tasks = drawn(draw).items()
    assert [trap for trap, holds in traps.items() if not any(holds(*own) for own in tasks)] == []


@pytest.mark.parametrize("kind", ["mlp", "attention", "convolution", "recurrence", "embeddings", "parity", "flow"])
def test_the_held_out_targets_are_the_mean_of_the_training_targets(kind):
    task = first(kind, lambda task: getattr(task, "noise", 1) or task.sharpness)
    noisy, clean = (task.examples(np.random.default_rng(0), 20_000, held_out) for held_out in (False, True))
    np.testing.assert_array_equal(noisy.inputs, clean.inputs)
    labelled = noisy.targets.shape != clean.targets.shape
    errors = (np.eye(clean.targets.shape[-1])[noisy.targets] if labelled else noisy.targets) - clean.targets
    centred = clean.targets - clean.targets.mean(0)
    assert abs(np.mean(errors * centred)) < 0.03 * np.mean(centred**2) and errors.any()

    held_out = jax.device_put(task.data(ZERO)).held_out
    answer = lambda targets: lambda _: jnp.log(targets + 1e-20) if labelled else targets  # noqa: E731
    constant = np.broadcast_to(held_out.targets.mean(0), held_out.targets.shape)
    assert task.excess(answer(jnp.asarray(held_out.targets)), held_out) == pytest.approx(0, abs=1e-5)
    assert task.excess(answer(jnp.asarray(constant)), held_out) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "trait", "value"),
    [
        ("variational", "full_rank", True),
        ("variational", "full_rank", False),
        ("scalars", "shape", "peak"),
        ("scalars", "shape", "decay"),
        ("scalars", "shape", "saturation"),
        ("likelihood", "loss_scale", 1.0),
    ],
)
def test_the_minimum_of_the_loss_has_no_excess(kind, trait, value):
    def mild(task):
        return getattr(task, "dimensions", 2) <= 8 and getattr(task, "noise", 0) == 0

    task = first(kind, lambda task: getattr(task, trait) == value and mild(task))
    units = {"height": 1.0, "width": 1.0, "place": 10.0, "deviation": 1.0, "overestimate": 1.5, "mean": 2.0}
    task = dataclasses.replace(task, rows=16_384, **{name: own for name, own in units.items() if hasattr(task, name)})
    data, (start, unflatten) = jax.device_put(task.data(ZERO)), jax.flatten_util.ravel_pytree(task.start(ZERO))
    loss = jax.jit(jax.value_and_grad(lambda flat: task.loss(unflatten(flat), data.train)))
    found = optimize.minimize(lambda flat: jax.tree.map(np.float64, loss(jnp.float32(flat))), start, jac=True).x
    excess = [task.excess(unflatten(jnp.float32(flat)), data.held_out) for flat in (start, found)]
    assert excess[0] > 10 * task.margin and abs(excess[1]) < task.margin


def test_the_true_solution_satisfies_the_equation():
    task = first("physics", lambda task: task.dimensions == 2 and task.screening)
    truth, data = task.truth(), jax.device_put(task.data(ZERO))
    waves, phases = task.frequency * truth.uniform(0.3, 1, (2, 2)), truth.uniform(0, 2 * np.pi, 2)
    solution = lambda x: jnp.sin(x @ waves + phases).sum(1, keepdims=True)  # noqa: E731
    assert task.loss(solution, data.train) < 1e-8 and task.excess(solution, data.held_out) < 1e-10
    assert task.loss(lambda x: 1.01 * solution(x), data.train) > 1e-4


def test_the_true_field_follows_the_paths():
    task = first("ode", lambda task: task.interval < 0.1)

    def field(x):
        return jnp.stack([x[:, 1], task.damping * (1 - x[:, 0] ** 2) * x[:, 1] - 2 * jnp.sin(x[:, 0])], axis=1)

    held_out = jax.device_put(task.data(ZERO)).held_out
    assert task.excess(field, held_out) < 1e-4 and task.excess(jnp.zeros_like, held_out) == pytest.approx(1)


def test_a_gan_is_scored_by_the_modes_that_it_misses():
    task = first("gan", lambda task: task.modes == 8)
    held_out = jax.device_put(task.data(ZERO)).held_out
    for kept in (8, 4, 1):
        generator = lambda z, kept=kept: jnp.asarray(task.centres[np.arange(len(z)) % kept])  # noqa: E731
        assert task.excess((None, generator), held_out) == pytest.approx(1 - kept / 8)


def test_the_policy_gradient_is_that_of_the_expected_reward():
    task = dataclasses.replace(first("policy"), rows=200_000, baseline=True, noise=0.1, reward_unit=1.0)
    model, data = task.start(ZERO), jax.device_put(task.data(ZERO))
    exact = jax.grad(lambda model: -(jax.nn.softmax(model(data.train.inputs)) * data.train.targets[0]).sum(1).mean())
    sampled, exact = jax.grad(task.loss)(model, data.train).head.weight, exact(model).head.weight
    assert np.linalg.norm(sampled - exact) < 0.1 * np.linalg.norm(exact)


def test_pruned_weights_start_at_zero_get_no_gradient_and_do_not_count():
    task = first("mlp", lambda task: task.pruned)
    model, data = task.start(ZERO), jax.device_put(task.data(ZERO))
    gone, ones = model.head.weight == 0, jax.tree.map(jnp.ones_like, model)
    assert 0.1 < gone.mean() < 0.6
    np.testing.assert_array_equal(task.disturb(ones, data, ZERO).head.weight == 0, gone)
    moved = eqx.tree_at(lambda model: model.head.weight, model, model.head.weight + gone)
    assert task.evaluate(moved, data, ZERO) == task.evaluate(model, data, ZERO)


def test_a_fine_tune_starts_from_a_network_that_has_learnt():
    task = first("lora")
    held_out = jax.device_put(task.before.data(ZERO)).held_out
    assert task.before.excess(task.start(ZERO), held_out) < 0.3 < task.before.excess(task.before.start(ZERO), held_out)


def test_the_product_of_patches_is_a_convolution():
    x, kernel = (jax.random.normal(jax.random.key(0), shape) for shape in ((2, 6, 5, 3), (3, 3, 3, 4)))
    expected = jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    np.testing.assert_allclose(convolve_by_patches(x, kernel), expected, atol=1e-5)
