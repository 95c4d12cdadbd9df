"""Ranks a collection for one query, and says why each hit is where it is."""

import numpy as np

from domain_cbir.features.blocks import block_edges
from domain_cbir.ranking.ranker import Ranker
from domain_cbir.results import BlockMap, Hit, Item, Match, Result
from domain_cbir.searching.queries import Query
from domain_cbir.store.database import Store
from domain_cbir.store.scan_cache import Scan


def allowed_items(scan: Scan, ids: set[int] | None) -> np.ndarray:
    """A mask over the ranker's items."""
    allowed = np.full(len(scan.ids), ids is None)
    allowed[scan.numbers(ids or ())] = True
    return allowed


def answer(
    store: Store, scan: Scan, query: Query, allowed: np.ndarray, *, k: int, same_group: bool, exact: bool
) -> Result:
    barred = query.own + ([] if same_group else query.kin)
    allowed = allowed.copy()
    allowed[scan.numbers(barred)] = False
    if not allowed.any():
        return Result(query.item, [])
    numbers, distances = scan.ranker.nearest(query.vectors, k, among=np.flatnonzero(allowed), exact=exact)
    ids = scan.ids[numbers].tolist()
    items = {item.id: item for item in store.items.get(ids)}
    hits = [
        _hit(scan.ranker, query, items[item_id], int(number), rank, float(distance))
        for rank, (item_id, number, distance) in enumerate(zip(ids, numbers, distances, strict=True), start=1)
    ]
    return Result(query.item, hits)


def _hit(ranker: Ranker, query: Query, item: Item, number: int, rank: int, distance: float) -> Hit:
    why = ranker.explain(query.vectors, number)
    matches = [
        Match(query_frame, int(frame), item.origins[frame].path, float(gap))
        for query_frame, (frame, gap) in enumerate(zip(why.frames, why.distances, strict=True))
    ]
    blocks = {}
    for term in ranker.profile.terms:
        if term.title in why.by_block and term.feature.positional:
            edges = block_edges(term.options["block_size"]).tolist()
            blocks[term.title] = BlockMap(
                edges, why.by_block[term.title].reshape(len(edges) - 1, -1).tolist()
            )
    return Hit(
        **vars(item),
        rank=rank,
        distance=distance,
        matches=matches,
        contributions=why.by_feature,
        blocks=blocks,
    )
