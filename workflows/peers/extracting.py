"""Method 1's features for one agent, extracted afresh with OpenCV and PyWavelets."""

from collections.abc import Sequence

import cv2
import numpy as np
import pywt

BINS = (8, 4, 4)
Prepared = tuple[np.ndarray, np.ndarray]


def prepare(rgb: np.ndarray) -> Prepared:
    """The work that does not depend on the agent, and so is done once."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32) / 255
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV_FULL), grey


def extract(pictures: Sequence[Prepared], widths: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """128 colour values and 16 of texture for each picture, from 16 bin widths and 4 angles."""
    ends = [np.cumsum(axis) / axis.sum() for axis in np.split(widths, np.cumsum(BINS)[:-1])]
    table = np.dstack([np.searchsorted(one[:-1], np.arange(256) / 255, "right") for one in ends]).astype(
        np.uint8
    )
    wavelets = [_wavelet(*angles[:2]), _wavelet(*angles[2:])]
    return np.array([[*_colour(hsv, table), *_texture(grey, wavelets)] for hsv, grey in pictures])


def _colour(hsv: np.ndarray, table: np.ndarray) -> list[float]:
    ranges = [end for count in BINS for end in (0, count)]
    counts = cv2.calcHist([cv2.LUT(hsv, table)], [0, 1, 2], None, BINS, ranges).ravel()
    return (counts / counts.sum()).tolist()


def _texture(grey: np.ndarray, wavelets: list[pywt.Wavelet]) -> list[float]:
    approximation, details = pywt.dwt2(grey, wavelets, mode="periodization")
    values = []
    for band in (approximation, *details):
        mean, spread = (one.item() for one in cv2.meanStdDev(np.abs(band)))
        energy = mean**2 + spread**2
        shares = (band * band).ravel() / (energy * band.size + 1e-20)
        values += [mean, spread, energy, -(shares @ np.log2(shares + 1e-30)) / np.log2(band.size)]
    return values


def _wavelet(a: float, b: float) -> pywt.Wavelet:
    cos, sin, root2 = np.cos, np.sin, np.sqrt(2)
    h0 = ((1 + cos(a) + sin(a)) * (1 - cos(b) - sin(b)) + 2 * sin(b) * cos(a)) / (4 * root2)
    h1 = ((1 - cos(a) + sin(a)) * (1 + cos(b) - sin(b)) - 2 * sin(b) * cos(a)) / (4 * root2)
    h2 = (1 + cos(a - b) + sin(a - b)) / (2 * root2)
    h3 = (1 + cos(a - b) - sin(a - b)) / (2 * root2)
    low = [h0, h1, h2, h3, 1 / root2 - h0 - h2, 1 / root2 - h1 - h3]
    return pywt.Wavelet(filter_bank=pywt.orthogonal_filter_bank(low))
