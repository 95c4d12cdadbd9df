"""The compiled, threaded loops of a search. Each has a NumPy twin in the tests.

A scan adds to `out`, (rows, queries), the distance of each listed row of `matrix` from each query. Every
row is summed in the same order by one thread, so equal rows tie exactly, however many threads run.
"""

import numpy as np
from numba import prange

from domain_cbir.compiled import kernel

MANHATTAN, EUCLIDEAN, ROOT, CHI_SQUARE, RELATIVE = range(5)
_ZERO, _TINY = np.float32(0), np.float32(1e-20)
_BATCH = 64


@kernel(parallel=True)
def scan_vectors(
    out: np.ndarray,
    matrix: np.ndarray,
    rows: np.ndarray,
    queries: np.ndarray,
    distance: int,
    weights: np.ndarray,
    low: np.ndarray,
    span: np.ndarray,
) -> None:
    """Float32 vectors, with a weight for each dimension. Only `RELATIVE` reads `low` and `span`."""
    # A batch of rows stays in the cache while every query passes, and the distance is chosen once for it.
    for batch in prange(-(-rows.size // _BATCH)):
        first, last = batch * _BATCH, min(batch * _BATCH + _BATCH, rows.size)
        for number in range(queries.shape[0]):
            query = queries[number]
            if distance == MANHATTAN:
                for place in range(first, last):
                    out[place, number] += _manhattan(matrix[rows[place]], query, weights)
            elif distance == EUCLIDEAN:
                for place in range(first, last):
                    out[place, number] += _euclidean(matrix[rows[place]], query, weights)
            elif distance == ROOT:
                for place in range(first, last):
                    out[place, number] += _root(matrix[rows[place]], query, weights)
            elif distance == CHI_SQUARE:
                for place in range(first, last):
                    out[place, number] += _chi_square(matrix[rows[place]], query, weights)
            else:
                for place in range(first, last):
                    out[place, number] += _relative(matrix[rows[place]], query, weights, low, span)


@kernel(inline=True)
def _manhattan(row: np.ndarray, query: np.ndarray, weights: np.ndarray) -> np.float32:
    total = _ZERO
    for d in range(query.size):
        total += weights[d] * abs(row[d] - query[d])
    return total


@kernel(inline=True)
def _euclidean(row: np.ndarray, query: np.ndarray, weights: np.ndarray) -> np.float32:
    total = _ZERO
    for d in range(query.size):
        total += weights[d] * (row[d] - query[d]) * (row[d] - query[d])
    return np.sqrt(total)


@kernel(inline=True)
def _root(row: np.ndarray, query: np.ndarray, weights: np.ndarray) -> np.float32:
    total = _ZERO
    for d in range(query.size):
        ours = np.copysign(np.sqrt(abs(row[d])), row[d])
        total += weights[d] * abs(ours - np.copysign(np.sqrt(abs(query[d])), query[d]))
    return total


@kernel(inline=True)
def _chi_square(row: np.ndarray, query: np.ndarray, weights: np.ndarray) -> np.float32:
    total = _ZERO
    for d in range(query.size):
        gap = row[d] - query[d]
        total += weights[d] * (gap * gap / max(abs(row[d]) + abs(query[d]), _TINY))
    return total


@kernel(inline=True)
def _relative(
    row: np.ndarray, query: np.ndarray, weights: np.ndarray, low: np.ndarray, span: np.ndarray
) -> np.float32:
    total = _ZERO
    for d in range(query.size):
        size = span[d] + max(row[d] - low[d], _ZERO) + max(query[d] - low[d], _ZERO)
        total += weights[d] * abs(row[d] - query[d]) / size
    return total


@kernel(parallel=True)
def scan_blocks(
    out: np.ndarray, matrix: np.ndarray, rows: np.ndarray, queries: np.ndarray, weights: np.ndarray
) -> None:
    """uint16 histograms, (frames, blocks, bins), by L1 with a weight for each block."""
    for place in prange(rows.size):
        row = matrix[rows[place]]
        for number in range(queries.shape[0]):
            total = 0.0
            for block in range(row.shape[0]):
                ours, theirs = row[block], queries[number, block]
                # Two blocks differ by at most twice FULL_BLOCK, so the sum stays in 16-bit lanes.
                gap = np.uint16(0)
                for d in range(ours.size):
                    gap = np.uint16(gap + np.uint16(max(ours[d], theirs[d]) - min(ours[d], theirs[d])))
                total += weights[block] * gap
            out[place, number] += total


@kernel(parallel=True)
def mean_of_best(distances: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each run of rows between `starts`: each query's smallest distance, averaged over the queries."""
    means = np.empty(starts.size - 1, np.float32)
    for item in prange(means.size):
        total = 0.0
        for query in range(distances.shape[1]):
            best = distances[starts[item], query]
            for row in range(starts[item] + 1, starts[item + 1]):
                best = min(best, distances[row, query])
            total += best
        means[item] = total / distances.shape[1]
    return means
