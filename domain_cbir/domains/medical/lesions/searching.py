"""The methods by which a medical collection searches its lesions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

from domain_cbir.collection import Collection, File, absolute
from domain_cbir.domains.medical.lesions.contours import in_upright_box
from domain_cbir.domains.medical.lesions.corpus import LesionCorpus
from domain_cbir.domains.medical.lesions.records import LESIONS
from domain_cbir.domains.medical.lesions.results import LesionHit
from domain_cbir.domains.medical.tables import MedicalStore
from domain_cbir.domains.medical.viewing import slice_views
from domain_cbir.errors import CbirError
from domain_cbir.results import ITEMS, Contours, Hit, Progress, Result, Results
from domain_cbir.search.corpus import ItemCorpus, Scope, Searchable
from domain_cbir.sources import Paths

if TYPE_CHECKING:  # they load Numba
    from domain_cbir.search.queries import Reading
    from domain_cbir.search.request import Request
    from domain_cbir.search.searcher import Searcher


@dataclass(frozen=True)
class _StoredLesion:
    id: int


@dataclass(frozen=True)
class _Sheet:
    file: Path
    encoding: str | None


class LesionSearch(Collection):
    """A collection whose lesions are a second corpus, for `search`, `evaluate`, `tune` and the like."""

    _CORPORA: ClassVar = {ITEMS: ItemCorpus, LESIONS: LesionCorpus}

    def search(
        self,
        paths: "Paths | int | Reading | Sequence[int | Reading] | None" = None,
        k: int = 10,
        *,
        lesion: int | None = None,
        lesions: File | None = None,
        encoding: str | None = None,
        **options: Any,
    ) -> Results:
        """Search as `Collection.search` does, whose `options` it takes. A `box` finds stored lesions.

        They are other patients' lesions of the query's modality, and none of their files is read. If there
        are none, or with `corpus="items"`, the box is looked for in the pixels of similar items.
        In place of paths it takes the id of a stored `lesion`, or a sheet of boxes as `lesions`. The sheet
        gives one result for each row, in order, and a row that cannot be used gives one with a `problem`.
        """
        if sum(one is not None for one in (paths, lesion, lesions)) != 1:
            raise CbirError("Search with one thing: paths, a lesion's id, or a sheet of boxes.")
        asked: Any = paths
        if paths is None:
            asked = _StoredLesion(lesion or 0) if lesions is None else _Sheet(absolute(lesions), encoding)
            if options.get("box") or options.get("slices") or options.get("corpus") not in (None, LESIONS):
                raise CbirError(
                    "A stored lesion, or a sheet's row, has its own box and slice, and finds only lesions. "
                    "Leave out --box, --slices and --unmarked."
                )
        return super().search(asked, k, **options)

    def search_lesions(self, file: File, k: int = 10, **options: Any) -> Results:
        """Search with each row of a sheet of boxes. It is short for `search(lesions=file)`."""
        return self.search(None, k, lesions=file, **options)

    def contours(self, hits: Iterable[Hit]) -> dict[int, Contours]:
        places = {hit.lesion: hit.place for hit in hits if isinstance(hit, LesionHit) and hit.place}
        with self._reading() as store:
            return {
                lesion.id: in_upright_box(outline, lesion.scale.turn)
                for lesion in cast(MedicalStore, store).lesions.stored(places)
                if (outline := lesion.placed.get(places[lesion.id].frame)) and outline.mask is not None
            }

    def view_for(self, result: Result) -> str:
        """For a box on CT, it is the window of the tissue that the box lies in."""
        if place := result.place:
            ((_, view),) = slice_views(self.domain, [result.query.origins[place.frame]])
            if not isinstance(view, str) and (name := view.window(place.outline).name):
                return name
        return super().view_for(result)

    def _answer(
        self, scope: Scope, asked: Any, request: "Request", progress: Progress
    ) -> tuple["Searcher", Results]:
        corpus = scope.corpus(LESIONS)
        if not isinstance(asked, _StoredLesion | _Sheet):
            if request.box and request.corpus in (None, LESIONS):
                return self._answer_box(scope, corpus, asked, request, progress)
            if request.corpus == LESIONS:
                raise CbirError("Lesions are found by a box, or by a stored lesion. Give one of the two.")
            return super()._answer(scope, asked, request, progress)
        from domain_cbir.domains.medical.lesions import queries

        corpus.require_examples()
        searcher = self._searcher(scope, corpus, request, progress)
        if isinstance(asked, _StoredLesion):
            query = queries.of_stored(corpus, searcher.scan, asked.id, request.group)
            return searcher, Results([queries.answered(searcher, query)])
        from domain_cbir.domains.medical.lesions.sheet_queries import answer_sheet

        return searcher, answer_sheet(corpus, searcher, asked.file, asked.encoding, progress)

    def _answer_box(
        self, scope: Scope, corpus: Searchable, asked: Any, request: "Request", progress: Progress
    ) -> tuple["Searcher", Results]:
        from domain_cbir.domains.medical.lesions import queries

        notice = (
            "No collection has marked lesions" if corpus.parts[1:] else "The collection has no marked lesions"
        )
        if request.corpus == LESIONS:
            corpus.require_examples()
        if request.box and not corpus.is_empty():
            searcher = self._searcher(scope, corpus, request, progress)
            found, skipped = corpus.queries(None, asked, request.group, progress)
            request.require_fit_for(len(found))
            box = queries.boxed(found[0], request.slices, request.box)
            if request.corpus == LESIONS or searcher.comparable(box).any():
                (query,) = queries.described(corpus, searcher.scan.ranker.profile, [box])
                if isinstance(query, str):
                    raise CbirError(f"The query cannot be searched with: {query}.")
                return searcher, Results([queries.answered(searcher, query)], skipped)
            notice = queries.none_comparable(box)
        searcher, results = super()._answer(scope, asked, request, progress)
        notice += ", so the box was looked for in the pixels of similar scans."
        results[:] = [replace(result, notice=notice) for result in results]
        return searcher, results
