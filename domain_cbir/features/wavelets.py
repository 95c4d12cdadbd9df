"""Wavelet features of `grey`, (rows, columns) floats in 0..1. Every transform is periodic."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Annotated

import cv2
import numpy as np

from domain_cbir.features.counting import entropy_bits
from domain_cbir.features.feature import numbers

DB3_ANGLES = (1.35980373244182, -0.78210638474440)


def six_tap_filter(a: float, b: float) -> np.ndarray:
    """Build the orthogonal low-pass filter of two angles. `DB3_ANGLES` give Daubechies' db3."""
    cos, sin, root2 = np.cos, np.sin, np.sqrt(2)
    h0 = ((1 + cos(a) + sin(a)) * (1 - cos(b) - sin(b)) + 2 * sin(b) * cos(a)) / (4 * root2)
    h1 = ((1 - cos(a) + sin(a)) * (1 + cos(b) - sin(b)) - 2 * sin(b) * cos(a)) / (4 * root2)
    h2 = (1 + cos(a - b) + sin(a - b)) / (2 * root2)
    h3 = (1 + cos(a - b) - sin(a - b)) / (2 * root2)
    return np.array([h0, h1, h2, h3, 1 / root2 - h0 - h2, 1 / root2 - h1 - h3])


def _angles(text: str) -> tuple[float, ...]:
    if len(angles := numbers(text)) != 2:
        raise ValueError("give two angles in radians, such as 1.36/-0.78")
    return angles


def parametric_wavelet(
    grey: np.ndarray,
    *,
    column_angles: Annotated[Sequence[float], _angles] = DB3_ANGLES,
    row_angles: Annotated[Sequence[float], _angles] = DB3_ANGLES,
) -> np.ndarray:
    """Compute the mean, deviation, energy and entropy of the magnitudes in one level's 4 subbands.

    The entropy is that of the energy's spread over the subband, divided by its largest possible value.
    """
    import pywt  # here, so that commands on other features do not wait for it

    wavelets = [
        pywt.Wavelet(filter_bank=pywt.orthogonal_filter_bank(six_tap_filter(*angles)))
        for angles in (column_angles, row_angles)
    ]
    approximation, details = pywt.dwt2(grey.astype(np.float64), wavelets, mode="periodization")
    values: list[float] = []
    for band in (approximation, *details):
        magnitude, energy = np.abs(band), band * band
        flat = energy.mean() < 1e-20  # rounding noise has no meaningful spread
        entropy = 0.0 if flat else entropy_bits(energy.ravel() / energy.sum()) / np.log2(max(band.size, 2))
        values += [magnitude.mean(), magnitude.std(), energy.mean(), entropy]
    return np.array(values)


def wavelet_statistics(grey: np.ndarray) -> np.ndarray:
    """Compute the mean and variance of the magnitudes in the 13 subbands of 4 db2 levels, finest first."""
    levels = np.array(list(_moments_by_level(grey, 4)))
    details, last_approximation = levels[:, 1:], levels[-1, 0]
    return (np.vstack([*details, last_approximation]) ** (1, 2)).ravel()  # deviations become variances


def wavelet_moments(grey: np.ndarray) -> np.ndarray:
    """Compute the mean and deviation of the magnitudes in all 4 subbands of 5 db2 levels, finest first."""
    return np.ravel(list(_moments_by_level(grey, 5)))


def _moments_by_level(grey: np.ndarray, count: int) -> Iterator[list[list[float]]]:
    """The mean and standard deviation of the magnitudes in each subband, in PyWavelets' order."""
    for _ in range(count):
        bands = _db2_matrix(grey.shape[0]) @ grey @ _db2_matrix(grey.shape[1]).T
        rows, columns = bands.shape[0] // 2, bands.shape[1] // 2
        grey, size = bands[:rows, :columns], np.abs(bands)
        quarters = size[:rows, :columns], size[rows:, :columns], size[:rows, columns:], size[rows:, columns:]
        yield [[moment.item() for moment in cv2.meanStdDev(quarter)] for quarter in quarters]


@lru_cache(maxsize=64)
def _db2_matrix(size: int) -> np.ndarray:
    """One level along one axis, the approximation first. At these sizes a product beats filtering."""
    import pywt

    return np.vstack(pywt.dwt(np.eye(size, dtype=np.float32), "db2", "periodization", axis=0))
