"""Training queries, laid out so that a population is scored in one kernel call."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from domain_cbir.evaluation import splits
from domain_cbir.evaluation.labelled import Labelled
from domain_cbir.evaluation.leave_out import sampled
from domain_cbir.ranking.measure import ONE_SCAN_AT_A_TIME
from domain_cbir.ranking.parts import Splitter, parts_by_frame
from domain_cbir.ranking.ranker import Ranker, thinned
from domain_cbir.weighting import kernels
from domain_cbir.weighting.fitness import Fitness

MOST_CANDIDATES = 1000
QUERY_FRAMES = 4
_RELEVANT, _IRRELEVANT, _OWN_GROUP = range(3)
MOST_BYTES = 256 << 20  # of distances; past it, the queries and candidates are sampled
_WHOLE_RANKING = {"map": kernels.AVERAGE_PRECISION, "precision_curve": kernels.MEAN_OF_CURVE}


@dataclass(frozen=True, eq=False)
class Cases:
    """Row q of `order` lists query q's relevant items, then its irrelevant ones, then its own group.

    `queries` and `order` hold places in `items`.
    """

    items: Labelled
    queries: np.ndarray
    order: np.ndarray
    relevant: np.ndarray
    candidates: np.ndarray

    @classmethod
    def of(cls, items: Labelled, parts: int, most_queries: int, seed: int) -> "Cases":
        pairs = MOST_BYTES // 4 // padded(parts)
        items = items.at(splits.sample(items, min(MOST_CANDIDATES, int((2 * pairs) ** 0.5)), seed))
        most_queries = min(most_queries, pairs // max(len(items), 1))
        queries = sampled(np.flatnonzero(items.relevant_counts()), most_queries, seed)
        kind = np.where(items.labels[queries, None] == items.labels, _RELEVANT, _IRRELEVANT)
        kind[~items.candidates(queries)] = _OWN_GROUP
        relevant, candidates = (kind == _RELEVANT).sum(axis=1), (kind != _OWN_GROUP).sum(axis=1)
        return cls(items, queries, np.argsort(kind, stable=True), relevant, candidates)

    def empty_parts(self, count: int) -> np.ndarray:
        return np.zeros((len(self.queries), padded(count), len(self.items)), np.float32)

    def split_distances(self, ranker: Ranker, splitters: Sequence[Splitter], count: int) -> np.ndarray:
        """The `count` parts of the ranker's terms, as `score` takes them."""
        parts, numbers = self.empty_parts(count), self.items.numbers
        for case, (query, order) in enumerate(zip(self.queries, self.order, strict=True)):
            probes = thinned(ranker.frames_of(numbers[query]), QUERY_FRAMES)
            frames = list(parts_by_frame(ranker, probes, numbers[order], splitters))
            for of_frame in frames:
                parts[case, :count] += of_frame.T / len(frames)
        return parts

    def distances(self, ranker: Ranker) -> np.ndarray:
        """The ranker's own distances, laid out as one part."""
        numbers = self.items.numbers
        rows = [
            ranker.distances(ranker.frames_of(numbers[query]), numbers)[order]
            for query, order in zip(self.queries, self.order, strict=True)
        ]
        return np.reshape(rows, self.order.shape)

    def score(self, fitness: Fitness, weights: np.ndarray, parts: np.ndarray) -> np.ndarray:
        """The mean fitness of each row of `weights`, where a distance is the weighted sum of its `parts`."""
        full = np.zeros((len(weights), parts.shape[1]), np.float32)
        full[:, : weights.shape[1]] = weights
        score = _WHOLE_RANKING.get(fitness.name, kernels.FINDS_IN_TOP)
        with ONE_SCAN_AT_A_TIME:
            scores = kernels.score_population(full, parts, self.relevant, self.candidates, score, fitness.k)
        if score == kernels.FINDS_IN_TOP:
            scores = fitness.of_finds(scores, self.relevant[:, None], self.candidates[:, None])
        return scores.mean(axis=0)


def padded(parts: int) -> int:
    return parts if parts == 1 else -(-parts // kernels.PARTS_AT_ONCE) * kernels.PARTS_AT_ONCE
