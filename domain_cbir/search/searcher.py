"""One search of a corpus, from a checked request to ranked and explained hits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress

import numpy as np

from domain_cbir.domain import Box
from domain_cbir.errors import CbirError, SkipKind
from domain_cbir.ranking.ranker import SAME_PICTURE, UNRELATED, Vectors, thinned
from domain_cbir.results import Case, Hit, NoVote, Pair, Progress, Result, Session, Skipped
from domain_cbir.search.corpus import Searchable
from domain_cbir.search.feedback import Judgements, rerank
from domain_cbir.search.hits import Hits
from domain_cbir.search.queries import Query
from domain_cbir.search.request import Request
from domain_cbir.search.similarity import similarity_threshold
from domain_cbir.search.vote import Voting
from domain_cbir.store.profiles import NamedProfile
from domain_cbir.store.scan_cache import Scan
from domain_cbir.store.sessions import SessionQuery

LOOKED_AT = 50  # nearest examples, of which one must be really similar
_FRAMES_COMPARED = 16

_Ranked = tuple[np.ndarray, np.ndarray]  # the numbers of examples, nearest first, and their distances


class Searcher:
    """Answers the queries of one request, inside one of the store's transactions.

    `skipped` gathers the files that a box could not be sought in.
    """

    def __init__(
        self, corpus: Searchable, scan: Scan, named: NamedProfile, request: Request, progress: Progress
    ) -> None:
        self.corpus, self.scan, self.request, self.skipped = corpus, scan, request, list[Skipped]()
        self._named, self.progress, self._hits = named, progress, Hits(corpus, scan.ids)
        self._ids = corpus.where(request.where, request.text)
        self._wanted = True if self._ids is None else np.isin(scan.ids, np.fromiter(self._ids, np.int64))
        self._votings: dict[str | None, Voting] = {}
        self._answered: Query | None = None

    def comparable(self, query: Query) -> np.ndarray:
        """Mask the examples that the query may find, whatever the conditions of the request."""
        mask = self._of_kind(query.kind).copy() if query.kind else np.ones(len(self.scan.ids), bool)
        barred = query.own + ([] if self.request.same_group else query.kin)
        mask[self.scan.numbers(self.corpus.in_items(barred))] = False
        return mask

    def allowed(self, query: Query) -> np.ndarray:
        """Mask the examples that the query may find."""
        return self._wanted & self.comparable(query)

    def bar_to(self, query: Query) -> str | None:
        """Say why a query cannot be searched with, if its group is to be left out and cannot be told."""
        return None if self.request.same_group else query.unknown_kin

    def answer(self, query: Query) -> Result:
        """Search with a query. One that has no `place` yet is first cut to the request's slices or box."""
        request, is_whole = self.request, query.place is None
        if problem := self.bar_to(query):
            return replace(query.result(), corpus=self.corpus.name, problem=problem)
        query = query.cut_to(*request.slices) if request.slices and is_whole else query
        query = self._answered = replace(query, vectors=self.scan.ranker.prepared(query.vectors))
        allowed = self.allowed(query)
        result = replace(query.result(), corpus=self.corpus.name)
        if request.box and is_whole:
            return self.with_caveats(self._by_pixels(result, query, request.box, np.flatnonzero(allowed)))
        return self.with_caveats(self._by_vectors(result, query, allowed))

    def with_caveats(self, result: Result) -> Result:
        """Add what sets a result's hits apart from its query."""
        domain, asked = self.corpus.domain, result.query.found_meta
        hits = [
            replace(hit, differences=found) if (found := domain.differences(asked, hit.found_meta)) else hit
            for hit in result.hits
        ]
        result = replace(result, hits=hits)
        return replace(result, caveats=[*result.caveats, *domain.caveats(result)])

    def nearest_of_groups(self, vectors: Vectors, among: np.ndarray) -> _Ranked:
        """Rank so many of the examples `among` that they are of `k` groups, if there are as many."""
        rank = partial(self.scan.ranker.nearest, vectors, among=among, exact=self.request.exact)
        return self._deepened(rank, rank(max(self.request.k, LOOKED_AT)))

    def explained(self, query: Query, numbers: np.ndarray, distances: np.ndarray) -> list[Hit]:
        """Make hits of these examples, in this order."""
        hits = self._hits.explained(self.scan.ranker, query, numbers, distances)
        return _with_duplicates_flagged(query, hits, self.gaps(query, numbers))

    def with_round_stored(self, result: Result) -> Result:
        """Add the request's judgements to its session. It comes last, so a failed search stores none."""
        request, store = self.request, self.corpus.store
        if not (request.session and result.feedback and self._answered):
            return result
        about, learner = self._about(self._answered), result.feedback.learner
        with store.writing():
            items = self.corpus.items_of(request.verdicts)
            store.sessions.add_round(request.session, about, learner, request.verdicts, items)
            return replace(result, feedback=store.sessions.get(request.session))

    def _by_pixels(self, result: Result, query: Query, box: Box, among: np.ndarray) -> Result:
        from domain_cbir.search.regions import find_box

        corpus, k = self.corpus, self.request.k
        if self.request.has_feedback:
            raise CbirError(
                "Feedback is on whole items, so it cannot refine a box. Leave out one of the two."
            )
        place, hits, unreadable = find_box(corpus, self.scan, query, box, among, k, self.progress)
        self.skipped += [Skipped(*entry, SkipKind.UNREADABLE) for entry in unreadable.items()]
        gaps = self.gaps(query, self.scan.numbers(hit.example_id for hit in hits))
        outside = bool(hits) and (hits[0].distance >= UNRELATED or self.is_outside(gaps))
        hits = _with_duplicates_flagged(query, hits, gaps)
        no_vote = NoVote.OUTSIDE if outside else NoVote.BOX
        result = replace(result, place=place, hits=hits[:k], outside=outside, no_vote=no_vote)
        if not self.request.cases:
            return result
        firsts, others = self._by_group([hit.example_id for hit in hits])
        return _as_cases(result, [hits[at] for at in firsts], others)

    def _by_vectors(self, result: Result, query: Query, allowed: np.ndarray) -> Result:
        request, among, k = self.request, np.flatnonzero(allowed), self.request.k
        ranker, session = self.scan.ranker, self._session(query) if request.has_feedback else None
        rank: Callable[[int], _Ranked]
        if session and session.verdicts:
            judged = self._judgements(query, session)
            rank = partial(rerank, session.learner, judged, allowed, seed=request.seed)
        else:
            rank = partial(ranker.nearest, query.vectors, among=among, exact=request.exact)
        # Where distances are the gaps themselves, the first hit says whether any example is similar.
        by_gaps = ranker.plain is ranker and len(query.frames) <= _FRAMES_COMPARED and not session
        numbers, distances = rank(k if by_gaps and not request.cases else max(k, LOOKED_AT))
        if not request.explain:
            ranking = self._hits.ranking(ranker, query, numbers[:k], distances[:k])
            return replace(result, ranking=ranking, feedback=session)
        hits = self._hits.explained(ranker, query, numbers[:k], distances[:k])
        if session and session.verdicts:
            hits = [_after_feedback(hit, session) for hit in hits]
        gaps = distances if by_gaps else self.gaps(query, numbers)
        outside = bool(hits) and not (session and session.relevant) and self.is_outside(gaps)
        hits = _with_duplicates_flagged(query, hits, gaps)
        result = replace(result, hits=hits, outside=outside, feedback=session)
        # The vote is that of the plain list even in a search by case, because that is what was measured.
        if no_vote := self._bar_to_voting(result):
            result = replace(result, no_vote=no_vote)
        else:
            result = self._with_vote(result, query, gaps, among)
        if not request.cases:
            return result
        numbers, distances = self._deepened(rank, (numbers, distances))
        firsts, others = self._by_group(self.scan.ids[numbers].tolist())
        hits = self.explained(query, numbers[firsts], distances[firsts])
        if session and session.verdicts:
            hits = [_after_feedback(hit, session) for hit in hits]
        return _as_cases(result, hits, others)

    def _deepened(self, rank: Callable[[int], _Ranked], ranked: _Ranked) -> _Ranked:
        """Rank more examples until they are of `k` groups, or none is left."""
        count = max(self.request.k, LOOKED_AT)
        while len(ranked[0]) >= count:
            if len(self._by_group(self.scan.ids[ranked[0]].tolist())[0]) == self.request.k:
                break
            ranked = rank(count := 4 * count)
        return ranked

    def _by_group(self, ids: list[int]) -> tuple[list[int], list[list[int]]]:
        """Return the place of the first example of each of the first `k` groups, and the others' ids."""
        groups, places = self.corpus.groups_of(ids), dict[str, list[int]]()
        for at, example in enumerate(ids):
            places.setdefault(groups[example], []).append(at)
        chosen = list(places.values())[: self.request.k]
        return [own[0] for own in chosen], [[ids[at] for at in own[1:]] for own in chosen]

    def _of_kind(self, kind: str) -> np.ndarray:
        return self.corpus.cache().remember(
            f"kind {kind}", lambda: np.isin(self.scan.ids, self.corpus.of_kind(kind))
        )

    def _about(self, query: Query) -> SessionQuery:
        region = ""
        if query.place:  # by its file, so that it is the same whether one slice or the series was named
            origin = query.item.origins[query.place.frame]
            region = f"{origin.digest[:16]} {origin.number} {','.join(map(str, query.place.box))}"
        return SessionQuery(self.corpus.name, query.key, region, query.item.id, query.example)

    def _session(self, query: Query) -> Session:
        """The stored judgements with the new ones on top. Storing those is the caller's last step."""
        request, corpus, asked = self.request, self.corpus, self._about(query)
        session = Session(None, query.item.id, "auto", None, 0, [], [], corpus.name)
        if unknown := [example for example in request.verdicts if not self.scan.has(example)]:
            raise CbirError(
                f"There is no {corpus.noun} {unknown[0]}. Judge hits by their id, not by their rank."
            )
        if request.session and (about := corpus.store.sessions.query_of(request.session)):
            has_the_frames = about.key == asked.key or about.item in query.own
            if not has_the_frames or (about.corpus, about.region) != (asked.corpus, asked.region):
                raise CbirError(
                    f"The session {request.session} is about another query. Give this one a new name."
                )
            session = corpus.store.sessions.get(request.session)
        merged = session.verdicts | request.verdicts
        return replace(
            session,
            learner=request.learner or session.learner,
            rounds=session.rounds + (merged != session.verdicts),
            relevant=sorted(example for example, relevant in merged.items() if relevant),
            irrelevant=sorted(example for example, relevant in merged.items() if not relevant),
        )

    def _judgements(self, query: Query, session: Session) -> Judgements:
        numbers, relevant = self.scan.numbers(session.verdicts), np.array(list(session.verdicts.values()))
        order = np.argsort(numbers)
        return Judgements(self.scan.ranker, query.vectors, numbers[order], relevant[order])

    def _bar_to_voting(self, result: Result) -> NoVote | None:
        if result.outside:
            return NoVote.OUTSIDE
        if not result.reliable:
            return NoVote.GUESSED
        if result.feedback and result.feedback.verdicts:
            return NoVote.FEEDBACK
        if self.request.chooses_by_label:
            return NoVote.CHOSEN_BY_LABEL
        if (self.request.text or "").strip():
            return NoVote.CHOSEN_BY_TEXT
        return None if result.hits else NoVote.NO_VOTERS

    def _with_vote(self, result: Result, query: Query, gaps: np.ndarray, among: np.ndarray) -> Result:
        request, hits, kin = self.request, result.hits, {*query.own, *query.kin}
        if query.kind not in self._votings:
            voting = Voting(self.corpus, self.scan, self._named, self._ids, query.kind, request.k)
            self._votings[query.kind] = voting
        voting = self._votings[query.kind]
        if duplicates := [hit.id or 0 for hit in hits if hit.likely_duplicate]:
            # The other items of their groups are very likely the query's own too.
            kin.update(duplicates, self.corpus.grouped_with(duplicates))
        if untuned := voting.has_learned(kin):
            numbers, distances = voting.untuned.nearest(
                query.vectors, request.k, among=among, exact=request.exact
            )
            hits = self._hits.explained(voting.untuned, query, numbers, distances)
            gaps = self.gaps(query, numbers)
        is_similar = (gaps > SAME_PICTURE) & (gaps <= min(self._threshold, UNRELATED))
        vote, differential = voting.vote(query, kin, list(compress(hits, is_similar)), untuned=untuned)
        if isinstance(vote, NoVote):
            return replace(result, no_vote=vote, differential=[] if untuned else differential)
        unshown = set(vote.voter_ids) - {hit.example_id for hit in result.hits}
        others = [hit for hit in hits if hit.example_id in unshown]
        result = replace(result, vote=vote, differential=differential, untuned_voters=others)
        if spare := [id_ for one in differential for id_ in one.examples if id_ not in vote.voter_ids]:
            numbers, ranker = self.scan.numbers(spare), voting.untuned
            examples = self._hits.explained(ranker, query, numbers, ranker.distances(query.vectors, numbers))
            return replace(result, other_examples=examples)
        return result

    def gaps(self, query: Query, numbers: np.ndarray) -> np.ndarray:
        """By the features alone, because a layer places even a stranger among the labels that it knows."""
        if not len(numbers):
            return np.empty(0)
        return self.scan.ranker.plain.distances(thinned(query.vectors, _FRAMES_COMPARED), numbers)

    def is_outside(self, gaps: np.ndarray) -> bool:
        return bool(gaps[:LOOKED_AT].min() > self._threshold)

    @cached_property
    def _threshold(self) -> float:
        return similarity_threshold(self.corpus, self.scan.settled)


def _as_cases(result: Result, firsts: Sequence[Hit], others: Sequence[list[int]]) -> Result:
    """Put each group's nearest hit in place of a result's hits. A voter that this hides is listed apart."""
    hits = [replace(hit, rank=rank) for rank, hit in enumerate(firsts, start=1)]
    cases = [
        Case(hit.rank, hit.distance, hit.group, [Pair(0, hit)], more)
        for hit, more in zip(hits, others, strict=True)
    ]
    hidden = {example for one in result.differential for example in one.examples}
    hidden -= {hit.example_id for hit in (*hits, *result.other_examples)}
    voters = [*result.untuned_voters, *(hit for hit in result.hits if hit.example_id in hidden)]
    apart = list({hit.example_id: hit for hit in voters if hit.example_id in hidden}.values())
    return replace(result, hits=hits, cases=cases, series=[result.query], untuned_voters=apart)


def _with_duplicates_flagged(query: Query, hits: list[Hit], gaps: np.ndarray) -> list[Hit]:
    return [
        replace(hit, likely_duplicate=True) if is_same and hit.id not in query.kin else hit
        for hit, is_same in zip(hits, (gaps <= SAME_PICTURE).tolist(), strict=False)
    ]


def _after_feedback(hit: Hit, session: Session) -> Hit:
    """The features no longer add up to its distance."""
    is_relevant = hit.example_id in session.relevant
    return replace(hit, contributions={"feedback": hit.distance}, blocks={}, judged_relevant=is_relevant)
