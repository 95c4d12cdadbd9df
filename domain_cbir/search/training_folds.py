"""Which items a profile has learned from, so that it is never scored on them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from domain_cbir.evaluation.splits import TRAINED, UNSEEN
from domain_cbir.search.corpus import Row, lone_group
from domain_cbir.store.database import Store


@dataclass(frozen=True, eq=False)
class TrainingFolds:
    """What a profile has learned from. `seen` has the fold of each item that its run saw, or saw part of."""

    seen: dict[int, int]
    _fold_of_group: dict[str, int]

    @classmethod
    def of(cls, store: Store, run: int | None) -> "TrainingFolds":
        """Load the folds of the run that made a profile. One that no run made has seen nothing."""
        return cls.of_split(store.runs.split(run) if run else [])

    @classmethod
    def of_split(cls, split: Sequence[tuple[int, str | None, int]]) -> "TrainingFolds":
        """Gather the folds from the id, group and fold of each item that a run saw."""
        folds = defaultdict(set)
        for item, group, fold in split:
            folds[group or lone_group(item)].add(fold)
        # Groups may have been joined since, and then no fold held the whole of one out.
        whole = {group: min(held) if len(held) == 1 else TRAINED for group, held in folds.items()}
        return cls({item: fold for item, _, fold in split}, whole)

    def folds(self, rows: Sequence[Row]) -> np.ndarray:
        """For each id, label and group, return the fold that held its group out, `TRAINED` or `UNSEEN`."""
        groups = (group or lone_group(item) for item, _, group in rows)
        return np.array([self._fold_of_group.get(group, UNSEEN) for group in groups], np.intp)
