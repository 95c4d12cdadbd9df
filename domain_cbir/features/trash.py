"""Finds trash: particles that are darker than the lint around them, and that end sharply, unlike folds."""

from dataclasses import dataclass

import cv2
import numpy as np

# Depth is how much darker a pixel is than its surroundings, as a share of their sRGB level.
LEAST_DEPTH = 0.2  # at a particle's darkest point; about 40% less light
LEAST_PIXELS = 3
# Lengths are shares of the photo's long side, so that they do not follow the camera's resolution.
_SURROUNDINGS, _RIM = 0.06, 0.004
# From a particle to its rim, the mean depth falls by this much, and by this share.
_LEAST_STEP, _SHARPNESS = 0.145, 0.57


@dataclass(frozen=True, eq=False)
class Trash:
    """`halo` is the mask with each particle's rim, which is tinted too. `depths` has one for each."""

    mask: np.ndarray
    halo: np.ndarray
    depths: np.ndarray


def find_trash(grey: np.ndarray) -> Trash:
    """`grey` is (rows, columns) uint8. A particle ends where it is half as deep as at its darkest."""
    depth = 1 - (grey + np.float32(1)) / (_surroundings(grey) + 1)
    count, spots = _spots(depth > LEAST_DEPTH / 2)
    at = np.flatnonzero(spots)
    spot, deep = spots.flat[at], depth.flat[at]
    dark = np.zeros(grey.shape, bool)
    dark.flat[at] = deep > _largest(deep, spot, count)[spot] / 2

    count, spots = _spots(dark)
    at = np.flatnonzero(dark)
    spot = spots.flat[at]
    deepest = _largest(depth.flat[at], spot, count)
    large = (deepest > LEAST_DEPTH) & (np.bincount(spot, minlength=count) >= LEAST_PIXELS)
    candidates = np.zeros(grey.shape, np.float32)
    candidates.flat[at] = spot * large[spot]
    reach = 2 * max(round(_RIM * max(grey.shape)), 2) + 1
    owners = cv2.dilate(candidates, np.ones((reach, reach), np.uint8)).astype(np.int32)
    rim = np.flatnonzero((owners > 0) & (candidates == 0))
    owner = owners.flat[rim]
    rim_depth = np.bincount(owner, depth.flat[rim], count) / np.maximum(np.bincount(owner, None, count), 1)

    inner_depth = np.bincount(spot, depth.flat[at], count) / np.maximum(np.bincount(spot, None, count), 1)
    is_particle = large & (inner_depth - rim_depth > np.maximum(_LEAST_STEP, _SHARPNESS * inner_depth))
    mask, halo = np.zeros(grey.shape, bool), np.zeros(grey.shape, bool)
    mask.flat[at], halo.flat[rim] = is_particle[spot], is_particle[owner]
    return Trash(mask, halo | mask, deepest[is_particle])


def _surroundings(grey: np.ndarray) -> np.ndarray:
    """The median level around each pixel, worked out at a size where that is cheap."""
    window = 15
    factor = min(window / _SURROUNDINGS / max(grey.shape), 1)
    size = [max(round(side * factor), 1) for side in grey.shape[::-1]]
    # Mirrored, as repeating the edge would make half of a window there out of one line of pixels.
    small = np.pad(cv2.resize(grey, size, interpolation=cv2.INTER_AREA), window, "symmetric")
    medians = cv2.medianBlur(small, window)[window:-window, window:-window]
    return cv2.resize(medians.astype(np.float32), grey.shape[::-1])


def _spots(mask: np.ndarray) -> tuple[int, np.ndarray]:
    return cv2.connectedComponents(mask.view(np.uint8))


def _largest(values: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    largest = np.zeros(count, np.float32)
    np.maximum.at(largest, owners, values)
    return largest
