"""Indexing speed beside plain peers. It needs Linux.

Ours is a whole `Collection.index` into a new collection. Each side has a process of its own, held to one
core, which ours shares with its one worker. Both are warm, and the best of a few rounds counts.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from workflows.inputs import perturbed
from workflows.measuring.memory import with_peak_megabytes
from workflows.peers import sides

HEADERS = ("work", "peer", "ours", "theirs", "ratio", "our peak MB", "their peak MB")
ROUNDS = 3
Row = tuple[str, ...]


def published_ct_row(data: Path, count: int = 500) -> Row:
    race = _race(partial(perturbed.save_ct, data), count, "medical", "method5", "ct_features.extract")
    work = f"index {count:,} CT slices of 512x512, `method5`"
    return work, "pydicom, PyWavelets, mahotas", *_cells(*race, _as_fast)


def default_ct_row(data: Path, count: int = 1000) -> Row:
    race = _race(partial(perturbed.save_ct, data), count, "medical", "default", "decoding.decode_dicom")
    return f"index {count:,} CT slices of 512x512", "pydicom, decoding alone", *_cells(*race, _its_time)


def cotton_row(data: Path, count: int = 100) -> Row:
    race = _race(partial(perturbed.save_cotton, data), count, "cotton", "default", "decoding.decode_photo")
    return f"index {count:,} cotton JPEGs of 1400x1400", "Pillow, decoding alone", *_cells(*race, _its_time)


def photo_row(data: Path, count: int = 200) -> Row:
    race = _race(partial(perturbed.save_photos, data), count, "photo", "method3", "photo_features.extract")
    work = f"index {count:,} photos of 384x256, `method3`"
    return work, "scikit-image, OpenCV", *_cells(*race, _as_fast)


ROWS = published_ct_row, default_ct_row, cotton_row, photo_row
_Cost = tuple[float, float]  # seconds a file, and peak megabytes


def _race(
    save: Callable[[Path, int], None], count: int, domain: str, features: str, peer: str
) -> tuple[_Cost, _Cost]:
    with TemporaryDirectory() as folder:
        save(Path(folder), count)
        files = sorted(Path(folder).iterdir())
        rivals = partial(sides.index, domain, features), partial(sides.call_on_each, peer)
        ours, theirs = (with_peak_megabytes(sides.seconds_a_file, one, files, ROUNDS) for one in rivals)
    return ours, theirs


def _cells(ours: _Cost, theirs: _Cost, ratio: Callable[[float, float], str]) -> Row:
    times = (f"{seconds * 1e3:.1f} ms a file" for seconds, _ in (ours, theirs))
    return *times, ratio(ours[0], theirs[0]), f"{ours[1]:.0f}", f"{theirs[1]:.0f}"


def _as_fast(ours: float, theirs: float) -> str:
    return f"{theirs / ours:.1f}x as fast"


def _its_time(ours: float, theirs: float) -> str:
    return f"{ours / theirs:.1f}x its time"
