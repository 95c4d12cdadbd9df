"""Gravitational search: fitter agents are heavier, and pull the others towards them."""

import math
from typing import ClassVar

import numpy as np

from domain_cbir.optimizers.base import Optimizer, best_first, distances, shares
from domain_cbir.optimizers.settings import Range, Setting, population

# The rule's eps. It exceeds the rounding error of `distances`, so agents that coincide exert no pull.
SOFTENING = 1e-6


class GravitationalSearch(Optimizer):
    SETTINGS: ClassVar[dict[str, Setting]] = {
        "population": population(24, 50),
        "gravity": Setting(3.0, 1.0, (0, 1000), Range(0.1, 30, log=True)),
        "decay": Setting(2.0, 20.0, (0, 100), Range(0.5, 30, log=True)),
        "attractors_start": Setting(0.6, 1.0, (0, 1), Range(0.1, 1)),
        "attractors_end": Setting(0.3, 0.02, (0, 1), Range(0.02, 0.5)),
    }

    def begin(self) -> None:
        self.positions = self.space.first_points(self.size, self.rng)
        self.velocities = np.zeros_like(self.positions)

    def ask(self) -> np.ndarray:
        return self.positions

    def tell(self, fitness: np.ndarray, elapsed: float) -> None:
        masses = shares(fitness)
        gravity = self.settings["gravity"] * math.exp(-self.settings["decay"] * elapsed)
        heaviest = best_first(fitness)[: max(1, round(self.size * self.scheduled("attractors", elapsed)))]
        attractors = self.positions[heaviest]

        pulls = self.rng.random((self.size, len(heaviest))) * masses[heaviest]
        pulls /= distances(self.positions, attractors) + SOFTENING
        # The sum over j of pull_ij (x_j - x_i), without an agents x agents x dimensions array.
        accelerations = gravity * (pulls @ attractors - pulls.sum(axis=1, keepdims=True) * self.positions)

        self.velocities = self.rng.random(self.positions.shape) * self.velocities + accelerations
        self.positions = np.clip(self.positions + self.velocities, 0, 1)
