"""How far a hit may lie from a query and still be really similar, going by the corpus's own examples."""

import numpy as np

from domain_cbir.evaluation.labelled import group_codes
from domain_cbir.ranking.matrices import item_rows
from domain_cbir.ranking.measure import evenly_spaced
from domain_cbir.ranking.ranker import SAME_PICTURE, Ranker
from domain_cbir.search.corpus import Searchable
from domain_cbir.sources import digest_of
from domain_cbir.store.scan_cache import Scan

# Some probes look for their nearest example in a sample.
_PROBES, _FRAMES_OF_A_PROBE, _SAMPLE_BYTES, _SAMPLE_EXAMPLES = 64, 4, 32 << 20, 2000
_SPREADS, _LEAST_MARGIN = 2.0, 1.3
_ROWS_AT_ONCE = 4096


def similarity_threshold(corpus: Searchable, scan: Scan) -> float:
    """Return the distance by the features beyond which the examples hardly ever find their nearest."""
    ranker = scan.ranker.plain
    bytes_each = sum(matrix.nbytes for matrix in ranker.vectors.values()) / len(ranker)
    sample = evenly_spaced(len(ranker), int(np.clip(_SAMPLE_BYTES / bytes_each, _PROBES, _SAMPLE_EXAMPLES)))
    named = corpus.groups_of(ids := scan.ids[sample].tolist())
    groups = group_codes(named[example] for example in ids)
    name = f"likeness {ranker.profile} {digest_of(groups.tobytes())}"
    return float(corpus.cache().remember(name, lambda: np.array([_upper_fence(ranker, sample, groups)]))[0])


def _upper_fence(ranker: Ranker, sample: np.ndarray, groups: np.ndarray) -> float:
    if not groups.any():
        return np.inf  # one group shows nothing of how groups differ
    probes = evenly_spaced(len(sample), _PROBES)
    distances = _distances_from(ranker, sample[probes], sample)
    nearest = distances.min(axis=0, where=groups[:, None] != groups[probes], initial=np.inf)
    low, high = np.percentile(nearest, [25, 75])
    return max(high + _SPREADS * (high - low), _LEAST_MARGIN * high, SAME_PICTURE)


def _distances_from(ranker: Ranker, probes: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """As (sample, probes). They share one pass, since the first search after any change waits for it."""
    frames, own = item_rows(ranker.starts, probes, _FRAMES_OF_A_PROBE)
    query, best = {key: matrix[frames] for key, matrix in ranker.vectors.items()}, []
    batches = np.cumsum(ranker.starts[sample + 1] - ranker.starts[sample]) // _ROWS_AT_ONCE
    for batch in np.split(sample, np.flatnonzero(np.diff(batches)) + 1):
        rows, runs = item_rows(ranker.starts, batch)
        best.append(np.minimum.reduceat(ranker.frame_distances(query, rows), runs[:-1]))
    totals = np.add.reduceat(np.concatenate(best), own[:-1], axis=1, dtype=np.float64)
    return (totals / np.diff(own)).astype(np.float32)
