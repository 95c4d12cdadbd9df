"""What indexing costs the one process that writes, which is the limit of any number of workers."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from domain_cbir import Collection
from workflows.inputs import perturbed
from workflows.measuring.loopback import cluster_on_loopback
from workflows.measuring.memory import with_peak_megabytes

Row = tuple[str, ...]


def writer_rows(data: Path, count: int = 5000) -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        first, rest = Path(folder, "first"), Path(folder, "rest")
        rest.mkdir()
        perturbed.save_ct(data, rest, count + perturbed.SLICES_A_SERIES)
        for path in sorted(rest.iterdir())[count:]:
            os.renames(path, first / path.name)
        yield _row(f"{count:,} CT slices into a new collection", first, rest, None, adding=False)
        with cluster_on_loopback(Path(folder), 2) as scheduler:
            yield _row("the same on Dask", first, rest, scheduler, adding=False)
            yield _row("the same on Dask, added to a collection", first, rest, scheduler, adding=True)


def writer_seconds(first: Path, rest: Path, scheduler: str | None, adding: bool) -> tuple[float, float]:
    """This process's CPU time for a slice of `rest`, in all its threads, and the same for plain SQLite.

    Indexing `first` warms the code and the workers up. If `adding`, the rest join it in its collection, and
    so must each be hashed and looked up before it is decoded.
    """
    with TemporaryDirectory() as work:
        Collection.at(Path(work, "first.db"), "medical").index(first, scheduler=scheduler)
        path, began = Path(work, "first.db" if adding else "new.db"), time.process_time()
        report = Collection.at(path, "medical").index(rest, scheduler=scheduler)
        seconds = time.process_time() - began
        if report.skipped or report.decoded != len(os.listdir(rest)):
            raise RuntimeError(f"Not every file was indexed: {report}")
        return seconds / report.decoded, _plain_seconds(path, Path(work, "plain.db"))


def _plain_seconds(collection: Path, path: Path) -> float:
    """The CPU time for a slice of putting a collection's vectors, and nothing else, into a bare table."""
    with closing(sqlite3.connect(collection)) as db:
        rows = db.execute("SELECT frame, feature, data FROM vectors").fetchall()
    began = time.process_time()
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("CREATE TABLE vectors (frame, feature, data, PRIMARY KEY (frame, feature))")
        with db:
            db.executemany("INSERT INTO vectors VALUES (?, ?, ?)", rows)
    return (time.process_time() - began) / len({frame for frame, _, _ in rows})


def _row(work: str, first: Path, rest: Path, scheduler: str | None, *, adding: bool) -> Row:
    (ours, theirs), _ = with_peak_megabytes(writer_seconds, first, rest, scheduler, adding)
    times = (f"{seconds * 1e3:.3f} ms a slice" for seconds in (ours, theirs))
    ratio = f"{ours / theirs:.1f}x its time; {round(1 / ours, -2):,.0f} slices a second"
    return f"the writer's CPU time: {work}", "`executemany` of the vectors alone", *times, ratio, "", ""
