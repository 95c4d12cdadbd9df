"""Uses all the cores without the thread pools of Numba and BLAS.

The threads of those pools spin while they wait for each other. Beside other busy programs, that makes a
search or a tuning many times slower than it would be on one thread.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

_LEAST_STEPS = 1 << 19  # of a piece of work: about a tenth of a millisecond, which repays waking a thread
_PIECES_A_THREAD = 4  # so that a thread that the system holds up leaves its share to the others

Done = TypeVar("Done")


def shared_out(work: Callable[[slice], Done], count: int, steps: int) -> list[Done]:
    """Do `work` on pieces of `range(count)` on all the cores, and return its results in order.

    `steps` is roughly how many values each of the `count` compares or adds. The work must release the
    interpreter's lock, as kernels do. The caller works too, and waits only for pieces that have begun.
    """
    threads = _thread_count()
    parts = min(count * steps // _LEAST_STEPS, count, threads * _PIECES_A_THREAD)
    if parts < 2 or threads < 2:
        return [work(slice(0, count))]
    waiting, done = deque(range(parts)), dict[int, Done]()

    def take_pieces() -> None:
        while True:
            try:
                part = waiting.popleft()
            except IndexError:
                return
            done[part] = work(slice(count * part // parts, count * (part + 1) // parts))

    helpers = []
    with suppress(RuntimeError):  # no thread can start, as while the program exits
        for _ in range(min(threads, parts) - 1):
            helpers.append(_threads_of(os.getpid()).submit(take_pieces))
    try:
        take_pieces()
    finally:
        waiting.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return [done[part] for part in range(parts)]


@cache
def _threads_of(process: int) -> ThreadPoolExecutor:
    """Each process has its own, since threads do not survive `fork`."""
    return ThreadPoolExecutor(_thread_count() - 1, "domain-cbir")


@cache
def _thread_count() -> int:
    """The cores that this process may use, unless `NUMBA_NUM_THREADS` says otherwise."""
    from numba import config

    return int(config.NUMBA_NUM_THREADS)


class _BlasLimit:
    """The limit is the whole process's, so the last thread to leave gives the former setting back."""

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        self._limiter: Any = None
        if hasattr(os, "register_at_fork"):  # the thread that holds the lock does not survive `fork`
            os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.Lock()))

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            self._limiter = self._limiter if self._holders else _blas().limit(limits=1)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limiter.restore_original_limits()


one_blas_thread = _BlasLimit()


@cache
def _blas() -> Any:
    import numpy  # noqa: F401 (only a library that is loaded can be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
