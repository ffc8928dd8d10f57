import dataclasses
import types
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import stam
from stam_bench.experiments import EXPERIMENTS
from stam_bench.experiments.experiment import Inputs
from stam_bench.optimizers.registry import OPTIMIZERS
from stam_bench.running import runner
from stam_bench.running.lanes import Lanes
from stam_bench.running.runner import train
from stam_bench.runs import Run
from stam_models import Linear
from stam_tasks.examples import Mixture
from stam_tasks.supervised import Supervised
from stam_tasks.task import Architecture, Batch, Task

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


class Counted(Task):
    """Two players chase a frozen target, and running state counts their turns."""

    players: ClassVar[int] = 2

    def start(self, seed):
        return {"first": jnp.zeros(2), "second": jnp.zeros(2), "frozen": jnp.ones(2), "turns": jnp.zeros(())}

    def data(self, seed):
        return None

    def batch(self, data, step):
        return Batch(None, None)

    def trained_by(self, model, player):
        return {name: name == ("first", "second")[player] for name in model}

    def objective(self, model, batch, player):
        gap = model["second"] - model["first"] if player else model["first"] - model["frozen"]
        return jnp.sum(gap**2) / 2, model | {"turns": model["turns"] + 1}

    def evaluate(self, model, data, part):
        return {"final_loss": 1 - model["second"][0], "frozen": model["frozen"][0], "turns": model["turns"]}


@pytest.mark.parametrize(("name", "rate"), [("sgd", 0.5), ("spp", 1.0)])
@pytest.mark.parametrize("one_loop", [False, True])
@pytest.mark.parametrize("lanes", [1, 2])
def test_players_take_turns_beside_frozen_leaves_and_running_state(name, rate, one_loop, lanes):
    task, run = Counted(Architecture(dict, ()), 2), Run("", name, 0, rate)
    (outcome,) = train(task, OPTIMIZERS[name], [run], Lanes(lanes), lambda _: None, one_loop=one_loop, looks=2)
    # Each turn goes half of the way: the first player to 1/2 and 3/4, and the second after it to 1/4 and 1/2.
    assert outcome.curves["held_out_loss"] == pytest.approx([1, 0.75, 0.5], abs=1e-4)
    assert list(outcome.curves["held_out_step"]) == [0, 1, 2]
    assert (outcome.scores["frozen"], outcome.scores["turns"]) == (1, 4)
    assert outcome.scores["distance"] == pytest.approx(np.sqrt(2 * (0.75**2 + 0.5**2)), abs=1e-4)


def test_a_timed_run_compiles_before_its_clock_starts(caplog, monkeypatch):
    task, compiled = dataclasses.replace(TASK, steps=7), []

    def clock():
        compiled.append(sum("XLA compilation" in record.message for record in caplog.records))
        return float(len(compiled))

    monkeypatch.setattr(runner, "time", types.SimpleNamespace(perf_counter=clock))
    with jax.log_compiles():
        (outcome,) = train(task, OPTIMIZERS["lion"], [Run("", "lion", 0, 0.01)], Lanes(1), lambda _: None, timed=True)
    assert compiled[0] == compiled[1] > 0 and outcome.scores["seconds"] == 1


def test_peak_memory_counts_the_weights_their_gradients_and_the_state():
    task = Supervised(Architecture(Linear, (500, 500)), 1, Mixture(2, 500, 500))
    peaks = [
        train(task, OPTIMIZERS[name], [Run("", name, 0, 0.01)], Lanes(1), lambda _: None, timed=True)[0].scores
        for name in ("sgd_momentum", "adam")
    ]
    assert [scores["peak_bytes"] / 1e6 for scores in peaks] == pytest.approx([3, 4], abs=0.1)
