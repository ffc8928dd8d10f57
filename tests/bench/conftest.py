import sys

import numpy as np
import pytest

from stam_bench.__main__ import main
from stam_bench.experiments import EXPERIMENTS
from stam_bench.experiments.experiment import Inputs
from stam_bench.experiments.session import protocol
from stam_bench.optimizers.registry import OPTIMIZERS
from stam_bench.running.lanes import Lanes, lanes_that_pay
from stam_bench.running.runner import train
from stam_bench.running.work import pieces
from stam_bench.runs import Outcome
from stam_bench.storage import provenance
from stam_bench.storage.store import Store


@pytest.fixture
def command(monkeypatch, capsys):
    """Run `stam-bench`; return its exit status or message, and what it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["stam-bench", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().out

    return run


@pytest.fixture
def outcomes():
    """Train runs of one optimizer, as an experiment would."""

    def train_all(task, runs, advance=lambda _: None, devices=1):
        work = pieces(train, task, OPTIMIZERS[runs[0].optimizer], runs, Lanes(lanes_that_pay(task), devices))
        return {run: outcome for piece in work for run, outcome in piece.do(advance)}

    return train_all


@pytest.fixture
def invent(tmp_path):
    """Store runs whose outcome is `outcome(run)`, or that score, to see what the analysis makes of them."""

    def store(name, optimizers, outcome, seeds=5, with_tasks=False):
        experiment = EXPERIMENTS[name]
        with Store.open(tmp_path / name, protocol(experiment, False)) as folder:
            for variant, build in experiment.variants.items():
                if with_tasks:
                    folder.record_task(variant, build(Inputs()))
                runs = [run for optimizer in optimizers for run in experiment.runs(variant, optimizer, seeds)]
                outcomes = [outcome(run) for run in runs]
                outcomes = [
                    o
                    if isinstance(o, Outcome)
                    else Outcome({"final_accuracy": o, "final_loss": 1 - o}, {}, np.isnan(o))
                    for o in outcomes
                ]
                folder.add(list(zip(runs, outcomes, strict=True)), provenance.environment())

    return store
