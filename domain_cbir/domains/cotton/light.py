"""Colour as light: linear sRGB, Hunter's Rd and +b, and a rig's correction of them."""

import math
from itertools import pairwise

import cv2
import numpy as np

from domain_cbir.domains.cotton.rigs import Correction
from domain_cbir.domains.photo import decoding, jpeg_levels

# Linear sRGB to XYZ, each as a share of D65 white's.
TO_RELATIVE_XYZ = np.array(
    [[0.412456, 0.357576, 0.180438], [0.212673, 0.715152, 0.072175], [0.019334, 0.119192, 0.950304]]
)
TO_RELATIVE_XYZ /= TO_RELATIVE_XYZ.sum(axis=1, keepdims=True)
_KB = 67.2
_AREAS = 12  # along each side, in which a JPEG's pixels are compared with its own means
_MOST_ROUNDING = 3  # in levels. An area that differs by more is clipped


def light_of_levels(levels: np.ndarray) -> np.ndarray:
    """Convert sRGB levels from 0 to 255, which need not be whole, to float32 light."""
    shares = levels.clip(0, 255) / 255
    return np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4).astype(np.float32)


_LINEAR = light_of_levels(np.arange(256))
_FINEST = 65535
# The nearest level to each of 65,536 steps of light.
_HALFWAY = (_LINEAR[1:] + _LINEAR[:-1]) / 2
_ENCODED = np.searchsorted(_HALFWAY, np.arange(_FINEST + 1) / _FINEST).astype(np.uint8)


def linear(rgb: np.ndarray) -> np.ndarray:
    """Convert uint8 sRGB to float32 light, in 0..1."""
    return cv2.LUT(rgb, _LINEAR)


def encoded(light: np.ndarray) -> np.ndarray:
    """Convert light to uint8 sRGB. Light outside 0..1 is clipped."""
    return _ENCODED[(light.clip(0, 1) * _FINEST + 0.5).astype(np.uint16)]


def rd_and_plus_b(light: np.ndarray) -> np.ndarray:
    """Convert linear sRGB, as (..., 3), to Hunter's Rd and +b under D65, as (..., 2)."""
    _, y, z = _channels(light @ TO_RELATIVE_XYZ.T)
    return np.stack([100 * y, _yellowness_scale(100 * y) * (y - z)], axis=-1)


def light_of(rd: float, plus_b: float) -> np.ndarray:
    """Find the linear sRGB that has this Rd and +b, and is neither red nor green."""
    y = rd / 100
    return np.linalg.solve(TO_RELATIVE_XYZ, [y, y, y - plus_b / _yellowness_scale(rd)])


def cielab(light: np.ndarray) -> np.ndarray:
    """Convert linear sRGB to L*, a* and b*, both as (..., 3)."""
    xyz = light @ TO_RELATIVE_XYZ.T
    x, y, z = _channels(np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz * 841 / 108 + 4 / 29))
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], axis=-1)


def gain_of(correction: Correction) -> np.ndarray:
    """Unpack a correction's gain, as (rows, columns, 3)."""
    values = np.frombuffer(correction.gain, "<f4")
    return values.reshape(math.isqrt(values.size // 3), -1, 3)


def unrounding(rgb: np.ndarray, data: bytes) -> np.ndarray:
    """Find the factors on red, green and blue that undo the decoder's rounding of a JPEG's mean colour.

    `rgb` is the upright picture of the file `data`, at any size.
    """
    if min(rgb.shape[:2]) < _AREAS or (stored := jpeg_levels.mean_levels(data, _AREAS)) is None:
        return np.ones(3, np.float32)
    stored = decoding.turned_upright(stored, data)
    rows, columns = (np.linspace(0, side, _AREAS + 1).round().astype(int) for side in rgb.shape[:2])
    bands = [cv2.reduce(rgb[top:end], 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[0] for top, end in pairwise(rows)]
    sums = np.add.reduceat(bands, columns[:-1], axis=1, dtype=float)
    decoded = sums * (1 / np.outer(np.diff(rows), np.diff(columns)))[..., None]
    alike = (np.abs(stored - decoded) < _MOST_ROUNDING).all(axis=2)
    true, seen = (light_of_levels(one[alike]).sum(axis=0) + 1e-3 for one in (stored, decoded))
    return true / seen


def corrected(rgb: np.ndarray, correction: Correction, gain: np.ndarray) -> np.ndarray:
    """Put a uint8 picture in its true light. `gain` is the correction's grid, turned as the picture is."""
    from domain_cbir.domains.cotton.lint_kernels import plain, relit  # loads Numba

    # The power of a product is the product of the powers, so no pixel needs one of its own.
    power, matrix = np.float32(correction.power), np.array(correction.matrix, np.float32).reshape(3, 3)
    stretched = np.stack([cv2.resize(one, (rgb.shape[1], len(gain))) for one in cv2.split(gain**power)])
    return relit(plain(rgb), _LINEAR**power, stretched, matrix, _ENCODED)


def block_light(
    rgb: np.ndarray, counted: np.ndarray, step: int, across: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sum the light of the counted pixels in each block of a grid, as (blocks, 3), and count them.

    `counted` is of every `step`th row, and the other rows are passed over.
    """
    from domain_cbir.domains.cotton.lint_kernels import block_sums, plain  # loads Numba

    unit = 2.0**-30  # whole numbers add up more quickly
    table = np.rint(_LINEAR / unit).astype(np.int64)
    sums = block_sums(plain(rgb), counted, step, table, across).reshape(-1, 4)
    return sums[:, :3] * unit, sums[:, 3]


def _channels(colours: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return colours[..., 0], colours[..., 1], colours[..., 2]


def _yellowness_scale(rd: np.ndarray | float) -> np.ndarray | float:
    return _KB * 0.51 * (21 + 0.2 * rd) / (1 + 0.2 * rd)
