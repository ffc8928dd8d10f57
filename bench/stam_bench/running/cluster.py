"""Doing the work on a Dask cluster."""

import contextlib
import dataclasses
import functools
import hashlib
import pickle
import sys
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any

from stam_bench.errors import BenchError
from stam_bench.running.origins import is_users
from stam_bench.running.work import Advance, Done, Piece, Work
from stam_bench.storage import provenance

_CONNECT_SECONDS, _WORKER_SECONDS = 10, 60


@contextlib.contextmanager
def connect(address: str) -> Iterator["Cluster"]:
    try:
        import distributed
    except ModuleNotFoundError:
        raise BenchError("--scheduler needs Dask: install stam-jax[dask], here and on every worker.") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BenchError(f"No Dask scheduler answers at {address}: {error}. Start one with 'dask scheduler'.") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError:
            raise BenchError(f"{address} has no workers. Start some with 'dask worker {address}'.") from None
        yield Cluster(client)


class Cluster:
    """Gives each worker a piece at a time. The scheduler keeps every input, so a dead worker's piece is done again."""

    devices = 1

    def __init__(self, client: Any) -> None:
        self._client = client
        self._sent: dict[int, tuple[Any, Any]] = {}

    def finish(self, work: Iterable[Work], advance: Advance) -> Done:
        import distributed

        futures = distributed.as_completed([self._submit(piece) for piece in work], loop=self._client.loop)
        for future in futures:
            try:
                finished, environment = pickle.loads(future.result())
            except (CancelledError, distributed.KilledWorker, ImportError, OSError) as error:
                raise BenchError(
                    f"The cluster could not finish a run ({type(error).__name__}: {error}). Every worker needs "
                    "stam-jax[dask], and memory for one run. Finished runs are stored, and the same command resumes."
                ) from None
            future.release()
            advance(len(finished))
            yield finished, environment

    def _submit(self, piece: Work) -> Any:
        if not isinstance(piece, Piece):
            return self._client.submit(_do, _packed(piece), provenance.numerics(), pure=False)
        bare = _packed(piece._replace(task=None, contestant=None))  # pyright: ignore[reportArgumentType]
        shared = (self._send(piece.task), self._send(piece.contestant))
        return self._client.submit(_do, bare, provenance.numerics(), *shared, pure=False)

    def _send(self, value: Any) -> Any:
        """Once for all the pieces that share it. As bytes, since Dask would look inside a tuple for tasks."""
        if id(value) not in self._sent:
            packed = _packed(value)
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # that the graph is large
                future = self._client.submit(_Parcel, hashlib.sha256(packed).hexdigest(), packed, pure=False)
            self._sent[id(value)] = value, future  # kept, so that its id is not reused
        return self._sent[id(value)][1]


def _packed(value: Any) -> bytes:
    import cloudpickle

    # Workers have the libraries, but not the user's own files.
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(".py") and module.__name__ == name != "__main__" and is_users(file):
            cloudpickle.register_pickle_by_value(module)
    return cloudpickle.dumps(value)


@dataclasses.dataclass(frozen=True)
class _Parcel:
    """Bytes that compare by their digest."""

    digest: str
    packed: bytes = dataclasses.field(compare=False)


@functools.lru_cache(maxsize=16)
def _unpacked(parcel: _Parcel) -> Any:
    """The same object each time, since compiled programs are found by it."""
    return pickle.loads(parcel.packed)


def _do(piece: bytes, numerics: dict[str, Any], *shared: _Parcel) -> bytes:
    if provenance.numerics() != numerics:
        raise BenchError(f"A worker has the JAX options {provenance.numerics()}, and this process {numerics}.")
    whole = pickle.loads(piece)
    if shared:
        whole = whole._replace(task=_unpacked(shared[0]), contestant=_unpacked(shared[1]))
    return pickle.dumps((whole.do(), provenance.environment()))
