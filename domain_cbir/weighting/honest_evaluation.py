"""`evaluate` for any profile: each query is answered by a version of it that never saw that query."""

from dataclasses import replace

import numpy as np

from domain_cbir.domains.base import Domain
from domain_cbir.errors import CbirError
from domain_cbir.evaluation import leave_out, splits
from domain_cbir.evaluation.labelled import Labelled
from domain_cbir.evaluation.splits import TRAINED, UNSEEN
from domain_cbir.labels.schemes import stored_scheme
from domain_cbir.ranking.layers import is_supervised
from domain_cbir.results import Evaluation, Progress
from domain_cbir.store.database import Store
from domain_cbir.store.profiles import Named
from domain_cbir.store.scan_cache import Scan, ScanCache
from domain_cbir.weighting.bench import Bench
from domain_cbir.weighting.provenance import Provenance

Rows = list[tuple[int, str, str | None]]
_EVERY_FRAME = 1 << 30


def labelled(store: Store, scan: Scan, ids: set[int] | None) -> tuple[Rows, Labelled]:
    """The id, label and group of each labelled item among `ids`; and the same as arrays.

    Under a chosen grade scheme the label is the grade, so that `31-1` and `31-2` are alike.
    """
    rows = [row for row in store.items.labelled() if ids is None or row[0] in ids]
    if scheme := stored_scheme(store):
        rows = [(item, scheme.grade_of(label) or label, group) for item, label, group in rows]
    numbers = scan.numbers(row[0] for row in rows)
    return rows, Labelled.of(numbers, [row[1] for row in rows], [row[2] for row in rows])


def evaluate(
    store: Store,
    domain: Domain,
    named: Named,
    ids: set[int] | None,
    queries: int,
    seed: int,
    progress: Progress,
) -> Evaluation:
    cache, provenance = ScanCache(store), Provenance.of(store, named)
    scan = cache.scan(store.profiles.default())
    rows, items = labelled(store, scan, ids)
    folds = provenance.folds(rows)
    leave_out.scorable(items)
    seen, apart = folds != UNSEEN, is_supervised(named.profile) and (folds != UNSEEN).any()
    if apart:  # what it learned from is no fair candidate either, so new items are spread over its folds
        folds = splits.deal(items, folds, seed) if (folds >= 0).any() else folds
        items = replace(items, pools=folds)
    places = np.flatnonzero(items.can_ask() & (folds != TRAINED)).tolist()
    if not places:
        raise CbirError(
            f"The profile {named.name} was tuned on all of these items, so they cannot score it. "
            "Label other items, run `tune` again, or score the untuned ranking with --profile default."
        )
    untuned = (
        leave_out.evaluate(dict.fromkeys(places, scan.ranker), items, queries, seed, progress)
        if apart
        else None
    )
    profiles = {fold: provenance.without(fold) for fold in set(folds[places].tolist())}
    kept = store.profiles.kept_features().keys()
    if all(one.extractors.keys() <= kept for one in profiles.values()):
        rankers = {fold: cache.scan(profile).ranker for fold, profile in profiles.items()}
    else:
        bench = Bench.of(store, domain, scan, items, _EVERY_FRAME)
        bench.provide(profiles.values(), progress)
        items, rankers = bench.items, {fold: bench.ranker(profile) for fold, profile in profiles.items()}
    scores = leave_out.evaluate(
        {place: rankers[folds[place]] for place in places}, items, queries, seed, progress
    )
    return replace(
        scores,
        features=str(named.profile),
        tuned_on=int(seen.sum()),
        cross_validated=int(seen[places].sum()),
        untuned_map=untuned.map if untuned else None,
    )
