"""Turns a ranker's numbers into hits. Each example is loaded once, and explained in a batch with others."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from domain_cbir.features.blocks import block_edges
from domain_cbir.ranking.matrices import item_rows
from domain_cbir.ranking.ranker import Ranker
from domain_cbir.results import BlockMap, Hit, Match, Ranking
from domain_cbir.search.corpus import Entry, Searchable
from domain_cbir.search.queries import Query

_PAIRS_AT_ONCE = 1 << 22


class Hits:
    """Makes the hits of one request, among examples that have these `ids` in the rankers."""

    def __init__(self, corpus: Searchable, ids: np.ndarray) -> None:
        self._corpus, self._ids = corpus, ids
        self._loaded: dict[int, Entry] = {}

    def ranking(self, ranker: Ranker, query: Query, numbers: np.ndarray, distances: np.ndarray) -> Ranking:
        """List these examples without explaining them."""
        entries, rows = self._entries(numbers), np.zeros(len(numbers), np.intp)
        for batch in _batches(ranker, query, numbers):
            several = batch[ranker.starts[numbers[batch] + 1] - ranker.starts[numbers[batch]] > 1]
            if len(several):
                rows[several] = _nearest_rows(ranker, query, numbers[several])
        frames = [entry.frames[row] for entry, row in zip(entries, rows.tolist(), strict=True)]
        return Ranking([entry.hit for entry in entries], distances, frames)

    def explained(
        self, ranker: Ranker, query: Query, numbers: np.ndarray, distances: np.ndarray
    ) -> list[Hit]:
        """Rank these examples in this order, each with its matches and what its features add."""
        entries, hits = self._entries(numbers), list[Hit]()
        edges = {
            term.title: block_edges(term.options["block_size"]).tolist()
            for term in ranker.profile.terms
            if term.distance == "blocks" and term.feature.positional
        }
        batches = (
            ranker.explain_each(query.vectors, numbers[one]) for one in _batches(ranker, query, numbers)
        )
        explanations = chain.from_iterable(batches)
        for (hit, frames), why, distance in zip(entries, explanations, distances.tolist(), strict=True):
            matches = [
                Match(ours, frames[row], hit.origins[frames[row]].path, gap)
                for ours, row, gap in zip(
                    query.frames, why.frames.tolist(), why.distances.tolist(), strict=True
                )
            ]
            blocks = {
                title: BlockMap(edges[title], gaps.reshape(len(edges[title]) - 1, -1).tolist())
                for title, gaps in why.by_block.items()
                if title in edges
            }
            own: dict[str, Any] = dict(vars(hit), rank=len(hits) + 1, distance=distance)
            own.update(matches=matches, contributions=why.by_feature, blocks=blocks)
            hits.append(type(hit)(**own))
        return hits

    def _entries(self, numbers: np.ndarray) -> list[Entry]:
        ids = self._ids[numbers].tolist()
        if lacking := set(ids) - self._loaded.keys():
            self._loaded |= self._corpus.entries(lacking)
        return list(map(self._loaded.__getitem__, ids))


def _batches(ranker: Ranker, query: Query, numbers: np.ndarray) -> Iterator[np.ndarray]:
    """Divide the places of `numbers` so that the distances between frames fit in memory."""
    pairs = np.cumsum(ranker.starts[numbers + 1] - ranker.starts[numbers]) * len(query.frames)
    cuts = np.flatnonzero(np.diff(pairs // _PAIRS_AT_ONCE)) + 1
    return filter(len, np.split(np.arange(len(numbers)), cuts))


def _nearest_rows(ranker: Ranker, query: Query, numbers: np.ndarray) -> np.ndarray:
    """Which of each example's own rows is nearest to any of the query's."""
    rows, runs = item_rows(ranker.starts, numbers)
    gaps = ranker.frame_distances(query.vectors, rows).min(axis=1)
    owners = np.repeat(np.arange(len(numbers)), np.diff(runs))
    return np.lexsort((gaps, owners))[runs[:-1]] - runs[:-1]
