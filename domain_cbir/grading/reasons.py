"""Why a sample should go to a classer. Each reason starts with its kind, then a colon."""

from collections.abc import Iterator, Sequence
from datetime import date

from domain_cbir.grades import Measured
from domain_cbir.grading.inspecting import Photo
from domain_cbir.grading.panel import Verdict
from domain_cbir.labels.schemes import Scheme
from domain_cbir.rigs import Calibration, DriftCheck


def doubts(
    verdict: Verdict | None, stated: str | None, scheme: Scheme, least_confidence: float
) -> Iterator[str]:
    """About the references' vote. `stated` is the grade on the lot's sheet."""
    if not verdict:
        yield "no references: no other bale has a grade"
        return
    if verdict.unfamiliar:
        yield "unfamiliar: it is like none of the references"
    elif verdict.confidence is None:
        yield "too few references: they cannot show how often a grade is right"
    elif verdict.confidence < least_confidence and verdict.rivals:
        yield f"borderline: between {verdict.grade} and {verdict.rivals[0]}"
    elif verdict.confidence < least_confidence:
        yield f"uncertain: such a vote is right {verdict.confidence:.0%} of the time"
    first, *others = verdict.by_photo
    if any(other != first and not scheme.adjacent(first, other) for other in others):
        yield f"mixed: its photos look like {' and '.join(dict.fromkeys(verdict.by_photo))}"
    if (
        stated
        and scheme.grade_of(stated) != verdict.grade
        and scheme.adjacent(stated, verdict.grade) is False
    ):
        yield f"disputed: the sheet says {stated}"


def faults(
    photos: Sequence[Photo], measured: Sequence[Measured], lost: Sequence[str], checks: Sequence[DriftCheck]
) -> Iterator[str]:
    """Of the photos, and of the rig that took them. `checks` rise in date."""
    yield from (f"incomplete: {name} cannot be used" for name in lost)
    for photo, values in zip(photos, measured, strict=True):
        which = f" ({values.name})" if len(photos) > 1 else ""
        yield from (fault + which for fault in photo.faults(values))
        if rig := photo.origin.calibration:
            yield from _drift(rig, [check for check in checks if check.calibration == rig.id], photo.taken)


def _drift(rig: Calibration, checks: Sequence[DriftCheck], taken: str) -> Iterator[str]:
    """The checks that count are the last before the photo, and the next on its day."""
    before = [check for check in checks if check.date <= taken][-1:]
    after = [check for check in checks if check.date > taken and _day(check.date) == _day(taken)][:1]
    last = _day(max([rig.date, *(check.date for check in before + after)]))
    if failed := [check for check in before + after if not check.passed]:
        yield f"drift: the rig failed its check of {_day(failed[0].date)}"
    elif _day(taken) < _day(rig.date):
        yield f"unchecked: it is dated {_day(taken)}, before its calibration; check the camera's clock"
    elif (_day(taken) - last).days > 1:
        yield f"unchecked: the rig was last calibrated or checked on {last}"


def _day(time: str) -> date:
    return date.fromisoformat(time[:10])
