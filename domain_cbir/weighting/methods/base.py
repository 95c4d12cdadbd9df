"""What a tuning method must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from domain_cbir.evaluation.labelled import Labelled
from domain_cbir.features.profile import Profile
from domain_cbir.ranking.parts import NO_WEIGHT
from domain_cbir.results import Progress
from domain_cbir.weighting.bench import Bench
from domain_cbir.weighting.recipe import Recipe
from domain_cbir.weighting.search import Search


@dataclass(frozen=True)
class Learned:
    """`rivals` makes the simpler profiles that this one should be compared with, by name."""

    profile: Profile
    rivals: Callable[[], dict[str, Profile]] = field(default=dict)


# The distances of some training items are worked out once, and then serve any number of searches.
Lesson = Callable[[Search], Learned]


class Method(ABC):
    budget = 2000
    reads_files = False
    supervised = False  # see `Layer.supervised`

    def __init__(self, bench: Bench, recipe: Recipe, progress: Progress) -> None:
        self.bench, self.recipe, self.progress = bench, recipe, progress

    @staticmethod
    @abstractmethod
    def lacks(start: Profile, recipe: Recipe) -> str | None:
        """What the method needs that `start` does not have, and how to get it."""

    @abstractmethod
    def lesson(self, train: Labelled, start: Profile) -> Lesson:
        """`train` are some of the bench's items. Nothing may be learned from the others' labels."""


def tidy(weights: np.ndarray) -> tuple[float, ...]:
    """To four figures, which is all that a reader of the profile needs."""
    return tuple(float(f"{weight:.4g}") if weight > NO_WEIGHT else 0.0 for weight in weights)
