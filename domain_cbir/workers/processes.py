"""Processes of this machine as workers. Each has one thread, prints nothing and ends with its parent."""

import multiprocessing.resource_tracker
import multiprocessing.util
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, ClassVar
from uuid import uuid4

import cloudpickle
import loky
from loky.backend.context import LokyContext
from loky.backend.process import LokyProcess

from domain_cbir.workers.base import Crashed, Submit, Task, Workers

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)
# Or glibc gives memory back, at once under a Dask nanny, and each picture faults it in again. These are the
# highest limits that it would grow to by itself.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}
_IDLE_SECONDS = 120  # workers wait while a model runs here
_BEFORE_QUEUES_CLOSE = 20

_last_job: dict[str, Callable[[Any], Any]] = {}  # in a worker, by its token
_starting = threading.Lock()


class Processes(Workers):
    """Worker processes, by default one a core. When one dies, all the tasks in flight crash."""

    def __init__(self, count: int | None = None) -> None:
        self.slots = count or loky.cpu_count()
        self._own: loky.ProcessPoolExecutor | None = None

    def given(self, job: Callable[[Task], Any]) -> Submit[Task]:
        return partial(self.submit, run_job, uuid4().hex, cloudpickle.dumps(job))

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Start one call in a worker. Only `answer` can read the future."""
        try:
            with _holding_back_ctrl_c():
                return self._pool().submit(function, *arguments)
        except loky.BrokenProcessPool as error:  # a worker died this instant
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return failed

    def answer(self, future: Future[Any]) -> Any:
        try:
            return future.result()
        except loky.BrokenProcessPool as error:
            self.close()
            raise Crashed from error

    def close(self) -> None:
        if self._own:
            self._own.shutdown(kill_workers=True)
            self._own = None

    def _pool(self) -> loky.ProcessPoolExecutor:
        self._own = self._own or loky.ProcessPoolExecutor(self.slots, **_settings())
        return self._own


class LastingProcess(Processes):
    """One process with so many `threads`. It stays however long it is idle, and so keeps what it has open."""

    def __init__(self, threads: int) -> None:
        super().__init__(1)
        self._threads = threads

    def _pool(self) -> loky.ProcessPoolExecutor:
        own = {"timeout": None, "env": _settings()["env"] | {"NUMBA_NUM_THREADS": str(self._threads)}}
        self._own = self._own or loky.ProcessPoolExecutor(1, **_settings() | own)
        return self._own


class StandingProcesses(Processes):
    """Worker processes that stay for the next caller, who is spared their start."""

    _latest: ClassVar[loky.ProcessPoolExecutor]

    def answer(self, future: Future[Any]) -> Any:
        try:
            return super().answer(future)
        except KeyboardInterrupt:  # or the program's exit would wait for every task in flight
            self._latest.shutdown(kill_workers=True)
            raise

    def _pool(self) -> loky.ProcessPoolExecutor:
        pool = StandingProcesses._latest = loky.get_reusable_executor(self.slots, **_settings())
        self._dismiss_at_exit()
        return pool

    @staticmethod
    @cache
    def _dismiss_at_exit() -> None:
        """A child of `multiprocessing` waits for its own children, so would last until they time out."""
        multiprocessing.util.Finalize(
            None, lambda: StandingProcesses._latest.shutdown(), exitpriority=_BEFORE_QUEUES_CLOSE
        )


def run_job(token: str, pickled_job: bytes, task: Any) -> Any:
    """Run a job on one task. It is unpickled once in a process, so what it works out serves later tasks."""
    if token not in _last_job:
        _last_job.clear()
        _last_job[token] = pickle.loads(pickled_job)
    return _last_job[token](task)


@contextmanager
def _holding_back_ctrl_c() -> Iterator[None]:
    """A worker started meanwhile inherits this. Until `_start`, it would die of Ctrl-C, with a traceback."""
    if os.name != "posix":
        yield
        return
    multiprocessing.resource_tracker.ensure_running()  # now, as its start lets the signal through again
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _Worker(LokyProcess):
    """Ends with its parent, so even a daemon may have one, as a worker of a `Pool` or of Dask must.

    `multiprocessing` refuses a daemon any child, so its flag is lowered for the moment of the start. loky has
    no hook for that but this class, which is why its version is capped.
    """

    def start(self) -> None:
        parent = multiprocessing.current_process()
        with _starting:
            was_daemon, parent.daemon, self.daemon = parent.daemon, False, False
            try:
                super().start()
            finally:
                parent.daemon = was_daemon


class _Context(LokyContext):
    Process = _Worker


@cache  # loky reuses its workers only for the very same context
def _settings() -> dict[str, Any]:
    return {
        "context": _Context(),
        "timeout": _IDLE_SECONDS,
        "initializer": _start,
        "initargs": (os.getpid(),),
        "env": _ONE_THREAD | _KEEP_FREED_MEMORY,
    }


def _start(parent: int) -> None:
    import cv2

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    cv2.setNumThreads(1)
    with open(os.devnull, "wb") as nowhere:  # decoders written in C print what they find in a file
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    # Windows never gives an orphan a new parent's id. There, and only there, loky gives a handle to wait on.
    if (process := multiprocessing.parent_process()) and process.sentinel is not None:
        process.join()
    else:
        while os.getppid() == parent:
            time.sleep(0.5)
    os._exit(1)
