"""Fits the camera's measurements to the lab's HVI, where references have both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from domain_cbir.grades import HviFit

READINGS = ("rd", "plus_b", "trash_area_percent", "trash_count")
LEAST_BALES = 8
_FOLDS = 50
_LEAST_CORRELATION = 0.8
# Held out. A fit that is further off is no better than an estimate.
_WORST_ERRORS = {"rd": 2.0, "plus_b": 1.0}


@dataclass(frozen=True)
class Line:
    slope: float
    intercept: float
    fit: HviFit

    @property
    def is_close(self) -> bool:
        """Whether what it gives is near the instrument's colour, be it fitted or as measured."""
        return self.fit.applied or self.fit.raw_error < min(_WORST_ERRORS.values())

    def __call__(self, measured: float) -> float:
        return self.slope * measured + self.intercept if self.fit.applied else measured


def fit_lines(
    measured: np.ndarray, stated: Sequence[Mapping[str, float]], bales: np.ndarray, names: Sequence[str]
) -> dict[str, Line]:
    """For each of `READINGS` that enough bales state. `measured` has a row of them for each photo."""
    lines = {}
    for column, name in enumerate(READINGS):
        rows = [row for row, one in enumerate(stated) if name in one]
        _, firsts, bale, photos = np.unique(
            bales[rows], return_index=True, return_inverse=True, return_counts=True
        )
        if len(photos) >= LEAST_BALES:
            pairs = measured[rows, column], np.array([stated[row][name] for row in rows])
            ours, theirs = (np.bincount(bale, values) / photos for values in pairs)
            lines[name] = _tested_line(name, ours, theirs, [names[rows[first]] for first in firsts])
    return lines


def _tested_line(reading: str, ours: np.ndarray, theirs: np.ndarray, names: list[str]) -> Line:
    from_zero = reading not in _WORST_ERRORS
    slips = np.zeros(len(ours), bool) if from_zero else _slips(ours, theirs, _WORST_ERRORS[reading])
    ours, theirs = ours[~slips], theirs[~slips]
    folds, held_out = np.arange(len(ours)) % _FOLDS, np.empty(len(ours))
    for fold in np.unique(folds):
        out = folds == fold
        held_out[out] = np.polyval(_line(ours[~out], theirs[~out], from_zero), ours[out])
    raw, fitted = (float(np.sqrt(np.mean(np.square(values - theirs)))) for values in (ours, held_out))
    applied = bool(fitted < min(raw, _WORST_ERRORS.get(reading, np.inf)) and np.ptp(theirs))
    left_out = [names[at] for at in np.flatnonzero(slips)]
    return Line(*_line(ours, theirs, from_zero), HviFit(len(ours), raw, fitted, applied, left_out))


def _slips(ours: np.ndarray, theirs: np.ndarray, worst: float) -> np.ndarray:
    """Readings far off the line of median slope, which a typing slip or a swapped bale cannot tilt."""
    order, half = np.argsort(ours), len(ours) // 2
    across, up = (values[order[-half:]] - values[order[:half]] for values in (ours, theirs))
    gaps = theirs - np.median(up / np.maximum(across, 1e-6)) * ours
    gaps = np.abs(gaps - np.median(gaps))
    return gaps > max(7 * np.median(gaps), 2 * worst)


def _line(ours: np.ndarray, theirs: np.ndarray, from_zero: bool) -> tuple[float, float]:
    """Bales that hardly differ give no slope worth having: it would pull every sample to their mean."""
    if from_zero:
        return (float(theirs.sum() / ours.sum()) if ours.any() else 1.0), 0.0
    (our_variance, shared), (_, their_variance) = np.cov(ours, theirs)
    are_related = shared > _LEAST_CORRELATION * np.sqrt(our_variance * their_variance)
    slope = shared / our_variance if are_related else 1
    return float(slope), float(theirs.mean() - slope * ours.mean())
