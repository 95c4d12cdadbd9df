"""The labelled items of a collection, as arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Labelled:
    """`numbers` are the ranker's, rising. `labels` index `names`. An item with no group is its own.

    With `pools`, an item is ranked only against those of its own.
    """

    numbers: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    names: list[str]
    pools: np.ndarray | None = None

    @classmethod
    def of(cls, numbers: np.ndarray, labels: Sequence[str], groups: Sequence[str | None]) -> "Labelled":
        names = sorted(set(labels))
        label_codes = {name: code for code, name in enumerate(names)}
        coded = np.array([label_codes[label] for label in labels], np.intp)
        return cls(numbers, coded, group_codes(groups), names)

    def __len__(self) -> int:
        return len(self.numbers)

    def at(self, places: np.ndarray) -> "Labelled":
        """The items at these rising places, or under this mask."""
        pools = None if self.pools is None else self.pools[places]
        return Labelled(self.numbers[places], self.labels[places], self.groups[places], self.names, pools)

    def pool_of(self, places: np.ndarray | slice) -> np.ndarray:
        return (np.zeros(len(self), np.intp) if self.pools is None else self.pools)[places]

    def candidates(self, queries: np.ndarray) -> np.ndarray:
        """(queries, items): whether each is ranked for the query at each of these places."""
        allowed = self.groups[queries, None] != self.groups
        return allowed if self.pools is None else allowed & (self.pools[queries, None] == self.pools)

    def shared_labels(self) -> np.ndarray:
        """The labels that two groups or more have."""
        return np.unique(self.labels[self.relevant_counts() > 0])

    def relevant_counts(self) -> np.ndarray:
        """For each item, how many of its candidates have its label."""
        pools = self.pool_of(slice(None))
        return _counts_alike(self.labels, pools) - _counts_alike(self.labels, pools, self.groups)

    def can_ask(self) -> np.ndarray:
        """Whether each item has a relevant candidate; and, in a pool, an irrelevant one too."""
        relevant, pools = self.relevant_counts(), self.pool_of(slice(None))
        candidates = _counts_alike(pools) - _counts_alike(pools, self.groups)
        return (relevant > 0) & (self.pools is None or relevant < candidates)


def group_codes(groups: Iterable[str | None]) -> np.ndarray:
    """Numbered by first appearance, so that they do not depend on the key that hashed the groups."""
    codes: dict[str | int, int] = {}
    return np.array(
        [codes.setdefault(group or place, len(codes)) for place, group in enumerate(groups)], np.intp
    )


def _counts_alike(*columns: np.ndarray) -> np.ndarray:
    """For each row, how many rows equal it in all these columns."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        values = np.unique(column, return_inverse=True)[1]
        codes = np.unique(codes * len(codes) + values, return_inverse=True)[1]
    return np.bincount(codes)[codes]
