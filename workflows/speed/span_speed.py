"""One search over ten collections, beside the same search in one collection that holds everything."""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from domain_cbir import Collection, Reading, Results, Span
from workflows.inputs import archive
from workflows.measuring.loopback import cluster_on_loopback
from workflows.measuring.timing import seconds_of

COLLECTIONS, WORKERS, QUERIES = 10, 2, 20
_PROCESSES = 5

Row = tuple[str, ...]
_Timed = tuple[float, list[list[tuple[str, float]]]]  # the median seconds; each hit's series and distance


def span_rows(series: int, volumes: list[archive.Volume], work: Path) -> Iterator[Row]:
    """The same series are indexed into one collection, and again into ten."""
    whole = archive.grown_to(series, work / f"span-{series}.db", volumes)
    paths = [_share(series, place, volumes, work) for place in range(COLLECTIONS)]
    size = f"{whole.info().frames:,} slices in {COLLECTIONS} collections"
    with (
        cluster_on_loopback(work, WORKERS) as address,
        Span(paths) as here,
        Span(paths, scheduler=address) as spread,
    ):
        for slices in (1, archive.SLICES):
            files = [
                archive.write_series(archive.perturbed(volumes, n, slices), n, work / f"span-asked-{slices}")
                for n in range(10**6, 10**6 + QUERIES + 1)
            ]
            one, *spans = (_timed(side.search, side.read(files)) for side in (whole, here, spread))
            for how, timed in zip(("", f", on {WORKERS} Dask workers"), spans, strict=True):
                yield _row(f"{slices}-slice `search`, {size}{how}", timed, one)
    others = [word for path in paths[1:] for word in ("--also", path)]
    sides = _command(paths[0], files[0], *others), _command(whole.path, files[0])
    yield _row(f"a whole `query` process, {size}", *sides)


def _share(series: int, place: int, volumes: list[archive.Volume], work: Path) -> Path:
    """Every tenth series. Its files stay, since a search reads them to tell patients in other collections."""
    folder = work / f"span-{series}"
    if not (path := folder / f"{place}.db").exists():
        for number in range(place, series, COLLECTIONS):
            archive.write_series(archive.perturbed(volumes, number), number, folder / str(place))
        Collection.at(path, "medical").index(folder / str(place))
    return path


def _timed(search: Callable[[Reading], Results], readings: Sequence[Reading]) -> _Timed:
    """The first query warms it up, and is not timed. Each of the others is asked only once."""
    found = Results()
    seconds = [seconds_of(partial(lambda one: found.extend(search(one)), reading)) for reading in readings]
    hits = [[(hit.meta["series_uid"], hit.distance) for hit in result.hits] for result in found[1:]]
    return statistics.median(seconds[1:]), hits


def _command(*arguments: str | Path) -> _Timed:
    line, printed = [sys.executable, "-m", "domain_cbir", "query", *arguments, "--json"], list[bytes]()
    seconds = [seconds_of(lambda: printed.append(subprocess.check_output(line))) for _ in range(_PROCESSES)]
    (result,) = json.loads(printed[-1])
    return statistics.median(seconds), [
        [(hit["meta"]["series_uid"], hit["distance"]) for hit in result["hits"]]
    ]


def _row(work: str, ours: _Timed, theirs: _Timed) -> Row:
    same = sum(map(list.__eq__, ours[1], theirs[1]))
    ratio = f"{ours[0] / theirs[0]:.1f}x the time; same hits and distances in {same} of {len(ours[1])}"
    times = (f"{seconds * 1e3:,.1f} ms" for seconds, _ in (ours, theirs))
    return work, "one collection of the same", *times, ratio, "", ""
