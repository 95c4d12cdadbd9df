"""Says why a hit is where it is."""

from domain_cbir.features.blocks import block_edges
from domain_cbir.ranking.ranker import Ranker
from domain_cbir.results import BlockMap, Hit, Item, Match
from domain_cbir.searching.queries import Query


def explained(ranker: Ranker, query: Query, item: Item, number: int, rank: int, distance: float) -> Hit:
    why = ranker.explain(query.vectors, number)
    matches = [
        Match(query_frame, int(frame), item.origins[frame].path, float(gap))
        for query_frame, frame, gap in zip(query.frames, why.frames, why.distances, strict=True)
    ]
    blocks = {}
    for term in ranker.profile.terms:
        if term.title in why.by_block and term.feature.positional:
            edges = block_edges(term.options["block_size"]).tolist()
            values = why.by_block[term.title].reshape(len(edges) - 1, -1)
            blocks[term.title] = BlockMap(edges, values.tolist())
    return Hit(
        **vars(item),
        rank=rank,
        distance=distance,
        matches=matches,
        contributions=why.by_feature,
        blocks=blocks,
    )
