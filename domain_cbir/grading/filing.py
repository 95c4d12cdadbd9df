"""Files new suggestions among the stored samples. No decision is lost, or moved to photos never seen."""

from collections.abc import Sequence
from dataclasses import replace

from domain_cbir.errors import CbirError, UnusableFile
from domain_cbir.grades import Sample
from domain_cbir.sources import Source
from domain_cbir.store.graded import Graded


def file_all(stored: Graded, samples: Sequence[Sample], keep_photos: bool) -> list[Sample]:
    """Each as it is stored. A look at only part of a stored sample is returned as it is, with no id."""
    given = {digest for sample in samples for digest in _digests(sample)}
    earlier = [stored.overlapping(sample) for sample in samples]  # before any of them is replaced
    filed = []
    for sample, olds in zip(samples, earlier, strict=True):
        if any(_digests(sample) < _digests(old) and not _digests(old) <= given for old in olds):
            filed.append(sample)
            continue
        number = _file(stored, sample, olds)
        for origin in sample.origins if keep_photos else ():
            try:
                stored.keep_photo(
                    origin.digest, Source(origin.file, origin.member).read_unchanged(origin.digest)
                )
            except UnusableFile as error:
                raise CbirError(f"{origin.path} {error}, so nothing was stored. Run this again.") from error
        filed.append(stored.get(number))
    return filed


def _file(stored: Graded, sample: Sample, olds: list[Sample]) -> int:
    """The same photos keep their id and decisions, even if a wrong grouping has replaced them meanwhile."""
    same = next(
        (one for one in stored.overlapping(sample, replaced=True) if _digests(one) == _digests(sample)), None
    )
    others = [old for old in olds if _digests(old) != _digests(sample)]
    if same:
        instrument = sample.instrument or same.instrument
        sample = replace(
            sample,
            id=same.id,
            lot=sample.lot or same.lot,
            bale=sample.bale or same.bale,
            instrument=instrument,
        )
    decided = [
        f"decided before: sample {old.id} was given {old.final_grade}" for old in others if old.decision
    ]
    if same and not others:
        decided, replaces = [one for one in same.reasons if one.startswith("decided before")], same.replaces
    else:
        replaces = [old.id or 0 for old in others]
    stored.mark_replaced(old.id or 0 for old in others)
    reasons = sample.reasons + decided
    return stored.write(replace(sample, reasons=reasons, needs_review=bool(reasons), replaces=replaces))


def _digests(sample: Sample) -> set[str]:
    return {origin.digest for origin in sample.origins}
