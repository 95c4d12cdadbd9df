"""`auto`: a Gaussian process on the profile's distances, from 1 at the relevant to 0 at the rest.

Far from every judgement it falls to 0, so relevant items alone teach it, and irrelevant ones alone too.
"""

import numpy as np

from domain_cbir.feedback.judgements import FRAMES_OF_AN_ITEM, Judgements
from domain_cbir.ranking.measure import evenly_spaced
from domain_cbir.ranking.ranker import thinned

RIDGE = 0.1
SHORTLIST, SHORTLIST_FRAMES, SCOUTS = 2000, 20_000, 3


def rank(judged: Judgements, among: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Some of `among` that include the best `k`, then the judged items; and the distance of each."""
    ranker = judged.ranker
    items = np.concatenate([_shortlist(judged, among, k), judged.items])
    examples = [thinned(judged.query, 4 * FRAMES_OF_AN_ITEM), *map(judged.probes, judged.items)]
    likeness = np.exp(-ranker.distances_from_each(examples, items))
    known = np.eye(len(examples))
    known[:, 1:] = likeness[:, len(items) - len(judged.items) :]
    known[1:, 0] = known[0, 1:]
    # Matching slices is one-way, so the kernel is made symmetric and its negative part is dropped.
    strengths, modes = np.linalg.eigh((known + known.T) / 2)
    targets = np.concatenate([[1], judged.relevant])  # the query is relevant to itself
    weights = modes @ (modes.T @ targets / (np.maximum(strengths, 0) + RIDGE))
    return items, np.exp(-2 * (weights @ likeness))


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
