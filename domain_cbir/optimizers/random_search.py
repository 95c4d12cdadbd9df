"""Random search: the control that every other optimizer has to beat."""

from typing import ClassVar

import numpy as np

from domain_cbir.optimizers.base import Optimizer
from domain_cbir.optimizers.settings import Setting, population


class RandomSearch(Optimizer):
    SETTINGS: ClassVar[dict[str, Setting]] = {"population": population(50, 50)}

    def begin(self) -> None:
        self.points = self.space.first_points(self.size, self.rng)

    def ask(self) -> np.ndarray:
        return self.points

    def tell(self, fitness: np.ndarray, elapsed: float) -> None:
        self.points = self.rng.random(self.points.shape)
