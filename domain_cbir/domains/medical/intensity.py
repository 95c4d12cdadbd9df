"""Turns stored values into Hounsfield units for CT, and into signal for MR."""

import re
from functools import lru_cache

import cv2
import numpy as np

from domain_cbir.domains.medical.tags import Tags, malformed
from domain_cbir.errors import UnusableFile

SMALLEST_JUDGED = 32  # pixels a side; in a coarser picture, leaps and gaps between values are no evidence

# CT, in Hounsfield units.
AIR, DENSEST = -1000.0, 3000.0
_WRAPPED = 40_000  # beyond any scanner's scale: a negative padding value, in pixels declared unsigned
_DENSEST_BONE = 2000
_USUAL_OFFSET = 1024
_SOFT_TISSUE = -130, 110
# Of RescaleType, in letters alone. US is "unspecified", and HU_MOD is CT with one material made to stand out.
_HOUNSFIELD = re.compile(r"HU|HUMOD|HOUND?SFIELD.*|CTNUMBERS?")
_UNSTATED = re.compile(r"|US|UNSPECIFIED|UNKNOWN|NONE|NORMALI[SZ]ED|ANON.*|REMOVED")
_MAP_TYPES = {"MAT_SPECIFIC", "MAT_FRACTIONAL", "MAT_VALUE_BASED", "EFF_ATOMIC_NUM", "ELECTRON_DENSITY"}
_MAP = "a map, such as of iodine or atomic number, not CT in Hounsfield units (by its {}); use the study's CT"

# MR.
_STRAY_SHARE = 0.02
# How far beyond the bulk a stray lies, in ranges of the bulk. Vessels and fat by a coil are truly bright.
_DARK_GAP, _BRIGHT_GAP = 0.05, 2.0
_ANATOMY = 0.3  # the least structure that is surely no noise
_BLOCK_SIDE = 4


def hounsfield_units(stored: np.ndarray, tags: Tags) -> np.ndarray:
    """Return a CT slice in Hounsfield units, with padding as air: int16 if that is exact, else float32."""
    _require_no_map(tags)
    slope, intercept = _rescale_of(tags, required=True)
    inverted = tags.text("PhotometricInterpretation") == "MONOCHROME1"
    padding, values = _padding_of(stored, tags), stored
    # The standard inverts only the display, but some exporters invert the stored values.
    if inverted:
        values = max(stored, _inverted(stored, tags), key=lambda one: air_and_tissue(one, slope, intercept))
    only_lowers = slope == 1 and intercept.is_integer() and -(2**14) < intercept <= 0 and not inverted
    if only_lowers and stored.dtype in (np.int16, np.uint16) and stored.max() < 2**15:  # nearly all CT
        units = stored.view(np.int16).clip(np.int16(AIR - intercept), np.int16(DENSEST - intercept))
        units += int(intercept)
    else:
        exact = _rescaled(values, slope, intercept)
        units = exact.astype(np.float32)
        units.clip(AIR, DENSEST, out=units)
        units[exact > _WRAPPED] = AIR
    shows = inverted or any(bound * slope + intercept > AIR for bound in padding)  # any other is air by now
    if shows and _is_region(padded := _between(stored, padding)):
        units[padded] = AIR
    sample = _rescaled(sample_of(values), slope, intercept)
    _require_plausible(np.where(_between(sample_of(stored), padding) | (sample > _WRAPPED), np.nan, sample))
    return units


def mr_signal(stored: np.ndarray, tags: Tags) -> np.ndarray:
    """Return an MR slice's signal as float64 from 0 up, which neither padding nor stray pixels move."""
    slope, intercept = _rescale_of(tags, required=False)
    inverted = tags.text("PhotometricInterpretation") == "MONOCHROME1"
    sign = -1 if inverted else 1
    values = _rescaled(stored, sign * slope, sign * intercept)
    if (bounds := _padding_of(stored, tags)) and (padding := _between(stored, bounds)).any():
        # Air gives no signal. In a masked picture the darkest pixel left is tissue, which must stay so.
        values[padding] = values.min(where=~padding, initial=values.max() if inverted else 0)
    darkest, brightest = lowest, highest = values.min(), values.max()
    if darkest < 0 <= brightest and not inverted and _negatives_are_faults(values):
        darkest = values.min(where=values >= 0, initial=brightest)
    if min(values.shape) >= SMALLEST_JUDGED:
        darkest, brightest = _without_strays(values, darkest, brightest)
    if brightest < highest:  # even as bright as tissue, they would move the top of the window
        values[values > brightest] = np.median(sample_of(values))
    if darkest > lowest:
        values.clip(darkest, None, out=values)
    values -= darkest
    return values


def air_and_tissue(stored: np.ndarray, slope: float, intercept: float) -> int:
    """Count the pixels that would be air or soft tissue."""
    return _count(_rescaled(stored, slope, intercept), -1100, 300)


def structure_of(values: np.ndarray) -> float:
    """Return the share of the variance that outlasts averaging: 1/16 for noise, over 0.4 for anatomy."""
    sample = sample_of(values).astype(np.float32)
    sample = sample.clip(*cv2.minMaxLoc(cv2.medianBlur(sample, 3))[:2])
    rows, columns = (length // _BLOCK_SIDE for length in sample.shape)
    blocks = cv2.resize(
        sample[: rows * _BLOCK_SIDE, : columns * _BLOCK_SIDE], (columns, rows), interpolation=cv2.INTER_AREA
    )
    return (spread_of(blocks) / (spread_of(sample) or 1)) ** 2


def spread_of(values: np.ndarray) -> float:
    """Return the standard deviation, several times quicker than NumPy's."""
    return float(cv2.meanStdDev(values)[1].item())


def sample_of(values: np.ndarray, side: int = 64) -> np.ndarray:
    """Return evenly spaced pixels: from `side` to twice that many each way, or all of a smaller slice."""
    rows, columns = (max(1, length // side) for length in values.shape)
    return values[::rows, ::columns]


def _rescale_of(tags: Tags, *, required: bool) -> tuple[float, float]:
    """Return the slope and the intercept. MR has no units, so it may lack either."""
    slope, intercept = tags.number("RescaleSlope"), tags.number("RescaleIntercept")
    if required and (slope is None or intercept is None):
        raise malformed("RescaleSlope" if slope is None else "RescaleIntercept")
    return slope or 1.0, intercept or 0.0


def _rescaled(stored: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    """Apply the slope and the intercept. It makes one copy only, as the largest slice takes 512 MiB."""
    values = stored * slope
    values += intercept
    return values


def _padding_of(stored: np.ndarray, tags: Tags) -> list[int]:
    """Return the stored value that marks padding, or the two ends of a range of them, or none."""
    if (value := tags.number("PixelPaddingValue")) is None:
        return []
    limit = tags.number("PixelPaddingRangeLimit")
    # Scanners write -2000 as 63536 and the reverse, so the bits are read as the pixels' are.
    as_pixels = np.int16 if stored.dtype.kind == "i" else np.uint16
    return np.array([int(value), int(value if limit is None else limit)]).astype(as_pixels).tolist()


def _between(stored: np.ndarray, bounds: list[int]) -> np.ndarray:
    return (stored >= min(bounds)) & (stored <= max(bounds)) if bounds else np.zeros(stored.shape, bool)


def _count(units: np.ndarray, low: float, high: float) -> int:
    return int(np.count_nonzero((units > low) & (units < high)))


def _inverted(stored: np.ndarray, tags: Tags) -> np.ndarray:
    flipped, bits = ~stored, int(tags.number("BitsStored") or 16)
    return flipped if flipped.dtype.kind == "i" else flipped & min(2**bits - 1, np.iinfo(flipped.dtype).max)


def _is_region(padded: np.ndarray) -> bool:
    """Some headers name water's value as padding. Its pixels lie scattered through the body."""
    pairs = np.count_nonzero(padded[1:] & padded[:-1]) + np.count_nonzero(padded[:, 1:] & padded[:, :-1])
    return bool(pairs >= 0.9 * np.count_nonzero(padded))  # a thin border has one pair a pixel; an area, two


def _require_no_map(tags: Tags) -> None:
    if _MAP_TYPES.intersection(tags.words("FrameType", "ImageType")):
        raise UnusableFile(_MAP.format("ImageType"))
    stated = re.sub(r"[\W_]", "", text := tags.text("RescaleType").upper())
    if _HOUNSFIELD.fullmatch(stated):
        return
    if "%" in text or not _UNSTATED.fullmatch(stated):
        raise UnusableFile(_MAP.format("RescaleType"))
    mappings = map(Tags, tags.items("RealWorldValueMappingSequence"))
    codes = [
        Tags(code).text("CodeValue") for one in mappings for code in one.items("MeasurementUnitsCodeSequence")
    ]
    if codes and not any("hnsf" in code for code in codes):
        raise UnusableFile(_MAP.format("RealWorldValueMappingSequence"))


def _require_plausible(units: np.ndarray) -> None:
    """Air and water fix the scale, so a picture can contradict its header. Padding comes as NaN."""
    if _count(units, _DENSEST_BONE, np.inf) > units.size / 2:
        raise UnusableFile(
            "not in Hounsfield units: most of it is denser than bone, so its RescaleSlope, "
            "PixelRepresentation or PhotometricInterpretation is wrong; export it again from its source"
        )
    if _lies_too_high(units) or _lies_too_low(units):
        raise UnusableFile(
            "not in Hounsfield units: its air and tissue are about 1,000 off, so its RescaleIntercept "
            "is wrong; export it again from its source"
        )


def _lies_too_high(units: np.ndarray) -> bool:
    """Nothing is as light as air or fat; and what is far denser lies in a band as narrow as soft tissue."""
    if _count(units, -1100, -100) or _count(units, -100, 100) < max(
        units.size / 20, 2 * _count(units, 400, 600)
    ):
        return False
    tissue = _count(units - _USUAL_OFFSET, *_SOFT_TISSUE)
    return tissue > max(units.size / 50, _count(units - _USUAL_OFFSET, _SOFT_TISSUE[1], np.inf) / 2)


def _lies_too_low(units: np.ndarray) -> bool:
    """Much lies far below air, and not as padding does: at one value, or outside the scan circle."""
    inside = units[_scan_circle(*units.shape)]
    below = inside[(inside > -2100) & (inside < -1400)]
    if len(below) <= (enough := len(inside) / 30):
        return False
    varied = len(below) - np.unique(below, return_counts=True)[1].max()
    return varied > enough and _count(inside + _USUAL_OFFSET, *_SOFT_TISSUE) > 2 * _count(
        inside, *_SOFT_TISSUE
    )


@lru_cache(maxsize=4)  # the slices of a stack share theirs
def _scan_circle(rows: int, columns: int) -> np.ndarray:
    return np.linspace(-1, 1, rows)[:, None] ** 2 + np.linspace(-1, 1, columns) ** 2 < 0.9


def _negatives_are_faults(values: np.ndarray) -> bool:
    """A magnitude cannot be negative. A phase or a difference can, but then in many pixels and values."""
    negatives = values[values < 0]
    return len(negatives) <= _STRAY_SHARE * values.size or np.ptp(negatives) == 0


def _without_strays(values: np.ndarray, darkest: float, brightest: float) -> tuple[float, float]:
    """The extremes, less the few pixels that a gap divides from all the others."""
    sample = np.sort(sample_of(values, SMALLEST_JUDGED), axis=None)
    tail = int(_STRAY_SHARE * len(sample))
    low, high = sample[tail], sample[-1 - tail]
    if darkest < low - (gap := _DARK_GAP * (high - low)) and gap:
        darkest = max(darkest, -_last_before_gap(-values[values <= low], gap))
    gap = max(_BRIGHT_GAP * (high - low), (brightest - low) / 10)  # the bulk may be all but empty
    # Beside mere noise, a few bright pixels are all the anatomy there is.
    if brightest > high + gap and structure_of(sample_of(values).clip(low, high)) > _ANATOMY:
        brightest = _last_before_gap(values[values >= high], gap)
    return darkest, brightest


def _last_before_gap(values: np.ndarray, gap: float) -> float:
    levels = np.unique(values)
    return float(levels[np.argmax(np.diff(levels, append=np.inf) > gap)])
