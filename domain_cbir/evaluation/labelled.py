"""The labelled items of a collection, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Labelled:
    """`numbers` are the ranker's, rising. `labels` index `names`. An item with no group is its own."""

    numbers: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    names: list[str]

    @classmethod
    def of(cls, numbers: np.ndarray, labels: Sequence[str], groups: Sequence[str | None]) -> "Labelled":
        names = sorted(set(labels))
        label_codes = {name: code for code, name in enumerate(names)}
        # Numbered by first appearance, so that the codes do not depend on the key that hashed the groups.
        codes: dict[str | int, int] = {}
        group_codes = [codes.setdefault(group or place, len(codes)) for place, group in enumerate(groups)]
        coded = np.array([label_codes[label] for label in labels], np.intp)
        return cls(numbers, coded, np.array(group_codes, np.intp), names)

    def __len__(self) -> int:
        return len(self.numbers)

    def at(self, places: np.ndarray) -> "Labelled":
        """The items at these rising places, or under this mask."""
        return Labelled(self.numbers[places], self.labels[places], self.groups[places], self.names)

    def shared_labels(self) -> np.ndarray:
        """The labels that two groups or more have."""
        return np.unique(self.labels[self.relevant_counts() > 0])

    def relevant_counts(self) -> np.ndarray:
        """For each item, how many others have its label and another group."""
        pairs = np.unique(self.labels * (self.groups.max(initial=0) + 1) + self.groups, return_inverse=True)[
            1
        ]
        return np.bincount(self.labels)[self.labels] - np.bincount(pairs)[pairs]
