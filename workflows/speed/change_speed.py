"""What the first query costs after something has left a large collection."""

import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from domain_cbir import Collection
from workflows.inputs import archive
from workflows.measuring.timing import seconds_of
from workflows.speed.growth import Row

_FIRST_NUMBER = 3 * 10**6  # of the series that are added, and so of none that the archive has
_EDITS, _ORDINARY = 3, 3


def first_query_rows(collection: Collection, volumes: list[archive.Volume]) -> list[Row]:
    """Two series are added, overwritten in turn, and then forgotten. The collection ends as it began.

    A whole process is timed after some of the changes, and a search in this process after the others.
    """
    with TemporaryDirectory() as work:
        folder, numbers = Path(work), count(_FIRST_NUMBER)
        path = archive.write_series(archive.perturbed(volumes, 10**6), 10**6, folder / "query")
        (reading,) = collection.read(path)
        command = sys.executable, "-m", "domain_cbir", "query", collection.path, path
        queries: dict[str, Callable[[], object]] = {
            "`query` process": partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL),
            "warm search": partial(collection.search, reading),
        }

        def overwrite(series: int) -> Path:
            file = archive.write_series(archive.perturbed(volumes, next(numbers)), series, folder / "added")
            report = collection.index(file, readmit=True, workers=1)
            if report.added + report.updated != 1:
                raise RuntimeError(f"{file} changed no item.")
            return file

        rows = list[Row]()
        for series, (name, query) in enumerate(queries.items(), _FIRST_NUMBER):
            item = collection.search(overwrite(series))[0].query.id or 0
            changes = (
                ("an overwritten file", partial(overwrite, series), _EDITS),
                ("`forget`", partial(collection.forget, items=[item]), 1),
            )
            for change_name, change, rounds in changes:
                times = zip(*(_around(change, query) for _ in range(rounds)), strict=True)
                changing, first, ordinary = map(statistics.median, times)
                done = f"the first {name} after {change_name}, which took {changing:.1f} s"
                ratio = f"{first / ordinary:.2f}x its time"
                rows.append((done, "the next ones", f"{first:.2f} s", f"{ordinary:.2f} s", ratio, "", ""))
        return rows


def _around(change: Callable[[], object], query: Callable[[], object]) -> tuple[float, float, float]:
    """The seconds of the change, of the first query, and of the median of the next few."""
    changing, first = seconds_of(change), seconds_of(query)
    return changing, first, statistics.median(seconds_of(query) for _ in range(_ORDINARY))
