"""Devices: two real processes under `jax.distributed`, on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from contract.harness import assert_same_path, parameters, plain_run
from contract.registry import OPTIMIZERS


@pytest.fixture
def halves(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1", "no_grpc_proxy": "127.0.0.1"}
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "contract.distributed_worker", address, str(rank), tmp_path / f"{rank}.npz"],
            cwd=Path(__file__).parents[1],
            env=os.environ | settings,
        )
        for rank in range(2)
    ]
    try:
        assert [worker.wait(timeout=300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    return [dict(np.load(tmp_path / f"{rank}.npz")) for rank in range(2)]


def test_two_processes_equal_one(halves, subtests):
    for name, optimizer in OPTIMIZERS.items():  # in one test, or each of pytest's workers would start the processes
        with subtests.test(name):
            joined = {key: np.concatenate([half[f"{name}/{key}"] for half in halves]) for key in parameters()}
            assert_same_path(optimizer, joined, plain_run(optimizer)[0])
