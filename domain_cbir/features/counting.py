"""Tallies that colour and texture features share."""

import numpy as np


def shares(bins: np.ndarray, count: int) -> np.ndarray:
    """The share of `bins` that equals each of 0..count-1; zeros if there are none."""
    return np.bincount(bins.ravel(), minlength=count) / max(bins.size, 1)


def entropy_bits(distribution: np.ndarray) -> float:
    present = distribution[distribution > 0]
    return float((present * np.log2(1 / present)).sum())


def pair_counts(levels: np.ndarray, count: int, down: int, right: int) -> np.ndarray:
    """Symmetric (count, count) tally of the values at each pixel and at the one `down` and `right` of it."""
    rows, columns = max(levels.shape[0] - down, 0), max(levels.shape[1] - abs(right), 0)
    first = levels[:rows, max(-right, 0) :][:, :columns]
    second = levels[down:, max(right, 0) :][:, :columns]
    tally = np.bincount((first.astype(np.intp) * count + second).ravel(), minlength=count * count)
    return tally.reshape(count, count) + tally.reshape(count, count).T
