"""Finds trash: particles that are darker than the lint around them, and that end sharply, unlike folds."""

from dataclasses import dataclass

import cv2
import numpy as np

from domain_cbir.features import lint_kernels, pixel_runs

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
    """`particles` and their `rims`, which are tinted too, are runs. `depths` has one for each particle."""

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
        pixel_runs.paint(mask, self.particles, True)
        return mask

    @property
    def clear(self) -> np.ndarray:
        """True where there is neither a particle nor a rim."""
        clear = np.ones(self.shape, bool)
        pixel_runs.paint(clear, np.concatenate([self.particles, self.rims]), False)
        return clear


def find_trash(grey: np.ndarray) -> Trash:
    """`grey` is (rows, columns) uint8."""
    depth = _surroundings(grey).ravel()
    dim = lint_kernels.turn_to_depth(depth, grey.ravel(), np.float32(LEAST_DEPTH / 2)).reshape(grey.shape)
    dark = _cores(depth, pixel_runs.runs_of(dim), grey.shape[1])
    spots, count = pixel_runs.spots_of(dark, grey.shape[1])
    sizes, inner, deepest = pixel_runs.summarised(depth, dark, spots, count)
    large = (deepest > LEAST_DEPTH) & (sizes >= LEAST_PIXELS)
    rims, owners = _rims(grey.shape, dark.compress(large[spots], axis=0), spots[large[spots]], count)
    outer = pixel_runs.summarised(depth, rims, owners, count)[1]
    is_particle = large & (inner - outer > np.maximum(_LEAST_STEP, _SHARPNESS * inner))
    particles, rims = dark.compress(is_particle[spots], axis=0), rims.compress(is_particle[owners], axis=0)
    return Trash(grey.shape, particles, rims, deepest[is_particle])


def _cores(depth: np.ndarray, dim: np.ndarray, width: int) -> np.ndarray:
    """Of each dim spot that is deep enough, the runs that lie within its edge."""
    spots, count = pixel_runs.spots_of(dim, width)
    deepest = pixel_runs.summarised(depth, dim, spots, count)[2][spots]
    enough = deepest > LEAST_DEPTH
    return pixel_runs.parts_above(depth, dim.compress(enough, axis=0), _edge_depths(deepest[enough]))


def _edge_depths(deepest: np.ndarray) -> np.ndarray:
    """Halfway from the darkest point to the lint. A lens blurs light, and all after it blurs sRGB levels."""
    return 1 - ((1 + (1 - deepest) ** _BLUR_POWER) / 2) ** (1 / _BLUR_POWER)


def _rims(
    shape: tuple[int, ...], dark: np.ndarray, spots: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The runs around these, and the spot of each. Where two rims meet, the later spot has the pixel."""
    labels = np.zeros(shape, np.uint16 if count < 2**16 else np.float32)
    pixel_runs.paint(labels, dark, spots + 1)
    reach = 2 * max(round(_RIM * max(shape)), 2) + 1
    cv2.dilate(labels, np.ones((reach, reach), np.uint8), dst=labels)
    pixel_runs.paint(labels, dark, 0)
    rims = pixel_runs.runs_of(labels)
    return rims, labels.take(rims[:, 0]).astype(np.intp) - 1


def _surroundings(grey: np.ndarray) -> np.ndarray:
    """The median level around each pixel as float32, worked out at a size where that is cheap."""
    window, full_size = 15, grey.shape[::-1]
    factor = min(window / _SURROUNDINGS / max(grey.shape), 1)
    size = [max(round(side * factor), 1) for side in full_size]
    if factor < 1 / 4 and min(full_size) > 1:  # halving is far quicker than any other reduction
        grey = cv2.resize(grey, [side // 2 for side in full_size], interpolation=cv2.INTER_AREA)
    # Mirrored, as repeating the edge would make half of a window there out of one line of pixels.
    small = np.pad(cv2.resize(grey, size, interpolation=cv2.INTER_AREA), window // 2, "symmetric")
    return cv2.resize(lint_kernels.window_medians(small, window), full_size)
