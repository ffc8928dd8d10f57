"""Doing the work on a Dask cluster."""

import contextlib
import dataclasses
import functools
import hashlib
import pickle
import queue
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING

from jaxtyping import PyTree

from stam_bench.errors import BenchError
from stam_bench.running.origins import is_users
from stam_bench.running.work import Advance, Done, Piece, Work
from stam_bench.storage import provenance

if TYPE_CHECKING:
    from distributed import Client, Future

_CONNECT_SECONDS, _WORKER_SECONDS, _LOOK_SECONDS = 10, 60, 2
_RESUME = "Finished runs are stored, and the same command resumes."


@contextlib.contextmanager
def connect(address: str, say: Callable[[str], None] = warnings.warn) -> Iterator[Cluster]:
    try:
        import distributed
    except ModuleNotFoundError:
        raise BenchError("--scheduler needs Dask: install stam-jax[dask], here and on every worker.") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BenchError(f"No Dask scheduler answers at {address}: {error}. Start one with 'dask scheduler'.") from None
    with client:
        cluster = Cluster(client, address, say)
        cluster.threads()
        yield cluster


class Cluster:
    """Gives each of the workers' threads one piece at a time.

    Dask holds a worker's death against every piece that the worker has, and gives up on a piece after a few. One that
    it gives up on while others were running is tried again alone, so that only a piece's own deaths fail it.
    """

    devices = 1

    def __init__(self, client: Client, address: str, say: Callable[[str], None]) -> None:
        self._client, self._address, self._say = client, address, say
        self._sent: dict[int, tuple[object, Future]] = {}

    def threads(self) -> int:
        """How many pieces can run at once. If none can, it says so, and waits a while for a worker."""
        deadline = time.monotonic() + _WORKER_SECONDS
        if not (count := self._count_threads()):
            self._say(f"{self._address} has no workers. Waiting {_WORKER_SECONDS} s for one.")
        while not count and time.monotonic() < deadline:
            time.sleep(0.2)
            count = self._count_threads()
        if not count:
            raise BenchError(
                f"{self._address} has no workers. Start some with 'dask worker {self._address}'. {_RESUME}"
            )
        return count

    def _count_threads(self) -> int:
        threads: PyTree = self._client.nthreads()
        return sum(threads.values())

    def finish(self, work: Iterable[Work], advance: Advance) -> Done:
        suspects: list[Work] = []
        killers: list[Work] = []
        is_shared = self.threads() > 1
        yield from self._run(deque(work), advance, self.threads, suspects if is_shared else killers)
        yield from self._run(deque(suspects), advance, lambda: min(self.threads(), 1), killers)
        if killers:
            raise BenchError(
                f"{len(killers)} piece(s) of work kept killing their worker, perhaps for lack of memory. {_RESUME}"
            )

    def _run(self, waiting: deque[Work], advance: Advance, room: Callable[[], int], failed: list[Work]) -> Done:
        import distributed

        running: dict[Future, Work] = {}
        ended: queue.SimpleQueue[Future] = queue.SimpleQueue()
        try:
            while waiting or running:
                for _ in range(min(room() - len(running), len(waiting))):
                    future = self._submit(waiting[0])
                    running[future] = waiting.popleft()
                    future.add_done_callback(ended.put)
                with contextlib.suppress(queue.Empty):
                    piece = running.pop(future := ended.get(timeout=_LOOK_SECONDS))
                    try:
                        finished, environment = pickle.loads(future.result())
                    except distributed.KilledWorker:
                        self._sent.clear()  # the blame may have fallen on a shared input
                        failed.append(piece)
                        continue
                    advance(len(finished))
                    yield finished, environment
        except (CancelledError, ImportError, OSError) as error:
            raise BenchError(
                f"The cluster could not finish a run ({type(error).__name__}: {error}). Every worker needs "
                f"stam-jax[dask]. {_RESUME}"
            ) from None

    def _submit(self, piece: Work) -> Future:
        if not isinstance(piece, Piece):
            return self._client.submit(_do, _packed(piece), provenance.numerics(), pure=False)
        bare = _packed(piece._replace(task=None, contestant=None))  # pyright: ignore[reportArgumentType]
        shared = (self._send(piece.task), self._send(piece.contestant))
        return self._client.submit(_do, bare, provenance.numerics(), *shared, pure=False)

    def _send(self, value: object) -> Future:
        """Once for all the pieces that share it. As bytes, since Dask would look inside a tuple for tasks."""
        if id(value) not in self._sent:
            packed = _packed(value)
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # that the graph is large
                future = self._client.submit(_Parcel, hashlib.sha256(packed).hexdigest(), packed, pure=False)
            self._sent[id(value)] = value, future  # kept, so that its id is not reused
        return self._sent[id(value)][1]


def _packed(value: object) -> bytes:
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
def _unpacked(parcel: _Parcel) -> object:
    """The same object each time, since compiled programs are found by it."""
    return pickle.loads(parcel.packed)


def _do(piece: bytes, numerics: dict[str, provenance.Json], *shared: _Parcel) -> bytes:
    if provenance.numerics() != numerics:
        raise BenchError(f"A worker has the JAX options {provenance.numerics()}, and this process {numerics}.")
    whole = pickle.loads(piece)
    if shared:
        whole = whole._replace(task=_unpacked(shared[0]), contestant=_unpacked(shared[1]))
    return pickle.dumps((whole.do(), provenance.environment()))
