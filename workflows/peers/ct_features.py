"""A CT slice decoded with pydicom, and method 5's 68 values from PyWavelets and mahotas."""

from pathlib import Path

import cv2
import mahotas  # type: ignore[import-untyped]
import numpy as np
import pydicom
import pywt

SIDE = 128
WINDOWS = ((-600, 1500), (40, 400), (400, 1800))


def extract(path: Path) -> np.ndarray:
    """It neither crops to the body nor stores anything, which only spares it work."""
    dataset = pydicom.dcmread(path)
    denoised = cv2.medianBlur(dataset.pixel_array, 3).astype(np.float32)
    small = cv2.resize(denoised, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    units = small * float(dataset.RescaleSlope) + float(dataset.RescaleIntercept)
    windows = [np.rint(((units - centre) / width + 0.5).clip(0, 1) * 255) for centre, width in WINDOWS]
    return features_of(np.dstack(windows).astype(np.uint8))


def features_of(rgb: np.ndarray) -> np.ndarray:
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32) / 255
    approximation, *details = pywt.wavedec2(grey, "db2", "periodization", level=4)
    bands = [np.abs(band) for level in (*reversed(details), [approximation]) for band in level]
    zernike = mahotas.features.zernike_moments(grey, SIDE / 2, degree=10, cm=((SIDE - 1) / 2,) * 2)
    statistics = np.ravel([(band.mean(), band.var()) for band in bands])
    return np.concatenate([_block_entropies(rgb), statistics, zernike])


def _block_entropies(rgb: np.ndarray) -> list[float]:
    blocks = rgb.reshape(SIDE // 4, 4, SIDE // 4, 4, 3).transpose(4, 0, 2, 1, 3).reshape(3, -1, 16)
    above = blocks >= blocks.mean(axis=2, keepdims=True)
    below = ~above | above.all(axis=2, keepdims=True)
    means = np.concatenate([(blocks * half).sum(axis=2) // half.sum(axis=2) for half in (above, below)])
    shares = [np.unique(channel, return_counts=True)[1] / channel.size for channel in means]
    return [-(one @ np.log2(one)) for one in shares]
