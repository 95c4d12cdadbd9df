"""What tuning maximises: mAP, or one of the published methods' measures."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.evaluation import metrics

_OF_PRECISION_AND_RECALL: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "precision": lambda precision, recall: precision,
    "f1": lambda precision, recall: 2 * precision * recall / np.maximum(precision + recall, 1e-12),
    "precision_plus_recall": lambda precision, recall: precision + recall,
    "perf": lambda precision, recall: 0.7 * precision + 0.3 * recall,
}
NAMES = ("map", "precision_curve", *_OF_PRECISION_AND_RECALL)


@dataclass(frozen=True)
class Fitness:
    """Those made of precision and recall look at the top `k`."""

    name: str
    k: int

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise CbirError(f"There is no fitness {self.name!r}. Choose from: {', '.join(NAMES)}.")

    def of_ranking(self, relevant: np.ndarray) -> float:
        count = int(relevant.sum())
        if self.name == "map":
            return metrics.average_precision(relevant)
        if self.name == "precision_curve":
            return float(metrics.precision_curve(relevant, count).mean())
        return float(self.of_finds(relevant[: self.k].sum(), np.array(count), np.array(len(relevant))))

    def of_finds(self, finds: np.ndarray, relevant: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return _OF_PRECISION_AND_RECALL[self.name](finds / np.minimum(candidates, self.k), finds / relevant)
