"""A colour histogram for each block of a photo, as (blocks, bins) uint16 in row order.

A whole block's histogram sums to `FULL_BLOCK`. A partial one at the edge sums to its share of that, so it
counts by its area. Transparent pixels are left out, and a block with no others takes the photo's histogram.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Annotated

import cv2
import numpy as np

from domain_cbir.features.colour import BinWidths, hsv_bins
from domain_cbir.features.feature import Bins, WholeNumber
from domain_cbir.features.picture import BLOCK_FRAME

FULL_BLOCK = 16384
LIGHTNESS, REDNESS, YELLOWNESS = (25, 50, 75, 100), (-8, 8), tuple(range(-4, 27, 2))
_LAB_LIMIT = 200  # beyond every colour, and near enough for float32 to keep the centres apart


def _check_centres(centres: Sequence[float]) -> None:
    if len(centres) < 2 or any(b - a < 1e-3 for a, b in pairwise(centres)):
        raise ValueError("give two or more rising bin centres, such as 40/70/100")
    if max(map(abs, centres)) > _LAB_LIMIT:
        raise ValueError(f"give CIELAB values, from -{_LAB_LIMIT} to {_LAB_LIMIT}")


BinCentres = Annotated[Sequence[float], Bins(_check_centres)]
BlockSize = Annotated[int, WholeNumber(8, 256)]


def lab_blocks(
    rgb: np.ndarray,
    visible: np.ndarray | None = None,
    *,
    block_size: BlockSize = 64,
    step: Annotated[int, WholeNumber(1, 8)] = 1,
    lightness: BinCentres = LIGHTNESS,
    redness: BinCentres = REDNESS,
    yellowness: BinCentres = YELLOWNESS,
) -> np.ndarray:
    """Compute each block's CIELAB histogram, by default over whites and yellows.

    Each axis takes its bins' centres, L* slowest.
    A pixel is shared linearly among the bins around it. A shift far smaller than a bin therefore still
    moves the histogram in proportion, wherever the exposure puts a colour among the centres.
    Only every `step`th row and column of the frame is counted.
    """
    from domain_cbir.features.kernels import soft_tally  # loads Numba

    rows, columns, samples = _sampled_once(rgb.shape[:2], step)
    channels = 3 * columns[:, None] + np.arange(3)  # NumPy takes single bytes more quickly than triples
    colours = rgb.take(rows, axis=0).reshape(len(rows), -1).take(channels, axis=1)
    lab = cv2.cvtColor(np.divide(colours, 255, dtype=np.float32), cv2.COLOR_RGB2Lab)
    counted = np.ones(lab.shape[:2], bool) if visible is None else visible.take(rows, 0).take(columns, 1)
    axes = [np.array(centres, np.float32) for centres in (lightness, redness, yellowness)]
    grid = samples, np.arange(step // 2, BLOCK_FRAME, step) // block_size, blocks_across(block_size)
    return _normalised(soft_tally(lab, counted, *grid, *axes), block_size)


def sorted_blocks(
    rgb: np.ndarray, visible: np.ndarray | None = None, *, block_size: BlockSize = 64
) -> np.ndarray:
    """Sort `lab_blocks` from the darkest block to the lightest, so that a patch's place does not count.

    A partial block counts as a whole one, since it may meet any other.
    """
    blocks = lab_blocks(rgb, visible, block_size=block_size)
    shares = blocks / np.maximum(blocks.sum(axis=1, keepdims=True), 1)
    lightness = shares.reshape(len(shares), len(LIGHTNESS), -1).sum(axis=2) @ LIGHTNESS
    return np.rint(shares[np.argsort(lightness, kind="stable")] * FULL_BLOCK).astype(np.uint16)


def hsv_blocks(
    rgb: np.ndarray,
    visible: np.ndarray | None = None,
    *,
    block_size: BlockSize = 64,
    hue: BinWidths = (1,) * 8,
    saturation: BinWidths = (1,) * 4,
    value: BinWidths = (1,) * 4,
) -> np.ndarray:
    """Compute each block's HSV histogram, with the bins of `hsv_histogram`."""
    grid = np.ix_(*_sampled(rgb.shape[:2]))
    count, across = len(hue) * len(saturation) * len(value), blocks_across(block_size)
    line = np.arange(BLOCK_FRAME) // block_size
    cells = (line[:, None] * across + line) * count + hsv_bins(rgb, hue, saturation, value)[grid]
    counted = cells.ravel() if visible is None else cells[visible[grid]]
    return _normalised(np.bincount(counted, minlength=across**2 * count).reshape(-1, count), block_size)


def blocks_across(block_size: int) -> int:
    """Count the blocks along a side of the photo, a partial one included."""
    return -(-BLOCK_FRAME // block_size)


def block_edges(block_size: int) -> np.ndarray:
    """Find where blocks begin and end along either side of the photo, in 0..1."""
    return np.minimum(np.arange(blocks_across(block_size) + 1) * block_size / BLOCK_FRAME, 1)


def _sampled(shape: tuple[int, ...]) -> list[np.ndarray]:
    """The photo's row and column under each of the frame's. Blending would invent colours."""
    return [(2 * np.arange(BLOCK_FRAME) + 1) * size // (2 * BLOCK_FRAME) for size in shape]


@lru_cache(maxsize=4)
def _sampled_once(shape: tuple[int, ...], step: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows and the columns under every `step`th of the frame's, and which of them each of those is."""
    lines = (np.unique(one[step // 2 :: step], return_inverse=True) for one in _sampled(shape))
    (rows, down), (columns, right) = lines
    return rows, columns, np.stack([down, right])


def _normalised(tally: np.ndarray, block_size: int) -> np.ndarray:
    """This overwrites a `tally` of floats."""
    tally = tally.astype(float, copy=False)
    if not (sums := tally.sum(axis=1)).all():
        tally[sums == 0] = tally.sum(axis=0)
        sums = tally.sum(axis=1)
    sides = np.diff(block_edges(block_size)) * BLOCK_FRAME / block_size
    tally *= (FULL_BLOCK * np.outer(sides, sides).ravel() / np.maximum(sums, 1e-9))[:, None]
    return np.rint(tally, out=tally).astype(np.uint16)
