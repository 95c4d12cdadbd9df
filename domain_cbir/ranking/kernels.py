"""The compiled loops of a search. Each has a NumPy twin in the tests.

A scan adds to `out`, (rows, queries), the distance of each listed row of `matrix` from each query. Every
row is summed in the same order by one thread, so equal rows tie exactly, however many threads run.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from domain_cbir.compiled import kernel, llvm_call

MANHATTAN, EUCLIDEAN, ROOT, CHI_SQUARE, RELATIVE = range(5)
_ZERO, _TINY = np.float32(0), np.float32(1e-20)
_BATCH = 64
_CACHE_LINE = 64  # bytes


def scan_vectors(
    out: np.ndarray, matrix: np.ndarray, rows: np.ndarray, queries: np.ndarray, *measure: Any
) -> None:
    """As `scan_lists`, for one list. They share their machine code, so they round alike."""
    scan_lists(out, matrix, rows, np.array([0, len(rows)]), queries[None], *measure)


@kernel()
def scan_lists(
    out: np.ndarray,
    matrix: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    queries: np.ndarray,
    distance: int,
    weights: np.ndarray,
    low: np.ndarray,
    span: np.ndarray,
) -> None:
    """Scan float32 vectors, with a weight for each dimension. Only `RELATIVE` reads `low` and `span`.

    The list `rows[starts[i] : starts[i + 1]]` has the queries `queries[i]`.
    """
    for number in range(starts.size - 1):
        first, last = starts[number], starts[number + 1]
        _scan_list(out[first:last], matrix, rows[first:last], queries[number], distance, weights, low, span)


@kernel(inline=True)
def _scan_list(
    out: np.ndarray,
    matrix: np.ndarray,
    rows: np.ndarray,
    queries: np.ndarray,
    distance: int,
    weights: np.ndarray,
    low: np.ndarray,
    span: np.ndarray,
) -> None:
    roots = np.empty(queries.shape, np.float32)
    for number in range(queries.shape[0] if distance == ROOT else 0):
        for d in range(queries.shape[1]):
            roots[number, d] = _root(queries[number, d])
    # A batch of rows stays in the cache while every query passes, and the distance is chosen once for it.
    for batch in range(-(-rows.size // _BATCH)):
        first, last = batch * _BATCH, min(batch * _BATCH + _BATCH, rows.size)
        if rows[last - 1] - rows[first] != last - 1 - first:
            _fetch_ahead(matrix, rows[first:last])
        if distance == ROOT:
            _scan_roots(out[first:last], matrix, rows[first:last], roots, weights)
            continue
        for number in range(queries.shape[0]):
            query = queries[number]
            if distance == MANHATTAN:
                for place in range(first, last):
                    out[place, number] += _total(MANHATTAN, matrix[rows[place]], query, weights, low, span)
            elif distance == EUCLIDEAN:
                for place in range(first, last):
                    out[place, number] += np.sqrt(
                        _total(EUCLIDEAN, matrix[rows[place]], query, weights, low, span)
                    )
            elif distance == CHI_SQUARE:
                for place in range(first, last):
                    out[place, number] += _total(CHI_SQUARE, matrix[rows[place]], query, weights, low, span)
            else:
                for place in range(first, last):
                    out[place, number] += _total(RELATIVE, matrix[rows[place]], query, weights, low, span)


@kernel(inline=True)
def _fetch_ahead(matrix: np.ndarray, rows: np.ndarray) -> None:
    """Scattered rows are then on their way from memory all together, and not one after another."""
    for row in rows:
        first = np.intp(matrix.ctypes.data) + row * matrix.strides[0]
        for address in range(first - first % _CACHE_LINE, first + matrix.strides[0], _CACHE_LINE):
            _prefetch(address)


@intrinsic
def _prefetch(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        for_reading, into_second_level, as_data = map(ir.IntType(32), (0, 2, 1))
        pointer = builder.inttoptr(given[0], ir.IntType(8).as_pointer())
        llvm_call(builder, "prefetch.p0", ir.VoidType(), pointer, for_reading, into_second_level, as_data)

    return types.void(types.intp), generate


@kernel()
def _scan_roots(
    out: np.ndarray, matrix: np.ndarray, rows: np.ndarray, roots: np.ndarray, weights: np.ndarray
) -> None:
    """`roots` are those of the queries. A row's are taken once for all of them."""
    row = np.empty(matrix.shape[1], np.float32)
    for place in range(rows.size):
        for d in range(row.size):
            row[d] = _root(matrix[rows[place], d])
        for number in range(roots.shape[0]):
            out[place, number] += _total(MANHATTAN, row, roots[number], weights, weights, weights)


@kernel(inline=True)
def _root(value: np.float32) -> np.float32:
    return np.copysign(np.sqrt(abs(value)), value)


@kernel(inline=True)
def _total(
    distance: int, row: np.ndarray, query: np.ndarray, weights: np.ndarray, low: np.ndarray, span: np.ndarray
) -> np.float32:
    total = _ZERO
    for d in range(query.size):
        total += weights[d] * _gap(distance, row[d], query[d], low[d], span[d])
    return total


@kernel(inline=True)
def _gap(
    distance: int, ours: np.float32, theirs: np.float32, low: np.float32, span: np.float32
) -> np.float32:
    if distance == MANHATTAN:
        return abs(ours - theirs)
    if distance == EUCLIDEAN:
        return (ours - theirs) * (ours - theirs)
    if distance == ROOT:
        return abs(_root(ours) - _root(theirs))
    if distance == CHI_SQUARE:
        return (ours - theirs) * (ours - theirs) / max(abs(ours) + abs(theirs), _TINY)
    return abs(ours - theirs) / (span + max(ours - low, _ZERO) + max(theirs - low, _ZERO))


@kernel()
def value_gaps(
    matrix: np.ndarray, rows: np.ndarray, query: np.ndarray, distance: int, low: np.ndarray, span: np.ndarray
) -> np.ndarray:
    """Return the terms that `scan_vectors` weighs and adds, as (rows, values)."""
    gaps = np.empty((rows.size, query.size), np.float32)
    for place, row in enumerate(rows):
        for d in range(query.size):
            gaps[place, d] = _gap(distance, matrix[row, d], query[d], low[d], span[d])
    return gaps


@kernel()
def scan_blocks(
    out: np.ndarray, matrix: np.ndarray, rows: np.ndarray, queries: np.ndarray, weights: np.ndarray
) -> None:
    """Scan uint16 histograms, (frames, blocks, bins), by L1 with a weight for each block."""
    for place in range(rows.size):
        row = matrix[rows[place]]
        for number in range(queries.shape[0]):
            total = 0.0
            for block in range(row.shape[0]):
                total += weights[block] * _block_gap(row[block], queries[number, block])
            out[place, number] += total


@kernel()
def block_gaps(matrix: np.ndarray, rows: np.ndarray, query: np.ndarray) -> np.ndarray:
    """Return the terms that `scan_blocks` weighs and adds, as (rows, blocks)."""
    gaps = np.empty((rows.size, query.shape[0]), np.float32)
    for place in range(rows.size):
        for block in range(query.shape[0]):
            gaps[place, block] = _block_gap(matrix[rows[place], block], query[block])
    return gaps


@kernel()
def pool_blocks(matrix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sum uint16 histograms, (frames, blocks, bins), over their blocks with these weights."""
    pools = np.empty((matrix.shape[0], matrix.shape[2]), np.float32)
    for frame in range(matrix.shape[0]):
        total = np.zeros(matrix.shape[2])
        for block in range(matrix.shape[1]):
            for d in range(total.size):
                total[d] += weights[block] * matrix[frame, block, d]
        for d in range(total.size):
            pools[frame, d] = total[d]
    return pools


@kernel(inline=True)
def _block_gap(ours: np.ndarray, theirs: np.ndarray) -> np.uint16:
    # Two blocks differ by at most twice FULL_BLOCK, so the sum stays in 16-bit lanes.
    gap = np.uint16(0)
    for d in range(ours.size):
        gap = np.uint16(gap + np.uint16(max(ours[d], theirs[d]) - min(ours[d], theirs[d])))
    return gap


@kernel()
def mean_of_best(distances: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Average each query's smallest distance, for each run of rows between `starts`."""
    means = np.empty(starts.size - 1, np.float32)
    for item in range(means.size):
        total = 0.0
        for query in range(distances.shape[1]):
            best = distances[starts[item], query]
            for row in range(starts[item] + 1, starts[item + 1]):
                best = min(best, distances[row, query])
            total += best
        means[item] = total / distances.shape[1]
    return means
