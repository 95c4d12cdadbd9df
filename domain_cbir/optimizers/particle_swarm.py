"""Particle swarm: each particle is drawn to its own best point and to the best that it hears of."""

from typing import ClassVar

import numpy as np

from domain_cbir.optimizers.base import Optimizer
from domain_cbir.optimizers.settings import Range, Setting, population


class ParticleSwarm(Optimizer):
    SETTINGS: ClassVar[dict[str, Setting]] = {
        "population": population(16, 32),
        "inertia_start": Setting(0.7, 1.4, (0, 2), Range(0.4, 1.4)),
        "inertia_end": Setting(0.3, 0.0, (0, 2), Range(0, 0.8)),
        "cognitive_start": Setting(2.8, 2.5, (0, 4), Range(0.5, 3)),
        "cognitive_end": Setting(1.2, 0.5, (0, 4), Range(0.3, 2.5)),
        "social_start": Setting(1.8, 0.5, (0, 4), Range(0.3, 2.5)),
        "social_end": Setting(2.2, 2.5, (0, 4), Range(0.5, 3)),
        "max_speed": Setting(0.25, 0.2, (0.001, 1), Range(0.03, 1, log=True)),
    }

    def begin(self) -> None:
        self.positions = self.space.first_points(self.size, self.rng)
        self.velocities = np.zeros_like(self.positions)
        self.own_best = self.positions.copy()
        self.own_best_fitness = np.full(self.size, -np.inf)

    def ask(self) -> np.ndarray:
        return self.positions

    def tell(self, fitness: np.ndarray, elapsed: float) -> None:
        # A tie moves the memory too, so that the swarm drifts across a plateau.
        no_worse = fitness >= self.own_best_fitness
        self.own_best[no_worse] = self.positions[no_worse]
        self.own_best_fitness[no_worse] = fitness[no_worse]

        own_chance, social_chance = self.rng.random((2, *self.positions.shape))
        velocities = (
            self.scheduled("inertia", elapsed) * self.velocities
            + self.scheduled("cognitive", elapsed) * own_chance * (self.own_best - self.positions)
            + self.scheduled("social", elapsed) * social_chance * (self.leaders() - self.positions)
        )
        self.velocities = np.clip(velocities, -self.settings["max_speed"], self.settings["max_speed"])
        self.positions = np.clip(self.positions + self.velocities, 0, 1)

    def leaders(self) -> np.ndarray:
        """The best point that each particle hears of: here, the best of the whole swarm."""
        return self.own_best[self.own_best_fitness.argmax()]


class RingSwarm(ParticleSwarm):
    """A particle hears only the one on each side, so a good point spreads slowly."""

    SETTINGS: ClassVar[dict[str, Setting]] = ParticleSwarm.SETTINGS | {"population": population(12, 32)}

    def leaders(self) -> np.ndarray:
        particles = np.arange(self.size)
        # Itself last: on a tie it follows a neighbour, where following itself would leave it at rest.
        heard = (particles[:, None] + (-1, 1, 0)) % self.size
        return self.own_best[heard[particles, self.own_best_fitness[heard].argmax(axis=1)]]
