"""How kernels are compiled, and how their work is shared among the cores."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from numba import config, njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

# Sums may be reordered, which lets them vectorise. Roots and divisions stay exact.
_FAST_MATH = {"reassoc", "nsz", "nnan", "ninf"}
_LEAST_STEPS = 1 << 21  # of a piece of work: some tenths of a millisecond, which repays waking a thread
_PIECES_A_THREAD = 4  # so that a thread that the system holds up leaves its share to the others

Done = TypeVar("Done")


class _KernelCache(FunctionCache):
    """Numba's cache on disk, with two of its methods replaced.

    It uses private names, so pyproject.toml caps Numba's version. With the public `cache=True`, a query of
    1,000 photos took 1.3 s of CPU time in place of 1.1 s (Numba 0.68), and a full disk made it fail.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports its whole compiler, and SciPy, which takes a fifth of a query's time."""
        rtsys.initialize(context)  # all that compiled code needs; compiling loads the rest itself
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, code: Any) -> None:
        """Numba's own raises on a full disk or quota, from within the kernel's first call."""
        with suppress(OSError):
            super().save_overload(signature, code)


def kernel(*, inline: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile on first use, and keep the machine code on disk for later processes, if there is a place."""
    compile_lazily = njit(
        nogil=True, fastmath=_FAST_MATH, error_model="numpy", inline="always" if inline else "never"
    )

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = compile_lazily(function)
        # A shared temporary folder is no such place: whoever could write there could plant code.
        with suppress(RuntimeError):  # neither the install folder nor the home folder can be written
            compiled._cache = _KernelCache(function)
        return compiled

    return decorate


def shared_out(work: Callable[[slice], Done], count: int, steps: int) -> list[Done]:
    """Do `work` on pieces of `range(count)` on all the cores, and return its results in order.

    `steps` is roughly how many values each of the `count` compares or adds. The work must release the
    interpreter's lock, as kernels do.

    This stands in for Numba's own threads. Those spin while they wait for each other, which makes a search
    many times slower on a busy machine. Here the caller works too, and waits only for pieces that have begun.
    """
    threads = config.NUMBA_NUM_THREADS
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
    return ThreadPoolExecutor(config.NUMBA_NUM_THREADS - 1, "domain-cbir")
