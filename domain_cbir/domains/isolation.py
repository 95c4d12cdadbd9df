"""Runs a decoder that may crash, hang or print in a process that can be lost.

Only the decoder runs there, so a query of files that need none starts no process.
"""

import faulthandler
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from queue import LifoQueue
from threading import Lock
from typing import TYPE_CHECKING, TypeVar

from domain_cbir.domains.quiet import Undecoded, quiet_decoders

if TYPE_CHECKING:
    from domain_cbir.workers.processes import Processes

CRASHED = "its decoder crashed, hung or ran out of memory; export it again, uncompressed"
SECONDS, SECONDS_A_MEGAPIXEL = 10.0, 5.0  # the slowest decoders take about one
_MOST_PROCESSES = 4
_Decoded = TypeVar("_Decoded")

_in_place = ContextVar("in_place", default=False)
_making_processes = Lock()


@contextmanager
def decoding_in_this_process() -> Iterator[None]:
    """For a worker's task, whose death its pool puts down to the right file."""
    before = _in_place.set(True)
    try:
        yield
    finally:
        _in_place.reset(before)


def isolated(decode: Callable[[], _Decoded], pixels: int) -> _Decoded:
    """What `decode` returns for a picture of so many pixels. Both must be fit to pickle."""
    seconds = SECONDS + SECONDS_A_MEGAPIXEL * pixels / 1e6
    if _in_place.get():
        return _within(seconds, decode)
    from domain_cbir.workers import Crashed

    with _making_processes:
        idle = _idle_processes(os.getpid())
    process = idle.get()
    try:
        for _ in range(2):  # the process may have died of something else, or been suspended past its time
            with suppress(Crashed):
                return _decoded_by(process, seconds, decode)
        raise Undecoded(CRASHED)
    except KeyboardInterrupt:  # or the program's exit would wait for the decoder
        process.close()
        raise
    finally:
        idle.put(process)


def _decoded_by(process: "Processes", seconds: float, decode: Callable[[], _Decoded]) -> _Decoded:
    try:
        future = process.submit(_within, seconds, decode)
    except (OSError, RuntimeError):  # no process can start, as while Python exits; the file is not to blame
        process.close()
        return decode()
    return process.answer(future)


@cache
def _idle_processes(owner: int) -> "LifoQueue[Processes]":
    """Each has one file at a time, and starts at its first. A forked program gets its own."""
    from multiprocessing.util import Finalize

    from domain_cbir.workers.processes import Processes

    idle: LifoQueue[Processes] = LifoQueue()
    for _ in range(_MOST_PROCESSES):
        process = Processes(1)
        # Not `atexit`: a program that is itself a pool's worker waits for its children before that runs.
        Finalize(None, process.close, exitpriority=100)
        idle.put(process)
    return idle


def _within(seconds: float, decode: Callable[[], _Decoded]) -> _Decoded:
    """Ends the process when time is up. No Python thread could, while a decoder holds the interpreter."""
    faulthandler.dump_traceback_later(seconds, exit=True, file=2)
    try:
        with quiet_decoders():
            return decode()
    finally:
        faulthandler.cancel_dump_traceback_later()
