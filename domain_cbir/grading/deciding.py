"""A classer's word on a sample."""

from domain_cbir.errors import CbirError
from domain_cbir.grades import Decision, Sample
from domain_cbir.grading.grader import now
from domain_cbir.labels.hvi import leaf_of
from domain_cbir.labels.schemes import scheme_of
from domain_cbir.store.database import Store

_USDA_LEAF_GRADES = tuple("12345678")
_LONGEST = {"classer's name": 200, "leaf grade": 50, "note": 2000}


def decide(store: Store, number: int, code: str | None, leaf: str | None, by: str, note: str) -> Sample:
    """What is not given stays as it stands: as last decided, or else as suggested."""
    sample = store.samples.get(number)
    if store.samples.is_replaced(number):
        raise CbirError(
            f"Sample {number} was graded again, under a new id. `samples` lists the present ones."
        )
    if not by.strip():
        raise CbirError("A decision needs the classer's name. Give it with --by.")
    for (what, most), text in zip(_LONGEST.items(), (by, leaf or "", note), strict=True):
        if len(text) > most:
            raise CbirError(f"The {what} is over the limit of {most:,} characters. Shorten it.")
    if not (grade := scheme_of(store).require(code) if code else sample.final_grade):
        raise CbirError(f"Sample {number} has no suggested grade to accept. Give it one with --grade.")
    last_leaf = sample.decision.leaf_grade if sample.decision else None
    leaf = leaf_of({"leaf": leaf}) if leaf else last_leaf
    if leaf and scheme_of(store).name == "usda" and leaf not in _USDA_LEAF_GRADES:
        raise CbirError(f"{leaf!r} is not a USDA leaf grade. Give one from 1 to 8.")
    store.samples.decide(number, Decision(grade, leaf, sample.grade, by.strip(), now(), note.strip()))
    return store.samples.get(number)
