"""Scores of one ranking. `relevant` says, rank by rank, whether the item there is; at least one must be."""

import numpy as np

RECALL_LEVELS = np.arange(11) / 10


def average_precision(relevant: np.ndarray) -> float:
    """The mean of the precision at each relevant item, over the whole ranking."""
    return float(_precision_at_each_find(relevant).mean())


def precision_curve(relevant: np.ndarray, depth: int) -> np.ndarray:
    """P@1 to P@depth: relevant returned over returned, which is fewer than k past the ranking's end."""
    returned = np.minimum(np.arange(1, depth + 1), len(relevant))
    return np.cumsum(relevant[:depth])[returned - 1] / returned


def recall_at(relevant: np.ndarray, k: int) -> float:
    return np.count_nonzero(relevant[:k]) / np.count_nonzero(relevant)


def precision_by_recall(relevant: np.ndarray) -> np.ndarray:
    """At each of `RECALL_LEVELS`, the best precision at that recall or beyond."""
    precision = _precision_at_each_find(relevant)
    best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
    finds_needed = np.maximum(np.ceil(RECALL_LEVELS * len(precision) - 1e-9), 1).astype(np.intp)
    return best_from_here[finds_needed - 1]


def _precision_at_each_find(relevant: np.ndarray) -> np.ndarray:
    ranks = np.flatnonzero(relevant) + 1
    return np.arange(1, len(ranks) + 1) / ranks
