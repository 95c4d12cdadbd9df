"""Stores lesions, however they arrive, and keeps their vectors up to date."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from domain_cbir.domain import Box, Domain
from domain_cbir.domains.medical.lesions.anchors import Stack, place
from domain_cbir.domains.medical.lesions.descriptions import (
    LESIONS_AT_ONCE,
    Boxes,
    Description,
    describe,
    off_the_slice,
)
from domain_cbir.domains.medical.lesions.features import default_features
from domain_cbir.domains.medical.lesions.pictures import described_frames
from domain_cbir.domains.medical.lesions.records import (
    SMALLEST_BOX,
    AnchoredOutline,
    LesionSource,
    Marking,
    Outline,
    StoredLesion,
)
from domain_cbir.domains.medical.lesions.tables import Lesions
from domain_cbir.domains.medical.series import divided_by
from domain_cbir.domains.medical.tables import MedicalStore
from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Profile, Term
from domain_cbir.indexing.pool import Pool
from domain_cbir.labels.table import one_spelling
from domain_cbir.results import Progress, no_progress
from domain_cbir.spelling import as_value, first_few, spellings_of
from domain_cbir.store.profiles import DEFAULT

_CHANGED_MEANWHILE = "its item changed meanwhile; try again"


@dataclass
class Marked:
    """`ids` has each marking's lesion, or None. `problems` give the reasons, by the marking's index.

    A marking with neither is one that a person has removed.
    """

    ids: list[int | None]
    added: int = 0
    updated: int = 0
    problems: dict[int, str] = field(default_factory=dict)


def store_markings(
    store: MedicalStore,
    domain: Domain,
    markings: Sequence[Marking],
    workers: Pool = None,
    progress: Progress = no_progress,
) -> Marked:
    """Measure and describe these lesions, and store them. Call it outside any transaction.

    One that is stored already is only brought up to date. Work is committed as it goes, so the same call
    carries on after a kill.
    """
    marked = Marked([None] * len(markings))
    with store.reading():
        markings = _in_one_spelling(store.lesions, markings)
    by_item = divided_by(range(len(markings)), lambda index: markings[index].item)
    plans = chain.from_iterable(_plans(store, {at: markings[at] for at in own}, marked) for own in by_item)
    done = 0
    while some := list(islice(plans, LESIONS_AT_ONCE)):
        unseen = [plan for plan in some if plan.is_new_shape]
        seen = describe(domain, kept_features(store).values(), (plan.boxes for plan in unseen), workers)
        descriptions = dict(zip(unseen, seen, strict=True))
        with store.writing():
            _write(store, some, descriptions, marked)
        progress("Marking lesions", done := done + len(some), len(markings))
    return marked


def kept_features(store: MedicalStore) -> dict[str, Term]:
    """Return the features that every lesion has vectors of, or that the first one will get."""
    if store.lesions.any():
        return store.lesions.profiles.kept_features()
    return default_features(store.profiles.default()).extractors


def is_up_to_date(store: MedicalStore) -> bool:
    """Return whether the lesions' features follow from the items', and their active profile still holds."""
    wanted, lesions = default_features(store.profiles.default()), store.lesions
    return str(wanted) == lesions.settings["features"] and not lesions.profiles.active().outdated


def renew_lesions(store: MedicalStore, domain: Domain, workers: Pool, progress: Progress) -> list[str]:
    """Give every lesion the features that are now called for, and return a sentence about any that has none.

    Until all are done the old features stay in force, so a run that is killed leaves a search that works.
    """
    lesions = store.lesions
    with store.reading():
        if not lesions.any():
            return []
        wanted = default_features(store.profiles.default())
        stays = is_up_to_date(store)  # what was tuned on other features does not hold for the new
        terms = lesions.profiles.kept_features() if stays else wanted.extractors
    reasons = _complete(store, domain, terms, workers, progress)
    with store.writing():
        lesions.drop_vectors(lesions.lacking(terms))
        if not stays:
            lesions.settings.update(features=str(wanted))
            lesions.profiles.activate(DEFAULT)
            lesions.settings.new_revision(shrunk=True)
        if lesions.vectors.keep_only(terms):
            lesions.settings.new_revision(shrunk=True)
    store.drop_stale_cache()
    return [
        f"Lesion {lesion} is not searched until `index` can read it: {reason}."
        for lesion, reason in reasons.items()
    ]


def add_lesion_features(
    store: MedicalStore,
    domain: Domain,
    profile: Profile,
    workers: Pool = None,
    progress: Progress = no_progress,
) -> None:
    """Store a profile's vectors for every lesion that is searched, or raise."""
    reasons = _complete(
        store, domain, store.lesions.profiles.kept_features() | profile.extractors, workers, progress
    )
    if left := store.lesions.lacking(profile.extractors):
        raise CbirError(
            "These features must be read from the images, which failed for lesion "
            f"{first_few(list(map(str, left)))}: "
            f"{reasons.get(left[0], _CHANGED_MEANWHILE)}. Restore the files, and run this again."
        )


def _complete(
    store: MedicalStore, domain: Domain, terms: Mapping[str, Term], workers: Pool, progress: Progress
) -> dict[int, str]:
    """Extract what lesions lack of these features, and return the reason for each that could not be read."""
    lesions, reasons = store.lesions, {}
    with store.reading():
        waiting, lacking = lesions.waiting(), lesions.lacking(terms)
        new = [term for key, term in terms.items() if lacking and lesions.lacking([key])]
    done = 0
    for ids, wanted in (iter(waiting), list(terms.values())), (iter(lacking), new):
        while some := list(islice(ids, LESIONS_AT_ONCE)):
            boxes = lesions.described(some)
            descriptions = list(describe(domain, wanted, boxes.values(), workers))
            with store.writing():
                now = lesions.described(some)
                for lesion, description in zip(boxes, descriptions, strict=True):
                    if isinstance(description, str):
                        reasons[lesion] = description
                    elif now.get(lesion) == boxes[lesion]:
                        _renew(lesions, lesion, description)
            progress("Describing lesions", done := done + len(some), len(waiting) + len(lacking))
    return reasons


def _renew(lesions: Lesions, lesion: int, description: Description) -> None:
    (stored,) = lesions.stored([lesion])
    if stored.scale != description.scale:  # as when its file has been given a spacing
        place(lesions, lesion, Stack(lesions, stored.item), stored.outlines, description.scale)
    lesions.set_vectors(lesion, description.vectors, description.scale)


@dataclass(frozen=True, eq=False)
class _Plan:
    """A sound marking, with its item's slices and the stored lesion that it is, if any."""

    index: int
    marking: Marking
    stack: Stack
    earlier: StoredLesion | None

    @property
    def is_new_shape(self) -> bool:
        return not (self.earlier and _has_same_shape(self.marking, self.earlier))

    @property
    def boxes(self) -> Boxes:
        outlines = self.marking.outlines
        return [(self.stack.frames[at].origin, outlines[at].box) for at in sorted(described_frames(outlines))]


def _in_one_spelling(lesions: Lesions, markings: Sequence[Marking]) -> list[Marking]:
    arriving = dict(enumerate(label for marking in markings for label in marking.labels))
    held = spellings_of(lesions.tally()) if arriving else {}
    spelled = {text: held.get(as_value(text), text) for text in arriving.values()}
    spelled |= {
        arriving[at]: text for at, text in one_spelling({}, arriving).items() if as_value(text) not in held
    }
    return [
        replace(one, labels=tuple(dict.fromkeys(map(spelled.__getitem__, one.labels)))) for one in markings
    ]


def _plans(store: MedicalStore, markings: Mapping[int, Marking], marked: Marked) -> list[_Plan]:
    """Pair one item's markings, by their indexes, with its stored lesions. No lesion is taken twice."""
    lesions, item = store.lesions, next(iter(markings.values())).item
    with store.reading():
        stack, dismissed, stored = Stack(lesions, item), lesions.dismissed(item), lesions.stored_in([item])
    sound = {}
    for index, marking in markings.items():
        if problem := _problem(marking, stack):
            marked.problems[index] = problem
        elif marking.key not in dismissed:
            sound[index] = marking
    by_key, by_boxes = defaultdict(list), defaultdict(list)
    for lesion in stored:
        by_key[lesion.key].append(lesion)
        by_boxes[_boxes(lesion.placed)].append(lesion)
    named = [
        (at, one) for at, new in sound.items() if new.key for one in by_key[new.key] if _is_named(new, one)
    ]
    # A sheet's name for a lesion counts for less than the very same outlines.
    certain = [(at, one) for at, one in named if sound[at].source is not LesionSource.SHEET]
    alike = (
        (at, one)
        for at, new in sound.items()
        for one in by_boxes[_boxes(new.outlines)]
        if _is_marked_alike(new, one)
    )
    earlier: dict[int, StoredLesion] = {}
    taken = set()
    for index, lesion in chain(certain, alike, named):
        if index not in earlier and lesion.id not in taken:
            earlier[index] = lesion
            taken.add(lesion.id)
    return [_Plan(index, marking, stack, earlier.get(index)) for index, marking in sound.items()]


def _boxes(outlines: Mapping[int, Outline]) -> frozenset[tuple[int, Box]]:
    return frozenset((frame, outline.box) for frame, outline in outlines.items())


def _problem(marking: Marking, stack: Stack) -> str | None:
    if not stack.frames:
        return f"there is no item {marking.item}"
    if not marking.outlines or not all(one.area > 0 for one in marking.outlines.values()):
        return "it covers no pixel"
    if beyond := [frame for frame in marking.outlines if not 0 <= frame < len(stack.frames)]:
        return f"it is on slice {beyond[0] + 1}, but item {marking.item} has {len(stack.frames)}"
    if max(side for one in marking.outlines.values() for side in one.box[2:]) < SMALLEST_BOX:
        return f"it is under {SMALLEST_BOX} pixels across; mark more of it"
    return None


def _is_named(marking: Marking, lesion: StoredLesion) -> bool:
    """Every sheet may have a lesion 1, so there the same key alone does not tell."""
    placed = lesion.placed
    touches = any(at in placed and one.touches(placed[at]) for at, one in marking.outlines.items())
    return touches or marking.source is not LesionSource.SHEET


def _is_marked_alike(marking: Marking, lesion: StoredLesion) -> bool:
    """Two readers may draw the same box, and each DICOM file answers for its own lesions."""
    if marking.source is lesion.source is LesionSource.DICOM:
        return False
    is_another_author = (
        marking.author and lesion.author and as_value(marking.author) != as_value(lesion.author)
    )
    return not is_another_author and _has_same_shape(marking, lesion)


def _has_same_shape(marking: Marking, lesion: StoredLesion) -> bool:
    placed = lesion.placed
    return placed.keys() == marking.outlines.keys() and all(
        one.equals(placed[at]) for at, one in marking.outlines.items()
    )


def _write(
    store: MedicalStore,
    plans: Iterable[_Plan],
    descriptions: Mapping[_Plan, Description | str],
    marked: Marked,
) -> None:
    lesions, keys = store.lesions, kept_features(store).keys()
    if descriptions and not lesions.any():
        lesions.settings.update(features=str(default_features(store.profiles.default())))
        lesions.profiles.activate(DEFAULT)
    is_current: dict[Stack, bool] = {}
    for plan in plans:
        marking, stack, earlier, description = plan.marking, plan.stack, plan.earlier, descriptions.get(plan)
        if stack not in is_current:
            is_current[stack] = Stack(lesions, stack.item).anchors == stack.anchors
        if isinstance(description, Description):
            faults = (off_the_slice(one.box, description.scale.size) for one in marking.outlines.values())
            description = next(filter(None, faults), description)
        if not is_current[stack] or (earlier and not lesions.items_of([earlier.id])):
            description = _CHANGED_MEANWHILE
        if isinstance(description, str):
            marked.problems[plan.index] = description
            continue
        is_changed = earlier and _bring_up_to_date(lesions, earlier, marking)
        lesion = earlier.id if earlier else None
        if description:
            lesion = lesion or lesions.add(marking, description.scale)
            outlines = [
                AnchoredOutline(one, stack.anchors[at], at) for at, one in sorted(marking.outlines.items())
            ]
            place(lesions, lesion, stack, outlines, description.scale)
            if (
                keys <= description.vectors.keys()
            ):  # or the features changed meanwhile, and it waits for `index`
                lesions.set_vectors(lesion, description.vectors, description.scale)
        marked.ids[plan.index] = lesion
        marked.added += not earlier
        marked.updated += bool(earlier and (is_changed or description))


def _bring_up_to_date(lesions: Lesions, lesion: StoredLesion, marking: Marking) -> bool:
    """Take a marking's labels, unless they would undo a person's, and its author if the lesion has none.

    Returns whether anything changed.
    """
    if marking.source is LesionSource.PROPOSED:
        return False
    is_accepted = lesion.source is LesionSource.PROPOSED
    is_signed = bool(marking.source is lesion.source and marking.author and not lesion.author)
    if is_accepted or is_signed:
        lesions.set_source(lesion.id, marking.source, marking.author, marking.key)
    by_hand = marking.source is not LesionSource.DICOM
    is_open = not lesion.labels or lesion.source is LesionSource.DICOM
    may_relabel = by_hand or (is_open and not lesion.relabelled)
    is_relabelled = may_relabel and marking.labels not in ((), lesion.labels)
    if is_relabelled:
        lesions.set_labels(lesion.id, marking.labels, by_hand=by_hand)
    return is_accepted or is_signed or is_relabelled
