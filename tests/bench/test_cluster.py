"""A real Dask scheduler and two workers, on loopback."""

import json
import logging
import os
import subprocess
import sys
import threading
import time

import distributed
import pandas as pd
import pytest

from stam_bench.errors import BenchError
from stam_bench.running import cluster as clusters

TASK = """import jax, jax.numpy as jnp
from neighbour import error
from stam_bench.sweeps import Problem
task = Problem(init=lambda key: jax.random.normal(key, (3,)), loss=error, steps=100,
               batches=lambda key: jax.random.normal(key, (8, 3)))
"""


@pytest.fixture
def cluster(tmp_path):
    def start(*arguments):
        return subprocess.Popen([sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"])

    contact = tmp_path / "scheduler.json"
    options = ["--scheduler-file", contact, "--dashboard-address", "127.0.0.1:0"]
    processes = [start("scheduler", "--port", "0", *options)]
    processes += [start("worker", "--no-nanny", "--nthreads", "1", "--name", name, *options) for name in "01"]
    try:
        with distributed.Client(scheduler_file=contact, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            yield json.loads(contact.read_text())["address"], client, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def runs_in(folder):
    return pd.read_csv(folder / "runs.csv").sort_values(["optimizer", "seed", "learning_rate"], ignore_index=True)


def test_results_equal_the_local_ones_though_a_worker_is_killed(command, cluster, tmp_path):
    address, client, workers = cluster
    (tmp_path / "mine.py").write_text(TASK)
    (tmp_path / "neighbour.py").write_text("def error(w, x):\n    return ((x @ (w - 1)) ** 2).mean()\n")
    table, ended = tmp_path / "there/sweep/runs.csv", threading.Event()

    def kill_a_busy_worker():
        while not ended.is_set():
            busy = [worker for worker, keys in client.processing().items() if keys]
            if busy and table.exists() and ",ok" in table.read_text():
                return workers[int(client.scheduler_info()["workers"][busy[0]]["name"])].kill()
            time.sleep(0.01)

    killer = threading.Thread(target=kill_a_busy_worker, daemon=True)
    killer.start()
    for name, arguments in {"sweep": ["sweep", f"{tmp_path}/mine.py:task"], "phase2": ["run", "phase2"]}.items():
        arguments += ["--optimizers", "adamw,sps", "--seeds", "2", "--out"]
        assert command(*arguments, tmp_path / "there", "--scheduler", address)[0] == 0
        ended.set()
        assert command(*arguments, tmp_path / "here")[0] == 0
        pd.testing.assert_frame_equal(
            *(runs_in(tmp_path / place / name) for place in ("there", "here")), check_exact=True
        )
    drawn = ["run", "side-by-side", "--only", "scalars", "--optimizers", "adamw", "--seeds", "1", "--out"]
    assert command(*drawn, tmp_path / "there", "--scheduler", address)[0] == command(*drawn, tmp_path / "here")[0] == 0
    pd.testing.assert_frame_equal(*(runs_in(tmp_path / place / "side-by-side") for place in ("there", "here")))
    assert sorted(worker.poll() is None for worker in workers) == [False, True]


@pytest.fixture
def restarting():
    """One worker, which its nanny brings back. Dask gives up on a piece at its second death."""
    here = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        silence_logs=logging.CRITICAL,
        scheduler_kwargs={"allowed_failures": 1},
        **here,
    ) as local:
        yield local


def test_only_a_piece_that_keeps_killing_its_worker_fails(restarting, tmp_path):
    class Piece:
        def __init__(self, number, deaths):
            self.number, self.deaths = number, deaths

        def do(self):
            marks = list(tmp_path.glob(f"{self.number}-*"))
            if len(marks) < self.deaths:
                (tmp_path / f"{self.number}-{len(marks)}").touch()
                os._exit(1)
            return [self.number]

    work, done = [Piece(number, deaths) for number, deaths in enumerate([1, 99, 1, 0, 0])], []
    with clusters.connect(restarting.scheduler_address, print) as cluster, pytest.raises(BenchError, match=r"^1 piece"):
        for finished, _ in cluster.finish(work, lambda runs: None):
            done += finished
    assert sorted(done) == [0, 2, 3, 4]


def test_losing_the_last_worker_is_said_and_then_ends_the_wait(restarting, monkeypatch):
    monkeypatch.setattr(clusters, "_WORKER_SECONDS", 1)
    said = []

    class Slow:
        def do(self):
            time.sleep(60)

    with clusters.connect(restarting.scheduler_address, said.append) as cluster:
        threading.Timer(1, restarting.scale, [0]).start()
        with pytest.raises(BenchError, match="has no workers"):
            list(cluster.finish([Slow()], lambda runs: None))
    assert "Waiting" in said[0]


def test_an_address_that_is_not_one_gets_a_message(command, tmp_path):
    assert (
        "No Dask scheduler answers" in command("run", "phase2", "--out", tmp_path, "--scheduler", "no://127.0.0.1")[0]
    )
