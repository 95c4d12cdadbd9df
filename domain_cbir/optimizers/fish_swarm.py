"""The artificial fish swarm: each fish swarms, follows or preys. The driver is its bulletin board.

Lengths are shares of the cube's diagonal, so that one sight suits any number of dimensions.
"""

import math
from collections.abc import Generator
from typing import ClassVar, TypeVar

import numpy as np

from domain_cbir.optimizers.base import Optimizer, distances
from domain_cbir.optimizers.settings import Range, Setting, population

Result = TypeVar("Result")
# A turn takes several batches of probes. It yields each batch, and is sent its fitnesses.
Probing = Generator[np.ndarray, np.ndarray, Result]

SHARED_SETTINGS = {
    "population": population(12, 30),
    "step": Setting(0.3, 0.1, (0.001, 1), Range(0.02, 1, log=True)),
    "tries": Setting(2, 5, (1, 100), Range(1, 10, whole=True)),
    "crowding": Setting(0.8, 0.618, (0, 1), Range(0.2, 1)),
}


class FishSwarm(Optimizer):
    """The improved swarm, whose sight narrows over the run."""

    SETTINGS: ClassVar[dict[str, Setting]] = SHARED_SETTINGS | {
        "sight_start": Setting(0.4, 0.5, (0.001, 1), Range(0.1, 1, log=True)),
        "sight_end": Setting(0.02, 0.05, (0.001, 1), Range(0.005, 0.1, log=True)),
    }

    def begin(self) -> None:
        self.positions = self.space.first_points(self.size, self.rng)
        self.diagonal = math.sqrt(self.space.dimensions)
        self.elapsed = 0.0
        self.turns = self.swim()
        self.batch = next(self.turns)

    def ask(self) -> np.ndarray:
        return self.batch

    def tell(self, fitness: np.ndarray, elapsed: float) -> None:
        self.elapsed = elapsed
        self.batch = self.turns.send(fitness)

    def sight(self) -> float:
        return self.scheduled("sight", self.elapsed)

    def swim(self) -> Probing[None]:
        while True:
            fitness = yield self.positions
            sight = self.sight()
            goals, hungry = yield from self.swarm_or_follow(fitness, sight)
            goals[hungry] = yield from self.prey(self.positions[hungry], fitness[hungry], sight)
            self.positions = self.step_towards(goals)

    def swarm_or_follow(self, fitness: np.ndarray, sight: float) -> Probing[tuple[np.ndarray, np.ndarray]]:
        """For each fish, the better of the centre and the best of those it sees; and whom neither helps."""
        visible = distances(self.positions, self.positions) <= sight * self.diagonal
        np.fill_diagonal(visible, False)
        company = visible.sum(axis=1)
        visible[company >= self.settings["crowding"] * self.size] = False

        seen_fitness = np.where(visible, fitness, -np.inf)
        goals, goal_fitness = self.positions[seen_fitness.argmax(axis=1)], seen_fitness.max(axis=1)

        # The centre of one fish is that fish, whose fitness is known.
        swarming = np.flatnonzero(visible.sum(axis=1) > 1)
        if len(swarming):
            centres = np.clip(visible[swarming] @ self.positions / company[swarming, None], 0, 1)
            centre_fitness = yield centres
            better = centre_fitness > goal_fitness[swarming]
            goals[swarming[better]], goal_fitness[swarming[better]] = centres[better], centre_fitness[better]
        return goals, goal_fitness <= fitness

    def prey(self, positions: np.ndarray, fitness: np.ndarray, sight: float) -> Probing[np.ndarray]:
        """For each fish, the first better point that it tries within sight, or else a random one."""
        tries = int(self.settings["tries"])
        offsets = sight * (2 * self.rng.random((tries + 1, *positions.shape)) - 1)
        probes = np.clip(positions + offsets, 0, 1)
        goals, searching = probes[tries], np.arange(len(positions))
        for attempt in range(tries):
            if not len(searching):
                break
            batch = probes[attempt, searching]
            found = (yield batch) > fitness[searching]
            goals[searching[found]] = batch[found]
            searching = searching[~found]
        return goals

    def step_towards(self, goals: np.ndarray) -> np.ndarray:
        """Each fish goes a random part of one step, and stops at its goal if it gets there."""
        ways = goals - self.positions
        lengths = np.sqrt((ways**2).sum(axis=1, keepdims=True))
        strides = self.rng.random((self.size, 1)) * self.settings["step"] * self.diagonal
        return np.clip(self.positions + ways * np.minimum(strides / np.maximum(lengths, 1e-12), 1), 0, 1)


class PlainFishSwarm(FishSwarm):
    """The baseline, whose sight is fixed."""

    SETTINGS: ClassVar[dict[str, Setting]] = SHARED_SETTINGS | {
        "sight": Setting(0.35, 0.35, (0.001, 1), Range(0.03, 1, log=True)),
    }

    def sight(self) -> float:
        return self.settings["sight"]
