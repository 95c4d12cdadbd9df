"""Relevance feedback: re-ranks a ranker's items from a user's judgements. A learner never sees a label.

The learner `auto` is a Gaussian process. The others are the published methods, in which an optimizer looks
for weights under which the judged items are ranked rightly.
"""

from dataclasses import dataclass, replace

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Profile
from domain_cbir.ranking.measure import evenly_spaced
from domain_cbir.ranking.parts import by_value_alone, or_equal, parts_by_frame, whole
from domain_cbir.ranking.ranker import Ranker, Vectors, thinned

LEARNERS = ("auto", "fish", "fish_plain", "cuckoo", "pso", "ga", "gsa")
MOST_JUDGEMENTS = 2000
FRAMES_OF_AN_ITEM = 4
# For the Gaussian process.
RIDGE = 0.1
FULL_ROUND = 10  # with fewer judgements, the irrelevant ones count only in part
SHORTLIST, SHORTLIST_FRAMES, SCOUTS = 2000, 20_000, 3
# For the optimizers.
BUDGET, TOP = 1000, 20


@dataclass(frozen=True, eq=False)
class Judgements:
    """What a learner is given: the ranker's numbers of the judged `items`, and whether each is `relevant`."""

    ranker: Ranker
    query: Vectors
    items: np.ndarray
    relevant: np.ndarray

    def probes(self, item: int) -> Vectors:
        """Return a few frames that stand for a judged item."""
        return thinned(self.ranker.frames_of(item), FRAMES_OF_AN_ITEM)


def require_learner(name: str) -> None:
    """Raise an error unless there is a learner of this name."""
    if name not in LEARNERS:
        raise CbirError(f"There is no learner {name!r}. Choose from: {', '.join(LEARNERS)}.")


def rerank(
    learner: str, judged: Judgements, allowed: np.ndarray, k: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the best `k` of the items under the mask `allowed`, and their distances.

    Those judged relevant lead, and those judged irrelevant are gone, whatever the learner makes of them.
    """
    if len(judged.items) > MOST_JUDGEMENTS:
        raise CbirError(
            f"A query takes up to {MOST_JUDGEMENTS:,} judgements. With more, use `label` and `tune`."
        )
    unjudged = allowed.copy()
    unjudged[judged.items] = False
    if learner == "auto":
        items, distances = _rank_by_gaussian_process(judged, np.flatnonzero(unjudged), k)
    else:
        items, distances = _rank_by_weights(learner, judged, np.flatnonzero(unjudged), k, seed)
    leading, following = np.isin(items, judged.items[judged.relevant]) & allowed[items], unjudged[items]
    if leading.any() and following.any():  # distances must still rise down the list
        limit = distances[following].min()
        distances[leading] *= min(1, limit / max(distances[leading].max(), 1e-12))
        distances[leading] = np.minimum(distances[leading], limit)
    shown = np.flatnonzero(leading | following)
    best = shown[np.lexsort((items[shown], distances[shown], ~leading[shown]))[:k]]
    return items[best], distances[best]


def _rank_by_gaussian_process(judged: Judgements, among: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Some of `among` that include the best `k`, then the judged items; and the distance of each.

    The process is 1 at the relevant items and falls to 0 far from every judgement. So relevant items alone
    teach it, and irrelevant ones alone do too. But the first few hits that a user rejects lie among the good
    ones, and would take those down with them. So until there is a full round to go by, the answer leans to
    that of a process which knows only the relevant items.
    """
    ranker = judged.ranker
    items = np.concatenate([_shortlist(judged, among, k), judged.items])
    examples = [thinned(judged.query, 4 * FRAMES_OF_AN_ITEM), *map(judged.probes, judged.items)]
    likeness = np.exp(-ranker.distances_from_each(examples, items))
    known = np.eye(len(examples))
    known[:, 1:] = likeness[:, len(items) - len(judged.items) :]
    known[1:, 0] = known[0, 1:]
    targets = np.concatenate([[1], judged.relevant])  # the query is relevant to itself
    weights = _fitted(known, targets)
    if (trust := (len(judged.items) / FULL_ROUND) ** 1.3) < 1:
        liked = np.flatnonzero(targets)
        weights *= trust
        weights[liked] += (1 - trust) * _fitted(known[np.ix_(liked, liked)], targets[liked])
    return items, np.exp(-2 * (weights @ likeness))


def _fitted(kernel: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Matching slices is one-way, so the kernel is made symmetric and its negative part is dropped."""
    strengths, modes = np.linalg.eigh((kernel + kernel.T) / 2)
    return modes @ (modes.T @ targets / (np.maximum(strengths, 0) + RIDGE))


def _shortlist(judged: Judgements, among: np.ndarray, k: int) -> np.ndarray:
    """In a large collection, what lies near the query or near one of a few relevant items."""
    ranker = judged.ranker
    size = max(2 * k, min(SHORTLIST, SHORTLIST_FRAMES * len(ranker) // ranker.starts[-1]))
    if len(among) <= size:
        return among
    relevant = judged.items[judged.relevant]
    chosen = relevant[evenly_spaced(len(relevant), SCOUTS)] if len(relevant) else []
    scouts = [thinned(judged.query, FRAMES_OF_AN_ITEM), *map(judged.probes, chosen)]
    each = max(k, size // len(scouts))
    return np.unique([ranker.nearest(scout, each, among=among)[0] for scout in scouts])


def _rank_by_weights(
    optimizer: str, judged: Judgements, among: np.ndarray, k: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The best `k` of `among`, then the judged items; and the distance of each."""
    ranker = judged.ranker.plain
    query = {key: judged.query[key] for key in ranker.vectors}
    parts = _parts(ranker, thinned(query, FRAMES_OF_AN_ITEM), judged.items)
    weights = _start(ranker.profile, parts.shape[1])
    if judged.relevant.any() and not judged.relevant.all():  # otherwise every weighting is as good
        weights = _optimized_weights(optimizer, parts, judged.relevant, weights, seed)
    profile = _weighted(ranker.profile, or_equal(weights))
    tuned = Ranker(profile, ranker.vectors, ranker.starts, ranker.measures)
    items, distances = tuned.nearest(query, k, among=among)
    of_judged = tuned.distances(query, judged.items)
    return np.concatenate([items, judged.items]), np.concatenate([distances, of_judged])


def _parts(ranker: Ranker, query: Vectors, items: np.ndarray) -> np.ndarray:
    """(items, weights). Each feature gets one; but a lone feature, as in method 5, one for each value."""
    terms = ranker.profile.terms
    splitters = [by_value_alone] if len(terms) == 1 else [whole] * len(terms)
    return np.mean(list(parts_by_frame(ranker, query, items, splitters)), axis=0)


def _optimized_weights(
    optimizer: str, parts: np.ndarray, is_relevant: np.ndarray, start: np.ndarray, seed: int
) -> np.ndarray:
    """The weights that put the most relevant items at the top, by the optimizer's published measure."""
    relevant = int(is_relevant.sum())
    top = min(TOP, relevant)
    # On a tie the irrelevant come first, so that weights which tell nothing apart earn nothing.
    order = np.argsort(is_relevant, stable=True)
    parts, is_relevant = parts[order], is_relevant[order]

    def objective(points: np.ndarray) -> np.ndarray:
        ranks = np.argsort(or_equal(points) @ parts.T, stable=True)
        finds = is_relevant[ranks[:, :top]].sum(axis=1)
        if optimizer == "cuckoo":
            precision, recall = finds / top, finds / relevant
            return 0.7 * precision + 0.3 * recall
        return 2 * finds / (top + relevant)  # F1

    from domain_cbir.optimizers.catalogue import settings_for  # here, since few queries need them
    from domain_cbir.optimizers.driver import optimize

    settings, perfect = settings_for(optimizer, "published"), 1.0 if top == relevant else None
    return optimize(
        optimizer,
        objective,
        len(start),
        budget=BUDGET,
        seed=seed,
        settings=settings,
        start=start,
        target=perfect,
    ).point


def _start(profile: Profile, count: int) -> np.ndarray:
    terms = profile.terms
    weights = np.array([term.weight for term in terms] if len(terms) > 1 else terms[0].parts or [1.0] * count)
    return weights / weights.max()


def _weighted(profile: Profile, weights: np.ndarray) -> Profile:
    if len(profile.terms) == 1:
        return Profile((replace(profile.terms[0], parts=tuple(weights)),))
    return Profile(
        tuple(replace(term, weight=weight) for term, weight in zip(profile.terms, weights, strict=True))
    )
