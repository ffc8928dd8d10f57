"""One call from a user's data or problem to the answer."""

import hashlib
import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from stam_bench.analysis.answer import SWEEP, Answer, answer_of
from stam_bench.command import jobs
from stam_bench.errors import BenchError, chosen
from stam_bench.experiments.experiment import QUICK_SEEDS, Experiment, Inputs
from stam_bench.running.lanes import lanes_that_pay, one_lane
from stam_bench.running.session import Request
from stam_bench.running.tuning import grown_rates, on_seeds
from stam_bench.runs import Known, Run, untuned
from stam_bench.storage import provenance
from stam_bench.storage.results import load
from stam_bench.sweeps import problem_task, table_task
from stam_bench.sweeps.contestants import USUAL, contestants, stored_name
from stam_bench.sweeps.problem import Problem
from stam_bench.sweeps.user_code import load_problem
from stam_tasks.data.files import DataError
from stam_tasks.data.user.encoding import Kind, encode
from stam_tasks.data.user.reading import read_table
from stam_tasks.task import Task

_SEEDS, _BATCH_SIZE, _QUICK_SHARE = 3, 64, 4
_MOST = {"seeds": 1000, "steps": 1_000_000, "batch_size": 1_000_000}
_MOST_DRAWS = 10**8


def sweep(
    source: str | os.PathLike[str] | Problem,
    *,
    target: str | None = None,
    model: str | None = None,
    kind: Kind | None = None,
    drop: Collection[str] = (),
    text: Collection[str] = (),
    optimizers: Sequence[str] | None = None,
    seeds: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    quick: bool = False,
    out: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
) -> Answer:
    """Train with every optimizer over one grid of rates, print the answer, write a report, and return the answer.

    Raises `BenchError`, with the cause and the place, for anything that you can put right.

    Args:
        source: A `Problem`; "file.py:name" for one in a file; or a CSV, `.npz` or LIBSVM file.
        target: The column, or the array of an `.npz`, to predict.
        model: For a data file: "mlp" by default, "mlp:128,64" with any widths, "linear" or "cnn".
        kind: "classification" or "regression", if the target's values mislead.
        drop: Columns to leave out.
        text: Columns to take as categories, even where they hold numbers.
        optimizers: Names from `stam-bench list`, or of the problem's own. By default eight, and all of its own.
        seeds: Runs for each setting: three by default, or two with `quick`.
        steps: The length of each run. By default the problem's, or 20 epochs within 200 to 2,000 steps.
        batch_size: By default the problem's, or 64.
        quick: A quarter of the usual steps, marked as such.
        out: Where results go. By default a folder in `stam-sweeps` that is named for the task.
        scheduler: The address of a Dask scheduler to run on.
    """
    for name, value in {"seeds": seeds, "steps": steps, "batch_size": batch_size}.items():
        _check_count(name, value)
    if not isinstance(source, str | os.PathLike | Problem):
        raise BenchError(f"A sweep takes a file's name or a Problem, got {type(source).__name__}.")
    name = "problem" if isinstance(source, Problem) else os.fspath(source)
    if code := re.fullmatch(r"(.*\.py)(?::(\w*))?", name):
        source = load_problem(Path(code[1]), code[2] or "")
    size = _Size(steps, batch_size, quick)
    if isinstance(source, Problem):
        if target or model or kind or drop or text:
            raise BenchError("--target, --model, --kind, --drop and --text are for data files, not for a Problem.")
        (task, notes), own = _from_problem(source, size), source.optimizers
    else:
        (task, notes), own = _from_file(Path(name), target, model, kind, _names(drop), _names(text), size), {}

    seeds = seeds or (QUICK_SEEDS if quick else _SEEDS)
    experiment = _experiment(Path(name).name, task, own, notes, optimizers, seeds)
    folder = Path(out) if out is not None else _own_folder(name, task, experiment, quick)
    try:
        jobs.carry_out_and_report(folder, quick, [(experiment, Request(folder, Inputs(quick), seeds=seeds))], scheduler)
    except OSError as error:
        raise BenchError(f"The results cannot be stored: {error}") from None
    return answer_of(load(folder / SWEEP))


class _Size(NamedTuple):
    """What the user asked for."""

    steps: int | None
    batch_size: int | None
    quick: bool

    def length(self, usual: int, batch_size: int) -> int:
        steps = self.steps or (max(usual // _QUICK_SHARE, 1) if self.quick else usual)
        if steps * batch_size > _MOST_DRAWS:
            raise BenchError(f"{steps:,} steps of {batch_size:,} rows pass the limit of {_MOST_DRAWS:,} to a run.")
        return steps


def _from_problem(problem: Problem, size: _Size) -> tuple[Task, list[str]]:
    if size.batch_size and problem.batches is not None:
        raise BenchError("--batch-size cannot change a Problem that makes its own batches.")
    _check_count("steps", problem.steps)
    _check_count("batch_size", batch_size := size.batch_size or problem.batch_size)
    return problem_task.as_task(problem, size.length(problem.steps, batch_size), batch_size)


def _from_file(
    path: Path,
    target: str | None,
    model: str | None,
    kind: Kind | None,
    drop: Collection[str],
    text: Collection[str],
    size: _Size,
) -> tuple[Task, list[str]]:
    if kind not in (None, "classification", "regression"):
        raise BenchError(f"kind must be 'classification' or 'regression', got {kind!r}.")
    try:
        encoded = encode(path, read_table(path, target, drop, text), kind)
    except DataError as error:
        raise BenchError(str(error)) from None
    batch_size = size.batch_size or _BATCH_SIZE
    steps = size.length(table_task.usual_steps(encoded, batch_size), batch_size)
    return table_task.as_task(encoded, model or "mlp", steps, batch_size)


def _names(names: Collection[str]) -> Collection[str]:
    return [names] if isinstance(names, str) else names


def _check_count(name: str, value: Any) -> None:
    if value is not None and not (isinstance(value, int | np.integer) and 1 <= value <= _MOST[name]):
        raise BenchError(f"{name} must be a whole number from 1 to {_MOST[name]:,}, got {value!r}.")


def _experiment(
    title: str, task: Task, own: Any, notes: list[str], asked: Sequence[str] | None, seeds: int
) -> Experiment:
    starts = [(task.start(seed), task.data(seed)) for seed in jnp.arange(_SEEDS, dtype=jnp.int32)]
    everyone = contestants(own, starts[0][0])
    evaluate, parts = eqx.filter_jit(type(task).evaluate), jnp.arange(task.evaluation_parts, dtype=jnp.int32)
    scores = [evaluate(task, *start, part)["final_loss"] for start in starts for part in parts]
    if not np.isfinite(untrained := float(np.mean(jax.device_get(scores)))):
        raise BenchError(f"The untrained model scores {untrained} on the validation data. Look for NaN in it.")
    listed = (*USUAL, *own) if asked is None else asked.split(",") if isinstance(asked, str) else asked
    names = chosen(" ".join(map(stored_name, listed)), everyone, "optimizer")
    about = {
        "optimizers": list(names),
        "seeds": seeds,
        "source": title,
        "notes": [*notes, f"Each run takes {task.steps:,} steps."],
        "untrained": untrained,
        "steps": task.steps,
        "labels": {name: contestant.label for name, contestant in everyone.items()},
        "code": {name: contestant.code for name, contestant in everyone.items()},
    }
    # Nothing tells what a user's own step costs, so it is never multiplied.
    lanes = one_lane if isinstance(task, problem_task.ProblemTask) else lanes_that_pay
    return Experiment(
        name=SWEEP,
        title=title,
        data="the user's",
        cost="",
        variants={"own": lambda inputs: task},
        optimizers=names,
        grid={},
        metric=None,
        plan=_plan,
        lanes=lanes,
        contestants=everyone,
        about=about,
    )


def _plan(sweep: Experiment, variants: Sequence[str], names: Sequence[str], seeds: int, known: Known) -> Iterator[Run]:
    (variant,) = variants
    tuned = [name for name in names if sweep.contestants[name].has_rate]

    def mean_loss(name: str, rate: float) -> float | None:
        runs = on_seeds(Run(variant, name, 0, rate), seeds)
        return float(np.mean([known[run]["final_loss"] for run in runs])) if all(run in known for run in runs) else None

    rates = grown_rates(tuned, mean_loss, sweep.about["untrained"])
    for name in names:
        for run in [Run(variant, name, 0, rate) for rate in rates] if name in tuned else [untuned(variant, name)]:
            yield from on_seeds(run, seeds)


def _own_folder(name: str, task: Task, experiment: Experiment, quick: bool) -> Path:
    """The same task always gets the same folder, so that it resumes, and another never does."""
    identities = [contestant.identity for contestant in experiment.contestants.values()]
    digest = hashlib.sha256(json.dumps([provenance.describe(task), identities, quick]).encode()).hexdigest()
    return Path("stam-sweeps") / f"{stored_name(Path(name).stem)}-{digest[:8]}"
