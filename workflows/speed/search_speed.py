"""Searches beside FAISS's flat index. Each side runs warm in a process of its own, on all the cores."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from domain_cbir import Collection, Measure, Picture, Profile, Ranker, Reading
from workflows.inputs import archive, perturbed
from workflows.measuring.memory import with_peak_megabytes
from workflows.measuring.timing import seconds_of
from workflows.peers.flat_search import FlatOnAllCores

K, QUERIES = 10, 20
_BLOCKS = Profile.parse("lab_blocks")
_ACROSS = 22
_MOST_EXTRACTED = 980
_HITS_OF_A_SLICE = 1000
_MOST_SERIES, _SLICES_EXTRACTED = 1000, 20
_ROUNDS = 3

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


def weighted_row(volumes: list[archive.Volume], work: Path, count: int) -> Row:
    """The vectors are `method5` of perturbed real slices, and each value has a random weight."""
    path, real = work / "weighted.npy", _method5_of_series(volumes, work, min(count // 100, _MOST_SERIES))
    queries, random = real[:QUERIES, _SLICES_EXTRACTED // 2], np.random.default_rng(0)
    np.save(path, _between_neighbours(real[QUERIES:], count, random))
    weights = "/".join(f"{one:.3f}" for one in 0.01 + random.random((real.shape[2],)))
    profile = Profile.parse(f"btc_wavelet_zernike:parts={weights}")
    ours, theirs = (with_peak_megabytes(side, profile, path, queries) for side in (_our_scan, _faiss_scan))
    path.unlink()
    return _row(f"weighted query, {count:,} vectors of 68 values", "FAISS flat L2", ours, theirs)


def slice_rows(collection: Collection, volumes: list[archive.Volume], work: Path, queries: int) -> list[Row]:
    """FAISS gets vectors and gives numbers, as our `Ranker` does. A whole `search` also loads its hits."""
    numbers = range(10**6, 10**6 + queries)
    files = [archive.write_series(archive.perturbed(volumes, n, 1), n, work / "one-slice") for n in numbers]
    asked = Collection.at(work / "one-slice.db", "medical")
    asked.index(files)
    ids, ranker = asked.ranker()
    vectors = [
        ranker.frames_of(ids.index(item.id or 0)) for item in sorted(asked.items(), key=lambda one: one.paths)
    ]
    readings = [collection.read(file)[0] for file in files]
    theirs = with_peak_megabytes(_faiss_slice, collection.path, vectors)
    rows = []
    for name, side, given in (
        ("`Ranker.nearest`", _our_slice, vectors),
        ("a whole `search`", _our_search, readings),
    ):
        ours = with_peak_megabytes(side, collection.path, given)
        pairs = zip(ours[0][1], theirs[0][1], strict=True)
        note = f"recall@{K} {np.mean([np.isin(whole, found).mean() for found, whole in pairs]):.3f}"
        work_done = f"one slice against {collection.info().frames:,}, by {name}"
        rows.append(_row(work_done, "FAISS flat L1", ours, theirs, f"{note} over {queries} queries"))
    return rows


def export_row(data: Path, work: Path, photos: int) -> Row:
    """Ours is a whole `export` of the rankings, as CSV and NumPy files. FAISS only searches."""
    if not (path := work / f"photos-{photos}.db").exists():
        with TemporaryDirectory(dir=work) as folder:
            perturbed.save_photos(data, Path(folder), photos)
            Collection.at(path, "photo").index(folder)
    ours, theirs = (with_peak_megabytes(side, path) for side in (_our_rankings, _faiss_rankings))
    return _row(f"`export` of all rankings, {photos:,} photos", "FAISS flat L1, in one batch", ours, theirs)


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
    stored = np.load(path, mmap_mode="r")
    index = FlatOnAllCores("L1", len(stored), lambda rows: stored[rows])
    return _timed(lambda query: index.search(query[None], K)[1][0], queries)


def _method5_of_series(volumes: list[archive.Volume], work: Path, series: int) -> np.ndarray:
    """As (series, slices, values), with `QUERIES` series more."""
    if not (path := work / f"method5-{series}.npy").exists():
        with TemporaryDirectory(dir=work) as folder:
            for number in range(series + QUERIES):
                archive.write_series(
                    archive.perturbed(volumes, number, _SLICES_EXTRACTED), number, Path(folder, "files")
                )
            collection = Collection.at(Path(folder, "method5.db"), "medical")
            collection.index(Path(folder, "files"), features="method5")
            (rows,) = collection.ranker()[1].vectors.values()
            np.save(path, np.reshape(rows, (series + QUERIES, _SLICES_EXTRACTED, -1)))
    return np.load(path)


def _between_neighbours(series: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Points on the lines between neighbouring slices, as thinner slices would give, in no order."""
    owners, places = (
        random.integers(len(series), size=count),
        random.integers(series.shape[1] - 1, size=count),
    )
    along = random.random((count, 1), np.float32)
    return series[owners, places] * (1 - along) + series[owners, places + 1] * along


def _our_scan(profile: Profile, path: Path, queries: np.ndarray) -> tuple[float, list[list[int]]]:
    (key,) = profile.extractors
    ranker = Ranker(profile, {key: np.load(path)})
    return _timed(lambda query: ranker.nearest({key: query[None]}, K)[0], queries)


def _faiss_scan(profile: Profile, path: Path, queries: np.ndarray) -> tuple[float, list[list[int]]]:
    """FAISS has no weights, so it is handed vectors that are already multiplied by them."""
    (term,), stored = profile.terms, np.load(path, mmap_mode="r")
    scales = np.sqrt(Measure.fit(term, stored).with_parts(term.parts).weights)
    index = FlatOnAllCores("L2", len(stored), lambda rows: stored[rows] * scales)
    return _timed(lambda query: index.search(query[None], K)[1][0], queries * scales)


def _our_slice(path: Path, queries: Sequence[Mapping[str, np.ndarray]]) -> tuple[float, list[list[int]]]:
    ids, ranker = Collection.open(path).ranker()
    return _timed(lambda query: np.array([ids[at] for at in ranker.nearest(query, K)[0]]), queries)


def _our_search(path: Path, readings: Sequence[Reading]) -> tuple[float, list[list[int]]]:
    collection = Collection.open(path)
    return _timed(lambda one: np.array([hit.id for hit in collection.search(one, K)[0].hits]), readings)


def _faiss_slice(path: Path, queries: Sequence[Mapping[str, np.ndarray]]) -> tuple[float, list[list[int]]]:
    ids, ranker = Collection.open(path).ranker()
    index, owners = _flat_of(ranker), np.repeat(ids, np.diff(ranker.starts))

    def search(query: np.ndarray) -> np.ndarray:
        """The series of the nearest slices. There are enough of those for `K` whole series."""
        rows = index.search(query, min(K * archive.SLICES, len(owners)))[1][0]
        return np.array(list(dict.fromkeys(owners[rows].tolist()))[:K])

    return _timed(search, [_for_faiss(ranker, query) for query in queries])


def _our_rankings(path: Path) -> tuple[float, list[list[int]]]:
    collection, seconds = Collection.open(path), []
    for _ in range(1 + _ROUNDS):
        with TemporaryDirectory() as folder:
            seconds.append(seconds_of(partial(collection.export, folder, "rankings", k=K)))
            with np.load(Path(folder, "rankings.npz")) as table:
                hits = np.sort(table["id"].reshape(-1, K)).tolist()
    return statistics.median(seconds[1:]), hits


def _faiss_rankings(path: Path) -> tuple[float, list[list[int]]]:
    """With a batch of queries, FAISS uses all the cores by itself."""
    import faiss

    ids, ranker = Collection.open(path).ranker()
    stored = _for_faiss(ranker, {key: np.asarray(rows) for key, rows in ranker.vectors.items()})
    index = faiss.IndexFlat(stored.shape[1], faiss.METRIC_L1)
    index.add(stored)
    seconds, found = _timed(lambda batch: index.search(batch, K + 1)[1], [stored] * (1 + _ROUNDS))
    others = {
        item: [ids[row] for row in rows if ids[row] != item]
        for item, rows in zip(ids, np.array(found[0]).tolist(), strict=True)
    }
    return seconds, [sorted(others[item][:K]) for item in sorted(ids)]


def _our_series(
    path: Path, queries: Sequence[Mapping[str, np.ndarray]], exact: bool
) -> tuple[float, list[list[int]]]:
    ranker = Collection.open(path).ranker()[1]
    return _timed(lambda query: ranker.nearest(query, K, exact=exact)[0], queries)


def _faiss_series(path: Path, queries: Sequence[Mapping[str, np.ndarray]]) -> tuple[float, list[list[int]]]:
    ranker = Collection.open(path).ranker()[1]
    index, owners = _flat_of(ranker), np.repeat(np.arange(len(ranker)), np.diff(ranker.starts))

    def search(query: Mapping[str, np.ndarray]) -> np.ndarray:
        distances, rows = index.search(_for_faiss(ranker, query), min(_HITS_OF_A_SLICE, len(owners)))
        best = np.repeat(distances[:, -1:], len(ranker), axis=1)  # a series with no hit is at least this far
        np.minimum.at(best, (np.arange(len(rows))[:, None], owners[rows]), distances)
        return np.argsort(best.mean(axis=0), stable=True)[:K]

    return _timed(search, queries)


def _flat_of(ranker: Ranker) -> FlatOnAllCores:
    def rows_of(rows: slice) -> np.ndarray:
        return _for_faiss(ranker, {key: matrix[rows] for key, matrix in ranker.vectors.items()})

    return FlatOnAllCores("L1", int(ranker.starts[-1]), rows_of)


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
