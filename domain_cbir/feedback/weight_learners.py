"""The published learners: an optimizer looks for weights under which the judged items are ranked rightly."""

from dataclasses import replace

import numpy as np

from domain_cbir.features.profile import Profile
from domain_cbir.feedback.judgements import FRAMES_OF_AN_ITEM, Judgements
from domain_cbir.optimizers.catalogue import settings_for
from domain_cbir.optimizers.driver import optimize
from domain_cbir.ranking.parts import by_value_alone, or_equal, parts_by_frame, whole
from domain_cbir.ranking.ranker import Ranker, Vectors, thinned

BUDGET, TOP = 1000, 20


def rank(
    optimizer: str, judged: Judgements, among: np.ndarray, k: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The best `k` of `among`, then the judged items; and the distance of each."""
    ranker = judged.ranker.plain
    query = {key: judged.query[key] for key in ranker.vectors}
    parts = _parts(ranker, thinned(query, FRAMES_OF_AN_ITEM), judged.items)
    weights = _start(ranker.profile, parts.shape[1])
    if judged.relevant.any() and not judged.relevant.all():  # otherwise every weighting is as good
        weights = _search(optimizer, parts, judged.relevant, weights, seed)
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


def _search(
    optimizer: str, parts: np.ndarray, verdicts: np.ndarray, start: np.ndarray, seed: int
) -> np.ndarray:
    """The weights that put the most relevant items at the top, by the optimizer's published measure."""
    relevant = int(verdicts.sum())
    top = min(TOP, relevant)
    # On a tie the irrelevant come first, so that weights which tell nothing apart earn nothing.
    order = np.argsort(verdicts, stable=True)
    parts, verdicts = parts[order], verdicts[order]

    def objective(points: np.ndarray) -> np.ndarray:
        ranks = np.argsort(or_equal(points) @ parts.T, stable=True)
        finds = verdicts[ranks[:, :top]].sum(axis=1)
        if optimizer == "cuckoo":
            precision, recall = finds / top, finds / relevant
            return 0.7 * precision + 0.3 * recall
        return 2 * finds / (top + relevant)  # F1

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
