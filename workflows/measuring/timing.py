"""Times rivals in one run."""

import statistics
import time
from collections.abc import Callable

_ROUNDS, _CALLS = 5, 6
_SETTLE_SECONDS = 0.25  # an idle thread pool spins for a while, and would slow the next rival


def median_seconds(*rivals: Callable[[], object]) -> list[float]:
    """Each rival's median over warm calls. They take turns, so that a busy moment hits all alike."""
    seconds: list[list[float]] = [[] for _ in rivals]
    for _ in range(_ROUNDS):
        for rival, times in zip(rivals, seconds, strict=True):
            time.sleep(_SETTLE_SECONDS)
            rival()
            times += [seconds_of(rival) for _ in range(_CALLS)]
    return [statistics.median(times) for times in seconds]


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
