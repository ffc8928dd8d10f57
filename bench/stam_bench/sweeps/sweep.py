"""One call from a user's data or problem to the answer."""

import functools
import hashlib
import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from rich.console import Console

from stam_bench.analysis.answer import SWEEP, Answer, answer_of
from stam_bench.errors import BenchError, chosen
from stam_bench.experiments.experiment import QUICK_SEEDS, Experiment, Inputs
from stam_bench.experiments.session import Request, carry_out_all
from stam_bench.report.publish import publish
from stam_bench.report.terminal import make_console
from stam_bench.running.lanes import lanes_that_pay, one_lane
from stam_bench.running.programs import Parts
from stam_bench.storage import provenance
from stam_bench.storage.results import load
from stam_bench.storage.settings import About
from stam_bench.sweeps import problem_task, table_task
from stam_bench.sweeps.contestants import USUAL, Factory, contestants, stored_name
from stam_bench.sweeps.problem import Problem
from stam_bench.sweeps.search import plan
from stam_bench.sweeps.user_code import load_problem
from stam_tasks.data.files import DataError
from stam_tasks.data.user.encoding import Kind, encode
from stam_tasks.data.user.reading import read_table
from stam_tasks.data.user.sheet import Choices
from stam_tasks.task import Task

_SEEDS, _BATCH_SIZE, _QUICK_SHARE = 3, 64, 4
_MOST = {"seeds": 1000, "steps": 1_000_000, "batch_size": 1_000_000, "search": 300}
_MOST_DRAWS = 10**8


def sweep(
    source: str | os.PathLike[str] | Problem,
    *,
    target: str | int | None = None,
    model: str | None = None,
    kind: Kind | None = None,
    drop: Collection[str] = (),
    text: Collection[str] = (),
    keep: Collection[str] = (),
    optimizers: Sequence[str] | None = None,
    search: int | None = None,
    seeds: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    quick: bool = False,
    out: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
    silent: bool = False,
) -> Answer:
    """Train with every optimizer over one grid of rates, print the answer, write a report, and return the answer.

    Raises `BenchError`, with the cause and the place, for anything that you can put right.

    Args:
        source: A `Problem`; "file.py:name" for one in a file; or a data file.
        target: The column to predict, by its name or its number from 1, or the array of an `.npz`.
        model: For a data file: "mlp" by default, "mlp:128,64" with any widths, "linear" or "cnn".
        kind: "classification" or "regression", if the target's values mislead.
        drop: Columns to leave out.
        text: Columns to take as categories, even where they hold numbers.
        keep: Columns to use, though they look like row numbers or identifiers.
        optimizers: Names from `stam-bench list`, or of the problem's own. By default eight, and all of its own.
        search: Further trials for each optimizer that has a rate, over the rate, the decay and the betas.
        seeds: Runs for each setting: three by default, or two with `quick`.
        steps: The length of each run. By default the problem's, or 20 epochs within 200 to 2,000 steps.
        batch_size: By default the problem's, or 64.
        quick: A quarter of the usual steps, marked as such.
        out: Where results go. By default a folder in `stam-sweeps` that is named for the task.
        scheduler: The address of a Dask scheduler to run on.
        silent: Print nothing.
    """
    for name, value in {"seeds": seeds, "steps": steps, "batch_size": batch_size, "search": search}.items():
        _check_count(name, value)
    if not isinstance(source, str | os.PathLike | Problem):
        raise BenchError(f"A sweep takes a file's name or a Problem, got {type(source).__name__}.")
    name, owner = "problem" if isinstance(source, Problem) else os.fspath(source), "problem"
    if code := re.fullmatch(r"(.*\.py)(?::(\w*))?", name):
        source, owner = load_problem(Path(code[1]), code[2] or "")
    size = _Size(steps, batch_size, quick)
    choices = Choices(None if target is None else str(target), *map(_names, (drop, text, keep)))
    if not isinstance(source, Problem):
        subject = _from_file(Path(name), choices, model, kind, size)
    elif any(choices) or model or kind:
        raise BenchError("--target, --model, --kind, --drop, --text and --keep are for data files, not for a Problem.")
    else:
        subject = _from_problem(source, owner, size)

    seeds = seeds or (QUICK_SEEDS if quick else _SEEDS)
    experiment = _experiment(Path(name).name, subject, optimizers, seeds, search or 0)
    folder = Path(out) if out is not None else _own_folder(name, subject.task, experiment, quick)
    progress, console = (Console(quiet=True) if silent else make_console(stderr) for stderr in (True, False))
    try:
        carry_out_all(folder, quick, [(experiment, Request(folder, Inputs(quick), seeds=seeds))], scheduler, progress)
        publish(folder, console, [SWEEP])
    except OSError as error:
        raise BenchError(f"The results cannot be stored: {error}") from None
    return answer_of(load(folder / SWEEP))


class _Subject(NamedTuple):
    """What is swept, whichever way it was given."""

    task: Task
    notes: list[str]
    full_steps: int
    """The length that a quick sweep stands for."""
    baseline: float | None
    baseline_accuracy: float | None = None
    optimizers: Mapping[str, Factory] = {}
    owner: str = ""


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


def _from_problem(problem: Problem, owner: str, size: _Size) -> _Subject:
    if size.batch_size and problem.data is None:
        raise BenchError("--batch-size is for a Problem that gives its data as rows.")
    if problem.baseline is not None and (np.ndim(problem.baseline) or not np.isfinite(problem.baseline)):
        raise BenchError(f"The problem's baseline must be one finite number, got {problem.baseline!r}.")
    _check_count("steps", problem.steps)
    _check_count("batch_size", batch_size := size.batch_size or problem.batch_size)
    task, notes = problem_task.as_task(problem, size.length(problem.steps, batch_size), batch_size)
    baseline = None if problem.baseline is None else float(problem.baseline)
    return _Subject(task, notes, size.steps or problem.steps, baseline, None, problem.optimizers, owner)


def _from_file(path: Path, choices: Choices, model: str | None, kind: Kind | None, size: _Size) -> _Subject:
    if kind not in (None, "classification", "regression"):
        raise BenchError(f"kind must be 'classification' or 'regression', got {kind!r}.")
    try:
        encoded = encode(path, read_table(path, choices), kind)
    except DataError as error:
        raise BenchError(str(error)) from None
    batch_size = size.batch_size or _BATCH_SIZE
    usual = table_task.usual_steps(encoded, batch_size)
    task, notes = table_task.as_task(encoded, model or "mlp", size.length(usual, batch_size), batch_size)
    return _Subject(task, notes, size.steps or usual, *table_task.constant_scores(encoded))


def _names(names: Collection[str]) -> Collection[str]:
    return [names] if isinstance(names, str) else list(map(str, names))


def _check_count(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, int | np.integer) and 1 <= value <= _MOST[name]):
        raise BenchError(f"{name} must be a whole number from 1 to {_MOST[name]:,}, got {value!r}.")


def _experiment(title: str, subject: _Subject, asked: Sequence[str] | None, seeds: int, trials: int) -> Experiment:
    task, own = subject.task, subject.optimizers
    starts = [(task.start(seed), task.data(seed)) for seed in jnp.arange(_SEEDS, dtype=jnp.int32)]
    everyone = contestants(own, Parts.of(task, starts[0][0]).trained[0], subject.owner, is_search=trials > 0)
    evaluate, parts = eqx.filter_jit(type(task).evaluate), jnp.arange(task.evaluation_parts, dtype=jnp.int32)
    scores = [evaluate(task, *start, part)["final_loss"] for start in starts for part in parts]
    if not np.isfinite(untrained := float(np.mean(jax.device_get(scores)))):
        raise BenchError(f"The untrained model scores {untrained} on the validation data. Look for NaN in it.")
    listed = (*USUAL, *own) if asked is None else asked.split(",") if isinstance(asked, str) else asked
    names = chosen(" ".join(map(stored_name, listed)), everyone, "optimizer")
    length = f"Each run takes {task.steps:,} steps."
    if subject.full_steps != task.steps:
        length += f" The line to paste is for the full {subject.full_steps:,}, where it may do better or worse."
    about: About = {
        "optimizers": list(names),
        "seeds": seeds,
        "source": title,
        "notes": [*subject.notes, length],
        "untrained": untrained,
        "steps": task.steps,
        "labels": {name: contestant.label for name, contestant in everyone.items()},
        "code": {name: contestant.code for name, contestant in everyone.items()},
        "spellings": {name: {"b1": entry.b1_code} if entry.b1_code else {} for name, entry in everyone.items()},
        "full_steps": int(subject.full_steps),
        "trials": trials,
        "baseline": subject.baseline,
        "baseline_accuracy": subject.baseline_accuracy,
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
        plan=functools.partial(plan, untrained, task.steps, trials),
        follows_revisions=True,
        lanes=lanes,
        contestants=everyone,
        about=about,
    )


def _own_folder(name: str, task: Task, experiment: Experiment, quick: bool) -> Path:
    """The same task always gets the same folder, so that it resumes, and another never does."""
    identities = [contestant.identity for contestant in experiment.contestants.values()]
    digest = hashlib.sha256(json.dumps([provenance.describe(task), identities, quick]).encode()).hexdigest()
    return Path("stam-sweeps") / f"{stored_name(Path(name).stem)}-{digest[:8]}"
