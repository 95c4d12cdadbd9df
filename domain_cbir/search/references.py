"""The nearest-neighbour vote, and the evidence that a sample of labelled references gives for it.

The evidence rests on the untuned features and on today's labels. So it owes nothing to what a profile has
learned, and any group or label can be held out of it exactly.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from domain_cbir.evaluation.labelled import Labelled, group_codes
from domain_cbir.evaluation.splits import rank_within
from domain_cbir.ranking.matrices import item_rows, runs_of
from domain_cbir.ranking.ranker import SAME_PICTURE, Ranker, Vectors, bytes_a_frame
from domain_cbir.threads import shared_out

Row = tuple[int, tuple[str, ...], str | None]  # an item's id, labels and group
Label = TypeVar("Label", str, int)
MOST_FRAMES, _MOST_BYTES, _FEWEST_FRAMES = 1200, 32 << 20, 128
_FRAMES_OF_A_SERIES = 4, 16  # the fewest and the most
# For labels that follow the pictures closely, and for those that are opinions.
RIDGES: tuple[float, ...] = 0.02, 0.3


def voters_among(groups: Iterable[Hashable], distances: Iterable[float], most: int) -> list[int]:
    """Choose up to `most` voters from ranked hits, and return their places.

    Each group's first hit votes, unless it is a copy of the voter before it. Only copies of one picture lie
    at exactly the same distance.
    """
    places: dict[Hashable, int] = {}
    last = None
    for place, (group, distance) in enumerate(zip(groups, distances, strict=True)):
        if len(places) == most:
            break
        if group not in places and distance != last:
            places[group], last = place, distance
    return list(places.values())


def vote_shares(
    labels: Sequence[tuple[Label, ...]], distances: Sequence[float] | np.ndarray
) -> dict[Label, float]:
    """Return each label's share of the vote, largest first. Nearer voters count for more.

    `labels` has those of each voter, which counts in full for every one.
    """
    weights = 1 / np.square(np.add(distances, 0.05))
    totals: dict[Label, float] = defaultdict(float)
    for own, weight in zip(labels, (weights / weights.sum()).tolist(), strict=True):
        for label in own:
            totals[label] += weight
    return dict(sorted(totals.items(), key=lambda entry: -entry[1]))


class VoteEvidence(NamedTuple):
    """What speaks for a label. `margin` is its score less that of the best other label.

    `strangeness` is the logarithm of the distance to the label's nearest reference, in units of that
    reference's mean distance to all. Some pictures lie near everything, and to be near them says little.
    """

    margin: float
    strangeness: float


class References:
    """A bounded sample of a ranker's labelled items, from as many groups as possible.

    It is drawn from the items `numbers`, which `rows` describe. Reference i has the frames `starts[i]` to
    `starts[i + 1]`.
    """

    def __init__(self, untuned: Ranker, numbers: np.ndarray, rows: Sequence[Row]) -> None:
        self.untuned = untuned
        budget = int(np.clip(_MOST_BYTES // bytes_a_frame(untuned.vectors), _FEWEST_FRAMES, MOST_FRAMES))
        self.frames_each = int(np.clip(budget // len(rows), *_FRAMES_OF_A_SERIES))
        lengths = (untuned.starts[numbers + 1] - untuned.starts[numbers]).clip(max=self.frames_each)
        # Every group gives one item before any gives two.
        order = np.argsort(rank_within(group_codes(row[2] for row in rows)), stable=True)
        taken = np.sort(order[np.cumsum(lengths[order]) <= budget])
        self.rows = [rows[place] for place in taken]
        self.items = Labelled.of(numbers[taken], [row[1] for row in self.rows], [row[2] for row in self.rows])
        self.frames, self.starts = item_rows(untuned.starts, self.items.numbers, self.frames_each)

    @cached_property
    def vectors(self) -> Vectors:
        return {key: matrix[self.frames] for key, matrix in self.untuned.vectors.items()}

    @cached_property
    def distances(self) -> np.ndarray:
        """The distances between every two of its frames."""
        return self.distances_from(self.vectors)

    def distances_from(self, query: Vectors) -> np.ndarray:
        """Return the distances from a query, as (the query's frames, the references' frames)."""
        return self.untuned.frame_distances(query, self.frames).T

    def by_item(self, distances: np.ndarray) -> np.ndarray:
        """Reduce distances between frames to one distance for each reference."""
        return np.minimum.reduceat(distances, self.starts[:-1], axis=1).mean(axis=0)

    def held_out(self, distances: np.ndarray, kin: Iterable[int]) -> np.ndarray:
        """Mask the references that share a group with the ranker's items `kin`, or with the query's copy."""
        own = np.isin(self.items.numbers, list(kin)) | (self.by_item(distances) <= SAME_PICTURE)
        return np.isin(self.items.groups, self.items.groups[own])

    def frames_of(self, items: np.ndarray) -> np.ndarray:
        """Return the places of the frames of the references under this mask."""
        return runs_of(self.starts[:-1][items], np.diff(self.starts)[items])


@dataclass(frozen=True, eq=False)
class Regression:
    """Kernel ridge regression from the references' frames to their labels, with the kernel exp(-distance).

    `matrix` has a row for each frame: the inverse kernel, the labels' coefficients, and its mean distance.
    """

    references: References
    matrix: np.ndarray

    @staticmethod
    def solved(references: References) -> np.ndarray:
        """Fit the regression with the ridge that best foretells each group's labels, and return `matrix`."""
        distances = references.distances.astype(float)
        items, lengths = references.items, np.diff(references.starts)
        targets, groups = (
            items.has(np.arange(len(items.names))).repeat(lengths, axis=0),
            items.groups.repeat(lengths),
        )
        kernel, identity = np.exp(-distances), np.eye(len(distances))

        def inverted(some: slice) -> list[np.ndarray]:
            return [np.linalg.inv(kernel + ridge * identity) for ridge in RIDGES[some]]

        inverses = chain(*shared_out(inverted, len(RIDGES), len(kernel) ** 3))
        inverse = min(inverses, key=lambda one: _held_out_error(one, targets, groups))
        return np.column_stack([inverse, inverse @ targets, distances.mean(axis=1)]).astype(np.float32)

    def evidence(self, distances: np.ndarray, held: np.ndarray, label: int) -> VoteEvidence | None:
        """Weigh a label without the references under the mask `held`. None if only they have it."""
        others = held | ~self.references.items.has(label)
        if others.all():
            return None
        scores = self.scores(distances, held)
        margin = scores[label] - np.delete(scores, label).max()
        return VoteEvidence(float(margin), self.strangeness(distances, others))

    def scores(self, distances: np.ndarray, held: np.ndarray) -> np.ndarray:
        """Score each label by the regression that never saw the references under the mask `held`."""
        count, out = len(self.matrix), self.references.frames_of(held)
        kernel, coefficients = np.exp(-distances).mean(axis=0), self.matrix[:, count:-1]
        # The inverse of a partitioned matrix: solving again without these frames would give the same.
        inverse = self.matrix[out, :count].astype(float)
        return kernel @ coefficients - inverse @ kernel @ np.linalg.solve(inverse[:, out], coefficients[out])

    def strangeness(self, distances: np.ndarray, held: np.ndarray) -> float:
        """Measure how far a query lies from the references that are not under the mask `held`."""
        frames = self.references.frames_of(~held)
        relative = distances[:, frames] / (self.matrix[frames, -1] + SAME_PICTURE)
        return float(np.log(relative.min(axis=1).mean() + 0.01))


def _held_out_error(inverse: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> float:
    """The squared error of a regression on each group, had that group been left out."""
    coefficients = inverse @ targets
    members = (np.flatnonzero(groups == group) for group in np.unique(groups))
    errors = (np.linalg.solve(inverse[np.ix_(one, one)], coefficients[one]) for one in members)
    return float(sum(np.square(error).sum() for error in errors))
