"""The fine-tuning tasks, with real weights and made-up data."""

import json
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from models.availability import skip_without

from stam_bench.storage.provenance import describe
from stam_tasks import workloads
from stam_tasks.workloads import adapters, attribution, pictures

SEED, FIRST = jnp.int32(1_000_010), jnp.int32(0)


def frozen_names(task, model):
    return {path[-1].name for path, trained in jax.tree.leaves_with_path(task.trained_by(model, 0)) if not trained}


def test_speakers_holds_out_only_openings_that_training_never_sees(monkeypatch):
    skip_without(attribution.E5_SMALL)
    # Each speech comes twice, the copies differing only beyond the cut.
    lines = [f"KING {i % 10}:\n{i} {'word ' * 40} {ending}" for i in range(500) for ending in ("yes", "no")]
    monkeypatch.setattr(attribution, "read_shakespeare", lambda _: "\n\n".join([*lines, "RARE:\nAy."]))
    task = workloads.speakers(2, None, quick=False)
    train, test = task.examples.split
    openings = np.concatenate([train.inputs, test.inputs])
    assert len(openings) == len(np.unique(openings, axis=0)) == 500
    assert np.bincount(np.concatenate([train.targets, test.targets])).tolist() == [50] * 10
    assert set(openings[:, 0]) == {101} and set(openings[:, -1]) == {102}  # [CLS] and [SEP]
    scores = eqx.filter_jit(task.evaluate)(task.start(SEED), task.data(SEED), FIRST)
    assert scores["final_loss"] == pytest.approx(np.log(10), abs=0.2)


def test_lora_starts_as_its_base_and_trains_only_adapters(monkeypatch):
    skip_without(adapters.DISTILGPT2)
    monkeypatch.setattr(adapters, "read_shakespeare", lambda _: "To be, or not to be. " * 200)
    task = workloads.lora(2, None, quick=True)
    model, (base, _) = task.start(SEED), task.architecture.arguments
    batch = jax.tree.map(lambda tokens: tokens[:1, :4], task.batch(task.data(SEED), FIRST))
    trained, frozen = eqx.partition(model, task.trained_by(model, 0))
    loss, gradient = jax.jit(jax.value_and_grad(lambda *parts: task.loss(eqx.combine(*parts), batch)))(trained, frozen)
    assert loss == pytest.approx(float(eqx.filter_jit(task.loss)(base, batch)), rel=1e-5)
    assert sum(leaf.size for leaf in jax.tree.leaves(frozen)) == sum(leaf.size for leaf in jax.tree.leaves(base))
    moving = [path[-1].name for path, leaf in jax.tree.leaves_with_path(gradient) if np.any(leaf)]
    assert moving == ["up"] * 36  # six layers of six projections; `down` waits for `up` to leave zero


def test_cifar_moves_its_running_statistics_and_nothing_else(tmp_path):
    skip_without(pictures.RESNET18)
    pixels = np.resize(
        np.random.default_rng(0).integers(256, size=(50, 32, 32, 3), dtype=np.uint8), (10_000, 32, 32, 3)
    )
    labels = np.arange(10_000) % 10
    np.savez(tmp_path / "cifar10.npz", x_train=pixels, y_train=labels, x_test=pixels[:50], y_test=labels[:50])
    built = workloads.cifar(2, tmp_path, quick=True)
    task = pickle.loads(pickle.dumps(built))
    assert json.dumps(describe(task)) == json.dumps(describe(built))
    assert "not the canonical" in task.examples.note
    model = task.start(SEED)
    assert frozen_names(task, model) == {"running_mean", "running_variance"}

    @eqx.filter_jit
    def untouched(task, model, data):
        _, moved = task.objective(model, task.batch(data, FIRST), 0)
        return [before is after for before, after in zip(*map(jax.tree.leaves, (model, moved)), strict=True)]

    assert untouched(task, model, task.data(SEED)) == jax.tree.leaves(task.trained_by(model, 0))
