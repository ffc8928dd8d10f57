"""The arena's search and verdicts, on made-up scores, and its tasks' shapes."""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest

from stam_bench.analysis.arena import arena_claims
from stam_bench.experiments import arena_tasks
from stam_bench.experiments.arena import ARENA
from stam_bench.experiments.experiment import Inputs
from stam_bench.experiments.families import ADAMW
from stam_bench.experiments.session import protocol
from stam_bench.running.tuning import search
from stam_bench.runs import Outcome
from stam_bench.storage import provenance
from stam_bench.storage.results import load
from stam_bench.storage.store import Store
from stam_tasks.examples import Split, Stored
from stam_tasks.task import Batch


def bowl(run):
    return 1 + math.log10(run.learning_rate / 3.16) ** 2 + abs(run.b1 - 0.95) + (run.optimizer == "adamw")


def test_the_search_leaves_its_first_grid_for_the_best_setting():
    known = {}
    while not (state := search(ADAMW, "task", 3, known.get)).best:
        known |= {run: bowl(run) for run in state.wanted}
    assert state.best[1:] == ("adamw_cosine", 0, 3.16, 0.0, 0.95, None)
    assert max(run.learning_rate for run in known) > 3.16 and state.best._replace(seed=2) in known


def test_verdicts_follow_the_scores(command, tmp_path):
    tasks = {"mnist-mlp": 0.7, "tracking": 0.95, "autoencoder": 1.3}
    variants = [*tasks, "mnist-mlp-twice", "autoencoder-twice"]

    def outcome(run):
        loss = tasks[run.variant] if run.b1 is None else bowl(run) * (0.8 if "twice" in run.variant else 1)
        return Outcome({"final_loss": loss, "online_loss": loss}, {})

    with Store.open(tmp_path / "arena", protocol(ARENA, False)) as store:
        while runs := set(ARENA.plan(ARENA, variants, ["adamw", "stam_auto"], 2, store.done)) - set(store.done):
            store.add([(run, outcome(run)) for run in runs], provenance.environment())
    claims = arena_claims(load(tmp_path / "arena"))
    assert [claim.ours for claim in claims[:3]] == [f"{count} of 3; set aside, 0 of 1" for count in (2, 2, 1)]
    assert [claim.verdict for claim in claims] == 3 * ["does not hold"] + 2 * ["not measured"]
    status, printed = command("report", tmp_path)
    assert status == 0 and "3.16, b1 0.95, cosine" in printed and "Unfinished" in printed


@pytest.mark.parametrize("name", arena_tasks.TASKS)
def test_each_task_gives_a_loss_and_a_score(name, monkeypatch):
    def images(images, folder, *sizes):
        return Stored(Split(*(Batch(np.zeros((n, 28, 28, 1), np.uint8), np.zeros(n, np.int32)) for n in sizes)))

    monkeypatch.setattr(arena_tasks, "load_images", images)
    monkeypatch.setattr(arena_tasks, "load_shakespeare", lambda folder: np.zeros(1000, np.int32))
    task = ARENA.variants[name](Inputs(quick=True))

    def first(task, zero):
        model, data = task.start(zero), task.data(zero)
        return task.loss(model, task.batch(data, zero)), task.evaluate(model, data, zero)

    loss, scores = eqx.filter_eval_shape(first, task, jnp.int32(0))
    assert loss.shape == () and task.is_stream == arena_tasks.TASKS[name].stream
    assert "online_loss" in task.summarise(np.ones(task.steps)) if task.is_stream else "final_loss" in scores
