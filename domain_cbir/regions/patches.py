"""Samples a picture on any grid, and compares a patch with every window of another."""

import math

import cv2
import numpy as np

_SMOOTHING = 0.6  # in cells: takes out noise, and forgives a match that is half a cell off
_FAINTEST = 0.004  # contrast below this, about 2.5 HU of soft tissue, is not told from none
_LEVEL_WEIGHT = 0.25  # of a difference in mean value, against one in pattern


class Pyramid:
    """A picture with its halvings, so that a coarse grid averages pixels and does not skip them."""

    def __init__(self, values: np.ndarray) -> None:
        self._levels = [values]
        self.pixels = np.array(values.shape[1::-1])

    def sample(self, corner: np.ndarray, step: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """A grid of `cells`, each `step` wide, from `corner`; all across and down, in 0..1 of the picture.

        The result is (rows, columns, channels). Beyond the picture its edge repeats.
        """
        level = max(0, math.floor(math.log2((step * self.pixels).min())))
        while len(self._levels) <= level:
            self._levels.append(cv2.pyrDown(self._levels[-1]))
        across, down = step * self.pixels / 2**level
        x, y = ((corner + step / 2) * self.pixels - 0.5) / 2**level
        grid = cv2.warpAffine(
            self._levels[level],
            np.array([[across, 0, x], [0, down, y]]),
            cells.tolist(),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        return np.atleast_3d(cv2.GaussianBlur(grid, (3, 3), _SMOOTHING))


class Patch:
    def __init__(self, values: np.ndarray) -> None:
        self._mean = values.mean(axis=(0, 1))
        self._pattern = values - self._mean
        self._variance = float(self._pattern.var(axis=(0, 1)).sum())

    def distances(self, values: np.ndarray) -> np.ndarray:
        """To each window that fits in `values`, by its top left cell.

        It is the squared difference over what that would be if the two were independent: 0 for a copy,
        1 for no relation, 2 for the negative. Unlike a correlation, it counts contrast and mean value too.
        """
        rows, columns = self._pattern.shape[:2]
        values = values - self._mean  # keeps float32 exact where it matters: near a match
        covariance = cv2.matchTemplate(values, self._pattern, cv2.TM_CCORR) / (rows * columns)

        def means(of: np.ndarray) -> np.ndarray:
            return cv2.blur(of, (columns, rows), anchor=(0, 0))[: len(covariance), : covariance.shape[1]]

        offset = _over_channels(means(values) ** 2)
        variance = _over_channels(means(values * values)) - offset
        unrelated = variance + _LEVEL_WEIGHT * offset + (self._variance + _FAINTEST**2)
        return np.maximum(1 - (2 * covariance + _FAINTEST**2) / unrelated, 0)


def _over_channels(values: np.ndarray) -> np.ndarray:
    return values if values.ndim == 2 else cv2.transform(values, np.ones((1, values.shape[2])))
