"""The vote of a query's labelled hits, with a confidence that the collection has measured on itself."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from domain_cbir.evaluation.splits import UNSEEN
from domain_cbir.features.profile import Profile
from domain_cbir.ranking.layers import is_supervised
from domain_cbir.ranking.ranker import Ranker, thinned
from domain_cbir.results import Candidate, Hit, NoVote, Vote
from domain_cbir.search.confidence import Confidence, calibrate
from domain_cbir.search.corpus import Searchable
from domain_cbir.search.queries import Query
from domain_cbir.search.references import References, Regression, vote_shares, voters_among
from domain_cbir.search.training_folds import TrainingFolds
from domain_cbir.store.profiles import NamedProfile, definition_of
from domain_cbir.store.scan_cache import Scan

VOTERS = 10
# A label that no voter has joins the differential from this share on, with so many examples.
LEAST_SHARE, _SPARE_EXAMPLES = 0.05, 3
_CANDIDATES = 2000  # labelled examples among which the references are chosen


class _Weighing(NamedTuple):
    """The `chance` that a label is right, and the likeliest labels' `shares`, by the references.

    They lie at these `distances` from the query, and those under the mask `held` took no part.
    """

    chance: float
    shares: dict[str, float]
    distances: np.ndarray
    held: np.ndarray


class Voting:
    """Takes the votes of one request, which shows `k` hits of one `kind` among the examples `ids`.

    None means any kind, or all examples.
    """

    def __init__(
        self,
        corpus: Searchable,
        scan: Scan,
        named: NamedProfile,
        ids: set[int] | None,
        kind: str | None,
        k: int,
    ) -> None:
        self._corpus, self._scan, self._named, self._ids, self._kind = corpus, scan, named, ids, kind
        self._most_voters = min(k, VOTERS)
        self._confidences: dict[tuple[bool, bool], Confidence | None] = {}

    @cached_property
    def untuned(self) -> Ranker:
        """The ranker by the profile's features, with the weights that they had before any tuning."""
        return self._untuned(self._scan)

    def has_learned(self, kin: set[int]) -> bool:
        """Whether a projection may know the label of one of these items, and so would only repeat it."""
        if not (kin and is_supervised(self._named.profile)):
            return False
        return self._named.run is None or not kin.isdisjoint(self._training.seen)

    def vote(
        self, query: Query, kin: set[int], similar: list[Hit], *, untuned: bool
    ) -> tuple[Vote | NoVote, list[Candidate]]:
        """Let the hits vote on the query's label, or say why they cannot; and list their labels.

        `similar` are the hits that are alike enough to vote, nearest first. The items `kin` are of the
        query's own group. `untuned` says which ranking found the hits.
        """
        able = [hit for hit in similar if hit.label and not hit.provisional and hit.id not in kin]
        chosen = voters_among((hit.group or hit.id for hit in able), (hit.distance for hit in able), VOTERS)
        if not (voters := [able[at] for at in chosen]):
            return NoVote.NO_VOTERS, []
        shares = vote_shares([tuple(hit.labels) for hit in voters], [hit.distance for hit in voters])
        label, spare = next(iter(shares)), dict[str, list[int]]()
        weighing = self._weigh(query, kin, label, untuned=untuned)
        if isinstance(weighing, NoVote):
            return weighing, _differential(shares, voters, spare)
        # A projection gathers the hits by label, so they agree even where the case is a toss-up.
        if is_supervised(self._named.profile) and not untuned and self._references.items.further is None:
            shares = weighing.shares
            spare = {name: self._nearest(name, weighing) for name in shares if shares[name] >= LEAST_SHARE}
        ids = [hit.example_id for hit in voters]
        vote = Vote(label, weighing.chance, shares, len(ids), ids, untuned)
        return vote, _differential(shares, voters, spare)

    def _weigh(self, query: Query, kin: set[int], label: str, *, untuned: bool) -> _Weighing | NoVote:
        by_slice = len(query.frames) == 1 or len(query.frames) < query.item.frames
        if not (confidence := self._confidence(untuned=untuned, by_slice=by_slice)):
            return NoVote.UNPROVEN
        references, settled = self._references, self._scan.settled
        if label not in references.items.names:
            return NoVote.RARE_LABEL
        distances = references.distances_from(thinned(query.vectors, references.frames_each))
        held = references.held_out(
            distances, settled.numbers(filter(settled.has, self._corpus.in_items(kin)))
        )
        names, code = references.items.names, references.items.names.index(label)
        if not (evidence := self._regression.evidence(distances, held, code)):
            return NoVote.RARE_LABEL
        shares = confidence.shares(evidence, self._regression.scores(distances, held), code)
        likeliest = np.lexsort((np.arange(len(names)) != code, -shares))[:VOTERS]
        by_name = {names[at]: float(shares[at] / shares[likeliest].sum()) for at in likeliest}
        return _Weighing(confidence(evidence, code), by_name, references.by_item(distances), held)

    def _nearest(self, label: str, weighing: _Weighing) -> list[int]:
        """The ids of a label's nearest references, each of another group."""
        items, gaps = self._references.items, weighing.distances
        places = np.flatnonzero(items.has(items.names.index(label)) & ~weighing.held)
        places = places[np.argsort(gaps[places], stable=True)]
        chosen = places[voters_among(items.groups[places], gaps[places], _SPARE_EXAMPLES)]
        return [self._references.rows[place][0] for place in chosen]

    def _untuned(self, scan: Scan) -> Ranker:
        plain, default = scan.ranker.plain, self._corpus.profiles.default()
        first = {(term.key, term.distance): term for term in default.terms}
        terms = (
            first.get((term.key, term.distance), replace(term, weight=1.0, parts=()))
            for term in plain.profile.terms
        )
        profile = Profile(tuple(terms))
        if profile == plain.profile:
            return plain
        return plain.reweighted(profile)

    def _confidence(self, *, untuned: bool, by_slice: bool) -> Confidence | None:
        if (untuned, by_slice) not in self._confidences:
            named, rows = self._named, self._references.rows
            is_tuned = not untuned and named.profile != self.untuned.profile
            folds = self._training.folds(rows).tolist() if is_tuned else []

            def measure() -> np.ndarray:
                by_fold = self._profiles_by_fold() if is_tuned else {}
                profiles = [by_fold.get(fold) for fold in folds] or [None] * len(rows)
                found = calibrate(self._regression, profiles, self._most_voters, by_slice=by_slice)
                return found.as_array() if found else np.empty(0)

            ranking = f"{definition_of(named.profile)} {named.run} {folds}" if is_tuned else "untuned"
            name = f"{self._name} {ranking} {self._most_voters} voters {by_slice}"
            values = self._corpus.cache().remember_lately(self._scan, "confidence", name, measure)
            self._confidences[untuned, by_slice] = Confidence.from_array(values) if len(values) else None
        return self._confidences[untuned, by_slice]

    def _profiles_by_fold(self) -> dict[int, Profile]:
        """The profile as it was learned without each fold, where the scan has the features for that."""
        named = self._named
        by_fold = self._corpus.learned_by(named.run) if named.run else {}
        # An imported projection may have learned from any item.
        if named.run or not is_supervised(named.profile):
            by_fold[UNSEEN] = named.profile
        at_hand = {(term.key, term.distance) for term in named.profile.terms}
        return {
            fold: profile
            for fold, profile in by_fold.items()
            if {(term.key, term.distance) for term in profile.terms} <= at_hand
        }

    @cached_property
    def _training(self) -> TrainingFolds:
        return TrainingFolds.of_split(self._corpus.split_of(self._named.run) if self._named.run else [])

    @cached_property
    def _references(self) -> References:
        rows, settled = self._corpus.labelled(self._ids, _CANDIDATES, self._kind), self._scan.settled
        return References(self._untuned(settled), settled.numbers(row[0] for row in rows), rows)

    @cached_property
    def _regression(self) -> Regression:
        references, cache = self._references, self._corpus.cache()
        matrix = cache.remember_lately(
            self._scan, "regression", self._name, lambda: Regression.solved(references)
        )
        return Regression(references, matrix)

    @cached_property
    def _name(self) -> str:
        """Labels and groups change without a new revision, so the cache must be told of them."""
        references = self._references
        return f"{definition_of(self.untuned.profile)} {references.frames_each} {references.rows!a}"


def _differential(
    shares: dict[str, float], voters: list[Hit], spare: dict[str, list[int]]
) -> list[Candidate]:
    """Each label with its voters or, if it has none, its `spare` examples."""
    candidates = (
        Candidate(
            label, share, [hit.example_id for hit in voters if label in hit.labels] or spare.get(label, [])
        )
        for label, share in shares.items()
    )
    return [one for one in candidates if one.examples]
