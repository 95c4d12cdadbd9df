"""The two sides of an indexing race. Each imports only what it needs, so that its memory is its own."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from workflows.measuring.timing import seconds_of


def index(domain: str, features: str, files: list[Path]) -> None:
    """`files` are one file, or all of a folder."""
    from domain_cbir import Collection

    with TemporaryDirectory() as work:
        collection = Collection.at(Path(work, "new.db"), domain)
        report = collection.index(files[0].parent if files[1:] else files, features=features, workers=1)
    if report.skipped or report.decoded != len(files):
        raise RuntimeError(f"Not every file was indexed: {report}")


def call_on_each(peer: str, files: list[Path]) -> None:
    """`peer` is `module.function` in this package."""
    module, name = peer.split(".")
    work = getattr(import_module(f"workflows.peers.{module}"), name)
    for file in files:
        work(file)


def seconds_a_file(side: Callable[[list[Path]], None], files: list[Path], rounds: int) -> float:
    """The best warm round. This process, and those that it starts, stay on one core from here on."""
    core = {min(os.sched_getaffinity(0))}
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), core)
    np.empty(30 << 20, np.uint8)  # as our workers do: glibc then reuses memory, which can halve a peer's time
    side(files[:1])
    return min(seconds_of(partial(side, files)) for _ in range(rounds)) / len(files)
