"""Joins the scans of several collections into one, without copying their vectors.

The examples are merged into the order that one collection would give them. So the scales are fitted to the
same sample, a shortlist keeps the same items, and ties break the same way.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from domain_cbir.features.profile import Profile
from domain_cbir.ranking.layers import Anchors, LayeredProfile, LayeredRanker, features_of
from domain_cbir.ranking.matrices import joined
from domain_cbir.ranking.measure import Measure
from domain_cbir.ranking.ranker import Ranker, Vectors
from domain_cbir.search.corpus import Corpus, Part
from domain_cbir.spanning.shares import Question, Share
from domain_cbir.store.scan_cache import Scan
from domain_cbir.workers.keepers import Keepers


class _Layout(NamedTuple):
    """For each example in scan order: the scan that has it, its number there, and its outer id."""

    owners: np.ndarray
    numbers: np.ndarray
    ids: np.ndarray

    def at(self, places: np.ndarray) -> "_Layout":
        return _Layout(*(column[places] for column in self))


@dataclass(frozen=True, eq=False)
class _Shares:
    """The shares behind a ranker's items. With `keepers`, the long scans are made by Dask workers."""

    each: Sequence[Share]
    layout: _Layout
    keepers: Keepers | None

    def divided(self, items: np.ndarray) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """Return, for each share that has any of these items, their places and their numbers in it."""
        owners, numbers = self.layout.owners[items], self.layout.numbers[items]
        places = (np.flatnonzero(owners == owner) for owner in range(len(self.each)))
        return {owner: (own, numbers[own]) for owner, own in enumerate(places) if len(own)}

    def answers(
        self, profile: Profile, questions: Mapping[int, Question], *, here: bool = False
    ) -> list[Any]:
        """Put a question to some of the shares. Every one is answered, or an error is raised."""
        if here or not self.keepers:
            return [question(self.each[owner].ranker(profile)) for owner, question in questions.items()]
        errands = {
            str(self.each[at].path): self.each[at].errand(profile, one) for at, one in questions.items()
        }
        return self.keepers.answers(errands)


class _Spread(Ranker):
    """A ranker that leaves the work on each item to the share that has it."""

    shares: _Shares

    def over(self, shares: _Shares) -> Self:
        self.shares = shares
        return self

    def reweighted(self, profile: Profile) -> Ranker:
        return _Spread(profile, self.vectors, self.starts, self.measures).over(self.shares)

    def distances(self, query: Vectors, among: np.ndarray | None = None) -> np.ndarray:
        items = np.arange(len(self)) if among is None else self._checked_items(among)
        return self._of_each(query, items, None, here=True)  # they are few, and not worth a journey

    def item_distances(self, query: Vectors, items: np.ndarray, most: int | None = None) -> np.ndarray:
        return self._of_each(query, items, most, here=False)

    def _of_each(self, query: Vectors, items: np.ndarray, most: int | None, *, here: bool) -> np.ndarray:
        divided, distances = self.shares.divided(items), np.empty(len(items), np.float32)
        questions = {
            owner: methodcaller("item_distances", query, numbers, most)
            if most
            else methodcaller("distances", query, numbers)
            for owner, (_, numbers) in divided.items()
        }
        answers = self.shares.answers(self.profile, questions, here=here)
        for (places, _), answer in zip(divided.values(), answers, strict=True):
            distances[places] = answer
        return distances

    def _nearest_of(self, query: Vectors, k: int, among: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        items = np.arange(len(self)) if among is None else among
        if not (divided := self.shares.divided(items)):
            return items, np.empty(0, np.float32)
        questions = {
            owner: methodcaller("nearest", query, k, among=numbers, exact=True)
            for owner, (_, numbers) in divided.items()
        }
        found, gaps = zip(*self.shares.answers(self.profile, questions), strict=True)
        each = zip(divided.values(), found, strict=True)
        nearest = items[
            np.concatenate([places[numbers.searchsorted(own)] for (places, numbers), own in each])
        ]
        distances = np.concatenate(gaps)
        best = np.lexsort((nearest, distances))[:k]
        return nearest[best], distances[best]


class _LayeredSpread(LayeredRanker, _Spread):
    """The same with a layer, which prepares the query before the shares are asked."""


@dataclass(frozen=True, eq=False)
class _JoinedScan(Scan):
    """A scan that knows an example by the id of any of its copies. `copies` are numbers, and their ids."""

    copies: np.ndarray = field(kw_only=True)

    def numbers(self, ids: Iterable[int]) -> np.ndarray:
        return self._numbers[np.fromiter(ids, np.int64)]

    def has(self, item: int) -> bool:
        return 0 < item < len(self._numbers) and self._numbers[item] >= 0

    @cached_property
    def _numbers(self) -> np.ndarray:
        numbers = np.full(max(self.ids.max(), self.copies[1].max(initial=0)) + 1, -1)
        numbers[self.copies[1]], numbers[self.ids] = self.copies[0], np.arange(len(self.ids))
        return numbers


class Union:
    """The `scans` of these parts as one. It holds for as long as they do.

    An example that several have is ranked once. `copies` has a column for each copy of such a one: its
    number in the union, its outer id, and whether it is provisional.
    """

    def __init__(self, parts: Sequence[Part], scans: Sequence[Scan], keepers: Keepers | None) -> None:
        self.scans, self._profile = scans, scans[0].ranker.profile
        self.revision = " ".join(
            f"{part.place}/{part.count}:{scan.revision}" for part, scan in zip(parts, scans, strict=True)
        )
        every, provisional, is_first = _merged(parts, scans)
        numbers = np.cumsum(is_first) - 1
        is_copied = np.bincount(numbers)[numbers] > 1
        self.copies = np.array([numbers[is_copied], every.ids[is_copied], provisional[is_copied]])
        self._layout, is_settled = every.at(is_first), ~provisional[is_first]
        self._settled = np.flatnonzero(is_settled) if is_settled.any() and not is_settled.all() else None
        fitted_to = self._layout if self._settled is None else self._layout.at(self._settled)
        vectors = self._vectors(fitted_to)[0]
        measures = [Measure.fit(term, vectors[term.key]) for term in self._profile.terms]
        shares = [Share(part.corpus, scan, measures) for part, scan in zip(parts, scans, strict=True)]
        self._ranker = self._spread(_Shares(shares, self._layout, keepers))
        self._settled_ranker = (
            None if self._settled is None else self._spread(_Shares(shares, fitted_to, keepers))
        )
        self._lately: dict[Path, np.ndarray] = {}
        self._plain = self._scan(self._layout.ids)

    def scan(self, shown: Mapping[int, int]) -> Scan:
        """Return the scan in which these numbers have the ids of these copies."""
        if not shown:
            return self._plain
        ids = self._layout.ids.copy()
        ids[list(shown)] = list(shown.values())
        return self._scan(ids)

    def _scan(self, ids: np.ndarray) -> Scan:
        settled = None
        if self._settled is not None and self._settled_ranker:
            numbers, copied = self.copies[:2, self.copies[2] == 0]
            copies = np.array([self._settled.searchsorted(numbers), copied])
            settled = _JoinedScan(self.revision, ids[self._settled], self._settled_ranker, copies=copies)
        return _JoinedScan(self.revision, ids, self._ranker, self._lately, settled, copies=self.copies[:2])

    def _vectors(self, layout: _Layout) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """View the matrices of these examples, and return where each one's rows start."""
        firsts, ends = np.empty((2, len(layout.ids)), np.intp)
        for owner, scan in enumerate(self.scans):
            numbers = layout.numbers[own := layout.owners == owner]
            firsts[own], ends[own] = scan.ranker.starts[numbers], scan.ranker.starts[numbers + 1]
        starts = np.concatenate([[0], np.cumsum(ends - firsts)])
        return {
            key: joined([scan.ranker.vectors[key] for scan in self.scans], layout.owners, firsts, starts)
            for key in self.scans[0].ranker.vectors
        }, starts

    def _spread(self, shares: _Shares) -> Ranker:
        profile, (vectors, starts) = self._profile, self._vectors(shares.layout)
        features = {key: vectors[key] for key in profile.extractors}
        plain = _Spread(features_of(profile), features, starts, shares.each[0].measures).over(shares)
        if not isinstance(profile, LayeredProfile):
            return plain
        mapped = vectors[profile.layer.name]
        return _LayeredSpread(profile, plain, Anchors.of(plain), lambda name, build: mapped).over(shares)


def _merged(parts: Sequence[Part], scans: Sequence[Scan]) -> tuple[_Layout, np.ndarray, np.ndarray]:
    """Put every example in scan order, and mask the provisional ones, and the first of each one's copies.

    One collection may hold two examples with one digest. Then the second is a copy only of another's second.
    """
    columns = []
    for owner, (part, scan) in enumerate(zip(parts, scans, strict=True)):
        numbers, digests = np.arange(len(scan.ids)), _digests(part.corpus)
        provisional = np.isin(scan.ids, part.corpus.vectors.provisional())
        repeats = numbers - digests.searchsorted(digests)
        owners = np.full(len(numbers), owner, np.int16)
        columns.append((owners, numbers, scan.ids * part.count + part.place, provisional, repeats, digests))
    owners, numbers, ids, provisional, repeats, digests = map(np.concatenate, zip(*columns, strict=True))
    order = np.lexsort((provisional, repeats, digests))
    is_first = np.concatenate([[True], (np.diff(digests[order]) != 0) | (np.diff(repeats[order]) != 0)])
    return _Layout(owners, numbers, ids).at(order), provisional[order], is_first


def _digests(corpus: Corpus) -> np.ndarray:
    """The first 64 bits of each, which tell a billion examples apart nearly always."""
    return corpus.cache().remember(
        f"digests of {corpus.name}",
        lambda: np.array([int(one[:16], 16) for one in corpus.digests()], np.uint64),
    )
