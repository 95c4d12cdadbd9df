"""Finds trash: particles that are darker than the lint around them, and that end sharply, unlike folds.

Parts of the picture are held as `pixel_runs`, so that work on them does not visit the rest.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from domain_cbir.domains.cotton import lint_kernels, pixel_runs
from domain_cbir.domains.cotton.greys import Greys, by_area

# Depth is how much darker a pixel is than its surroundings, as a share of their sRGB level.
LEAST_DEPTH = 0.2  # at a particle's darkest point; about 40% less light
LEAST_PIXELS = 3
_BLUR_POWER = 1.6  # between 1 for levels and 2.2 for light
# Lengths are shares of the photo's long side, so that they do not follow the camera's resolution.
_SURROUNDINGS, _RIM = 0.06, 0.004
# From a particle to its rim, the mean depth falls by this much, and by this share.
_LEAST_STEP, _SHARPNESS = 0.145, 0.57


@dataclass(frozen=True, eq=False)
class Trash:
    """A photo's trash: the runs of its `particles` and of their tinted `rims`, and each particle's depth."""

    shape: tuple[int, ...]
    particles: np.ndarray
    rims: np.ndarray
    depths: np.ndarray

    @property
    def pixels(self) -> int:
        return int(np.diff(self.particles).sum())

    @property
    def mask(self) -> np.ndarray:
        mask = np.zeros(self.shape, bool)
        pixel_runs.paint(mask, self.particles, True, 1)
        return mask

    def clear(self, step: int) -> np.ndarray:
        """Return where there is neither a particle nor a rim, in every `step`th row."""
        clear = np.ones((-(-self.shape[0] // step), self.shape[1]), bool)
        for runs in self.particles, self.rims:
            pixel_runs.paint(clear, runs, False, step)
        return clear


def find_trash(greys: Greys) -> Trash:
    """Find the particles of trash in a photo."""
    grey, surroundings = greys.full, _surroundings(greys)
    dim, peaks, depths = pixel_runs.dim_runs(grey, surroundings, np.float32(LEAST_DEPTH / 2))
    dark, in_depths = pixel_runs.parts_above(depths, dim, _floors(dim, peaks, grey.shape[1]))
    spots, count = pixel_runs.spots_of(dark, grey.shape[1])
    sizes, inner, deepest = pixel_runs.summarised(depths, in_depths, spots, count)
    large = (deepest > LEAST_DEPTH) & (sizes >= LEAST_PIXELS)
    dark, spots = dark.compress(large[spots], axis=0), spots[large[spots]]
    rims, owners, outer = _rims(grey, surroundings, dark, spots, count)
    is_particle = large & (inner - outer > np.maximum(_LEAST_STEP, _SHARPNESS * inner))
    particles, rims = dark.compress(is_particle[spots], axis=0), rims.compress(is_particle[owners], axis=0)
    return Trash(grey.shape, particles, rims, deepest[is_particle])


def _floors(dim: np.ndarray, peaks: np.ndarray, width: int) -> np.ndarray:
    """For each dim run, the depth at its spot's edge, or 1 if the spot is not deep enough."""
    spots, count = pixel_runs.spots_of(dim, width)
    deepest = pixel_runs.greatest_by_spot(peaks, spots, count)
    return np.where(deepest > LEAST_DEPTH, _edge_depths(deepest), 1)[spots]


def _edge_depths(deepest: np.ndarray) -> np.ndarray:
    """Halfway from the darkest point to the lint. A lens blurs light, and all after it blurs sRGB levels."""
    return 1 - ((1 + (1 - deepest) ** _BLUR_POWER) / 2) ** (1 / _BLUR_POWER)


def _rims(
    grey: np.ndarray, surroundings: np.ndarray, dark: np.ndarray, spots: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The runs around these, the spot of each, and the mean depth of each spot's rim."""
    labels = (spots + 1).astype(np.uint16 if count < 2**16 else np.uint32)
    reach = max(round(_RIM * max(grey.shape)), 2)
    rims, labels, totals = pixel_runs.rims_of(grey, surroundings, dark, labels, reach)
    owners = labels - 1
    sizes = np.bincount(owners, rims[:, 1] - rims[:, 0], count)
    return rims, owners, np.bincount(owners, totals, count) / np.maximum(sizes, 1)


def _surroundings(greys: Greys) -> np.ndarray:
    """The median level around each pixel, worked out at a size where that is cheap, and stretched across."""
    window, grey, (rows, columns) = 15, greys.full, greys.full.shape
    factor = min(window / _SURROUNDINGS / max(rows, columns), 1)
    across, down = (max(round(side * factor), 1) for side in (columns, rows))
    if factor < 1 / 4 and min(rows, columns) > 1:  # halving is far quicker than any other reduction
        grey = greys.resized(columns // 2, rows // 2)
    # Mirrored, as repeating the edge would make half of a window there out of one line of pixels.
    edge = window // 2
    small = cv2.copyMakeBorder(by_area(grey, across, down), edge, edge, edge, edge, cv2.BORDER_REFLECT)
    return cv2.resize(lint_kernels.window_medians(small, window), (columns, down))
