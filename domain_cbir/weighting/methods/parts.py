"""Splits the training distances into parts, once, so that any weighting of them is a sum of products."""

from collections.abc import Callable, Sequence

import numpy as np

from domain_cbir.features.profile import Profile, Term
from domain_cbir.ranking.measure import Measure
from domain_cbir.ranking.ranker import thinned
from domain_cbir.weighting.bench import Bench
from domain_cbir.weighting.cases import Cases

QUERY_FRAMES = 4
# From a term, its measure, its vectors, some rows and one frame: those rows' distances, as (rows, parts).
Splitter = Callable[[Term, Measure, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def whole(
    term: Term, measure: Measure, matrix: np.ndarray, rows: np.ndarray, frame: np.ndarray
) -> np.ndarray:
    """The feature's distance as one part."""
    out = np.zeros((len(rows), 1), np.float32)
    measure.with_parts(term.parts).add_to(out, matrix, rows, frame[None])
    return out


def split_distances(
    bench: Bench, cases: Cases, start: Profile, splitters: Sequence[Splitter], count: int
) -> np.ndarray:
    """The `count` parts of all terms side by side, before any weight, as `Cases.score` takes them.

    Two series keep the matching of slices that `start` gives them, which makes their distance a plain sum.
    """
    ranker, parts = bench.ranker(start), cases.empty_parts(count)
    for case, (query, order) in enumerate(zip(cases.queries, cases.order, strict=True)):
        probes = thinned(ranker.frames_of(cases.items.numbers[query]), QUERY_FRAMES)
        matched = ranker.matched_rows(probes, cases.items.numbers[order])
        for probe, rows in enumerate(matched):
            columns = [
                split(term, measure, ranker.vectors[term.key], rows, probes[term.key][probe])
                for split, term, measure in zip(splitters, start.terms, ranker.measures, strict=True)
            ]
            parts[case, :count] += np.hstack(columns).T / len(matched)
    return parts
