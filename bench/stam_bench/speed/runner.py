"""The bench's runner beside training loops written by hand."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import PyTree

from stam_bench.experiments import EXPERIMENTS
from stam_bench.experiments.experiment import Inputs
from stam_bench.optimizers.registry import OPTIMIZERS
from stam_bench.running.lanes import Lanes
from stam_bench.running.runner import train
from stam_bench.runs import Run
from stam_bench.storage.results import load, runs_of
from stam_models import CNN
from stam_tasks.examples import Split, Stored
from stam_tasks.language import Counting
from stam_tasks.sampling import Uniform
from stam_tasks.supervised import Supervised
from stam_tasks.task import Architecture, Batch, Task

_STEPS, _ROUNDS = 30, 3


def _row(what: str, ours: float, theirs: float, by_hand: str) -> dict[str, str]:
    return {
        "What": what,
        "Bench, s": f"{ours:.3g}",
        "By hand, s": f"{theirs:.3g}",
        "Speed-up": f"{theirs / ours:.2f}×",
        "By hand is": by_hand,
    }


def _loop(
    task: Task, run: Run, compile_step: Callable[[Callable[..., PyTree]], Callable[..., PyTree]]
) -> Callable[[Callable[[], None]], None]:
    contestant = OPTIMIZERS[run.optimizer]
    optimizer = contestant.build(**contestant.setting(run))

    @compile_step
    def step(model: PyTree, state: PyTree, batch: Batch) -> tuple[PyTree, PyTree, jax.Array]:
        loss, grads = jax.value_and_grad(task.loss)(model, batch)
        updates, state = optimizer.update(grads, state, model)
        return optax.apply_updates(model, updates), state, loss

    def loop(tick: Callable[[], None]) -> None:
        model, data = task.start(jnp.int32(run.seed)), task.data(jnp.int32(run.seed))
        state = optimizer.init(model)
        for batch in [task.batch(data, jnp.int32(index)) for index in range(task.steps)]:
            model, state, loss = step(model, state, batch)
            loss.block_until_ready()
            tick()

    return loop


def _step_seconds(loop: Callable[[Callable[..., None]], object]) -> float:
    times: list[float] = []
    loop(lambda *_: times.append(time.perf_counter()))
    return float(np.median(np.diff(times)))


def _one_step(what: str, task: Task) -> dict[str, str]:
    run = Run("", "adamw", 0, 1e-3)
    loops = (
        lambda tick: train(task, OPTIMIZERS[run.optimizer], [run], Lanes(1), tick),
        _loop(task, run, lambda step: jax.jit(step, donate_argnums=(0, 1))),
    )
    ours, theirs = np.median([[_step_seconds(loop) for loop in loops] for _ in range(_ROUNDS)], axis=0)
    return _row(what, ours, theirs, "one jitted, donated step on a ready batch")


def _whole_phase10() -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        command = [sys.executable, "-m", "stam_bench", "run", "phase10", "--out", folder]
        subprocess.run(command, check=True, capture_output=True)
        ours, runs = time.perf_counter() - started, runs_of(load(Path(folder) / "phase10").runs)
    (build,) = EXPERIMENTS["phase10"].variants.values()
    task, each = build(Inputs()), {}
    for name, run in {run.optimizer: run for run in runs}.items():
        each[name] = task.steps * _step_seconds(_loop(task, run, lambda step: step))
    theirs = sum(each[run.optimizer] for run in runs)
    return _row(f"run phase10, {len(runs):,} runs", ours, theirs, "eager steps, timed on one run of each optimizer")


def runner_rows() -> Iterator[dict[str, str]]:
    random = np.random.default_rng(0)
    images = Batch(
        random.integers(256, size=(1024, 28, 28, 1), dtype=np.uint8), random.integers(10, size=1024, dtype=np.int32)
    )
    cnn = Supervised(Architecture(CNN, (28, 1, 10)), _STEPS, Stored(Split(images)), Uniform(128), evaluation_batch=128)
    yield _one_step("A step of the CNN", cnn)
    (build,) = EXPERIMENTS["phase8"].variants.values()
    yield _one_step("A step of the transformer", Counting(build(Inputs()).architecture, _STEPS))
    yield _whole_phase10()
