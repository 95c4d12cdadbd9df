"""Reads files in worker processes, so that all cores work and a crashing decoder costs one file."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import cv2
import loky

from domain_cbir.errors import CbirError
from domain_cbir.indexing.fetching import fetched
from domain_cbir.indexing.reading import Outcome, Reader
from domain_cbir.sources import Source

CRASHED = "its decoder crashed or ran out of memory; export it again, uncompressed"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_AHEAD_PER_WORKER = 4
_IDLE_SECONDS = 120  # workers wait while a model runs here
_Read = TypeVar("_Read")


def read_all(reader: Reader, sources: Iterable[Source], workers: int | None = None) -> Iterator[Outcome]:
    """Each source with its `Reader.read`, in order. Only a few are in flight, so memory stays flat."""
    count, sources = workers or loky.cpu_count(), fetched(sources)  # here, so that only one process connects
    if isinstance(reader, Reader) and reader.models:  # they run here, so that no worker loads a copy
        return reader.completed(_in_order(reader.draft, sources, count))
    return _in_order(reader.read, sources, count)


def _in_order(
    read: Callable[[Source], _Read], sources: Iterable[Source], count: int
) -> Iterator[tuple[Source, _Read | str]]:
    running: deque[tuple[Source, Future[_Read]]] = deque()

    def oldest() -> tuple[Source, _Read | str]:
        source, future = running.popleft()
        if _crashed(future):  # any file in flight may be to blame, so this one gets a turn alone
            for _, other in running:
                other.exception()
            future = _submit(read, source, count)
        return source, CRASHED if _crashed(future) else future.result()

    for source in sources:
        running.append((source, _submit(read, source, count)))
        if len(running) >= _AHEAD_PER_WORKER * count:
            yield oldest()
    while running:
        yield oldest()


def in_workers(
    job: Callable[..., None], arguments: tuple[Any, ...], count: int, tick: Callable[[], None]
) -> None:
    """Run the same job in `count` processes, and `tick` here until all have ended."""
    pool = loky.ProcessPoolExecutor(count, initializer=_start, initargs=(os.getpid(),), env=_ONE_THREAD)
    try:
        futures = [pool.submit(job, *arguments) for _ in range(count)]
        while wait(futures, timeout=0.5).not_done:
            tick()
        if any(map(_crashed, futures)):
            raise CbirError("A worker died, perhaps for lack of memory. Carry on with fewer --workers.")
        for future in futures:
            future.result()
    finally:
        pool.shutdown(kill_workers=True)


def _crashed(future: Future[Any]) -> bool:
    return isinstance(future.exception(), loky.BrokenProcessPool)


def _submit(read: Callable[[Source], Any], source: Source, workers: int) -> Future[Any]:
    pool = loky.get_reusable_executor(
        workers, timeout=_IDLE_SECONDS, initializer=_start, initargs=(os.getpid(),), env=_ONE_THREAD
    )
    try:
        return pool.submit(read, source)
    except loky.BrokenProcessPool as error:  # a worker died this instant
        failed: Future[Any] = Future()
        failed.set_exception(error)
        return failed


def _start(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    cv2.setNumThreads(1)
    with open(os.devnull, "wb") as nowhere:  # decoders written in C print what they find in a file
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
