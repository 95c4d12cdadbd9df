"""FAISS's flat index on all the cores, even for one query, which it would give to a single thread."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

_ROWS_AT_ONCE = 500


class FlatOnAllCores:
    """Each core searches its own share of the `count` rows that `rows_of` gives, by "L1" or "L2"."""

    def __init__(self, metric: str, count: int, rows_of: Callable[[slice], np.ndarray]) -> None:
        import faiss

        cores = len(os.sched_getaffinity(0))
        self._threads = ThreadPoolExecutor(cores, initializer=faiss.omp_set_num_threads, initargs=(1,))
        self._shares = {}
        for first, last in pairwise(count * core // cores for core in range(cores + 1)):
            index = faiss.IndexFlat(rows_of(slice(1)).shape[1], getattr(faiss, f"METRIC_{metric}"))
            for at in range(first, last, _ROWS_AT_ONCE):
                index.add(rows_of(slice(at, min(at + _ROWS_AT_ONCE, last))).astype(np.float32))
            self._shares[first] = index

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and rows of the `k` nearest to each query."""

        def in_share(first: int) -> tuple[np.ndarray, np.ndarray]:
            distances, rows = self._shares[first].search(queries.astype(np.float32), k)
            return distances, first + rows

        distances, rows = map(np.hstack, zip(*self._threads.map(in_share, self._shares), strict=True))
        best = distances.argsort(stable=True)[:, :k]
        return np.take_along_axis(distances, best, 1), np.take_along_axis(rows, best, 1)
