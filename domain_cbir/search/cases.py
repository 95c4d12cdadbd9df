"""Searches by case: one hit for each group, and one list for all the series of a study."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from domain_cbir.domain import Domain
from domain_cbir.ranking.ranker import LONGEST_EXACT, Vectors, thinned
from domain_cbir.results import Case, Hit, Item, NoVote, Pair, Result
from domain_cbir.search.queries import Query
from domain_cbir.search.searcher import LOOKED_AT, Searcher

UNLIKE = 0.1  # added to a series' distance where a study has none like it, and its nearest stands in
_FINALISTS = 2, 10  # studies that are compared with every frame: for each hit, and besides


def answer_by_study(searcher: Searcher, queries: Sequence[Query]) -> list[Result]:
    """Give one result for each study among the queries, in the order of their first series."""
    studies: dict[Hashable, list[Query]] = defaultdict(list)
    for place, query in enumerate(queries):
        studies[_study_key(searcher.corpus.domain, query.item) or place].append(query)
    results = []
    for series in studies.values():
        first, *others = list(filter(searcher.bar_to, series))[:1] or series
        results.append(_Study(searcher, series).result() if others else searcher.answer(first))
        searcher.progress("Searching", len(results), len(studies))
    return results


def _study_key(domain: Domain, item: Item) -> Hashable:
    return (item.group, study) if (study := domain.study_of(item)) else None


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A stored study. For each series of the query, `chosen` is the place of its partner among `items`."""

    group: str
    items: list[Item]
    chosen: np.ndarray
    alike: np.ndarray
    distances: np.ndarray
    parts: np.ndarray  # what each series of the query adds to the study's distance

    @property
    def distance(self) -> float:
        return float(self.parts.sum())


class _Study:
    """Ranks stored studies by the mean distance from each of the query's series to its partner there.

    Series of one sort share a weight, so seven reconstructions of a scan count as much as one other sequence.
    """

    def __init__(self, searcher: Searcher, series: Sequence[Query]) -> None:
        self._searcher, self._domain, self._ranker = searcher, searcher.corpus.domain, searcher.scan.ranker
        longest_first = sorted(series, key=lambda query: -len(query.frames))
        self._series = [replace(one, vectors=self._ranker.prepared(one.vectors)) for one in longest_first]
        self._sorts = [self._domain.sort_of(query.item.meta) for query in self._series]
        counts = Counter(self._sorts)
        self._weights = np.array([1 / counts[sort] / len(counts) for sort in self._sorts])
        self._allowed = np.logical_and.reduce([searcher.allowed(query) for query in self._series])

    def result(self) -> Result:
        searcher, lead = self._searcher, self._series[0]
        request, among = searcher.request, np.flatnonzero(self._allowed)
        whole = [query.vectors for query in self._series]
        rough = whole if request.exact else [thinned(vectors, LONGEST_EXACT) for vectors in whole]
        nearest = [searcher.nearest_of_groups(vectors, among)[0] for vectors in rough]
        items = self._of_their_groups(np.concatenate(nearest))
        ranked = self._ranked(rough, items)[: _FINALISTS[0] * request.k + _FINALISTS[1]]
        best: dict[str, _Candidate] = {}
        for candidate in self._ranked(whole, [item for one in ranked for item in one.items]):
            best.setdefault(candidate.group, candidate)
        cases = self._cases(list(best.values())[: request.k], items)
        outside = bool(cases) and all(
            searcher.is_outside(searcher.gaps(query, numbers[:LOOKED_AT]))
            for query, numbers in zip(self._series, nearest, strict=True)
        )
        result = replace(
            lead.result(),
            hits=[self._hit(*each) for each in zip(cases, best.values(), strict=False)],
            cases=cases,
            series=[query.item for query in self._series],
            outside=outside,
            no_vote=NoVote.OUTSIDE if outside else NoVote.STUDY,
        )
        return searcher.with_caveats(result)

    def _of_their_groups(self, numbers: np.ndarray) -> list[Item]:
        """Load these items, and the other items of their groups that the request allows."""
        scan, corpus = self._searcher.scan, self._searcher.corpus
        ids = scan.ids[np.unique(numbers)].tolist()
        related = np.unique(scan.numbers({*ids, *filter(scan.has, corpus.grouped_with(ids))}))
        return corpus.items(scan.ids[related[self._allowed[related]]].tolist())

    def _ranked(self, vectors: Sequence[Vectors], items: list[Item]) -> list[_Candidate]:
        if not items:
            return []
        numbers = self._searcher.scan.numbers(item.id or 0 for item in items)
        order = np.argsort(numbers)  # the scan's, so that ties do not depend on the order of indexing
        items, numbers = [items[at] for at in order], numbers[order]
        distances = np.array([self._ranker.distances(one, numbers) for one in vectors], float)
        sorts = [self._domain.sort_of(item.meta) for item in items]
        alike = np.array([[_are_alike(ours, theirs) for theirs in sorts] for ours in self._sorts])
        studies: dict[Hashable, list[int]] = defaultdict(list)
        for place, item in enumerate(items):
            studies[_study_key(self._domain, item) or place].append(place)
        candidates = [
            self._candidate([items[at] for at in places], distances[:, places], alike[:, places])
            for places in studies.values()
        ]
        return sorted(candidates, key=lambda one: one.distance)

    def _candidate(self, items: list[Item], distances: np.ndarray, alike: np.ndarray) -> _Candidate:
        has_like = np.count_nonzero(alike, axis=1) > 0
        chosen = np.where(alike | ~has_like[:, None], distances, np.inf).argmin(axis=1)
        own = distances[np.arange(len(chosen)), chosen]
        parts = self._weights * (own + UNLIKE * ~has_like)
        return _Candidate(items[0].group or f"\0{items[0].id}", items, chosen, has_like, own, parts)

    def _cases(self, candidates: list[_Candidate], items: list[Item]) -> list[Case]:
        if not candidates:
            return []
        searcher, by_series = self._searcher, []
        for at, query in enumerate(self._series):
            numbers = searcher.scan.numbers(one.items[one.chosen[at]].id or 0 for one in candidates)
            hits = searcher.explained(query, numbers, np.array([one.distances[at] for one in candidates]))
            by_series.append(hits)
        cases = []
        for rank, (candidate, *hits) in enumerate(zip(candidates, *by_series, strict=True), start=1):
            group, paired = hits[0].group, {hit.id for hit in hits}
            pairs = [Pair(at, hit, bool(candidate.alike[at])) for at, hit in enumerate(hits)]
            others = [one.id or 0 for one in items if group and one.group == group and one.id not in paired]
            cases.append(Case(rank, candidate.distance, group, pairs, others))
        return cases

    def _hit(self, case: Case, candidate: _Candidate) -> Hit:
        """Return the partner of the longest series, with the case's distance and what each series adds."""
        names = (self._domain.name_for_pages(query.item) for query in self._series)
        titles = (f"series {place}: {name}" for place, name in enumerate(names, start=1))
        return replace(
            case.pairs[0].hit,
            distance=case.distance,
            contributions=dict(zip(titles, candidate.parts.tolist(), strict=True)),
            blocks={},
            likely_duplicate=any(pair.hit.likely_duplicate for pair in case.pairs),
        )


def _are_alike(ours: tuple[str, ...], theirs: tuple[str, ...]) -> bool:
    """What one of the two does not state is no difference."""
    return all(one == other or not (one and other) for one, other in zip(ours, theirs, strict=True))
