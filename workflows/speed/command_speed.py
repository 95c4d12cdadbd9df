"""Whole commands on Corel's photos: beside other busy programs, and with deep lists. It needs Linux."""

import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from domain_cbir import Collection
from workflows.measuring.timing import seconds_of

_ROUNDS, _BUSY_A_CORE = 3, 2
_QUERIES, _DEEP, _SHALLOW = 50, 1000, 10

Row = tuple[str, ...]


def command_rows(data: Path) -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        path, photos = Path(folder, "corel.db"), data / "corel1000"
        Collection.at(path, "photo").index(photos, labels=photos / "labels.csv")
        yield _busy_row("`evaluate`", partial(_seconds, "evaluate", path))
        yield _busy_row("`tune --method projection`", partial(_seconds_to_tune, path))
        queries = sorted(photos.rglob("*.jpg"))[:: 1000 // _QUERIES]
        for option in "--csv", "--json":
            query = partial(_seconds, "query", path, *queries, option, "-k")
            work = f"`query` of {len(queries)} photos, `-k {_DEEP} {option}`"
            yield _row(work, f"`-k {_SHALLOW}`", partial(query, _DEEP), partial(query, _SHALLOW))


def _busy_row(command: str, timed: Callable[[], float]) -> Row:
    count = _BUSY_A_CORE * len(os.sched_getaffinity(0))

    def beside_others() -> float:
        with _busy_processes(count):
            return timed()

    return _row(
        f"{command} on 1,000 photos, beside {count} busy processes", "an idle machine", beside_others, timed
    )


def _row(work: str, peer: str, *sides: Callable[[], float]) -> Row:
    """The sides take turns, after a run that is not timed."""
    sides[1]()
    ours, theirs = map(
        statistics.median, zip(*([side() for side in sides] for _ in range(_ROUNDS)), strict=True)
    )
    return work, peer, f"{ours:.2f} s", f"{theirs:.2f} s", f"{ours / theirs:.1f}x its time", "", ""


@contextmanager
def _busy_processes(count: int) -> Iterator[None]:
    with ExitStack() as running:
        for _ in range(count):
            process = running.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            running.callback(process.kill)
        yield


def _seconds(*arguments: object) -> float:
    command = [sys.executable, "-m", "domain_cbir", *map(str, arguments)]
    return seconds_of(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL))


def _seconds_to_tune(path: Path) -> float:
    with TemporaryDirectory() as folder:
        return _seconds("tune", shutil.copy(path, folder), "--method", "projection")
