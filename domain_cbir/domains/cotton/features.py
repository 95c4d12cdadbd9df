"""Cotton's features, which join the catalogue. A collection of any domain may name them."""

from functools import cache
from statistics import NormalDist

import cv2
import numpy as np

from domain_cbir.domains.cotton.greys import half_frame_of
from domain_cbir.domains.cotton.lint import MEASURED, Lint, colours_of, lint_of
from domain_cbir.domains.cotton.scenes import open_share
from domain_cbir.features.feature import Feature
from domain_cbir.features.picture import Picture

_RD, _PLUS_B, _L, _A = range(4)  # places in `colours_of`
_LEAST_SPREAD = 0.05
# Two blocks match to the extent that they lie within this much of each other in L*, a* and +b.
_ALIKE = np.array([5.0, 0.4, 0.4])
_WAVES = 128
_SPECK_PERCENTS = (10, 20, 30, 45)


def measurements(lint: Lint) -> np.ndarray:
    """Compute the values that `MEASURED` names. Roots and logarithms make noise alike at every level."""
    fine, coarse = lint.contrasts
    used = [_RD, _PLUS_B, _A]
    return np.concatenate(
        [
            colours_of(lint.mean)[used],
            np.log(lint.spreads[used] + _LEAST_SPREAD),
            np.sqrt([lint.trash_area_percent, lint.trash_count]),
            [np.log((fine + 1e-3) / (coarse + 1e-2))],
        ]
    )


def matched_blocks(lint: Lint) -> np.ndarray:
    """Match each block of a photo with every block of another, by colour, wherever the two lie.

    It is the blocks' mean Fourier feature: the product of two photos' vectors is near the mean, over all
    pairs of their blocks, of a Gaussian of the pair's difference.
    """
    phases = (lint.colours[:, [_L, _A, _PLUS_B]] / _ALIKE @ _frequencies()).astype(np.float32)
    return np.concatenate([wave(phases).mean(axis=0, dtype=float) for wave in (np.cos, np.sin)]) / _WAVES**0.5


@cache
def _frequencies() -> np.ndarray:
    """(3, waves), spread evenly over a normal distribution. A random stream could change with NumPy."""
    steps = 1.2207440846 ** -np.arange(1.0, 4.0)  # the root of x^4 = x + 1, whose powers never line up
    return np.vectorize(NormalDist().inv_cdf)((0.5 + np.outer(steps, np.arange(1, _WAVES + 1))) % 1)


def dark_specks(levels: np.ndarray, uncovered: float = 1.0) -> np.ndarray:
    """Compute the root of the share of grey levels over 10, 20, 30 and 45% darker than their surroundings.

    The surroundings are a closing over 9 x 9 pixels: wider than leaf and bark, narrower than folds.
    The shares are of the part that is `uncovered` by tags and a tray.
    """
    from domain_cbir.domains.cotton.lint_kernels import count_darker  # loads Numba

    surroundings = cv2.morphologyEx(levels, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    counts = [count_darker(levels, surroundings, percent // 5) for percent in _SPECK_PERCENTS]
    return np.sqrt(np.divide(counts, levels.size * uncovered))


def _lint(picture: Picture) -> tuple[Lint]:
    return (lint_of(picture),)


def _half_frame(picture: Picture) -> tuple[np.ndarray, float]:
    return half_frame_of(picture), open_share(picture)


FEATURES = (
    Feature(matched_blocks, _lint, 2 * _WAVES),
    Feature(measurements, _lint, len(MEASURED), standardised=True),
    Feature(dark_specks, _half_frame, len(_SPECK_PERCENTS), standardised=True),
)
