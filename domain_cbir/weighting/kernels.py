"""Scores a whole population of weights in one pass. Nothing is sorted: ranks are counted, in vector lanes."""

import numpy as np
from numba import prange

from domain_cbir.compiled import kernel

FINDS_IN_TOP, AVERAGE_PRECISION, MEAN_OF_CURVE = range(3)
PARTS_AT_ONCE = 4
_ZERO, _ONE, _HALF = np.float32(0), np.float32(1), np.float32(0.5)


@kernel(parallel=True)
def score_population(
    weights: np.ndarray, parts: np.ndarray, relevant: np.ndarray, candidates: np.ndarray, score: int, k: int
) -> np.ndarray:
    """The `score` of each query under each row of `weights`, as (queries, population).

    `parts` is (queries, parts, candidates), float32 and not negative, with a multiple of `PARTS_AT_ONCE`
    parts or just one. Query q has `candidates[q]` of them, of which the first `relevant[q]` are relevant.
    """
    scores = np.empty((parts.shape[0], weights.shape[0]))
    for query in prange(parts.shape[0]):
        distances = np.empty(candidates[query], np.float32)
        for member in range(weights.shape[0]):
            _weigh(distances, parts[query], weights[member])
            if score == FINDS_IN_TOP:
                scores[query, member] = _finds_in_top(distances, relevant[query], k)
            elif score == AVERAGE_PRECISION:
                scores[query, member] = _average_precision(distances, relevant[query])
            else:
                scores[query, member] = _mean_of_curve(distances, relevant[query])
    return scores


@kernel()
def _weigh(out: np.ndarray, parts: np.ndarray, weights: np.ndarray) -> None:
    if weights.size == 1:
        out[:] = parts[0, : out.size]
        return
    out[:] = 0
    for part in range(0, weights.size, PARTS_AT_ONCE):
        first, second, third, fourth = parts[part], parts[part + 1], parts[part + 2], parts[part + 3]
        a, b, c, d = weights[part], weights[part + 1], weights[part + 2], weights[part + 3]
        for i in range(out.size):
            out[i] += a * first[i] + b * second[i] + c * third[i] + d * fourth[i]


@kernel(inline=True)
def _within(distances: np.ndarray, limit: float) -> np.float32:
    count = _ZERO
    for i in range(distances.size):
        count += _ONE if distances[i] <= limit else _ZERO
    return count


@kernel()
def _finds_in_top(distances: np.ndarray, relevant: int, k: int) -> float:
    """Bisects for a limit that k candidates lie within. Those tied at the cut count by their odds."""
    if distances.size <= k:
        return relevant
    near, far = -_ONE, distances[0]
    for i in range(1, k):
        far = max(far, distances[i])
    limit = far * _HALF
    while near < limit < far:
        count = _within(distances, limit)
        if count == k:
            return float(_within(distances[:relevant], limit))
        near, far = (limit, far) if count < k else (near, limit)
        limit = (max(near, _ZERO) + far) * _HALF
    if near < 0 < far and _within(distances, _ZERO) >= k:
        far = _ZERO
    sure, inside = _within(distances[:relevant], near), _within(distances, near)
    odds = (_within(distances[:relevant], far) - sure) / (_within(distances, far) - inside)
    return float(sure + (k - inside) * odds)


@kernel()
def _average_precision(distances: np.ndarray, relevant: int) -> float:
    """Tied candidates all take the last of their ranks."""
    total = 0.0
    for limit in distances[:relevant]:
        finds = _within(distances[:relevant], limit)
        total += finds / (finds + _within(distances[relevant:], limit))
    return total / relevant


@kernel()
def _mean_of_curve(distances: np.ndarray, relevant: int) -> float:
    """The mean of P@1 to P@relevant. Tied candidates all take the last of their ranks."""
    finds_at = np.zeros(relevant + 1)
    for limit in distances[:relevant]:
        finds_at[min(int(_within(distances, limit)) - 1, relevant)] += 1
    finds = total = 0.0
    for rank in range(relevant):
        finds += finds_at[rank]
        total += finds / (rank + 1)
    return total / relevant
