"""Turns a grade's share of the vote into the chance that the grade is right."""

from dataclasses import dataclass

import numpy as np

LEAST_TRIALS = 10
_PULL = 0.25  # towards taking the share as it is


@dataclass(frozen=True)
class Confidence:
    """Platt's scaling: the log odds of being right are a line in the log odds of the share.

    It never exceeds `ceiling`, which is what as many trials without a mistake would show.
    """

    intercept: float
    slope: float
    ceiling: float

    @classmethod
    def fit(cls, shares: np.ndarray, right: np.ndarray) -> "Confidence | None":
        """From the winning shares of held-out references. None if they are too few to tell anything."""
        if len(right) < LEAST_TRIALS:
            return None
        # Platt's targets, so that a run of right answers does not make it certain.
        targets = np.where(right, (right.sum() + 1) / (right.sum() + 2), 1 / ((~right).sum() + 2))
        design, plain = np.column_stack([np.ones(len(right)), _log_odds(shares)]), np.array([0.0, 1.0])
        line = np.zeros(2)
        for _ in range(25):  # Newton's method
            chances = _chance(design @ line)
            curvature = design.T * (chances * (1 - chances)) @ design + _PULL * np.eye(2)
            line -= np.linalg.solve(curvature, design.T @ (chances - targets) + _PULL * (line - plain))
        intercept, slope = line if line[1] > 0 else (_log_odds(targets.mean()), 0)  # the share tells nothing
        return cls(float(intercept), float(slope), (len(right) + 1) / (len(right) + 2))

    def __call__(self, share: float) -> float:
        return min(float(_chance(self.intercept + self.slope * _log_odds(share))), self.ceiling)


def _log_odds(shares: np.ndarray | float) -> np.ndarray:
    held = np.clip(shares, 0.001, 0.999)
    return np.log(held / (1 - held))


def _chance(log_odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-log_odds))
