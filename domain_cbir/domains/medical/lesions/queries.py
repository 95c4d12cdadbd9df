"""Makes the queries of a search for lesions, from a box or from a stored lesion."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from domain_cbir.domain import Box
from domain_cbir.domains.medical.lesions.api import one_lesion
from domain_cbir.domains.medical.lesions.descriptions import describe
from domain_cbir.domains.medical.lesions.records import SMALLEST_BOX
from domain_cbir.domains.medical.lesions.results import LesionResult
from domain_cbir.domains.medical.tables import MedicalStore
from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Profile
from domain_cbir.results import Place, Result
from domain_cbir.search.corpus import Searchable
from domain_cbir.search.queries import Query, stored_vectors
from domain_cbir.search.searcher import Searcher
from domain_cbir.store.scan_cache import Scan


@dataclass(frozen=True)
class LesionQuery(Query):
    """A box on one frame of its item. `row` is where a sheet has it."""

    row: int | None = None
    proposed: bool = False

    def result(self) -> Result:
        return LesionResult(
            **vars(super().result()), lesion=self.example, proposed=self.proposed, row=self.row
        )


def boxed(whole: Query, slices: tuple[int, int] | None, box: Box, row: int | None = None) -> LesionQuery:
    """Put a box on a query's only frame, or on the one that `slices` choose. It has no vectors yet."""
    frames = (whole.cut_to(*slices) if slices else whole).frames
    if len(frames) > 1:
        raise CbirError(
            f"A box lies on one slice, and the query has {len(frames)}. Choose one with --slices."
        )
    x, y, width, height = map(int, box)
    place = Place(frames[0], whole.item.origins[frames[0]].path, (x, y, width, height), (0, 0, 1, 1))
    kind = whole.item.found_meta.get("modality")
    return replace(LesionQuery(**vars(whole), row=row), frames=frames, place=place, example=None, kind=kind)


def described(
    corpus: Searchable, profile: Profile, queries: Sequence[LesionQuery]
) -> Iterator[LesionQuery | str]:
    """Give each of these boxes its vectors, or yield the reason why it cannot have any."""
    places: list[Any] = [query.place for query in queries]
    boxes = [[(query.item.origins[at.frame], at.box)] for query, at in zip(queries, places, strict=True)]
    descriptions = describe(corpus.domain, profile.extractors.values(), boxes)
    for query, place, description in zip(queries, places, descriptions, strict=True):
        if isinstance(description, str):
            yield description
        elif max(place.box[2:]) < SMALLEST_BOX:
            yield f"its box is under {SMALLEST_BOX} pixels across; mark more of the lesion"
        else:
            place = replace(place, outline=description.areas[0])
            yield replace(query, vectors=description.vectors, place=place, example=_stored_at(corpus, query))


def of_stored(corpus: Searchable, scan: Scan, lesion_id: int, group: str | None) -> LesionQuery:
    """Make a query from the stored vectors of a lesion, whose files need not be there."""
    part, own = corpus.part_with(lesion_id)
    if not scan.has(lesion_id := part.outer(one_lesion(cast(MedicalStore, part.corpus.store), own).id)):
        raise CbirError(f"Lesion {own} has no features yet. Run `index` on its scan's folder.")
    hit, frames = corpus.entries([lesion_id])[lesion_id]
    whole = corpus.query_of_item(hit.id or 0, group)
    return replace(
        LesionQuery(**vars(whole)),
        item=replace(whole.item, label=hit.label, labels=hit.labels, kept=hit.kept),
        vectors=stored_vectors(scan, lesion_id),
        frames=frames,
        place=hit.place,
        example=lesion_id,
        proposed=hit.provisional,
        kind=hit.found_meta.get("modality"),
    )


def answered(searcher: Searcher, query: LesionQuery) -> Result:
    """Search with a query. Where no lesion can be compared with it, its result says so."""
    result = searcher.answer(query)
    is_empty = not ((result.ranking or result).hits or result.problem)
    if is_empty and not searcher.comparable(query).any():
        return replace(result, notice=f"{none_comparable(query)}.")
    return result


def none_comparable(query: Query) -> str:
    """Say, without a full stop, that no lesion can be compared with this query."""
    return f"No other patient has a marked lesion on {query.kind}"


def _stored_at(corpus: Searchable, query: Query) -> int | None:
    """The marked lesion that has this very box, if there is one."""
    if not (query.place and query.own):
        return None
    origin = query.item.origins[query.place.frame]
    asked = origin.digest, origin.number, query.place.box
    for part in corpus.parts:
        lesions = cast(MedicalStore, part.corpus.store).lesions
        for lesion, boxes in lesions.described(lesions.ids(part.inner(query.own), proposed=False)).items():
            if any((at.digest, at.number, box) == asked for at, box in boxes):
                return part.outer(lesion)
    return None
