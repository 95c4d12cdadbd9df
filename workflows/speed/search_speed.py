"""Searches beside FAISS's flat index. Each side runs warm in a process of its own, on all the cores."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from domain_cbir import Collection, Measure, Picture, Profile, Ranker
from workflows.inputs import archive
from workflows.measuring.memory import with_peak_megabytes
from workflows.measuring.timing import seconds_of

K, QUERIES = 10, 20
_BLOCKS = Profile.parse("lab_blocks")
_ACROSS = 22
_MOST_EXTRACTED = 980
_HITS_OF_A_SLICE = 1000
_ROWS_AT_ONCE = 500

Row = tuple[str, ...]
_Side = tuple[tuple[float, list[list[int]]], float]  # the median seconds and each query's hits; the peak MB


def cotton_row(data: Path, work: Path, photos: int) -> Row:
    """Perturbed linter photos. Beyond 980 they come again with their blocks shifted, as if laid anew."""
    real = _perturbed_blocks(data, work, min(photos, _MOST_EXTRACTED) + QUERIES)
    queries, path = real[:QUERIES], work / "blocks.npy"
    stored = np.lib.format.open_memmap(path, "w+", real.dtype, (photos, real.shape[1]))
    for number in range(photos):
        again, first = divmod(number, len(real) - QUERIES)
        stored[number] = np.roll(real[QUERIES + first].reshape(_ACROSS, _ACROSS, -1), again, (0, 1)).ravel()
    del stored
    ours, theirs = (with_peak_megabytes(side, path, queries) for side in (_our_blocks, _faiss_blocks))
    path.unlink()
    return _row(f"cotton query, {photos:,} photos of 484 blocks x 128 bins", "FAISS flat L1", ours, theirs)


def weighted_row(count: int) -> Row:
    """Every vector is scanned, so the time does not depend on the values, which are synthetic."""
    ours, theirs = (with_peak_megabytes(side, count) for side in (_our_weighted, _faiss_weighted))
    return _row(f"weighted query, {count:,} vectors of 68 values", "FAISS flat L2", ours, theirs)


def series_row(collection: Collection, volumes: list[archive.Volume], work: Path, queries: int) -> Row:
    """Both sides get the query as vectors. Recall is against our exhaustive ranking."""
    asked = Collection.at(work / "asked.db", "medical")
    files = [
        archive.write_series(archive.perturbed(volumes, n), n, work / "asked")
        for n in range(10**6, 10**6 + queries)
    ]
    asked.index(files)
    ranker = asked.ranker()[1]
    vectors = [ranker.frames_of(item) for item in range(queries)]
    ours = with_peak_megabytes(_our_series, collection.path, vectors, False)
    exact = with_peak_megabytes(_our_series, collection.path, vectors, True)[0][1]
    theirs = with_peak_megabytes(_faiss_series, collection.path, vectors[:2])
    recall = np.mean([np.isin(found, whole).mean() for found, whole in zip(ours[0][1], exact, strict=True)])
    info = collection.info()
    work_done = f"{archive.SLICES}-slice query, {info.frames:,} slices in {info.items:,} series"
    note = f"recall@{K} {recall:.3f} over {queries} queries"
    return _row(work_done, "FAISS flat L1 of each slice, then the same mean", ours, theirs, note)


def _row(work: str, peer: str, ours: _Side, theirs: _Side, note: str = "") -> Row:
    ((our_seconds, our_hits), our_peak), ((their_seconds, their_hits), their_peak) = ours, theirs
    same = sum(map(list.__eq__, our_hits, their_hits))
    ratio = (
        f"{their_seconds / our_seconds:.1f}x as fast; {note or f'same top {K} in {same} of {len(our_hits)}'}"
    )
    times = (f"{seconds * 1e3:,.1f} ms" for seconds in (our_seconds, their_seconds))
    return work, peer, *times, ratio, f"{our_peak:.0f}", f"{their_peak:.0f}"


def _timed(
    search: Callable[..., np.ndarray], queries: Sequence[object] | np.ndarray
) -> tuple[float, list[list[int]]]:
    """The first query warms it up, and is not timed."""
    hits: list[list[int]] = []
    seconds = [seconds_of(partial(lambda one: hits.append(search(one).tolist()), query)) for query in queries]
    return statistics.median(seconds[1:]), hits


def _perturbed_blocks(data: Path, work: Path, count: int) -> np.ndarray:
    if not (path := work / f"perturbed-blocks-{count}.npy").exists():
        photos, random, rows = sorted((data / "cotton_linter/photos").iterdir()), np.random.default_rng(0), []
        for number in range(count):
            rgb = np.asarray(Image.open(photos[number % len(photos)]))
            (top, left), (rows_cut, columns_cut) = random.integers(1, 100, (2, 2))
            tinted = (
                rgb[top:-rows_cut, left:-columns_cut] * random.normal(1, 0.04) * random.normal(1, 0.01, 3)
            )
            rows.append(_BLOCKS.terms[0].extract(Picture(tinted.clip(0, 255).astype(np.uint8))))
        np.save(path, rows)
    return np.load(path)


def _our_blocks(path: Path, queries: np.ndarray) -> tuple[float, list[list[int]]]:
    (key,) = _BLOCKS.extractors
    ranker = Ranker(_BLOCKS, {key: np.load(path, mmap_mode="r")})
    return _timed(lambda query: ranker.nearest({key: query[None]}, K)[0], queries)


def _faiss_blocks(path: Path, queries: np.ndarray) -> tuple[float, list[list[int]]]:
    import faiss

    stored = np.load(path)
    index = faiss.IndexFlat(stored.shape[1], faiss.METRIC_L1)
    index.add(stored.astype(np.float32))
    return _timed(lambda query: index.search(query[None].astype(np.float32), K)[1][0], queries)


def _weighted(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    return (
        random.random((count, 68), np.float32),
        random.random((QUERIES, 68), np.float32),
        random.random(68, np.float32),
    )


def _our_weighted(count: int) -> tuple[float, list[list[int]]]:
    (stored, queries, weights), profile = _weighted(count), Profile.parse("method5")
    (key,) = profile.extractors
    ranker = Ranker(profile, {key: stored}, measures=[Measure("euclidean", weights, weights, weights)])
    return _timed(lambda query: ranker.nearest({key: query[None]}, K)[0], queries)


def _faiss_weighted(count: int) -> tuple[float, list[list[int]]]:
    """FAISS has no weights, so it is handed vectors that are already multiplied by them."""
    import faiss

    (stored, queries, weights), index = _weighted(count), faiss.IndexFlatL2(68)
    index.add(stored * np.sqrt(weights))
    return _timed(lambda query: index.search(query[None], K)[1][0], queries * np.sqrt(weights))


def _our_series(
    path: Path, queries: Sequence[Mapping[str, np.ndarray]], exact: bool
) -> tuple[float, list[list[int]]]:
    ranker = Collection.open(path).ranker()[1]
    return _timed(lambda query: ranker.nearest(query, K, exact=exact)[0], queries)


def _faiss_series(path: Path, queries: Sequence[Mapping[str, np.ndarray]]) -> tuple[float, list[list[int]]]:
    import faiss

    ranker = Collection.open(path).ranker()[1]
    owners = np.repeat(np.arange(len(ranker)), np.diff(ranker.starts))
    index = faiss.IndexFlat(_for_faiss(ranker, queries[0]).shape[1], faiss.METRIC_L1)
    for first in range(0, len(owners), _ROWS_AT_ONCE):
        index.add(
            _for_faiss(
                ranker, {key: rows[first : first + _ROWS_AT_ONCE] for key, rows in ranker.vectors.items()}
            )
        )

    def search(query: Mapping[str, np.ndarray]) -> np.ndarray:
        distances, rows = index.search(_for_faiss(ranker, query), min(_HITS_OF_A_SLICE, len(owners)))
        best = np.repeat(distances[:, -1:], len(ranker), axis=1)  # a series with no hit is at least this far
        np.minimum.at(best, (np.arange(len(rows))[:, None], owners[rows]), distances)
        return np.argsort(best.mean(axis=0), stable=True)[:K]

    return _timed(search, queries)


def _for_faiss(ranker: Ranker, frames: Mapping[str, np.ndarray]) -> np.ndarray:
    """Vectors whose plain L1 distance is the ranker's, less a factor."""
    return np.hstack(
        [
            (np.sqrt(frames[term.key]) if term.distance == "root" else frames[term.key])
            * measure.weights
            * term.weight
            for term, measure in zip(ranker.profile.terms, ranker.measures, strict=True)
        ]
    )
