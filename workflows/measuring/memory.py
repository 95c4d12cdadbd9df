"""Peak memory of a piece of work, with that of the processes that it starts. It needs Linux."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import loky

_Result = TypeVar("_Result")


def with_peak_megabytes(work: Callable[..., _Result], *arguments: Any) -> tuple[_Result, float]:
    """Run `work` in a new interpreter, so that nothing done before counts. Workers count if still alive."""
    with loky.ProcessPoolExecutor(1) as pool:  # unlike the standard one, it does not import __main__ again
        return pool.submit(_measured, work, *arguments).result()


def peak_megabytes() -> float:
    """The sum of the resident peaks of this process and its living descendants: an upper bound."""
    return sum(map(_peak_kilobytes, _family(os.getpid()))) * 1024 / 1e6


def _measured(work: Callable[..., _Result], *arguments: Any) -> tuple[_Result, float]:
    return work(*arguments), peak_megabytes()


def _family(process: int) -> Iterator[int]:
    yield process
    for listing in Path(f"/proc/{process}/task").glob("*/children"):
        for child in listing.read_text().split():
            yield from _family(int(child))


def _peak_kilobytes(process: int) -> int:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) if found else 0
