"""Method 2's query time at each block size."""

import timeit
from collections.abc import Callable

import numpy as np

from domain_cbir import CbirError, Collection, Picture, Profile, Ranker
from workflows.common.tables import print_table

PUBLISHED_SECONDS = {8: 2.1, 24: 1.9, 48: 1.8, 64: 1.5, 128: 1.3, 256: 1.1}
MOST_BYTES = 512 << 20
_USUAL, _SIDE, _CALLS = 64, 1400, 7


def print_query_times(collection: Collection, photos: int) -> None:
    origin, views = next(collection.previews(collection.items()[0].origins, _SIDE))
    if isinstance(views, str):
        raise CbirError(f"{origin.path} {views}")
    picture = Picture(next(iter(views.values())))
    times = {size: _query_time(picture, size, photos) for size in PUBLISHED_SECONDS}
    print_table(
        ("block size", "photos scanned", "extract", f"scan of {photos:,}", "relative to 64", "published"),
        (
            (
                size,
                f"{held:,}" + (", scaled up" if held < photos else ""),
                f"{extract * 1e3:,.0f} ms",
                f"{scan * 1e3:,.0f} ms",
                f"{(extract + scan) / sum(times[_USUAL][1:]):.2f}",
                f"{PUBLISHED_SECONDS[size] / PUBLISHED_SECONDS[_USUAL]:.2f}",
            )
            for size, (held, extract, scan) in times.items()
        ),
    )


def _query_time(picture: Picture, size: int, photos: int) -> tuple[int, float, float]:
    """The photos that memory allows, and the seconds to extract the query and to scan all `photos`.

    A scan reads every value, whatever it is, so copies of the query stand in for the collection.
    """
    profile = Profile.parse("method2", block_size=size)
    term = profile.terms[0]
    vector = term.extract(picture)
    held = min(photos, MOST_BYTES // vector.nbytes)
    ranker = Ranker(profile, {term.key: np.tile(vector, (held, 1))})
    scan = _least_seconds(lambda: ranker.nearest({term.key: vector[None]}, 20))
    return held, _least_seconds(lambda: term.extract(picture)), scan * photos / held


def _least_seconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=1, repeat=_CALLS))
