"""Sweeps, from the command and from Python."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import stam
from stam_bench.optimizers.registry import OPTIMIZERS
from stam_bench.running.tuning import grown_rates
from stam_bench.sweeps import BenchError, Problem, sweep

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


@pytest.mark.parametrize("name", ["adamw_cosine", "stam_const_beta", "sgd_warmup", "muon", "stam_auto_no_search"])
def test_the_line_to_paste_builds_the_optimizer_that_ran(name):
    contestant, params = OPTIMIZERS[name], {"w": jnp.eye(2), "b": jnp.ones(2)}
    setting = {
        key: value for key, value in {"learning_rate": 0.1, "weight_decay": 0.0}.items() if key in contestant.reads
    }
    pasted = eval(contestant.code.format(rate=0.1, steps=40, warm_up=2), {"optax": optax, "stam": stam})

    def steps(optimizer):
        def step(state, scale):
            grads = jax.tree.map(lambda leaf: leaf + scale, params)
            return optax.with_extra_args_support(optimizer).update(grads, state, params, value=1.0)[::-1]

        return jax.lax.scan(step, optimizer.init(params), jnp.arange(4.0))[1]

    ran = steps(contestant.build(**setting, **contestant.length(40, endless=False)))
    assert jax.tree.all(jax.tree.map(np.allclose, steps(pasted), ran))
