"""Whether a gain on held-out queries is real."""

from dataclasses import dataclass

import numpy as np

from domain_cbir.evaluation.intervals import chance_of_gain
from domain_cbir.weighting.experiment import FITNESS, MAP, Experiment

# Queries are each other's hits, which about doubles the variance of a gain. So this acts like 0.02.
SIGNIFICANCE = 0.002
LEAST_GAIN = 0.01  # smaller gains pass that test on shuffled labels, and no user would notice them
LEAST_GROUPS = 7  # with fewer, even a gain in every group could be chance


@dataclass(frozen=True)
class Verdict:
    better: bool
    p_value: float
    words: str

    @classmethod
    def of(cls, experiment: Experiment, tuned: np.ndarray, baseline: np.ndarray) -> "Verdict":
        """From two tables of scores."""
        gains, groups = tuned - baseline, experiment.groups
        chance = chance_of_gain(gains[:, FITNESS], groups, experiment.recipe.seed)
        by_group, means = np.bincount(groups, gains[:, FITNESS]), gains.mean(axis=0)
        unanimous = by_group.min() >= 0 and np.count_nonzero(by_group) >= LEAST_GROUPS
        if means[FITNESS] <= 0 or means[MAP] < 0:
            return cls(False, chance, "No better on held-out items.")
        if means[FITNESS] < LEAST_GAIN:
            doubt = f"by less than {LEAST_GAIN}, which is too little to act on"
        elif chance < SIGNIFICANCE or unanimous:
            return cls(True, chance, "Better on held-out items, by more than chance.")
        elif len(set(groups)) < LEAST_GROUPS:
            doubt = f"it takes {LEAST_GROUPS} groups of them to rule out chance"
        else:
            doubt = "by no more than chance could give"
        return cls(False, chance, f"Higher on held-out items, but {doubt}.")
