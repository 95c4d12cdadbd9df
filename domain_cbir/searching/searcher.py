"""Answers the queries of one request."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from domain_cbir.domains.base import Domain
from domain_cbir.errors import CbirError
from domain_cbir.feedback.judgements import Judgements
from domain_cbir.feedback.learners import rerank
from domain_cbir.ranking.layers import is_supervised
from domain_cbir.ranking.ranker import Ranker, thinned
from domain_cbir.results import Hit, Progress, Result, Session, Vote
from domain_cbir.searching import verdicts
from domain_cbir.searching.hits import explained
from domain_cbir.searching.queries import Query
from domain_cbir.searching.request import Request
from domain_cbir.store.database import Store
from domain_cbir.store.scan_cache import Scan

_LOOKED_AT = 50  # nearest items among which the voters are sought


class Searcher:
    """`ids` may be hits; None means all. `unreadable` has the files that a box could not be sought in."""

    def __init__(
        self,
        store: Store,
        domain: Domain,
        scan: Scan,
        request: Request,
        ids: set[int] | None,
        progress: Progress,
    ) -> None:
        self._store, self._domain, self._scan, self._request = store, domain, scan, request
        self._progress = progress
        self._allowed = np.full(len(scan.ids), ids is None)
        self._allowed[scan.numbers(ids or ())] = True
        self.unreadable: dict[str, str] = {}

    def answer(self, query: Query) -> Result:
        request, scan = self._request, self._scan
        query = query.cut_to(*request.slices) if request.slices else query
        query = replace(query, vectors=scan.ranker.prepared(query.vectors))
        allowed = self._allowed.copy()
        allowed[scan.numbers(query.own + ([] if request.same_group else query.kin))] = False
        result = Result(query.item, [], list(query.frames))
        if request.box:
            return self._by_box(result, query, request.box, np.flatnonzero(allowed))
        return self._by_frames(result, query, allowed)

    def _by_box(
        self, result: Result, query: Query, box: tuple[int, int, int, int], among: np.ndarray
    ) -> Result:
        from domain_cbir.searching.boxes import find_box

        place, hits, self.unreadable = find_box(
            self._store, self._domain, self._scan, query, box, among, self._request.k, self._progress
        )
        ids = [hit.id or 0 for hit in hits]
        outside = bool(hits) and (hits[0].distance >= 1 or self._is_outside(query, self._scan.numbers(ids)))
        vote = None if outside else self._vote(ids, [hit.distance for hit in hits])
        return replace(result, place=place, hits=hits[: self._request.k], vote=vote, outside=outside)

    def _by_frames(self, result: Result, query: Query, allowed: np.ndarray) -> Result:
        request, ranker, count = self._request, self._scan.ranker, max(self._request.k, _LOOKED_AT)
        session = self._session(query) if request.has_feedback else None

        def nearest_by(ranker: Ranker) -> tuple[np.ndarray, np.ndarray]:
            return ranker.nearest(query.vectors, count, among=np.flatnonzero(allowed), exact=request.exact)

        if session and session.verdicts:
            judged = self._judgements(query, session)
            numbers, distances = rerank(session.learner, judged, allowed, count, request.seed)
            hits = [_after_feedback(hit, session) for hit in self._hits(query, numbers, distances)]
        else:
            numbers, distances = nearest_by(ranker)
            hits = self._hits(query, numbers, distances)
        outside = bool(hits) and not (session and session.relevant) and self._is_outside(query, numbers)
        if is_supervised(ranker.profile) and (query.own or query.kin) and not (session or outside):
            # A projection that learned this item's label, or its group's, would only repeat it.
            numbers, distances = nearest_by(ranker.plain)
        vote = None if outside else self._vote(self._scan.ids[numbers].tolist(), distances.tolist())
        return replace(result, hits=hits, vote=vote, outside=outside, feedback=session)

    def _hits(self, query: Query, numbers: np.ndarray, distances: np.ndarray) -> list[Hit]:
        k, scan = self._request.k, self._scan
        items = {item.id: item for item in self._store.items.get(scan.ids[numbers[:k]].tolist())}
        return [
            explained(scan.ranker, query, items[scan.ids[number]], int(number), rank, float(distance))
            for rank, (number, distance) in enumerate(zip(numbers[:k], distances[:k], strict=True), start=1)
        ]

    def _session(self, query: Query) -> Session:
        """The stored judgements with the new ones on top. Storing those is the caller's last step."""
        request = self._request
        session = Session(
            name=None, item=query.item.id, learner="auto", started=None, rounds=0, relevant=[], irrelevant=[]
        )
        if unknown := [item for item in request.verdicts if not self._scan.has(item)]:
            raise CbirError(f"There is no item {unknown[0]}. Judge hits by their id, not by their rank.")
        if request.session and (about := self._store.sessions.query_of(request.session)):
            key, item = about
            if key != query.key and item not in query.own:
                raise CbirError(
                    f"The session {request.session} is about another query. Give this one a new name."
                )
            session = self._store.sessions.get(request.session)
        merged = session.verdicts | request.verdicts
        return replace(
            session,
            learner=request.learner or session.learner,
            rounds=session.rounds + (merged != session.verdicts),
            relevant=sorted(item for item, relevant in merged.items() if relevant),
            irrelevant=sorted(item for item, relevant in merged.items() if not relevant),
        )

    def _judgements(self, query: Query, session: Session) -> Judgements:
        numbers, relevant = self._scan.numbers(session.verdicts), np.array(list(session.verdicts.values()))
        order = np.argsort(numbers)
        return Judgements(self._scan.ranker, query.vectors, numbers[order], relevant[order])

    def _vote(self, ids: list[int], distances: list[float]) -> Vote | None:
        labels = self._store.items.labels_of(ids[:_LOOKED_AT] if self._request.may_vote else [])
        voters = [at for at, item in enumerate(ids) if item in labels][: verdicts.VOTERS]
        return verdicts.vote([labels[ids[at]] for at in voters], [distances[at] for at in voters])

    def _is_outside(self, query: Query, numbers: np.ndarray) -> bool:
        """By the features alone, because a layer places even a stranger among the labels that it knows."""
        nearest = self._scan.ranker.plain.distances(thinned(query.vectors, 16), numbers[:_LOOKED_AT]).min()
        return bool(nearest > self._limit)

    @cached_property
    def _limit(self) -> float:
        return verdicts.limit_of_likeness(self._store, self._scan)


def _after_feedback(hit: Hit, session: Session) -> Hit:
    """The features no longer add up to its distance."""
    return replace(
        hit, contributions={"feedback": hit.distance}, blocks={}, judged_relevant=hit.id in session.relevant
    )
