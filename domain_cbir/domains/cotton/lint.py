"""Measures a photo of cotton lint: its colour block by block, its trash and its foreign matter."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import cv2
import numpy as np

from domain_cbir.domains.cotton import light
from domain_cbir.domains.cotton.greys import Greys, greys_of
from domain_cbir.domains.cotton.scenes import open_share
from domain_cbir.features.picture import Picture

if TYPE_CHECKING:
    from domain_cbir.domains.cotton.trash import Trash

ACROSS = 22  # blocks along each side
MEASURED = (
    *("rd", "plus_b", "a", "log_rd_spread", "log_plus_b_spread", "log_a_spread"),
    *("root_trash_area", "root_trash_count", "log_sharpness"),
)
_LEAST_LINT = 0.3  # of a block, for it to have a colour
_ROWS_A_BLOCK = 20  # that are enough for its colour; of twice as many or more, some are passed over
FOCUS_SIDE = 700
_FOCUS_STEP = 5  # between the rows that count; odd, so that it does not follow the grid of a JPEG
FOREIGN = 8.0  # a block's score from which it is shown and reported
_BLOCK = 16  # pixels along a block, in the search for foreign matter
_TELLING_PIXELS = 12  # of a block: about what a thread covers


@dataclass(frozen=True, eq=False)
class Lint:
    """The lint of one photo, with its trash set apart.

    `blocks` holds the mean light of each block's lint, as (blocks, 3). `mean` is that of all the lint.
    `trash_count` is for the whole view, as if the lint went on under any tag and tray.
    """

    greys: Greys
    trash: "Trash"
    trash_area_percent: float
    trash_count: float
    blocks: np.ndarray
    mean: np.ndarray

    @classmethod
    def of(cls, picture: Picture) -> "Lint":
        """Measure a photo."""
        from domain_cbir.domains.cotton.trash import find_trash  # loads Numba

        rgb, visible, greys = picture.rgb, picture.visible, greys_of(picture)
        trash = find_trash(greys)
        step = max(len(rgb) // (ACROSS * _ROWS_A_BLOCK), 1)
        counted = trash.clear(step) if visible is None else trash.clear(step) & visible[::step]
        sums, counts = light.block_light(rgb, counted if counted.any() else ~counted, step, ACROSS)
        enough = counts >= _LEAST_LINT * counts.max()
        area = 100 * trash.pixels / (greys.full.size if visible is None else visible.sum())
        blocks = sums[enough] / counts[enough, None]
        count, mean = len(trash.depths) / open_share(picture), sums.sum(axis=0) / counts.sum()
        return cls(greys, trash, float(area), count, blocks, mean)

    @cached_property
    def colours(self) -> np.ndarray:
        """The Rd, +b, L*, a* and b* of each block."""
        return colours_of(self.blocks)

    @property
    def spreads(self) -> np.ndarray:
        """The standard deviation of each of those over the blocks."""
        return self.colours.std(axis=0)

    @property
    def contrasts(self) -> tuple[float, float]:
        """The mean contrast, in sRGB levels, of the finest detail and of that four times as coarse."""
        shape = self.greys.full.shape
        factor = FOCUS_SIDE / max(shape)
        levels = self.greys.resized(*(max(round(side * factor), 1) for side in shape[::-1]))
        fine, middle, coarse = (_blurred_rows(levels, sigma) for sigma in (0.7, 1.4, 4))
        return float(cv2.absdiff(fine, middle).mean()), float(cv2.absdiff(middle, coarse).mean())


def lint_of(picture: Picture) -> Lint:
    """Measure a picture's lint, once for all the features and checks that need it."""
    return picture.shared(Lint.of)


def colours_of(lit: np.ndarray) -> np.ndarray:
    """Convert linear sRGB to Rd, +b, L*, a* and b*, along the last axis."""
    return np.concatenate([light.rd_and_plus_b(lit), light.cielab(lit)], axis=-1)


def foreign_scores(rgb: np.ndarray) -> np.ndarray:
    """Score each block for foreign matter, as (ACROSS, ACROSS).

    The score is how far, in a* and b*, its oddest pixels are from any shade of this lint.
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
    """Find the share of blocks that are mostly far darker than the lint, such as a gap or a tray."""
    lightness = _small_lab(rgb)[..., 0]
    return float(np.mean(np.median(_by_block(lightness), axis=2) < 0.4 * np.percentile(lightness, 90)))


def _small_lab(rgb: np.ndarray) -> np.ndarray:
    small = cv2.resize(rgb, (ACROSS * _BLOCK,) * 2, interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(small.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)


def _by_block(values: np.ndarray) -> np.ndarray:
    return values.reshape(ACROSS, _BLOCK, ACROSS, _BLOCK).swapaxes(1, 2).reshape(ACROSS, ACROSS, -1)


def _blurred_rows(levels: np.ndarray, sigma: float) -> np.ndarray:
    """Every few rows of a Gaussian blur: plenty for a mean over the photo."""
    from domain_cbir.domains.cotton.lint_kernels import mixed_rows  # loads Numba

    taps = cv2.getGaussianKernel(round(8 * sigma + 1) | 1, sigma, cv2.CV_32F)
    firsts = np.arange(0, len(levels), _FOCUS_STEP) - len(taps) // 2
    down = mixed_rows(levels, firsts, taps.T.repeat(len(firsts), axis=0))
    return cv2.sepFilter2D(down, -1, taps, np.ones(1, np.float32))
