"""Ranks items, each a run of frames, by how well they match a query's frames."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Profile, Term
from domain_cbir.ranking import kernels
from domain_cbir.ranking.bounds import Bounds, Derive, Remember, Vectors
from domain_cbir.ranking.matrices import item_rows
from domain_cbir.ranking.measure import Measure, evenly_spaced

SAME_PICTURE, UNRELATED = 1e-6, 1.0  # distances: 0 but for rounding, and that of a random pair
EXHAUSTIVE_PAIRS = 5_000_000  # beyond this many pairs of frames, a series is shortlisted first
LONGEST_EXACT = 16  # frames of a query that is never shortlisted
# For each round of a shortlist: the query's frames, each item's, and the items kept, as a base and for a hit.
ROUNDS = (8, 12, 400, 8), (16, None, 50, 2)
_FEWEST_TO_BOUND, _SEARCHES_WITHOUT_BOUNDS = 256, 2
_LIKELY_FOR_A_HIT = 8  # items compared first, to learn how near the hits are
_SAMPLED_BOUNDS, _LOWEST_ONE_IN = 8192, 100
FAR = np.finfo(np.float32).max
_SLACK = 1e-5  # far more than rounding can lift a bound above its distance
_BYTES_AT_ONCE, _FRAMES_AT_ONCE = 32 << 20, 1024
_PAIRS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Explanation:
    """Why an item lies at its distance from a query.

    `frames[i]` is the item's best frame for the query's frame i, at `distances[i]`. The values of
    `by_feature` add up to the item's distance, and those of `by_block` to their feature's.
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
        derive: Derive | None = None,
        remember: Remember | None = None,
    ) -> None:
        self.profile, self.vectors = profile, vectors
        self._derive, self._remember, self._derived = derive, remember, dict[str, np.ndarray]()
        self._searches = 0
        count = self._checked_count(vectors)
        self.starts = np.arange(count + 1) if starts is None else _checked_starts(np.asarray(starts), count)
        self._one_frame_each = len(self) == count
        fitted = measures or [Measure.fit(term, vectors[term.key]) for term in profile.terms]
        total = sum(term.weight for term in profile.terms)
        self.measures = list(fitted)  # as fitted, before any weight
        self._weighted = [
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

    @property
    def weighted(self) -> list[tuple[Term, Measure]]:
        """The terms whose distances add up to that of two frames, each with its measure as weighted."""
        return self._weighted

    @cached_property
    def _every_row(self) -> np.ndarray:
        return np.arange(self.starts[-1])

    def reweighted(self, profile: Profile) -> "Ranker":
        """Return the ranker of the same frames and scales, by the same features with other weights."""
        return Ranker(profile, self.vectors, self.starts, self.measures, self.derived, self.remembered)

    def prepared(self, query: Vectors) -> Vectors:
        """Return the query as this ranker compares it, which saves each later call from preparing it."""
        return query

    def frames_of(self, item: int) -> Vectors:
        """Return an item's vectors."""
        return {
            key: matrix[self.starts[item] : self.starts[item + 1]] for key, matrix in self.vectors.items()
        }

    def nearest(
        self, query: Vectors, k: int = 10, *, among: np.ndarray | None = None, exact: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the `k` nearest items, of all or of the rising item numbers `among`, and their distances."""
        if k < 1:
            raise CbirError(f"Cannot return {k} items. Ask for at least 1.")
        among = None if among is None else self._checked_items(among)
        return self._nearest_of(query, k, among if exact else self._shortlist(query, k, among))

    def _nearest_of(self, query: Vectors, k: int, among: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Exactly. A ranker whose items lie elsewhere overrides this and `item_distances`."""
        if self._bounds_pay(k, len(self) if among is None else len(among)):
            among, distances = self._not_ruled_out(query, k, among)
        else:
            distances = self.distances(query, among)
        best = smallest(distances, k)
        return best if among is None else among[best], distances[best]

    def distances(self, query: Vectors, among: np.ndarray | None = None) -> np.ndarray:
        """Return the distance from the query to every item, or to each of `among`."""
        count = self._checked_count(query)
        among = None if among is None else self._checked_items(among)
        if self._one_frame_each and count == 1:
            return self.frame_distances(query, self._every_row if among is None else among)[:, 0]
        return self.item_distances(query, np.arange(len(self)) if among is None else among)

    def frame_distances(self, query: Vectors, rows: np.ndarray) -> np.ndarray:
        """Return distances as (rows, query frames), for a prepared query whose shape is not checked."""
        out = np.zeros((len(rows), len(query[self.profile.terms[0].key])), np.float32)
        for term, measure in self._weighted:
            measure.add_to(out, self.vectors[term.key], rows, query[term.key])
        return out

    def distances_from_each(self, queries: Sequence[Vectors], among: np.ndarray) -> np.ndarray:
        """Return distances as (queries, items), for prepared queries. Single frames share one pass."""
        if not self._one_frame_each or any(self._checked_count(query) > 1 for query in queries):
            return np.array([self.distances(query, among) for query in queries])
        together = {key: np.concatenate([query[key] for query in queries]) for key in self.vectors}
        return self.frame_distances(together, self._checked_items(among)).T

    def explain(self, query: Vectors, item: int) -> Explanation:
        """Split an item's distance from the query by frame, feature and block."""
        return self.explain_each(query, np.array([item]))[0]

    def explain_each(self, query: Vectors, items: np.ndarray) -> list[Explanation]:
        """Split the distance of each of these items, at far less cost than one at a time."""
        query = self.prepared(query)
        matched = self.matched_rows(query, items)
        parts = np.zeros((len(self._weighted), *matched.shape, 1), np.float32)
        by_block = {}
        for part, (term, measure) in zip(parts, self._weighted, strict=True):
            ours, theirs = query[term.key], self.vectors[term.key]
            for frame, rows in enumerate(matched):
                measure.add_to(part[frame], theirs, rows, ours[frame : frame + 1])
            if measure.distance == "blocks":
                gaps = (measure.by_part(theirs, rows, one) for rows, one in zip(matched, ours, strict=True))
                by_block[term.title] = reduce(np.add, gaps) / len(matched)
        frames, distances = (matched - self.starts[items]).T, parts[..., 0].sum(axis=0).T
        titles, means = [term.title for term, _ in self._weighted], parts[..., 0].mean(axis=1).T.tolist()
        return [
            Explanation(
                frames[at],
                distances[at],
                dict(zip(titles, means[at], strict=True)),
                {title: gaps[at] for title, gaps in by_block.items()},
            )
            for at in range(len(items))
        ]

    def matched_rows(self, query: Vectors, items: np.ndarray) -> np.ndarray:
        """Find the row of each item's nearest frame to each of the query's, as (query frames, items)."""
        rows, runs = item_rows(self.starts, self._checked_items(items))
        if len(rows) == len(items):
            return np.tile(rows, (self._checked_count(query), 1))
        owners = np.repeat(np.arange(len(items)), np.diff(runs))
        return np.array(
            [rows[np.lexsort((one, owners))[runs[:-1]]] for one in self.frame_distances(query, rows).T]
        )

    def derived(self, name: str, function: Callable[[Vectors], np.ndarray]) -> np.ndarray:
        """Return what a function makes of every frame's vectors, working it out only once."""
        if name not in self._derived:
            self._derived[name] = (
                self._derive(name, function)
                if self._derive
                else np.concatenate(list(in_pieces(function, self.vectors, self._every_row)))
            )
        return self._derived[name]

    def remembered(self, name: str, build: Callable[[], np.ndarray]) -> np.ndarray:
        """Return a rough fit to the frames, which may have been made before some of them came or went."""
        if name not in self._derived:
            self._derived[name] = self._remember(name, build) if self._remember else build()
        return self._derived[name]

    def _shortlist(self, query: Vectors, k: int, among: np.ndarray | None) -> np.ndarray | None:
        count, candidates = self._checked_count(query), len(self) if among is None else len(among)
        pairs = count * candidates * int(self.starts[-1]) / len(self)
        if count <= LONGEST_EXACT or pairs <= EXHAUSTIVE_PAIRS:
            return among
        items = np.arange(len(self)) if among is None else among
        for probes, frames, base, per_hit in ROUNDS:
            keep = base + per_hit * k
            if len(items) > 2 * keep:
                rough = self.item_distances(thinned(query, probes), items, frames)
                items = items[np.sort(smallest(rough, keep))]
        return items

    def _bounds_pay(self, k: int, candidates: int) -> bool:
        """Unless they are stored, they are made only for a ranker that is asked again and again."""
        if candidates <= max(_FEWEST_TO_BOUND, 4 * k) or 2 * self._bounds.cost > candidates / len(self):
            return False
        self._searches += 1
        return self._derive is not None or self._searches > _SEARCHES_WITHOUT_BOUNDS

    @cached_property
    def _bounds(self) -> Bounds:
        return Bounds(self._weighted, self.vectors, self.profile.terms, self.derived, self.remembered)

    def _not_ruled_out(
        self, query: Vectors, k: int, among: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return some items that include the `k` nearest, with distances that are right for those.

        The items with the lowest bounds are compared first. None whose bound is beyond the k-th of their
        distances can be among the nearest.
        """
        count = self._checked_count(query)
        of_rows = self._bounds.of_frames(query, 0)
        of_items = self._least_of_each(of_rows)
        if count > 1:
            others = (self._least_of_each(self._bounds.of_frames(query, frame)) for frame in range(1, count))
            of_items = reduce(np.add, others, of_items) / np.float32(count)
        bounds = of_items if among is None else of_items[among]
        # One pass takes about the lowest hundredth, which mostly holds all that must be compared.
        sample = bounds[:: len(bounds) // _SAMPLED_BOUNDS + 1]
        ceiling = _kth_smallest(sample, len(sample) // _LOWEST_ONE_IN + _LIKELY_FOR_A_HIT * k)
        lowest = np.flatnonzero(bounds <= ceiling)
        low = bounds[lowest]

        def within(limit: float, beyond: float) -> tuple[np.ndarray, np.ndarray]:
            """Compare what is bounded by `limit`. A distance that is `beyond` may be given as `FAR`."""
            places = lowest[low <= limit] if limit <= ceiling else np.flatnonzero(bounds <= limit)
            items = places if among is None else among[places]
            if count > 1:
                return items, self.item_distances(query, items)
            if self._one_frame_each:
                return items, self._distances_up_to(beyond, query, items)
            rows, runs = item_rows(self.starts, items)
            distances, close = np.full((len(rows), 1), FAR), of_rows[rows] <= limit
            distances[close, 0] = self._distances_up_to(beyond, query, rows[close])
            return items, kernels.mean_of_best(distances, runs)

        likely = within(_kth_smallest(low, _LIKELY_FOR_A_HIT * k), math.inf)[1]
        limit = with_slack(_kth_smallest(likely, k))
        return within(limit, limit)

    def _distances_up_to(self, limit: float, frame: Vectors, rows: np.ndarray) -> np.ndarray:
        """A row whose first features already pass the limit is `FAR`, and its others are not read."""
        distances, places = np.full(len(rows), FAR), np.arange(len(rows))
        sums = np.zeros((len(rows), 1), np.float32)
        for term, measure in self._weighted:
            measure.add_to(sums, self.vectors[term.key], rows[places], frame[term.key])
            near = sums[:, 0] <= limit
            places, sums = places[near], sums[near]
        distances[places] = sums[:, 0]
        return distances

    def _least_of_each(self, of_rows: np.ndarray) -> np.ndarray:
        return of_rows if self._one_frame_each else np.minimum.reduceat(of_rows, self.starts[:-1])

    def item_distances(self, query: Vectors, items: np.ndarray, most: int | None = None) -> np.ndarray:
        """Return the distance from a prepared query to each of `items`, by up to `most` of its frames."""
        lengths = (self.starts[items + 1] - self.starts[items]).clip(max=most or self.starts[-1])
        batch_of_item = np.cumsum(lengths) * self._checked_count(query) // _PAIRS_AT_ONCE
        distances = []
        for batch in np.split(items, np.flatnonzero(np.diff(batch_of_item)) + 1):
            rows, runs = item_rows(self.starts, batch, most)
            distances.append(kernels.mean_of_best(self.frame_distances(query, rows), runs))
        return np.concatenate(distances)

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


def with_slack(distance: Any) -> Any:
    """Return the limit within which lies the bound of whatever is this near."""
    return distance * (1 + _SLACK) + _SLACK


def thinned(query: Vectors, most: int) -> Vectors:
    """Keep up to `most` of a query's frames, evenly spaced."""
    return {key: frames[evenly_spaced(len(frames), most)] for key, frames in query.items()}


def bytes_a_frame(vectors: Vectors) -> int:
    """Return the size of one frame's vectors."""
    return sum(matrix[0].nbytes for matrix in vectors.values())


def in_pieces(
    function: Callable[[Vectors], np.ndarray], vectors: Vectors, rows: np.ndarray
) -> Iterator[np.ndarray]:
    """Apply a function to these rows, so few at a time that memory stays small."""
    step = int(np.clip(_BYTES_AT_ONCE // bytes_a_frame(vectors), 1, _FRAMES_AT_ONCE))
    for first in range(0, len(rows), step):
        yield function({key: matrix[rows[first : first + step]] for key, matrix in vectors.items()})


def _checked_starts(starts: np.ndarray, count: int) -> np.ndarray:
    whole = starts.ndim == 1 and starts.size and starts.dtype.kind in "iu"
    if not (whole and starts[0] == 0 and starts[-1] == count and (starts[:-1] < starts[1:]).all()):
        raise CbirError(f"For {count} frames, `starts` must be whole numbers that rise from 0 to {count}.")
    return starts.astype(np.intp, copy=False)


def smallest(distances: np.ndarray, k: int) -> np.ndarray:
    """Return the places of the `k` smallest distances, in order. Ties go to the earlier place."""
    # The k-th smallest of a sample is no smaller than that of the whole, so it cuts away nothing needed.
    sample = distances[:: max(1, math.isqrt(len(distances) // k) // 2)]
    close = np.flatnonzero(distances <= _kth_smallest(sample, k))
    if len(sample) < len(distances):
        close = close[distances[close] <= _kth_smallest(distances[close], k)]
    return close[np.argsort(distances[close], kind="stable")[:k]]


def _kth_smallest(distances: np.ndarray, k: int) -> float:
    return np.partition(distances, k - 1)[k - 1] if k <= len(distances) else np.inf
