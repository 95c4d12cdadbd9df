"""The published learners: an optimizer looks for weights under which the judged items are ranked rightly."""

from dataclasses import replace

import numpy as np

from domain_cbir.features.profile import Profile
from domain_cbir.feedback.judgements import FRAMES_OF_AN_ITEM, Judgements
from domain_cbir.optimizers.catalogue import settings_for
from domain_cbir.optimizers.driver import optimize
from domain_cbir.ranking.ranker import Ranker, Vectors, thinned

BUDGET, TOP = 1000, 20


def rank(
    optimizer: str, judged: Judgements, among: np.ndarray, k: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The best `k` of `among`, then the judged items; and the distance of each."""
    ranker = judged.ranker.plain
    query = {key: judged.query[key] for key in ranker.vectors}
    parts = _parts(ranker, thinned(query, FRAMES_OF_AN_ITEM), judged.items)
    top, relevant = min(TOP, int(judged.relevant.sum())), int(judged.relevant.sum())
    # On a tie the irrelevant come first, so that weights which tell nothing apart earn nothing.
    order = np.argsort(judged.relevant, stable=True)
    parts, verdicts = parts[order], judged.relevant[order]

    def objective(points: np.ndarray) -> np.ndarray:
        ranks = np.argsort(_or_equal(points) @ parts.T, stable=True)
        finds = verdicts[ranks[:, :top]].sum(axis=1)
        precision, recall = finds / top, finds / relevant
        return 0.7 * precision + 0.3 * recall if optimizer == "cuckoo" else 2 * finds / (top + relevant)

    best = _start(ranker.profile, parts.shape[1])
    if 0 < relevant < len(verdicts):  # otherwise every weighting is as good
        settings, perfect = settings_for(optimizer, "published"), 1.0 if top == relevant else None
        best = optimize(
            optimizer,
            objective,
            len(best),
            budget=BUDGET,
            seed=seed,
            settings=settings,
            start=best,
            target=perfect,
        ).point
    tuned = Ranker(_weighted(ranker.profile, _or_equal(best)), ranker.vectors, ranker.starts, ranker.measures)
    items, distances = tuned.nearest(query, k, among=among)
    return np.concatenate([items, judged.items]), np.concatenate(
        [distances, tuned.distances(query, judged.items)]
    )


def _parts(ranker: Ranker, query: Vectors, items: np.ndarray) -> np.ndarray:
    """(items, weights). Each feature gets one; but a lone feature, as in method 5, one for each value."""
    terms, sums = ranker.profile.terms, []
    for frame, rows in enumerate(ranker.matched_rows(query, items)):
        if len(terms) == 1:
            sums.append(
                ranker.measures[0].by_part(ranker.vectors[terms[0].key], rows, query[terms[0].key][frame])
            )
            continue
        columns = [
            measure.with_parts(term.parts).between(
                ranker.vectors[term.key][rows], query[term.key][frame : frame + 1]
            )
            for term, measure in zip(terms, ranker.measures, strict=True)
        ]
        sums.append(np.hstack(columns))
    return np.mean(sums, axis=0)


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


def _or_equal(weights: np.ndarray) -> np.ndarray:
    return np.where(weights.any(axis=-1, keepdims=True), weights, 1.0)
