"""The compiled, threaded loops of a search. Each has a NumPy twin in the tests.

A scan adds to `out`, (rows, queries), the distance of each listed row of `matrix` from each query. Every
row is summed in the same order by one thread, so equal rows tie exactly, however many threads run.
"""

import numpy as np
from numba import prange

from domain_cbir.compiled import kernel

MANHATTAN, EUCLIDEAN, ROOT, CHI_SQUARE, RELATIVE = range(5)
_ZERO, _TINY = np.float32(0), np.float32(1e-20)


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
    for place in prange(rows.size):
        row = matrix[rows[place]]
        for number in range(queries.shape[0]):
            query, total = queries[number], _ZERO
            if distance == MANHATTAN:
                for d in range(row.size):
                    total += weights[d] * abs(row[d] - query[d])
            elif distance == EUCLIDEAN:
                for d in range(row.size):
                    total += weights[d] * (row[d] - query[d]) * (row[d] - query[d])
                total = np.sqrt(total)
            elif distance == ROOT:
                for d in range(row.size):
                    ours = np.copysign(np.sqrt(abs(row[d])), row[d])
                    theirs = np.copysign(np.sqrt(abs(query[d])), query[d])
                    total += weights[d] * abs(ours - theirs)
            elif distance == CHI_SQUARE:
                for d in range(row.size):
                    gap = row[d] - query[d]
                    total += weights[d] * (gap * gap / max(abs(row[d]) + abs(query[d]), _TINY))
            else:
                for d in range(row.size):
                    size = span[d] + max(row[d] - low[d], _ZERO) + max(query[d] - low[d], _ZERO)
                    total += weights[d] * abs(row[d] - query[d]) / size
            out[place, number] += total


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
