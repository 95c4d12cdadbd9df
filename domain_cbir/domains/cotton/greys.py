"""A cotton photo's luma, at each of the sizes at which it is measured.

The levels are those that OpenCV gives. The commonest steps are done here, since that is several times faster.
"""

from dataclasses import dataclass, field
from functools import lru_cache

import cv2
import numpy as np

from domain_cbir.features.picture import BLOCK_FRAME, Picture


@dataclass(frozen=True, eq=False)
class Greys:
    """The `full` luma of a photo, as (rows, columns) uint8, and the reductions of it that have been made."""

    full: np.ndarray
    _resized: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)

    def resized(self, columns: int, rows: int) -> np.ndarray:
        """Return the luma at another size, averaged by area."""
        if (columns, rows) not in self._resized:
            self._resized[columns, rows] = by_area(self.full, columns, rows)
        return self._resized[columns, rows]


def greys_of(picture: Picture) -> Greys:
    """Return a picture's luma, which is worked out once."""
    return picture.shared(_converted)[0]


def half_frame_of(picture: Picture) -> np.ndarray:
    """Return the luma of the picture as it is when its long side is half that of the block frame."""
    if (half := picture.shared(_converted)[1]) is not None:
        return half
    return cv2.cvtColor(picture.resized(BLOCK_FRAME // 2).rgb, cv2.COLOR_RGB2GRAY)


def _converted(picture: Picture) -> tuple[Greys, np.ndarray | None]:
    """Large photos are reduced to the block frame, and one pass over that gives its halves too."""
    from domain_cbir.domains.cotton.lint_kernels import lumas, plain  # loads Numba

    rows, columns = picture.rgb.shape[:2]
    if max(rows, columns) != BLOCK_FRAME or rows % 2 or columns % 2:
        return Greys(cv2.cvtColor(picture.rgb, cv2.COLOR_RGB2GRAY)), None
    full, halved, of_halved = lumas(plain(picture.rgb))
    return Greys(full, {(columns // 2, rows // 2): halved}), of_halved


def by_area(levels: np.ndarray, columns: int, rows: int) -> np.ndarray:
    """Resize uint8 levels as `cv2.INTER_AREA` does."""
    from domain_cbir.domains.cotton.lint_kernels import mixed_rows  # loads Numba

    height, width = levels.shape
    if columns >= width or rows >= height or not (width % columns and height % rows):
        return cv2.resize(levels, (columns, rows), interpolation=cv2.INTER_AREA)
    # By a fraction, OpenCV takes a pixel at a time. This takes whole rows, with its weights and in its order.
    narrowed = mixed_rows(cv2.transpose(levels), *_overlaps(width, columns))
    return cv2.convertScaleAbs(mixed_rows(cv2.transpose(narrowed), *_overlaps(height, rows)))


@lru_cache(maxsize=8)
def _overlaps(length: int, reduced: int) -> tuple[np.ndarray, np.ndarray]:
    """The first of the lines that each reduced line covers, and the share that each has in it."""
    scale = 1 / (reduced / length)
    starts = np.arange(reduced)[:, None] * scale
    lines = starts.astype(np.intp) + np.arange(int(scale) + 2)
    covered = np.minimum(starts + scale, np.minimum(lines + 1, length)) - np.maximum(starts, lines)
    shares = np.where(covered > 1e-3, covered / np.minimum(scale, length - starts), 0)
    return lines[:, 0].copy(), shares.astype(np.float32)
