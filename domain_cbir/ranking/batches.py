"""Finds the nearest items to many items at once, with the hits and distances that a search of each gives.

Single frames are first compared all against all at one byte a value. That bounds each distance closely, so
only a few pairs for each query are left to compare in full.
"""

from collections.abc import Callable, Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from domain_cbir.compiled import kernel, llvm_address, llvm_call
from domain_cbir.ranking.measure import evenly_spaced
from domain_cbir.ranking.ranker import FAR, Ranker, Vectors, in_pieces, with_slack
from domain_cbir.threads import shared_out

Found = tuple[np.ndarray, np.ndarray]  # the numbers of items, nearest first, and their distances

_MOST_ITEMS = 200_000  # beyond, their bytes would fill much memory, and a search of each is as quick
_QUERIES_AT_ONCE, _BOUNDS_AT_ONCE = 64, 1 << 20
_BATCHES_A_ROUND = 16
_SAMPLE_FRAMES, _OUTLYING = 1024, 0.002
_LIKELY_FOR_A_HIT = 2
_TOP_CODE, _CHUNK, _TILE = 255, 128, 48


def nearest_to_each(
    ranker: Ranker, queries: np.ndarray, among: np.ndarray, barred: Callable[[int], np.ndarray], k: int
) -> Iterator[Found]:
    """Yield the `k` nearest of the rising item numbers `among`, for each of `queries`, which are among them.

    `barred` gives the items that a query may not find.
    """
    has_blocks = any(measure.distance == "blocks" for _, measure in ranker.weighted)
    if ranker.starts[-1] > len(ranker) or has_blocks or len(among) > _MOST_ITEMS:
        for query in queries.tolist():
            others = among[~np.isin(among, barred(query))]
            yield ranker.nearest(ranker.frames_of(query), k, among=others)
        return
    table, step = _CodedItems(ranker, among), min(_BOUNDS_AT_ONCE // len(among), _QUERIES_AT_ONCE)
    for first in range(0, len(queries), step * _BATCHES_A_ROUND):
        some = queries[first : first + step * _BATCHES_A_ROUND]
        yield from table.nearest(some, list(map(barred, some.tolist())), k, step)


class _CodedItems:
    """Items of one frame each, with the weighted values of all their L1 features on one grid of bytes."""

    def __init__(self, ranker: Ranker, items: np.ndarray) -> None:
        self._ranker, self._items = ranker, items
        self._places = np.full(len(ranker), -1)
        self._places[items] = np.arange(len(items))
        self._coded = [one for one in ranker.weighted if one[1].distance in ("manhattan", "root")]
        self._others = [one for one in ranker.weighted if one not in self._coded]
        sample = np.vstack([*self._values_of(items[evenly_spaced(len(items), _SAMPLE_FRAMES)])])
        low, high = np.quantile(sample, [_OUTLYING, 1 - _OUTLYING], axis=0)
        self._step = np.float32((high - low).max() / _TOP_CODE + 1e-20)
        codes, errors = [], []
        for values in self._values_of(items):
            # Clipping brings no two values further apart, so the bound holds.
            places = ((values - low) / self._step).clip(0, _TOP_CODE)
            codes.append(np.rint(places).astype(np.uint8))
            errors.append(np.abs(places - codes[-1]).sum(axis=1))
        self._codes, self._errors = np.concatenate(codes), np.concatenate(errors).astype(np.float32)

    def nearest(self, queries: np.ndarray, barred: list[np.ndarray], k: int, step: int) -> Iterator[Found]:
        """Search with `step` queries at a time, on all the cores."""

        def search(piece: slice) -> list[Found]:
            batches = (slice(at, min(at + step, piece.stop)) for at in range(piece.start, piece.stop, step))
            return [found for one in batches for found in self._nearest(queries[one], barred[one], k)]

        return chain.from_iterable(shared_out(search, len(queries), self._codes.size))

    def _values_of(self, items: np.ndarray) -> Iterator[np.ndarray]:
        def joined(frames: Vectors) -> np.ndarray:
            parts = [measure.straightened(frames[term.key]) * measure.scales for term, measure in self._coded]
            values = np.hstack(parts or [np.zeros((len(next(iter(frames.values()))), 1))])
            return np.pad(values, [(0, 0), (0, -values.shape[1] % _CHUNK)])

        return in_pieces(joined, self._ranker.vectors, items)

    def _nearest(self, queries: np.ndarray, barred: list[np.ndarray], k: int) -> list[Found]:
        frames = {key: matrix[queries] for key, matrix in self._ranker.vectors.items()}
        bounds = self._bounds(self._places[queries], frames)
        for row, items in zip(bounds, barred, strict=True):
            places = self._places[items]
            row[places[places >= 0]] = np.inf
        likely = min(_LIKELY_FOR_A_HIT * k, len(self._items)) - 1
        first = self._within(frames, bounds, np.partition(bounds, likely)[:, likely], k)
        reaches = np.array([distances[-1] if len(distances) == k else FAR for _, distances in first], float)
        return self._within(frames, bounds, with_slack(reaches), k)

    def _bounds(self, places: np.ndarray, frames: Vectors) -> np.ndarray:
        """As (queries, items). The features that have no codes are compared in full."""
        bounds = np.empty((len(places), len(self._items)), np.float32)
        scan_codes(bounds, self._codes, self._errors, places, self._step)
        if self._others:
            rest = np.zeros(bounds.shape[::-1], np.float32)
            for term, measure in self._others:
                measure.add_to(rest, self._ranker.vectors[term.key], self._items, frames[term.key])
            bounds += rest.T
        return bounds

    def _within(self, frames: Vectors, bounds: np.ndarray, limits: np.ndarray, k: int) -> list[Found]:
        """For each query, the `k` nearest of the items whose bounds are within its limit."""
        close = np.flatnonzero(bounds <= limits.clip(max=FAR).astype(np.float32)[:, None])
        owners, places = np.divmod(close, len(self._items))
        starts, items = np.searchsorted(owners, np.arange(len(bounds) + 1)), self._items[places]
        distances = np.zeros(len(items), np.float32)
        for term, measure in self._ranker.weighted:
            measure.add_to_lists(distances, self._ranker.vectors[term.key], items, starts, frames[term.key])
        best = (
            first + distances[first:last].argsort(stable=True)[:k]
            for first, last in pairwise(starts.tolist())
        )
        return [(items[one], distances[one]) for one in best]


@kernel()
def scan_codes(
    out: np.ndarray, codes: np.ndarray, errors: np.ndarray, queries: np.ndarray, step: np.float32
) -> None:
    """Write to `out`, (queries, rows), the L1 distances of uint8 codes, less the `errors` of both rows.

    `queries` are rows of `codes` too, whose width is a multiple of `_CHUNK`. One code is worth `step`.
    """
    chunks = codes.shape[1] // _CHUNK
    # A tile of rows stays in the cache while every query passes.
    for first in range(0, len(codes), _TILE):
        slacks = errors[first : first + _TILE]
        for number, query in enumerate(queries):
            sums = out[number, first : first + _TILE]
            for place in range(sums.size):
                total = 0
                for chunk in range(chunks):
                    total += _gap_of_chunks(codes, (first + place) * chunks + chunk, query * chunks + chunk)
                sums[place] = total
            for place in range(sums.size):
                sums[place] = step * (sums[place] - slacks[place] - errors[query])


@intrinsic
def _gap_of_chunks(typing: Any, codes: Any, one: Any, other: Any) -> Any:
    """The L1 distance of two chunks of `codes`. Numba's own loop takes 8 bytes at a time, and this 32."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        bytes_, longs = (ir.VectorType(ir.IntType(bits), _CHUNK) for bits in (8, 32))
        places = (llvm_address(context, builder, signature.args[0], given[0], at, bytes_) for at in given[1:])
        apart = builder.sub(*(builder.zext(builder.load(place, align=1), longs) for place in places))
        gaps = llvm_call(builder, f"abs.v{_CHUNK}i32", longs, apart, ir.IntType(1)(0))
        return llvm_call(builder, f"vector.reduce.add.v{_CHUNK}i32", ir.IntType(32), gaps)

    return types.int32(codes, types.intp, types.intp), generate
