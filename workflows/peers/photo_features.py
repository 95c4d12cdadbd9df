"""Method 3's 11 features from OpenCV, scikit-image and PyWavelets, at the size that the product uses."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pywt
from skimage.feature import graycomatrix, graycoprops, local_binary_pattern
from skimage.filters import gabor_kernel

from workflows.peers.decoding import decode_photo

SIDE = 256
_PROPERTIES = ("contrast", "correlation", "energy", "homogeneity")


def extract(path: Path) -> list[np.ndarray]:
    rgb = decode_photo(path)
    factor = SIDE / max(rgb.shape)
    return features_of(cv2.resize(rgb, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA))


def features_of(rgb: np.ndarray) -> list[np.ndarray]:
    """In the order of the preset `method3`."""
    levels = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    grey = levels.astype(np.float32) / 255
    return [
        _histogram(rgb, [4, 4, 4]),
        _histogram(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV_FULL), [8, 2, 2]),
        _correlogram(rgb),
        np.concatenate(cv2.meanStdDev(rgb)).ravel() / 255,
        *_gabor(grey),
        _wavelet_moments(grey),
        _lbp(levels),
        _cooccurrence(levels // 16).ravel(),
        *_corners(grey, levels),
    ]


def _histogram(colours: np.ndarray, bins: list[int]) -> np.ndarray:
    counts = cv2.calcHist([colours], [0, 1, 2], None, bins, [0, 256] * 3).ravel()
    return counts / counts.sum()


def _pairs(levels: np.ndarray, count: int) -> np.ndarray:
    return graycomatrix(levels, [1], np.radians([0, 45, 90, 135]), count, symmetric=True)


def _correlogram(rgb: np.ndarray) -> np.ndarray:
    pairs = _pairs(rgb // 64 @ np.array([16, 4, 1], np.uint8), 64).sum(axis=(2, 3))
    return pairs.diagonal() / np.maximum(pairs.sum(axis=1), 1)


def _gabor(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centred = grey - grey.mean()
    responses = (cv2.magnitude(*(cv2.filter2D(centred, -1, part) for part in pair)) for pair in _kernels())
    means, spreads = np.reshape([cv2.meanStdDev(response) for response in responses], (-1, 2)).T
    return means, means**2 + spreads**2


@cache
def _kernels() -> list[tuple[np.ndarray, np.ndarray]]:
    angles = np.radians(range(0, 180, 30))
    kernels = (gabor_kernel(1 / period, angle) for period in (4, 8, 16, 32) for angle in angles)
    return [(kernel.real.astype(np.float32), kernel.imag.astype(np.float32)) for kernel in kernels]


def _wavelet_moments(grey: np.ndarray) -> np.ndarray:
    moments = []
    for _ in range(5):
        grey, details = pywt.dwt2(grey, "db2", "periodization")
        moments += [cv2.meanStdDev(np.abs(band)) for band in (grey, *details)]
    return np.ravel(moments)


def _lbp(levels: np.ndarray) -> np.ndarray:
    codes = local_binary_pattern(levels, 8, 1, "ror").astype(np.uint8)
    return np.bincount(codes.ravel(), minlength=256) / codes.size


def _cooccurrence(coarse: np.ndarray) -> np.ndarray:
    """Level 16 marks the pixels to leave out."""
    pairs = _pairs(coarse, 17)[:16, :16]
    return np.concatenate([graycoprops(pairs, name) for name in _PROPERTIES])


def _corners(grey: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    response = cv2.cornerHarris(grey, 3, 3, 0.04)
    peaks = response == cv2.dilate(response, np.ones((3, 3), np.uint8))
    corners = (peaks & (response > 0.01 * response.max())).astype(np.uint8)
    moments = cv2.HuMoments(cv2.moments(corners, binaryImage=True)).ravel()
    around = _cooccurrence(np.where(cv2.dilate(corners, np.ones((9, 9), np.uint8)), levels // 16, 16))
    return np.sign(moments) * np.log1p(np.abs(moments)), np.append(
        around.mean(axis=1), np.ptp(around, axis=1)
    )
