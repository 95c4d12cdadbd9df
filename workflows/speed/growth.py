"""What whole commands cost on a large collection, and how that grows with its size. It needs Linux."""

import resource
import shutil
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from domain_cbir import Collection
from workflows.inputs import archive
from workflows.measuring.memory import with_peak_megabytes
from workflows.measuring.timing import seconds_of

_IMPORTS = "import numpy, cv2, pydicom, numba"
_ROUNDS = 5
_SHORT_SERIES = 10  # slices; decoding long ones would hide the cost that grows

Row = tuple[str, ...]
_Cost = tuple[float, float]  # seconds, and peak megabytes


def process_rows(collection: Collection, volumes: list[archive.Volume], work: Path) -> list[Row]:
    """The query is a new series, as a 512x512 file for each slice, or else one of those files."""
    query = archive.write_series(
        _full_size(archive.perturbed(volumes, 10**6)), 10**6, work / "query", one_file=False
    )
    ours, frames = (sys.executable, "-m", "domain_cbir"), collection.info().frames
    commands = {
        f"a whole `query` process, {name} against {frames:,}": (*ours, "query", collection.path, path)
        for name, path in (("one slice", query / "50.dcm"), (f"{archive.SLICES} slices", query))
    } | {"`--help`": (*ours, "--help")}
    every = *commands.values(), (sys.executable, "-c", _IMPORTS)
    rounds = [[_process_cost(command) for command in every] for _ in range(1 + _ROUNDS)]
    *costs, peer = np.median(rounds[1:], axis=0).tolist()
    return [_row(name, f"`{_IMPORTS}`", cost, peer) for name, cost in zip(commands, costs, strict=True)]


def adding_row(large: Collection, small: Collection, volumes: list[archive.Volume], count: int = 100) -> Row:
    costs = [with_peak_megabytes(_add_and_query, one.path, volumes, count) for one in (large, small)]
    work = f"add {count} series of {_SHORT_SERIES} slices to that collection, then query"
    return _row(work, "the same on a tenth of it", *costs)


def scaling_row(volumes: list[archive.Volume], series: int = 20) -> Row:
    """The medians of three rounds, taken in turns, as a shared machine's speed drifts within a minute."""
    with TemporaryDirectory() as large, TemporaryDirectory() as small:
        for folder, count in (large, 10 * series), (small, series):
            for number in range(count):
                archive.write_series(archive.perturbed(volumes, number), number, Path(folder), one_file=False)
        rounds = [[with_peak_megabytes(_index, Path(one)) for one in (large, small)] for _ in range(3)]
    files = series * archive.SLICES
    return _row(f"index {10 * files:,} files", f"{files:,} files", *np.median(rounds, axis=0).tolist())


def long_series_row(volumes: list[archive.Volume], slices: int = 2000) -> Row:
    with TemporaryDirectory() as work:
        archive.write_series(_full_size(archive.perturbed(volumes, 0, slices)), 0, Path(work), one_file=False)
        seconds, peak = with_peak_megabytes(_index, Path(work))
    return (
        f"index one series of {slices:,} files of 512x512",
        "",
        f"{seconds:.2f} s",
        "",
        "",
        f"{peak:.0f}",
        "",
    )


def _full_size(volume: archive.Volume) -> archive.Volume:
    slices = [cv2.resize(one, (512, 512)).astype(np.int16) for one in volume.values]
    return archive.Volume(volume.modality, np.stack(slices))


def _row(work: str, peer: str, ours: _Cost, theirs: _Cost) -> Row:
    times, peaks = (f"{one[0]:.2f} s" for one in (ours, theirs)), (f"{one[1]:.0f}" for one in (ours, theirs))
    return work, peer, *times, f"{ours[0] / theirs[0]:.2f}x its time", *peaks


def _process_cost(command: tuple[str | Path, ...]) -> _Cost:
    """Started from a small new process, because a child's peak begins at its parent's size."""
    return with_peak_megabytes(_run, command)[0]


def _run(command: tuple[str | Path, ...]) -> _Cost:
    seconds = seconds_of(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL))
    return seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6


def _index(folder: Path) -> float:
    with TemporaryDirectory() as work:
        warming = sorted(folder.rglob("*.dcm"))[:20]  # starts the workers
        Collection.at(Path(work, "warm.db"), "medical").index(warming)
        return seconds_of(partial(Collection.at(Path(work, "new.db"), "medical").index, folder))


def _add_and_query(path: Path, volumes: list[archive.Volume], count: int) -> float:
    """The median of some rounds, after one that starts the workers. What they add stays in the collection."""
    seconds = []
    for _ in range(4):
        first = 2 * 10**6 + Collection.open(path).info().items
        folder = path.with_name(f"added-{first}")
        for number in range(first, first + count):
            archive.write_series(
                archive.perturbed(volumes, number, _SHORT_SERIES), number, folder, one_file=False
            )
        long = archive.write_series(archive.perturbed(volumes, 10**6), 10**6, path.with_name("asked"))
        seconds.append(seconds_of(partial(_add_then_query, Collection.open(path), folder, long)))
        shutil.rmtree(folder)
    return statistics.median(seconds[1:])


def _add_then_query(collection: Collection, folder: Path, query: Path) -> None:
    collection.index(folder)
    collection.search(query)
