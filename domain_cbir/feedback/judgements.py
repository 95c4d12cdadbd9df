"""What a learner is given."""

from dataclasses import dataclass

import numpy as np

from domain_cbir.ranking.ranker import Ranker, Vectors, thinned

FRAMES_OF_AN_ITEM = 4


@dataclass(frozen=True, eq=False)
class Judgements:
    """`items` are the ranker's numbers of those judged, and `relevant` the verdict on each."""

    ranker: Ranker
    query: Vectors
    items: np.ndarray
    relevant: np.ndarray

    def probes(self, item: int) -> Vectors:
        """A few frames that stand for a judged item."""
        return thinned(self.ranker.frames_of(item), FRAMES_OF_AN_ITEM)
