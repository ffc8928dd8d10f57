"""Doing the work in a process for each core, since a tiny task cannot keep more than one busy."""

import os
import warnings
from collections.abc import Iterable
from concurrent.futures import BrokenExecutor
from typing import NamedTuple, cast

import jax
import joblib

from stam_bench.errors import BenchError
from stam_bench.running.work import Advance, Done, InProcess, Work, Workers
from stam_bench.runs import Finished
from stam_bench.storage import provenance

_MOST_PROCESSES = 8  # each holds about 2 GB


def local_workers(pieces: int) -> Workers:
    """An accelerator belongs to one process."""
    count = min(joblib.cpu_count(), pieces, _MOST_PROCESSES)
    return _Processes(count) if count > 1 and jax.default_backend() == "cpu" else InProcess()


class _Processes(NamedTuple):
    processes: int
    devices: int = 1

    def finish(self, work: Iterable[Work], advance: Advance) -> Done:
        # Joblib replaces a worker whose memory has grown, as it does with compiled programs. No work is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)
        pool = joblib.Parallel(
            self.processes,
            return_as="generator_unordered",
            batch_size=1,  # pyright: ignore[reportArgumentType]
            initializer=_prepare,
            initargs=(provenance.numerics(),),
        )
        try:
            for finished in cast(Iterable[Finished], pool(map(joblib.delayed(_do), work))):
                yield finished, provenance.environment()
        except BrokenExecutor:
            raise BenchError(
                "A worker process died, perhaps for lack of memory; LOKY_MAX_CPU_COUNT limits how many there are. "
                "Finished tasks are stored, and the same command resumes."
            ) from None


def _prepare(numerics: dict[str, provenance.Json]) -> None:
    os.environ["PJRT_NPROC"] = "1"  # the size of XLA's thread pools
    for option, value in numerics.items():
        jax.config.update(option, value)


def _do(piece: Work) -> Finished:
    return piece.do()
