"""Finds the blocks of a photo that hold something other than cotton."""

import cv2
import numpy as np

from domain_cbir.features.lint import ACROSS

FOREIGN = 8.0  # a block's score from which it is shown and reported
_BLOCK = 16  # pixels along a block, here
_TELLING_PIXELS = 12  # of a block: about what a thread covers


def foreign_scores(rgb: np.ndarray) -> np.ndarray:
    """(ACROSS, ACROSS): how far in a* and b* each block's oddest pixels are from any shade of this lint.

    Lint in shadow is greyer or deeper than in the light, but of the same hue. So is most leaf.
    The more colour the lint has, the more that varies, and the less a difference counts.
    """
    lab = _small_lab(rgb)
    lightness, chroma = lab[..., 0], lab[..., 1:]
    own = np.median(chroma[lightness >= np.percentile(lightness, 75)], axis=0)
    strength = np.hypot(*own)
    hue = own / max(strength, 1e-6)
    nearest = (chroma @ hue).clip(0, 2 * strength)[..., None] * hue
    oddness = _by_block(np.linalg.norm(chroma - nearest, axis=2))
    return np.sort(oddness, axis=2)[..., -_TELLING_PIXELS:].mean(axis=2) / (1 + strength / 10)


def bare_share(rgb: np.ndarray) -> float:
    """The share of blocks that are mostly far darker than the lint: a gap, a tray, or something black."""
    lightness = _small_lab(rgb)[..., 0]
    return float(np.mean(np.median(_by_block(lightness), axis=2) < 0.4 * np.percentile(lightness, 90)))


def _small_lab(rgb: np.ndarray) -> np.ndarray:
    small = cv2.resize(rgb, (ACROSS * _BLOCK,) * 2, interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(small.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)


def _by_block(values: np.ndarray) -> np.ndarray:
    return values.reshape(ACROSS, _BLOCK, ACROSS, _BLOCK).swapaxes(1, 2).reshape(ACROSS, ACROSS, -1)
