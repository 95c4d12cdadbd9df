"""A lesson that can be sent to a worker, which then needs neither the collection nor its files."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from domain_cbir.evaluation.labelled import Labelled
from domain_cbir.features.profile import Profile
from domain_cbir.results import no_progress
from domain_cbir.weighting.methods.base import Learned, Lesson, Method
from domain_cbir.weighting.search import Search


@dataclass
class PortableLesson:
    """Each process works out the distances for itself, once: they are larger than the vectors."""

    method: Method
    train: Labelled
    start: Profile

    def __call__(self, search: Search) -> Learned:
        return self._lesson(search)

    def fitness(self, search: Search) -> float:
        self(search)
        search.pass_on_interruption()
        return search.fitness

    @cached_property
    def _lesson(self) -> Lesson:
        return self.method.lesson(self.train, self.start)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.method.reads_files:
            _ = self._lesson  # the method keeps what it reads, and takes that along
        method = copy(self.method)
        method.progress = no_progress
        return PortableLesson, (method, self.train, self.start)
