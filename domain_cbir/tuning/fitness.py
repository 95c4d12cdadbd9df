"""The measures that tuning maximises, and the scoring of a whole population of weights by one of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from domain_cbir.compiled import kernel
from domain_cbir.errors import CbirError
from domain_cbir.evaluation import metrics, splits
from domain_cbir.evaluation.labelled import Labelled
from domain_cbir.ranking.parts import Splitter, parts_by_frame
from domain_cbir.ranking.ranker import Ranker, thinned
from domain_cbir.threads import shared_out

_OF_PRECISION_AND_RECALL: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "precision": lambda precision, recall: precision,
    "f1": lambda precision, recall: 2 * precision * recall / np.maximum(precision + recall, 1e-12),
    "precision_plus_recall": lambda precision, recall: precision + recall,
    "perf": lambda precision, recall: 0.7 * precision + 0.3 * recall,
}
NAMES = ("map", "precision_curve", *_OF_PRECISION_AND_RECALL)
_FINDS_IN_TOP, _AVERAGE_PRECISION, _MEAN_OF_CURVE = range(3)
_PARTS_AT_ONCE = 4
_STEPS_TO_SCORE = 16  # passes over the candidates, roughly
_ZERO, _ONE, _HALF = np.float32(0), np.float32(1), np.float32(0.5)
MOST_CANDIDATES = 1000
_QUERY_FRAMES = 4
_FEWEST_AVERAGED = 32  # relevant candidates: each costs a pass over all, and a label may have hundreds
_RELEVANT, _IRRELEVANT, _OWN_GROUP = range(3)
MOST_BYTES = 256 << 20  # of distances; past it, the queries and candidates are sampled
_WHOLE_RANKING = {"map": _AVERAGE_PRECISION, "precision_curve": _MEAN_OF_CURVE}


@dataclass(frozen=True)
class Fitness:
    """A measure of a ranking, by name. Those made of precision and recall look at the top `k`."""

    name: str
    k: int

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise CbirError(f"There is no fitness {self.name!r}. Choose from: {', '.join(NAMES)}.")

    def of_ranking(self, relevant: np.ndarray) -> float:
        """Score one ranking, given whether the example at each rank is relevant."""
        count = int(relevant.sum())
        if self.name == "map":
            return metrics.average_precision(relevant)
        if self.name == "precision_curve":
            return float(metrics.precision_curve(relevant, count).mean())
        return float(self.of_finds(relevant[: self.k].sum(), np.array(count), np.array(len(relevant))))

    def of_finds(self, finds: np.ndarray, relevant: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Score rankings from their counts: relevant in the top `k`, relevant in all, and candidates."""
        return _OF_PRECISION_AND_RECALL[self.name](finds / np.minimum(candidates, self.k), finds / relevant)


@dataclass(frozen=True, eq=False)
class TrainingQueries:
    """Training queries with their candidates, laid out so that one kernel call scores a population.

    `places` are those of the queries in `examples`, and `order` holds places too. Its row q lists query q's
    relevant examples, then its irrelevant ones, then its own group.
    """

    examples: Labelled
    places: np.ndarray
    order: np.ndarray
    relevant: np.ndarray
    candidates: np.ndarray

    @classmethod
    def of(cls, examples: Labelled, parts: int, most_queries: int, seed: int) -> "TrainingQueries":
        """Sample as many queries and candidates as fit in memory, at so many `parts` of each distance."""
        pairs = MOST_BYTES // 4 // _padded(parts)
        examples = examples.at(splits.sample(examples, min(MOST_CANDIDATES, int((2 * pairs) ** 0.5)), seed))
        most_queries = min(most_queries, pairs // max(len(examples), 1))
        queries = splits.sample_queries(np.flatnonzero(examples.relevant_counts()), most_queries, seed)
        kind = np.where(examples.alike(queries), _RELEVANT, _IRRELEVANT)
        kind[~examples.candidates(queries)] = _OWN_GROUP
        relevant, candidates = (kind == _RELEVANT).sum(axis=1), (kind != _OWN_GROUP).sum(axis=1)
        return cls(examples, queries, np.argsort(kind, stable=True), relevant, candidates)

    def empty_parts(self, count: int) -> np.ndarray:
        """Return zeros for `count` parts of each distance, as `score` takes them."""
        return np.zeros((len(self.places), _padded(count), len(self.examples)), np.float32)

    def split_distances(self, ranker: Ranker, splitters: Sequence[Splitter], count: int) -> np.ndarray:
        """Split the ranker's distances into `count` parts, as `score` takes them."""
        parts, numbers = self.empty_parts(count), self.examples.numbers
        for row, (query, order) in enumerate(zip(self.places, self.order, strict=True)):
            probes = thinned(ranker.frames_of(numbers[query]), _QUERY_FRAMES)
            frames = list(parts_by_frame(ranker, probes, numbers[order], splitters))
            for of_frame in frames:
                parts[row, :count] += of_frame.T / len(frames)
        return parts

    def distances(self, ranker: Ranker) -> np.ndarray:
        """Return the ranker's own distances, laid out as one part."""
        numbers = self.examples.numbers
        rows = [
            ranker.distances(ranker.frames_of(numbers[query]), numbers)[order]
            for query, order in zip(self.places, self.order, strict=True)
        ]
        return np.reshape(rows, self.order.shape)

    def score(self, fitness: Fitness, weights: np.ndarray, parts: np.ndarray) -> np.ndarray:
        """Return the mean fitness of each row of `weights`. A distance is the weighted sum of its `parts`."""
        full = np.zeros((len(weights), parts.shape[1]), np.float32)
        full[:, : weights.shape[1]] = weights
        score = _WHOLE_RANKING.get(fitness.name, _FINDS_IN_TOP)
        scores = np.empty((len(parts), len(full)))
        arguments = full, parts, self.relevant, self.candidates, score, fitness.k
        shared_out(
            lambda some: _score_population(scores, some.start, some.stop, *arguments),
            len(parts),
            len(full) * (parts.shape[1] + _STEPS_TO_SCORE) * parts.shape[2],
        )
        if score == _FINDS_IN_TOP:
            scores = fitness.of_finds(scores, self.relevant[:, None], self.candidates[:, None])
        return scores.mean(axis=0)


def _padded(parts: int) -> int:
    return parts if parts == 1 else -(-parts // _PARTS_AT_ONCE) * _PARTS_AT_ONCE


@kernel()
def _score_population(
    scores: np.ndarray,
    first: int,
    last: int,
    weights: np.ndarray,
    parts: np.ndarray,
    relevant: np.ndarray,
    candidates: np.ndarray,
    score: int,
    k: int,
) -> None:
    """Write the `score` of queries `first` to `last` under each row of `weights`, as (queries, population).

    Nothing is sorted: ranks are counted, in vector lanes.

    `parts` is (queries, parts, candidates), float32 and not negative, with a multiple of `_PARTS_AT_ONCE`
    parts or just one. Query q has `candidates[q]` of them, of which the first `relevant[q]` are relevant.
    """
    for query in range(first, last):
        distances = np.empty(candidates[query], np.float32)
        for member in range(weights.shape[0]):
            _weigh(distances, parts[query], weights[member])
            if score == _FINDS_IN_TOP:
                scores[query, member] = _finds_in_top(distances, relevant[query], k)
            elif score == _AVERAGE_PRECISION:
                scores[query, member] = _average_precision(distances, relevant[query], query)
            else:
                scores[query, member] = _mean_of_curve(distances, relevant[query])


@kernel()
def _weigh(out: np.ndarray, parts: np.ndarray, weights: np.ndarray) -> None:
    if weights.size == 1:
        out[:] = parts[0, : out.size]
        return
    out[:] = 0
    for part in range(0, weights.size, _PARTS_AT_ONCE):
        first, second, third, fourth = parts[part], parts[part + 1], parts[part + 2], parts[part + 3]
        a, b, c, d = weights[part], weights[part + 1], weights[part + 2], weights[part + 3]
        for i in range(out.size):
            out[i] += a * first[i] + b * second[i] + c * third[i] + d * fourth[i]


@kernel(inline=True)
def _within(distances: np.ndarray, limit: float) -> np.float32:
    count = _ZERO
    for i in range(distances.size):
        count += _ONE if distances[i] <= limit else _ZERO
    return count


@kernel()
def _finds_in_top(distances: np.ndarray, relevant: int, k: int) -> float:
    """Bisects for a limit that k candidates lie within. Those tied at the cut count by their odds."""
    if distances.size <= k:
        return relevant
    near, far = -_ONE, distances[0]
    for i in range(1, k):
        far = max(far, distances[i])
    limit = far * _HALF
    while near < limit < far:
        count = _within(distances, limit)
        if count == k:
            return float(_within(distances[:relevant], limit))
        near, far = (limit, far) if count < k else (near, limit)
        limit = (max(near, _ZERO) + far) * _HALF
    if near < 0 < far and _within(distances, _ZERO) >= k:
        far = _ZERO
    sure, inside = _within(distances[:relevant], near), _within(distances, near)
    odds = (_within(distances[:relevant], far) - sure) / (_within(distances, far) - inside)
    return float(sure + (k - inside) * odds)


@kernel()
def _average_precision(distances: np.ndarray, relevant: int, turn: int) -> float:
    """Tied candidates all take the last of their ranks.

    Of many relevant candidates, only every so many are averaged over, and each `turn` takes others.
    """
    step = max(relevant // _FEWEST_AVERAGED, 1)
    limits, total = distances[turn % step : relevant : step], 0.0
    for limit in limits:
        finds = _within(distances[:relevant], limit)
        total += finds / (finds + _within(distances[relevant:], limit))
    return total / limits.size


@kernel()
def _mean_of_curve(distances: np.ndarray, relevant: int) -> float:
    """The mean of P@1 to P@relevant. Tied candidates all take the last of their ranks."""
    finds_at = np.zeros(relevant + 1)
    for limit in distances[:relevant]:
        finds_at[min(int(_within(distances, limit)) - 1, relevant)] += 1
    finds = total = 0.0
    for rank in range(relevant):
        finds += finds_at[rank]
        total += finds / (rank + 1)
    return total / relevant
