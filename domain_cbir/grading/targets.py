"""Reads the photos that a rig is calibrated and checked with: a white reference, and colour tiles."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from domain_cbir.domains import photo_files, photo_headers
from domain_cbir.errors import CbirError, UnusableFile
from domain_cbir.features import light
from domain_cbir.features.picture import Picture
from domain_cbir.sources import Source

_CELLS, _CELL = 48, 8  # a target is seen as a square of cells, each the median of a square of pixels
_MOST_CLIPPED_PERCENT = 0.5
_DARKEST = 0.04  # in linear light; 8 bits are too coarse below it
_ROUGHEST = 0.05  # how far cells may stand out from their neighbours
_MOST_FALL_OFF = 4.0
_MIDDLE = slice(_CELLS // 3, -_CELLS // 3)


@dataclass(frozen=True, eq=False)
class Target:
    """`cells` holds its linear light, laid as the sensor is. `taken` is empty if the file does not say."""

    title: str
    cells: np.ndarray
    size: tuple[int, int]
    taken: str


def read_white(path: Path) -> Target:
    target, picture = _read(path, f"The white reference {path}")
    _require_sound(target.title, picture.rgb, target.cells, "Fill the whole view with a clean, matt white")
    if (target.cells.max(axis=(0, 1)) > _MOST_FALL_OFF * target.cells.min(axis=(0, 1))).any():
        raise CbirError(
            f"{target.title} is over {_MOST_FALL_OFF:g} times as bright in one part as in another. "
            "Fill the whole view with it, and light it evenly."
        )
    return target


def read_tile(path: Path) -> Target:
    target, picture = _read(path, f"The tile {path}")
    rows, columns = (slice(side // 3, side - side // 3) for side in picture.rgb.shape[:2])
    advice = "Cover the middle third of the view with one clean tile"
    _require_sound(target.title, picture.rgb[rows, columns], middle_of(target.cells), advice)
    return target


def middle_of(cells: np.ndarray) -> np.ndarray:
    return cells[_MIDDLE, _MIDDLE]


def clipped_percent(rgb: np.ndarray) -> float:
    """Of the pixels, those with a channel at the top of its range. JPEG leaves some a level short."""
    return 100 - 100 * cv2.countNonZero(cv2.inRange(rgb, (0, 0, 0), (253, 253, 253))) / rgb[..., 0].size


def _read(path: Path, title: str) -> tuple[Target, Picture]:
    try:
        data = Source(str(path)).read()
        if not photo_headers.is_photo(data[:256]):
            raise UnusableFile("not a photo; give the camera's JPEG, PNG or TIFF")
        picture = photo_files.decode(data)
    except UnusableFile as error:
        raise CbirError(f"{title} cannot be used: {error}.") from error
    small = cv2.resize(
        light.linear(picture.at_most(2800).rgb), (_CELLS * _CELL,) * 2, interpolation=cv2.INTER_AREA
    )
    cells = np.median(small.reshape(_CELLS, _CELL, _CELLS, _CELL, 3), axis=(1, 3))  # so dust does not count
    size = max(picture.rgb.shape[:2]), min(picture.rgb.shape[:2])
    on_sensor = photo_files.turned_upright(cells, data, undo=True)
    return Target(title, on_sensor, size, photo_files.time_taken(data)), picture


def _require_sound(title: str, rgb: np.ndarray, cells: np.ndarray, advice: str) -> None:
    if (clipped := clipped_percent(np.ascontiguousarray(rgb))) > _MOST_CLIPPED_PERCENT:
        raise CbirError(
            f"{title} is overexposed: {clipped:.1f}% of it is clipped. "
            "Lower the exposure, and keep that for the tiles and samples too."
        )
    if np.median(cells, axis=(0, 1)).min() < _DARKEST:
        raise CbirError(f"{title} is too dark to measure. Raise the exposure, and take it again.")
    bumps = np.abs(cells[1:-1, 1:-1] - cv2.blur(cells, (3, 3))[1:-1, 1:-1]) / np.median(cells, axis=(0, 1))
    if np.percentile(bumps, 99) > _ROUGHEST:
        raise CbirError(f"{title} is not of one even colour. {advice}.")
