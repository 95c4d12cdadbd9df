"""Wavelet features of `grey`, (rows, columns) floats in 0..1. Every transform is periodic."""

from collections.abc import Iterator, Sequence

import numpy as np
import pywt

from domain_cbir.features.counting import entropy_bits

DB3_ANGLES = (1.35980373244182, -0.78210638474440)


def six_tap_filter(a: float, b: float) -> np.ndarray:
    """The orthogonal low-pass filter of two angles. `DB3_ANGLES` give Daubechies' db3."""
    cos, sin, root2 = np.cos, np.sin, np.sqrt(2)
    h0 = ((1 + cos(a) + sin(a)) * (1 - cos(b) - sin(b)) + 2 * sin(b) * cos(a)) / (4 * root2)
    h1 = ((1 - cos(a) + sin(a)) * (1 + cos(b) - sin(b)) - 2 * sin(b) * cos(a)) / (4 * root2)
    h2 = (1 + cos(a - b) + sin(a - b)) / (2 * root2)
    h3 = (1 + cos(a - b) - sin(a - b)) / (2 * root2)
    return np.array([h0, h1, h2, h3, 1 / root2 - h0 - h2, 1 / root2 - h1 - h3])


def parametric_wavelet(
    grey: np.ndarray, *, column_angles: Sequence[float] = DB3_ANGLES, row_angles: Sequence[float] = DB3_ANGLES
) -> np.ndarray:
    """Mean, standard deviation, energy and entropy of the magnitudes in each of one level's 4 subbands.

    The entropy is that of the energy's spread over the subband, divided by its largest possible value.
    """
    wavelets = [
        pywt.Wavelet(filter_bank=pywt.orthogonal_filter_bank(six_tap_filter(*angles)))
        for angles in (column_angles, row_angles)
    ]
    approximation, details = pywt.dwt2(grey.astype(np.float64), wavelets, mode="periodization")
    values: list[float] = []
    for band in (approximation, *details):
        magnitude, energy = np.abs(band), band * band
        flat = energy.mean() < 1e-20  # rounding noise has no meaningful spread
        entropy = 0.0 if flat else entropy_bits(energy / energy.sum()) / np.log2(max(band.size, 2))
        values += [magnitude.mean(), magnitude.std(), energy.mean(), entropy]
    return np.array(values)


def wavelet_statistics(grey: np.ndarray) -> np.ndarray:
    """Mean and variance of the magnitudes in the 13 subbands of 4 db2 levels, finest first."""
    levels = list(_levels(grey, 4))
    bands = [np.abs(band) for level in levels for band in level[1:]] + [np.abs(levels[-1][0])]
    return np.array([(band.mean(), band.var()) for band in bands]).ravel()


def wavelet_moments(grey: np.ndarray) -> np.ndarray:
    """Mean and standard deviation of the magnitudes in all 4 subbands of 5 db2 levels, finest first."""
    bands = [np.abs(band) for level in _levels(grey, 5) for band in level]
    return np.array([(band.mean(), band.std()) for band in bands]).ravel()


def _levels(grey: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, ...]]:
    for _ in range(count):
        grey, details = pywt.dwt2(grey, "db2", mode="periodization")
        yield grey, *details
