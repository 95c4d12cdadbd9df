"""Puts a lot's photos together by bale, and sums up its grades."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from domain_cbir.grades import LotSummary, Sample
from domain_cbir.grading.agreement import in_order
from domain_cbir.grading.grader import Bale
from domain_cbir.grading.inspecting import Photo
from domain_cbir.grading.references import References
from domain_cbir.labels.bales import Bales
from domain_cbir.labels.names import as_typed
from domain_cbir.labels.schemes import Scheme
from domain_cbir.store.records import Assignment

_DOMINANT_SHARE = 0.8
_LEAST_TO_COMPARE = 5
_OUTLYING = 3.5  # robust standard deviations
# Each measurement's name, its decimals, and the least deviation that is taken for a lot's.
_SCALES = {"rd": ("Rd", 1, 0.7), "plus_b": ("+b", 1, 0.3), "trash_area_percent": ("trash area", 2, 0.1)}


def by_bale(
    photos: list[Photo], lost: list[str], bales: Bales, references: References, merge: bool
) -> list[Bale]:
    """A photo that is indexed is of its item's bale, unless the sheet says otherwise."""
    found: dict[str | int, Bale] = {}
    for place, photo in enumerate(photos):
        name, row = bales.of_path.get(photo.origin.path), references.row_of_digest.get(photo.origin.digest)
        if row is not None and name not in bales.rows:
            name = references.items[row].group or name
        key = as_typed(name) if name and merge else place
        empty = Bale(name, [], bales.rows.get(name or "", Assignment()), [])
        found.setdefault(key, empty).photos.append(photo)
    for path in lost:
        if bale := found.get(as_typed(bales.of_path.get(path, ""))):
            bale.lost.append(os.path.basename(path))
    return list(found.values())


def summary_of(samples: Sequence[Sample], scheme: Scheme) -> LotSummary:
    """A grade is dominant with 80% of the bales, if all the others are next to it.

    Samples of several lots have no dominant grade and no outliers.
    """
    tally = Counter(sample.final_grade for sample in samples if sample.final_grade)
    counts = {grade: tally[grade] for grade in in_order(list(tally), scheme)}
    shares = {grade: count / tally.total() for grade, count in counts.items()}
    waiting = sum(sample.awaits_review for sample in samples)
    if len({sample.lot for sample in samples}) > 1:
        return LotSummary(counts, shares, None, {}, waiting)
    main = max(shares, key=shares.__getitem__, default="")
    far = {grade for grade in counts if grade != main and scheme.adjacent(main, grade) is False}
    outliers = defaultdict(list)
    for place, sample in enumerate(samples):
        if sample.final_grade in far and shares[main] > 0.5:
            outliers[place].append(f"grade {sample.final_grade} is not next to {main}")
    for place, reason in _far_measurements(samples):
        outliers[place].append(reason)
    dominant = main if shares.get(main, 0) >= _DOMINANT_SHARE and not far else None
    return LotSummary(counts, shares, dominant, dict(sorted(outliers.items())), waiting)


def _far_measurements(samples: Sequence[Sample]) -> Iterator[tuple[int, str]]:
    if len(samples) < _LEAST_TO_COMPARE:
        return
    for name, (title, digits, least) in _SCALES.items():
        values = np.array([getattr(sample, name) for sample in samples])
        gaps = np.abs(values - (usual := np.median(values)))
        for place in np.flatnonzero(gaps > _OUTLYING * max(1.4826 * np.median(gaps), least)).tolist():
            yield place, f"{title} {values[place]:.{digits}f}, against the lot's {usual:.{digits}f}"
