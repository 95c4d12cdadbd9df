"""What the hits say about a query: its likely label, or that it is like nothing in the collection."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from domain_cbir.evaluation.labelled import group_codes
from domain_cbir.ranking.measure import evenly_spaced
from domain_cbir.ranking.ranker import Ranker, thinned
from domain_cbir.results import Vote
from domain_cbir.sources import digest_of
from domain_cbir.store.database import Store
from domain_cbir.store.scan_cache import Scan, ScanCache

VOTERS = 10
_PROBES, _FRAMES_OF_A_PROBE, _SAMPLE_BYTES, _SAMPLE_ITEMS = 64, 4, 32 << 20, 2000
_SPREADS, _LEAST_MARGIN = 2.0, 1.3


def vote(labels: Sequence[str], distances: Sequence[float]) -> Vote | None:
    """Nearer voters count for more. One more voter abstains, so that a few cannot be certain."""
    if not labels:
        return None
    weights = 1 / np.square(np.add(distances, 0.05))
    totals: dict[str, float] = defaultdict(float)
    for label, weight in zip(labels, (weights / weights.sum()).tolist(), strict=True):
        totals[label] += weight
    shares = dict(sorted(totals.items(), key=lambda entry: -entry[1]))
    label, share = next(iter(shares.items()))
    return Vote(label, share * len(labels) / (len(labels) + 1), shares, len(labels))


def limit_of_likeness(store: Store, scan: Scan) -> float:
    """The distance by the features beyond which the collection's own items hardly ever find their nearest."""
    ranker = scan.ranker.plain
    item_bytes = sum(matrix.nbytes for matrix in ranker.vectors.values()) / len(ranker)
    sample = evenly_spaced(len(ranker), int(np.clip(_SAMPLE_BYTES / item_bytes, _PROBES, _SAMPLE_ITEMS)))
    named = store.items.groups_of(ids := scan.ids[sample].tolist())
    groups = group_codes(named[item] for item in ids)
    name = f"likeness {ranker.profile} {digest_of(groups.tobytes())}"
    return float(ScanCache(store).remember(name, lambda: np.array([_limit(ranker, sample, groups)]))[0])


def _limit(ranker: Ranker, sample: np.ndarray, groups: np.ndarray) -> float:
    if not groups.any():
        return np.inf  # one group shows nothing of how groups differ
    nearest = []
    for at in evenly_spaced(len(sample), _PROBES):
        probe = thinned(ranker.frames_of(sample[at]), _FRAMES_OF_A_PROBE)
        nearest.append(ranker.distances(probe, sample[groups != groups[at]]).min())
    low, high = np.percentile(nearest, [25, 75])
    return max(high + _SPREADS * (high - low), _LEAST_MARGIN * high, 1e-6)
