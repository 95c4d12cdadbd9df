"""The binary genetic algorithm: select parents, cross them at one point, flip a few bits."""

from typing import ClassVar

import numpy as np

from domain_cbir.optimizers.base import Optimizer, best_first, shares
from domain_cbir.optimizers.settings import Range, Setting, population


class GeneticAlgorithm(Optimizer):
    SETTINGS: ClassVar[dict[str, Setting]] = {
        "population": population(16, 100),
        "crossover": Setting(0.8, 0.7, (0, 1), Range(0.3, 1)),
        "mutation": Setting(0.003, 0.05, (0, 1), Range(0.001, 0.1, log=True)),
        "flips": Setting(2.0, 0.0, (0, 100), Range(0, 4)),
        "tournament": Setting(4, 0, (0, 100), Range(0, 8, whole=True)),
        "elites": Setting(6, 0, (0, 1000), Range(0, 8, whole=True)),
    }

    def begin(self) -> None:
        self.children = self.space.first_strings(self.size, self.rng)
        self.elites = self.children[:0]
        self.elite_fitness = np.empty(0)

    def ask(self) -> np.ndarray:
        return self.space.decode(self.children)

    def tell(self, fitness: np.ndarray, elapsed: float) -> None:
        # Elites breed again without being scored again. They come last, so a child wins a tie.
        strings = np.concatenate([self.children, self.elites])
        fitness = np.concatenate([fitness, self.elite_fitness])
        kept = best_first(fitness)[: int(self.settings["elites"])]
        self.elites, self.elite_fitness = strings[kept], fitness[kept]

        pairs = (self.size + 1) // 2
        parents = strings[self.select(fitness, 2 * pairs)]
        self.children = self.mutate(self.cross(parents[:pairs], parents[pairs:])[: self.size])

    def select(self, fitness: np.ndarray, count: int) -> np.ndarray:
        if entrants := int(self.settings["tournament"]):
            drawn = self.rng.integers(len(fitness), size=(count, entrants))
            return drawn[np.arange(count), fitness[drawn].argmax(axis=1)]
        wheel = shares(fitness, floor=0).cumsum()
        return np.searchsorted(wheel / wheel[-1], self.rng.random(count), side="right")

    def cross(self, mothers: np.ndarray, fathers: np.ndarray) -> np.ndarray:
        pairs, length = mothers.shape
        crossing = self.rng.random((pairs, 1)) < self.settings["crossover"]
        cuts = self.rng.integers(1, max(length, 2), size=(pairs, 1))
        exchanged = (mothers ^ fathers) & crossing & (np.arange(length) >= cuts)
        return np.concatenate([mothers ^ exchanged, fathers ^ exchanged])

    def mutate(self, strings: np.ndarray) -> np.ndarray:
        # `flips` suits strings of any length. On a very short one, flipping every bit would explore nothing.
        chance = self.settings["mutation"] + min(self.settings["flips"] / strings.shape[1], 0.25)
        return strings ^ (self.rng.random(strings.shape) < chance)
