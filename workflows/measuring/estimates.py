"""Means with 95% intervals, and what they say of a claim."""

from dataclasses import dataclass

import numpy as np

from workflows.common.tables import with_interval

RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    mean: float
    interval: tuple[float, float]

    @classmethod
    def of(cls, table: np.ndarray, groups: np.ndarray | None = None) -> "Estimate":
        """Resamples both the seeds and the groups of `table`, (seeds, queries).

        For a paired comparison, give the difference of two tables.
        """
        members = np.unique(np.arange(table.shape[1]) if groups is None else groups, return_inverse=True)[1]
        random = np.random.default_rng(0)
        seeds, drawn = (
            random.multinomial(count, np.full(count, 1 / count), RESAMPLES)
            for count in (len(table), members.max() + 1)
        )
        means = np.average(seeds @ table / len(table), axis=1, weights=drawn[:, members])
        low, high = np.percentile(means, [2.5, 97.5]).tolist()
        return cls(float(table.mean()), (low, high))

    @property
    def signed(self) -> str:
        return with_interval(self.mean, self.interval, "+")

    @property
    def verdict(self) -> str:
        """On the claim that this difference is above zero."""
        return "holds" if self.interval[0] > 0 else "reversed" if self.interval[1] < 0 else "not shown"

    def __str__(self) -> str:
        return with_interval(self.mean, self.interval)
