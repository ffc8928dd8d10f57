"""The workloads' rivals, search and report, on the quick GPT and on made-up curves."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

from stam_bench.analysis.workloads import workload_claims, workload_tables
from stam_bench.experiments import race
from stam_bench.experiments.experiment import Inputs
from stam_bench.experiments.session import protocol
from stam_bench.experiments.workloads import LARGE_GPT, WORKLOADS
from stam_bench.optimizers.baselines import CONTESTANTS, muon_on_hidden_weights, skipping_bad_batches
from stam_bench.optimizers.registry import OPTIMIZERS
from stam_bench.runs import Outcome, Run, untuned
from stam_bench.storage import provenance
from stam_bench.storage.results import load
from stam_bench.storage.store import Store
from stam_models import ResNet20, Transformer
from stam_tasks.data import python_source


@pytest.mark.parametrize(
    ("build", "hidden", "others"),
    [
        (
            lambda key: Transformer(16, 8, 16, key=key),
            lambda m: m.blocks[0].expand,
            lambda m: (m.tokens, m.head.weight),
        ),
        (lambda key: ResNet20(width=4, key=key), lambda m: m.blocks[0].first.convolution, lambda m: m.stem),
    ],
)
def test_muon_orthogonalises_hidden_weights_and_leaves_the_rest_to_adam(build, hidden, others):
    model, muon = build(jax.random.key(0)), muon_on_hidden_weights(1.0)
    steps = jax.jit(lambda model: muon.update(model, muon.init(model), model)[0])(model)
    for step in jax.tree.leaves(others(steps)):  # Adam's first step has one size
        assert np.ptp(np.abs(step)) < 0.05
    matrix = hidden(steps).weight.reshape(-1, hidden(steps).weight.shape[-1])
    singular_values = np.linalg.svd(matrix, compute_uv=False) / (0.2 * np.sqrt(max(matrix.shape)))
    assert singular_values.min() > 0.6 and singular_values.max() < 1.3


def descend(contestant, gradients):
    optimizer, params = contestant.build(learning_rate=0.1, total_steps=100), jnp.ones(3)
    state = optimizer.init(params)
    for gradient in gradients:
        updates, state = optimizer.update(jnp.full(3, gradient), state, params)
        params = optax.apply_updates(params, updates)
    return contestant.evaluated(state, params) if contestant.evaluated else params


@pytest.mark.parametrize("contestant", [OPTIMIZERS["prodigy_cosine"], CONTESTANTS["prodigy"]])
def test_prodigy_survives_a_warm_up_from_zero(contestant):
    assert (descend(contestant, [1.0] * 20) < 1).all()


@pytest.mark.parametrize("name", [name for name, own in CONTESTANTS.items() if own.has_rate and not own.calls_loss])
def test_every_rival_but_plain_adam_warms_up_and_none_learns_the_length_of_a_stream(name):
    contestant, params = CONTESTANTS[name], jnp.ones(3)

    def first_step(is_stream):
        optimizer = optax.with_extra_args_support(
            contestant.build(learning_rate=0.1, **contestant.length(2000, is_stream))
        )
        return abs(jax.jit(optimizer.update)(params, optimizer.init(params), params, value=jnp.float32(1))[0][0])

    assert not any(contestant.length(2000, is_stream=True).values())
    assert name in ("adam", "sgd_warmup") or first_step(False) <= first_step(True) / 10


@pytest.mark.parametrize("name", ["adamw", "schedule_free"])
def test_a_nan_batch_costs_a_rival_that_batch_only(name):
    guarded = descend(skipping_bad_batches(CONTESTANTS[name]), [1.0, 2.0, np.nan, 3.0])
    np.testing.assert_allclose(guarded, descend(CONTESTANTS[name], [1.0, 2.0, 3.0]), rtol=1e-6)


@pytest.mark.parametrize(("variant", "rate"), [("gpt", 0.0178), ("resnet18", 0.01)])
def test_the_search_tries_each_beta_and_on_the_gpt_then_moves_the_rate_again(variant, rate):
    def loss(run):
        return abs(np.log10(run.learning_rate / (0.0178 if run.b2 else 0.01))) + (run.b1 is None) + (run.b2 is None)

    known = {}
    while runs := set(WORKLOADS.plan(WORKLOADS, [variant], ["adamw"], 1, known)) - set(known):
        known |= {run: {"final_loss": loss(run)} for run in runs}
    assert [run for run in known if run.is_scored] == [Run(variant, "adamw", 0, rate, 0.0, 0.8, 0.95)]


def test_the_report_reads_losses_and_times_off_the_curves(tmp_path, command):
    def outcome(losses, seconds):
        curves = {"held_out_loss": losses, "held_out_step": [0, 50, 100], "held_out_seconds": [0, seconds / 2, seconds]}
        scores = {"final_loss": losses[-1], "distance": 1, "seconds": seconds, "peak_bytes": 3e8}
        return Outcome(scores, {name: np.array(curve, float) for name, curve in curves.items()})

    with Store.open(tmp_path / "workloads", protocol(WORKLOADS, False)) as store:
        for variant in ("gpt", "e5", "lora"):
            runs = [
                (Run(variant, "adamw", 0, 1e-3), outcome([4, 3, 2], 10)),
                (Run(variant, "muon", 0, 1e-3), outcome([4, 2, 1], 20)),
                (untuned(variant, "stam_auto"), outcome([4, 1.5, 1.95], 12)),
            ]
            store.add(runs, provenance.environment())
    results = load(tmp_path / "workloads")
    assert [row["Reaches AdamW's loss"] for row in workload_tables(results)[0].rows] == [
        "",
        "step 50, 10 s",
        "step 40, 5 s",
    ]
    assert [(claim.ours, claim.verdict) for claim in workload_claims(results)] == [
        ("0.48", "holds"),
        ("does not reach it", "does not hold"),
        ("0.97 and 1.20", "does not hold"),
        ("0.97 and 1.20", "holds"),
    ]
    status, printed = command("report", tmp_path)
    assert status == 0 and "300 MB" in printed and (tmp_path / "figures/workloads.png").exists()


def test_the_gpt_is_tuned_on_another_seed_and_shares_its_task_with_the_race(command, tmp_path, monkeypatch):
    monkeypatch.setattr(race, "load_shakespeare", lambda folder: np.arange(4000, dtype=np.int32) ** 2 % 65)
    arguments = ["--quick", "--optimizers", "adamw", "--out", tmp_path]
    assert command("run", "workloads", "--only", "gpt", *arguments)[0] == 0
    runs = pd.read_csv(tmp_path / "workloads/runs.csv")
    tuning, (scored,) = runs[runs["seed"] > 0], runs[runs["seed"] == 0].itertuples()
    assert scored.learning_rate == tuning["learning_rate"][tuning["final_loss"].idxmin()]
    assert scored.seconds > 0 and scored.peak_bytes > 0

    assert command("run", "race", "--only", "whole", *arguments)[0] == 0
    assert load(tmp_path / "race").settings["tasks"]["whole"] == load(tmp_path / "workloads").settings["tasks"]["gpt"]
    assert (pd.read_csv(tmp_path / "race/runs.csv")["seconds"] > 0).all()


def test_missing_data_is_a_gap_that_says_what_to_put_where(command, tmp_path):
    message, _ = command("run", "workloads", "--data-dir", tmp_path, "--out", tmp_path / "out")
    assert "tinyshakespeare.txt" in message and str(tmp_path / "cifar10") in message


def test_the_large_gpt_needs_no_download_and_is_judged_as_a_model_from_scratch(command, tmp_path):
    status, printed = command("run", "gpt-100m", "--quick", "--optimizers", "adamw,stam_auto", "--out", tmp_path)
    (claim,) = workload_claims(load(tmp_path / "gpt-100m"))
    assert status == 0 and "A GPT of 100M weights" in printed and (tmp_path / "figures/gpt-100m.png").exists()
    assert "at most 0.5 of its time" in claim[0]

    model = jax.eval_shape(LARGE_GPT.variants["gpt-100m"](Inputs()).start, jnp.int32(0))
    assert sum(leaf.size for leaf in jax.tree.leaves(model)) == pytest.approx(1e8, rel=0.02)


def test_a_python_without_its_source_is_a_gap(command, tmp_path, monkeypatch):
    monkeypatch.setattr(python_source, "sysconfig", SimpleNamespace(get_path=lambda name: tmp_path))
    message, _ = command("run", "gpt-100m", "--out", tmp_path / "out")
    assert f"{tmp_path} has 0" in message
