"""The pixel pipeline: stored values to calibrated values, then upright, true to shape, and windowed."""

import math
from functools import lru_cache, partial

import cv2
import numpy as np

from domain_cbir.domains.medical.slices import Slice, orientation_of, spacing_of
from domain_cbir.domains.medical.tags import Tags
from domain_cbir.errors import UnusableFile
from domain_cbir.features.picture import Picture

SIDE = 128
MODEL_SIDE = 224
AIR, BODY, DENSEST = -1000.0, -500.0, 3000.0
_WRAPPED = 40_000  # beyond any scanner's scale: a negative padding value, in pixels declared unsigned
# Centre and width in Hounsfield units. They are the red, green and blue of a CT frame.
WINDOWS = {"lung": (-600, 1500), "soft tissue": (40, 400), "bone": (400, 1800)}
_PRESETS = WINDOWS | {"brain": (40, 80)}  # for people
# How radiologists hang sagittal, coronal and axial slices: directions along a row and down a column.
_USUAL_VIEWS = np.array([[(0, 1, 0), (0, 0, -1)], [(1, 0, 0), (0, 0, -1)], [(1, 0, 0), (0, 1, 0)]])


def for_features(piece: Slice, modality: str) -> Picture:
    """The denoised body, filling a square, so that field of view and table position do not count."""
    values, pixel_shape = upright(_calibrated(piece, modality), piece.tags)
    body = _cropped_to_body(cv2.medianBlur(values, 3).astype(np.float32, copy=False), modality)
    channels = list(_views(_fitted(body, pixel_shape, SIDE, modality), modality).values())
    portray = partial(_for_models, values, pixel_shape, modality)
    return Picture(np.dstack(channels * (3 // len(channels))), portray=portray)


def _for_models(values: np.ndarray, pixel_shape: float, modality: str) -> np.ndarray:
    """The whole slice in grey, as people see it. A model trained on photos is misled by false colour."""
    views = _views(_fitted(values.astype(np.float32), pixel_shape, MODEL_SIDE, modality), modality)
    return np.dstack([views["soft tissue" if modality == "CT" else "MR"]] * 3)


def for_people(piece: Slice, modality: str, side: int) -> dict[str, np.ndarray]:
    values, pixel_shape = upright(calibrated(piece, modality), piece.tags)
    return _views(_fitted(values, pixel_shape, side, modality), modality, _PRESETS)


def calibrated(piece: Slice, modality: str) -> np.ndarray:
    """Float32 Hounsfield units for CT, and 0..1 from darkest to brightest for MR. Padding becomes air."""
    return _calibrated(piece, modality).astype(np.float32, copy=False)


def _calibrated(piece: Slice, modality: str) -> np.ndarray:
    """As int16 where that loses nothing, which halves the time of the next steps."""
    slope, intercept = _rescale(piece.tags, required=modality == "CT")
    inverted = piece.tags.text("PhotometricInterpretation") == "MONOCHROME1"
    if modality == "CT":
        return _hounsfield(piece, slope, intercept, inverted)
    sign = -1 if inverted else 1
    values = _rescaled(piece.stored, sign * slope, sign * intercept)
    if (padding := _between(piece.stored, _padding(piece))).any():
        # Air gives no signal. In a masked picture the darkest pixel left is tissue, which must stay so.
        values[padding] = values.min(where=~padding, initial=values.max() if inverted else 0)
    values -= values.min()
    values /= values.max() or 1
    return values.astype(np.float32)


def _rescaled(stored: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    """In place, as are the next steps: the largest slice takes 512 MiB a copy."""
    values = stored * slope
    values += intercept
    return values


def _hounsfield(piece: Slice, slope: float, intercept: float, inverted: bool) -> np.ndarray:
    stored, padding = piece.stored, _padding(piece)
    only_lowers = slope == 1 and intercept.is_integer() and -(2**14) < intercept <= 0 and not inverted
    if only_lowers and stored.dtype in (np.int16, np.uint16) and stored.max() < 2**15:  # nearly all CT
        units = stored.view(np.int16).clip(np.int16(AIR - intercept), np.int16(DENSEST - intercept))
        units += int(intercept)
    else:
        # The standard inverts only the display, but some exporters invert the stored values.
        if inverted and _plausible(_inverted(piece), slope, intercept) > _plausible(stored, slope, intercept):
            values = _rescaled(_inverted(piece), slope, intercept)
        else:
            values = _rescaled(stored, slope, intercept)
        units = values.astype(np.float32)
        units.clip(AIR, DENSEST, out=units)
        units[values > _WRAPPED] = AIR
    if inverted or any(bound * slope + intercept > AIR for bound in padding):  # any other is air by now
        units[_between(stored, padding)] = AIR
    return units


def _plausible(stored: np.ndarray, slope: float, intercept: float) -> int:
    """How many pixels would be air or soft tissue."""
    units = _rescaled(stored, slope, intercept)
    return int(np.count_nonzero((units > -1100) & (units < 300)))


def upright(values: np.ndarray, tags: Tags) -> tuple[np.ndarray, float]:
    """The slice turned and mirrored to the usual view, and the height of its pixels over their width."""
    height, width = spacing_of(tags)
    orientation = orientation_of(tags)
    if orientation is None:
        return values, height / width
    transposed, across, down = _turn_to_usual_view(*orientation.ravel().tolist())
    if transposed:
        values, height, width = values.T, width, height
    return np.ascontiguousarray(values[::down, ::across]), height / width


@lru_cache(maxsize=16)  # the slices of a stack share theirs
def _turn_to_usual_view(*cosines: float) -> tuple[bool, int, int]:
    """Whether to transpose, and then the step along a row and down a column: 1 or -1."""
    orientation = np.reshape(cosines, (2, 3))
    agreement = orientation @ _USUAL_VIEWS[np.abs(np.cross(*orientation)).argmax()].T
    transposed = bool(np.abs(agreement[::-1]).trace() > np.abs(agreement).trace())
    across, down = np.where((agreement[::-1] if transposed else agreement).diagonal() < 0, -1, 1).tolist()
    return transposed, across, down


def _cropped_to_body(values: np.ndarray, modality: str) -> np.ndarray:
    """The box around the large connected parts. Thin things, such as the table and leads, are opened away."""
    grid = 64
    coarse = cv2.resize(values, (grid, grid), interpolation=cv2.INTER_AREA)
    solid = (coarse > (BODY if modality == "CT" else coarse.mean() / 2)).astype(np.uint8)
    opened = cv2.morphologyEx(solid, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    parts = cv2.connectedComponentsWithStats(opened)[2][1:]
    if not len(parts):
        return values
    left, top, width, height, _ = parts[parts[:, -1] >= parts[:, -1].max() / 4].T
    rows, columns = np.array(values.shape) / grid
    return values[
        math.floor(top.min() * rows) : math.ceil((top + height).max() * rows),
        math.floor(left.min() * columns) : math.ceil((left + width).max() * columns),
    ]


def _fitted(values: np.ndarray, pixel_shape: float, side: int, modality: str) -> np.ndarray:
    """The slice at its true aspect ratio, centred in a square of `side` pixels."""
    height, width = values.shape[0] * pixel_shape, values.shape[1]
    rows, columns = (max(1, round(side * length / max(height, width))) for length in (height, width))
    shrinks = rows <= values.shape[0] and columns <= values.shape[1]
    square = np.full((side, side), AIR if modality == "CT" else 0, np.float32)
    top, left = (side - rows) // 2, (side - columns) // 2
    square[top : top + rows, left : left + columns] = cv2.resize(
        values, (columns, rows), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    )
    return square


def _views(
    values: np.ndarray, modality: str, windows: dict[str, tuple[int, int]] = WINDOWS
) -> dict[str, np.ndarray]:
    """uint8 pictures by name: CT in each window, or MR up to the 99th percentile of its tissue."""
    if modality == "CT":
        return {name: _window(values, centre - width / 2, width) for name, (centre, width) in windows.items()}
    tissue = values[values >= min(values.mean(), values.max())]
    return {"MR": _window(values, 0, float(np.percentile(tissue, 99)) or 1)}


def _window(values: np.ndarray, low: float, width: float) -> np.ndarray:
    return np.rint((values - low) * (255 / width)).clip(0, 255).astype(np.uint8)


def _rescale(tags: Tags, *, required: bool) -> tuple[float, float]:
    """MR has no units, so it may lack either number. One that is there must be sound."""
    slope, intercept = (
        tags.numbers(name, count=1) if required or tags.states(name) else [neutral]
        for name, neutral in (("RescaleSlope", 1.0), ("RescaleIntercept", 0.0))
    )
    if not slope or not slope[0]:
        broken = "RescaleSlope"
    elif not intercept:
        broken = "RescaleIntercept"
    else:
        return slope[0], intercept[0]
    raise UnusableFile(f"its {broken} is missing or not a usable number; export it again from the PACS")


def _padding(piece: Slice) -> list[int]:
    """The stored value that marks padding, or the two ends of a range of them, or none."""
    limits = [piece.tags.number(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if limits[0] is None:
        return []
    # Scanners write -2000 as 63536 and the reverse, so the bits are read as the pixels' are.
    as_pixels = np.int16 if piece.stored.dtype.kind == "i" else np.uint16
    return np.array([int(limit) for limit in limits if limit is not None]).astype(as_pixels).tolist()


def _between(stored: np.ndarray, bounds: list[int]) -> np.ndarray:
    return (stored >= min(bounds)) & (stored <= max(bounds)) if bounds else np.zeros(stored.shape, bool)


def _inverted(piece: Slice) -> np.ndarray:
    flipped, bits = ~piece.stored, int(piece.tags.number("BitsStored") or 16)
    return flipped if flipped.dtype.kind == "i" else flipped & min(2**bits - 1, np.iinfo(flipped.dtype).max)
