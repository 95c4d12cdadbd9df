"""Scores query by query, which `evaluate` does not give and a paired comparison needs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from domain_cbir import Collection, Profile, Ranker

TOP, CURVE_DEPTH = 20, 50
Scores = dict[str, np.ndarray]  # by measure, with one entry for each query


class Scorer:
    """Ranks as `evaluate` does, by any profile whose features the collection holds.

    Each feature's distances are kept as an items x items matrix, so it suits benchmark sets only.
    """

    def __init__(self, collection: Collection, where: Mapping[str, str] | None = None) -> None:
        ids, self._ranker = collection.ranker("default")
        items = [item for item in collection.items(where=where) if item.label]
        self._numbers = np.array([ids.index(item.id or 0) for item in items])
        labels = np.array([item.label for item in items])
        groups = np.array([item.group or f"item {item.id}" for item in items])
        others = groups[:, None] != groups
        relevant = (labels[:, None] == labels) & others
        asking = relevant.any(axis=1)
        self._queries, self._others, self._relevant = self._numbers[asking], others[asking], relevant[asking]
        self.labels, self.groups = labels[asking], groups[asking]
        self.ids = np.array(ids)[self._queries]
        self._kept: dict[Profile, np.ndarray] = {}

    def scores(self, features: str) -> Scores:
        """`precision`, `recall` and `f1` are of the top 20. `curve` is P@1 to P@50."""
        terms = [term for term in Profile.parse(features).terms if term.weight]
        distances = sum(one.weight * self._distances(Profile((replace(one, weight=1.0),))) for one in terms)
        order = np.argsort(np.where(self._others, distances, np.inf), axis=1, kind="stable")
        hits = np.take_along_axis(self._relevant, order, axis=1)
        ranks, finds, wanted = np.arange(1, hits.shape[1] + 1), hits.cumsum(axis=1), hits.sum(axis=1)
        curve = finds / np.minimum(ranks, self._others.sum(axis=1, keepdims=True))
        top = min(TOP, len(ranks)) - 1
        precision, recall = curve[:, top], finds[:, top] / wanted
        return {
            "map": (curve * hits).sum(axis=1) / wanted,
            "precision_curve": (curve * (ranks <= wanted[:, None])).sum(axis=1) / wanted,
            "precision": precision,
            "recall": recall,
            "f1": 2 * precision * recall / np.maximum(precision + recall, 1e-12),
            "curve": curve[:, :CURVE_DEPTH].copy(),
        }

    def by_seed(self, profiles: list[str]) -> Scores:
        """The scores of one profile for each seed, as (seeds, queries)."""
        return stacked([self.scores(one) for one in profiles])

    def _distances(self, lone: Profile) -> np.ndarray:
        if lone not in self._kept:
            key = lone.terms[0].key
            ranker = Ranker(lone, {key: self._ranker.vectors[key]}, self._ranker.starts)
            self._kept[lone] = np.stack(
                [ranker.distances(ranker.frames_of(query), self._numbers) for query in self._queries]
            )
        return self._kept[lone]


def stacked(each: list[Scores]) -> Scores:
    return {measure: np.stack([one[measure] for one in each]) for measure in each[0]}
