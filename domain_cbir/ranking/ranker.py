"""Ranks items, each a run of frames, by how well they match a query's frames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Profile
from domain_cbir.ranking import kernels
from domain_cbir.ranking.measure import ONE_SCAN_AT_A_TIME, Measure, evenly_spaced

Vectors = Mapping[str, np.ndarray]  # by `Term.key`, each (frames, values)

EXHAUSTIVE_PAIRS = 5_000_000  # beyond this many pairs of frames, a series is shortlisted first
PROBES = 8
SHORTLIST, SHORTLIST_PER_HIT = 200, 20
_PAIRS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Explanation:
    """`frames[i]` is the item's best frame for the query's frame i, at `distances[i]`.

    The values of `by_feature` add up to the item's distance, and those of `by_block` to their feature's.
    """

    frames: np.ndarray
    distances: np.ndarray
    by_feature: dict[str, float]
    by_block: dict[str, np.ndarray]


class Ranker:
    """Exact search over `vectors`. Item i has rows `starts[i]` to `starts[i + 1]`; by default, row i.

    The distance of two frames is the weighted mean of their features' scaled distances. An item's distance
    is the mean, over the query's frames, of the distance to its nearest frame. Ties go to the earlier item.
    """

    def __init__(
        self,
        profile: Profile,
        vectors: Vectors,
        starts: np.ndarray | None = None,
        measures: Sequence[Measure] | None = None,
    ) -> None:
        self.profile, self.vectors = profile, vectors
        count = self._checked_count(vectors)
        self._every_row = np.arange(count)
        self.starts = np.arange(count + 1) if starts is None else _checked_starts(np.asarray(starts), count)
        fitted = measures or [Measure.fit(term, vectors[term.key]) for term in profile.terms]
        total = sum(term.weight for term in profile.terms)
        self.measures = list(fitted)  # as fitted, before any weight
        self._measures = [
            (term, measure.with_parts(term.parts).times(term.weight / total))
            for term, measure in zip(profile.terms, fitted, strict=True)
            if term.weight
        ]

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def plain(self) -> "Ranker":
        """The ranker by the features alone, without anything that was learned on top of them."""
        return self

    def prepared(self, query: Vectors) -> Vectors:
        """The query as this ranker compares it. Preparing it once saves each call from doing so."""
        return query

    def frames_of(self, item: int) -> Vectors:
        return {
            key: matrix[self.starts[item] : self.starts[item + 1]] for key, matrix in self.vectors.items()
        }

    def nearest(
        self, query: Vectors, k: int = 10, *, among: np.ndarray | None = None, exact: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `k` nearest items, of all or of the rising item numbers `among`, and their distances."""
        if k < 1:
            raise CbirError(f"Cannot return {k} items. Ask for at least 1.")
        among = None if among is None else self._checked_items(among)
        count, keep = self._checked_count(query), max(SHORTLIST, SHORTLIST_PER_HIT * k)
        candidates = len(self) if among is None else len(among)
        large = count * candidates * len(self._every_row) > EXHAUSTIVE_PAIRS * len(self)
        if large and not exact and count > 2 * PROBES and candidates > 2 * keep:
            among = np.sort(self.nearest(thinned(query, PROBES), keep, among=among, exact=True)[0])
        distances = self.distances(query, among)
        best = _smallest(distances, k)
        return best if among is None else among[best], distances[best]

    def distances(self, query: Vectors, among: np.ndarray | None = None) -> np.ndarray:
        """The distance from the query to every item, or to each of `among`."""
        count = self._checked_count(query)
        among = None if among is None else self._checked_items(among)
        if len(self) == len(self._every_row) and count == 1:
            return self.frame_distances(query, self._every_row if among is None else among)[:, 0]
        items = np.arange(len(self)) if among is None else among
        lengths = self.starts[items + 1] - self.starts[items]
        batch_of_item = np.cumsum(lengths) * count // _PAIRS_AT_ONCE
        batches = np.split(items, np.flatnonzero(np.diff(batch_of_item)) + 1)
        return np.concatenate([self._item_distances(query, batch) for batch in batches])

    def distances_from_each(self, queries: Sequence[Vectors], among: np.ndarray) -> np.ndarray:
        """(queries, items), for prepared queries. Single frames share one pass over the items."""
        if len(self) < len(self._every_row) or any(self._checked_count(query) > 1 for query in queries):
            return np.array([self.distances(query, among) for query in queries])
        together = {key: np.concatenate([query[key] for query in queries]) for key in self.vectors}
        return self.frame_distances(together, self._checked_items(among)).T

    def explain(self, query: Vectors, item: int) -> Explanation:
        self._checked_count(query)
        self._checked_items(np.array([item]))
        rows = self._every_row[self.starts[item] : self.starts[item + 1]]
        pairs = self.frame_distances(query, rows)
        best = pairs.argmin(axis=0)
        by_feature, by_block = {}, {}
        for term, measure in self._measures:
            ours, theirs = query[term.key], self.vectors[term.key][rows[best]]
            each = [measure.between(theirs[i : i + 1], ours[i : i + 1]) for i in range(len(best))]
            by_feature[term.title] = float(np.mean(each))
            if measure.distance == "blocks":
                gaps = [measure.by_part(theirs, np.array([i]), ours[i])[0] for i in range(len(best))]
                by_block[term.title] = np.mean(gaps, axis=0)
        return Explanation(best, pairs.min(axis=0), by_feature, by_block)

    def matched_rows(self, query: Vectors, items: np.ndarray) -> np.ndarray:
        """The row of each item's nearest frame to each of the query's, as (query frames, items)."""
        rows, runs = self._rows_of(self._checked_items(items))
        if len(rows) == len(items):
            return np.tile(rows, (self._checked_count(query), 1))
        owners = np.repeat(np.arange(len(items)), np.diff(runs))
        return np.array(
            [rows[np.lexsort((one, owners))[runs[:-1]]] for one in self.frame_distances(query, rows).T]
        )

    def _rows_of(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The items' rows, and where each item's run of them starts."""
        lengths = self.starts[items + 1] - self.starts[items]
        runs = np.concatenate([[0], np.cumsum(lengths)])
        return np.arange(runs[-1]) + np.repeat(self.starts[items] - runs[:-1], lengths), runs

    def _item_distances(self, query: Vectors, items: np.ndarray) -> np.ndarray:
        rows, runs = self._rows_of(items)
        pairs = self.frame_distances(query, rows)
        with ONE_SCAN_AT_A_TIME:
            return kernels.mean_of_best(pairs, runs)

    def frame_distances(self, query: Vectors, rows: np.ndarray) -> np.ndarray:
        out = np.zeros((len(rows), len(query[self.profile.terms[0].key])), np.float32)
        for term, measure in self._measures:
            measure.add_to(out, self.vectors[term.key], rows, query[term.key])
        return out

    def _checked_count(self, vectors: Vectors) -> int:
        """The number of frames. The kernels do not check their bounds, so a wrong shape must stop here."""
        count = 0
        for key, term in self.profile.extractors.items():
            if key not in vectors:
                raise CbirError(f"The vectors of {key} are missing. Extract every feature of the profile.")
            given = vectors[key]
            count = count or max(len(given), 1)
            shape = (count, self.vectors[key].shape[-1])
            if (given.shape, given.dtype) != (shape, term.dtype):
                raise CbirError(
                    f"The vectors of {key} must be a {term.dtype} array of one row for each frame, {shape}, "
                    f"not {given.dtype} {given.shape}."
                )
        return count

    def _checked_items(self, items: np.ndarray) -> np.ndarray:
        items = np.asarray(items)
        whole = items.ndim == 1 and items.dtype.kind in "iu"
        if items.size and not (whole and items.min() >= 0 and items.max() < len(self)):
            raise CbirError(f"Items must be named by whole numbers from 0 to {len(self) - 1}.")
        return items.astype(np.intp, copy=False)


def thinned(query: Vectors, most: int) -> Vectors:
    """Up to `most` of its frames, evenly spaced."""
    return {key: frames[evenly_spaced(len(frames), most)] for key, frames in query.items()}


def _checked_starts(starts: np.ndarray, count: int) -> np.ndarray:
    whole = starts.ndim == 1 and starts.size and starts.dtype.kind in "iu"
    if not (whole and starts[0] == 0 and starts[-1] == count and (starts[:-1] < starts[1:]).all()):
        raise CbirError(f"For {count} frames, `starts` must be whole numbers that rise from 0 to {count}.")
    return starts.astype(np.intp, copy=False)


def _smallest(distances: np.ndarray, k: int) -> np.ndarray:
    """Places of the k smallest, in order, with ties in order of place."""
    # The k-th smallest of a sample is no smaller than that of the whole, so it cuts away nothing needed.
    sample = distances[:: max(1, len(distances) // (k * 2048))]
    limit = np.partition(sample, k - 1)[k - 1] if k < len(sample) else np.inf
    close = np.flatnonzero(distances <= limit)
    return close[np.argsort(distances[close], kind="stable")[:k]]
