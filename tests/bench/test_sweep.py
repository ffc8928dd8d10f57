"""Sweeps, from the command and from Python."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import stam
from stam_bench.analysis.lines import line_of_code
from stam_bench.optimizers.registry import OPTIMIZERS
from stam_bench.running.tuning import grown_rates
from stam_bench.storage.provenance import describe
from stam_bench.sweeps import BenchError, Problem, sweep
from stam_bench.sweeps.problem_task import as_task

TASK = """import jax.numpy as jnp, optax
from stam_bench.sweeps import Problem
def loss(weights, batch):
    return jnp.mean((weights - {}) ** 2)
task = Problem(init=lambda key: jnp.zeros(2), loss=loss, data={{"x": jnp.ones((20, 2))}}, steps=5)
"""


def test_a_table_gets_an_answer_and_its_text_stays_text(command, tmp_path):
    inputs = np.random.default_rng(0).normal(size=(200, 2))
    labels = np.where(inputs[:, 0] > inputs[:, 1], "<b>[red]up", "=1+1")
    pd.DataFrame({"a": inputs[:, 0], "b": inputs[:, 1], "<i>": labels}).to_csv(tmp_path / "data.csv", index=False)
    options = ["--model", "linear", "--optimizers", "adamw,stam_auto", "--quick", "--out", tmp_path]
    status, printed = command("sweep", tmp_path / "data.csv", "--target", "<I>", *options)
    assert status == 0 and "'<b>[red]up'" in printed and "Untuned stam_auto is" in printed and "optimizer = " in printed
    page, runs = (tmp_path / "report.html").read_text("utf-8"), pd.read_csv(tmp_path / "sweep/runs.csv")
    assert "&lt;b&gt;[red]up" in page and "<i>" not in page and "QUICK RUN" in page
    assert runs.groupby("optimizer")["final_accuracy"].max().min() > 0.9 and (tmp_path / "figures/sweep.pdf").exists()
    assert command("report", tmp_path)[1] == printed


def test_the_grid_grows_to_a_best_rate_that_is_known_and_an_edit_is_not_mixed_in(tmp_path):
    def problem(curvature):
        return Problem(
            init=lambda key: {"w": jnp.ones(2), "power": 2, "index": jnp.arange(2)},
            loss=lambda model, batch: curvature / 2 * jnp.sum(model["w"][model["index"]] ** model["power"]),
            batches=lambda key: jnp.zeros(()),
            steps=2,
            optimizers={"=My {SGD} $": lambda rate: optax.sgd(rate / 10)},
        )

    answer = sweep(problem(0.1), optimizers=["sgd", "=My {SGD} $"], seeds=2, out=tmp_path)
    assert {own.optimizer: own.learning_rate for own in answer.standings} == {"sgd": 10, "my_sgd": 100}
    assert answer.rates[-1] == 1000 and "optimizers['=My {SGD} $'](100)" in str([own.code for own in answer.standings])
    assert pd.read_csv(tmp_path / "sweep/runs.csv")["optimizer"].value_counts().nunique() == 1
    assert [own.loss.seeds for own in sweep(problem(0.1), optimizers="sgd", seeds=1, out=tmp_path).standings] == [1]
    with pytest.raises(BenchError, match="other settings for own: code"):
        sweep(problem(0.2), optimizers=["sgd"], out=tmp_path)


def test_a_plateau_at_the_edge_does_not_grow_the_grid():
    assert grown_rates(["sps"], lambda name, rate: max(1 - 100 * rate, 0.1 - 1e-7 * rate), 1.0)[-1] == 1
    assert grown_rates(["sgd"], lambda name, rate: np.inf if rate > 2e-6 else 1 - 1e5 * rate, 1.0)[0] == 1e-7


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        (TASK.format("batch['y']"), "task", "mine.py, line 4: KeyError: 'y'"),
        (TASK.format("float(batch['x'][0, 0])"), "task", "mine.py, line 4: Concretization"),
        (TASK.format("jnp.nan"), "task", "untrained model scores nan"),
        (TASK.format("1").replace("jnp.mean", ""), "task", "must return one number"),
        (TASK.format("1"), "tusk", "no 'tusk'. Its Problems: task"),
        (TASK.format("1"), "optax", "is a module, not"),
        (
            TASK.format("1").replace("data={", "batches=lambda key: {'r': __import__('random').random(), "),
            "task",
            "one key",
        ),
        ("x = (\n", "task", "mine.py, line 1: SyntaxError"),
        ("\nimport nothing_of_the_kind", "task", "mine.py, line 2: ModuleNotFoundError"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_an_error_in_a_task_is_reported_at_its_line(command, tmp_path, source, name, message):
    (tmp_path / "mine.py").write_text(source)
    assert message in command("sweep", f"{tmp_path}/mine.py:{name}", "--out", tmp_path)[0]


def least_squares(**changes):
    x = np.random.default_rng(0).normal(size=(100, 3)).astype("f")
    fields = {
        "init": lambda key: {"body": jax.random.normal(key, (3, 3)), "head": jnp.full(3, 0.1)},
        "loss": lambda model, batch: jnp.mean((batch["x"] @ model["body"] @ model["head"] - batch["x"][:, 0]) ** 2),
        "data": {"x": x},
        "steps": 40,
    }
    return Problem(**fields | changes)


def test_noise_gets_no_recommendation_however_high_its_accuracy(command, tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 3)), columns=[*"abc"])
    table.assign(fraud=np.arange(1000) % 100 == 0).to_csv(tmp_path / "noise.csv", index=False)
    options = ["--target", "fraud", "--optimizers", "adamw", "--quick", "--out", tmp_path]
    status, printed = command("sweep", tmp_path / "noise.csv", *options)
    assert status == 0 and printed.startswith("No model is better than a constant") and "optimizer =" not in printed
    assert re.search(r"A constant +0.0560 +0.990", printed)


def test_rates_that_work_end_near_the_best_however_bad_the_start(tmp_path, capsys):
    problem = Problem(init=lambda key: jnp.full((), 3000.0), loss=lambda x: 200 + x**2, steps=30)
    answer = sweep(problem, optimizers="sgd", seeds=1, out=tmp_path, silent=True)
    # At 0.1 it ends 14 above the best, and at 0.0316, with 98% of the progress, 179,000 above it.
    assert answer.best.working_rates == (0.1, 0.316) and tuple(capsys.readouterr()) == ("", "")


def test_any_edit_to_a_task_changes_its_description():
    def described(**changes):
        return describe(as_task(least_squares(**changes), 40, 8)[0])

    loss, table = least_squares().loss, np.zeros(100_000, "f")
    edits = [
        {},
        {"loss": lambda model, batch: loss(model | {"body": jax.lax.stop_gradient(model["body"])}, batch)},
        {"trainable": {"body": False, "head": True}},
        {"init": lambda key: least_squares().init(key) | {"head": jnp.full(3, 0.2)}},
        {"loss": lambda model, batch: loss(model, batch) + (table * model["head"][0]).sum()},
        {"loss": lambda model, batch: loss(model, batch) + (np.r_[table[1:], np.float32(1)] * model["head"][0]).sum()},
    ]
    descriptions = [str(described(**edit)) for edit in edits]
    assert len(set(descriptions)) == len(edits) and str(described(score=lambda m, b: loss(m, b))) == descriptions[0]


def test_frozen_leaves_running_state_keys_and_steps(tmp_path):
    def loss(model, key, step):
        noise = jax.random.normal(key)
        return (model["free"] - 1 + 0.01 * noise) ** 2 + (model["frozen"] - 1) ** 2 + 0 * model["seen"].sum(), (
            noise,
            step,
        )

    problem = Problem(
        init=lambda key: {"free": jnp.zeros(()), "frozen": jnp.zeros(()), "seen": jnp.zeros(20), "last": jnp.int32(0)},
        loss=loss,
        trainable={"free": True, "frozen": False, "seen": True, "last": True},
        advance=lambda model, aux: model | {"seen": model["seen"].at[aux[1]].set(aux[0]), "last": aux[1]},
        score=lambda model: (
            (model["free"] - 1) ** 2 + model["frozen"] ** 2 + (model["last"] != 19) + (model["seen"].std() < 0.3)
        ),
        steps=20,
    )
    answer = sweep(problem, optimizers="sgd", seeds=2, out=tmp_path, silent=True)
    assert answer.best.loss.mean < 1e-3 and "1 weights, and 22 numbers" in answer.notes[0]


def pasted_loss(line, problem, steps):
    optimizer = optax.with_extra_args_support(eval(line, {"optax": optax, "stam": stam, "problem": problem}))

    def step(carry, _):
        value, grads = jax.value_and_grad(problem.loss)(carry[0])
        updates, state = optimizer.update(grads, carry[1], carry[0], value=value)
        return (optax.apply_updates(carry[0], updates), state), None

    start = problem.init(None)
    return problem.loss(jax.lax.scan(step, (start, optimizer.init(start)), length=steps)[0][0])


VALLEY = Problem(
    init=lambda key: jnp.ones((2, 2)),
    loss=lambda x: 1 + jnp.sum(jnp.array([[1, 30], [3, 100]]) * (x - 3) ** 2),
    steps=12,
    optimizers={"mine": lambda rate, b1=0.9: optax.adam(rate, b1)},
)


def test_a_search_gives_each_the_same_budget_resumes_and_its_lines_reproduce_their_results(tmp_path):
    options = {"optimizers": "adamw_cosine,muon,mine,ngn", "seeds": 1, "out": tmp_path, "silent": True}
    answer = sweep(VALLEY, search=12, **options)
    runs = pd.read_csv(tmp_path / "sweep/runs.csv")
    assert (runs["optimizer"].value_counts().drop("ngn") == len(answer.rates) + 12).all()
    assert sum(bool(own.setting) for own in answer.standings) >= 2
    for own in answer.standings:
        assert pasted_loss(own.code, VALLEY, 12) == pytest.approx(own.loss.mean, rel=1e-3), own.code
    runs[:-5].to_csv(tmp_path / "sweep/runs.csv", index=False)
    assert str(sweep(VALLEY, search=12, **options)) == str(answer)


def test_a_quick_sweeps_line_is_for_the_whole_run_and_an_unfinished_one_says_so(command, tmp_path):
    options = {"optimizers": "stam_auto,sgd", "quick": True, "out": tmp_path, "silent": True}
    answer, table = sweep(VALLEY, **options), tmp_path / "sweep/runs.csv"
    assert "stam.stam_auto(total_steps=12)" in [own.code for own in answer.standings]
    assert "unfinished" not in command("report", tmp_path)[1]
    for kept in (table.read_text().splitlines(keepends=True)[:-3], []):
        table.write_text("".join(kept))
        assert "The sweep is unfinished" in command("report", tmp_path)[1]
    assert str(sweep(VALLEY, **options)) == str(answer)


@pytest.mark.parametrize("name", ["stam_const_beta", "sgd_warmup", "prodigy_cosine", "stam_auto_no_search"])
def test_the_line_to_paste_builds_the_optimizer_that_ran(name):
    contestant, params = OPTIMIZERS[name], {"w": jnp.eye(2), "b": jnp.ones(2)}
    setting = {key: value for key, value in {"weight_decay": 0.3, "b1": 0.5}.items() if key in contestant.reads}
    about = {"code": {name: contestant.code}, "steps": 40, "spellings": {name: {"b1": contestant.b1_code}}}
    pasted = eval(line_of_code(about, name, 0.1, setting), {"optax": optax, "stam": stam})

    def steps(optimizer):
        def step(state, scale):
            grads = jax.tree.map(lambda leaf: leaf + scale, params)
            return optax.with_extra_args_support(optimizer).update(grads, state, params, value=1.0)[::-1]

        return jax.lax.scan(step, optimizer.init(params), jnp.arange(4.0))[1]

    rate = {"learning_rate": 0.1} if contestant.has_rate else {}
    ran = steps(contestant.build(**rate, **setting, **contestant.length(40, is_stream=False)))
    assert jax.tree.all(jax.tree.map(np.allclose, steps(pasted), ran))
