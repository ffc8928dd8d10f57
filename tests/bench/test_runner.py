import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import stam
from stam_bench.experiments import EXPERIMENTS
from stam_bench.experiments.experiment import Inputs
from stam_bench.runs import Run

TASK = EXPERIMENTS["phase2"].variants["regression"](Inputs())


def test_a_mapped_run_equals_a_plain_training_loop(outcomes):
    model, data = TASK.architecture(jnp.int32(3)), TASK.data(jnp.int32(3))
    optimizer, losses = stam.stam(0.05, b1=0.7, weight_decay=0.1), []
    state = optimizer.init(model)
    for step in range(TASK.steps):
        loss, grads = jax.value_and_grad(TASK.loss)(model, TASK.batch(data, jnp.int32(step)))
        updates, state = optimizer.update(grads, state, model)
        model = optax.apply_updates(model, updates)
        losses.append(loss)
    run = Run("", "stam", 3, 0.05, 0.1, 0.7)
    np.testing.assert_allclose(outcomes(TASK, [run._replace(seed=0), run])[run].curves["loss"], losses, rtol=1e-4)


def test_a_run_has_the_same_bits_whatever_runs_beside_it_and_on_any_number_of_devices(outcomes):
    runs = [Run("", "stam", seed, 0.01) for seed in range(13)]
    together, sharded = outcomes(TASK, runs), outcomes(TASK, runs, devices=4)
    assert [outcome.scores for outcome in sharded.values()] == [outcome.scores for outcome in together.values()]
    for run in (runs[7], runs[12]):
        np.testing.assert_array_equal(outcomes(TASK, [run])[run].curves["loss"], together[run].curves["loss"])


def test_an_ignored_decay_is_computed_once_but_reported_for_each(outcomes):
    runs, progress = [Run("", "rmsprop", 0, 0.01, decay / 10) for decay in range(25)], []
    assert list(outcomes(TASK, runs, progress.append)) == runs
    assert len(progress) == TASK.steps
    assert sum(progress) == pytest.approx(25)


def test_a_diverged_run_scores_worst_and_spares_its_neighbours(outcomes):
    stable, unstable = outcomes(TASK, [Run("", "sgd_momentum", 0, rate) for rate in (0.01, 1e6)]).values()
    assert (stable.diverged, unstable.diverged) == (False, True)
    assert stable.scores["final_loss"] < 1 and unstable.scores["final_loss"] == np.inf
