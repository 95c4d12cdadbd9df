"""The learners by name, and the rules that hold for all of them."""

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.feedback import kernel_learner, weight_learners
from domain_cbir.feedback.judgements import Judgements

LEARNERS = ("auto", "fish", "fish_plain", "cuckoo", "pso", "ga", "gsa")
MOST_JUDGEMENTS = 2000


def require_learner(name: str) -> None:
    if name not in LEARNERS:
        raise CbirError(f"There is no learner {name!r}. Choose from: {', '.join(LEARNERS)}.")


def rerank(
    learner: str, judged: Judgements, allowed: np.ndarray, k: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The best `k` of the items under the mask `allowed`, and their distances.

    Those judged relevant lead, and those judged irrelevant are gone, whatever the learner makes of them.
    """
    if len(judged.items) > MOST_JUDGEMENTS:
        raise CbirError(
            f"A query takes up to {MOST_JUDGEMENTS:,} judgements. With more, use `label` and `tune`."
        )
    unjudged = allowed.copy()
    unjudged[judged.items] = False
    if learner == "auto":
        items, distances = kernel_learner.rank(judged, np.flatnonzero(unjudged), k)
    else:
        items, distances = weight_learners.rank(learner, judged, np.flatnonzero(unjudged), k, seed)
    leading, following = np.isin(items, judged.items[judged.relevant]) & allowed[items], unjudged[items]
    if leading.any() and following.any():  # distances must still rise down the list
        limit = distances[following].min()
        distances[leading] *= min(1, limit / max(distances[leading].max(), 1e-12))
        distances[leading] = np.minimum(distances[leading], limit)
    shown = np.flatnonzero(leading | following)
    best = shown[np.lexsort((items[shown], distances[shown], ~leading[shown]))[:k]]
    return items[best], distances[best]
