"""Modified cuckoo search on bit strings: Levy flights lay eggs, and the worst nests are rebuilt."""

import math
from typing import ClassVar

import numpy as np

from domain_cbir.optimizers.base import Optimizer, best_first
from domain_cbir.optimizers.settings import Range, Setting, population


class CuckooSearch(Optimizer):
    SETTINGS: ClassVar[dict[str, Setting]] = {
        "population": population(16, 25),
        "abandon": Setting(0.05, 0.25, (0, 1), Range(0, 0.5)),
        "exponent": Setting(1.5, 1.5, (0.5, 1.99), Range(1.1, 1.9)),
        "step": Setting(0.1, 1.0, (0, 100), Range(0.03, 3, log=True)),
        "memory": Setting(0.8, 0.0, (0, 10), Range(0, 1.5)),
        "pull": Setting(0.5, 0.0, (0, 1), Range(0, 1)),
    }

    def begin(self) -> None:
        self.nests = self.space.first_strings(self.size, self.rng)
        self.nest_fitness = np.full(self.size, -np.inf)
        # The nests that wait for a first score. While there are none, the eggs wait for theirs.
        self.new_nests = np.arange(self.size)
        self.eggs = self.nests[:0]

    def ask(self) -> np.ndarray:
        return self.space.decode(self.nests[self.new_nests] if len(self.new_nests) else self.eggs)

    def tell(self, fitness: np.ndarray, elapsed: float) -> None:
        if len(self.new_nests):
            self.nest_fitness[self.new_nests] = fitness
            self.new_nests = self.new_nests[:0]
        else:
            # An egg wins a tie, so that the nests drift across a plateau.
            hatched = fitness >= self.nest_fitness
            self.nests[hatched], self.nest_fitness[hatched] = self.eggs[hatched], fitness[hatched]
            self.rebuild_worst()
        if not len(self.new_nests):
            self.eggs = self.fly()

    def rebuild_worst(self) -> None:
        kept = max(1, self.size - round(self.settings["abandon"] * self.size))
        self.new_nests = best_first(self.nest_fitness)[kept:]
        self.nests[self.new_nests] = self.rng.random((self.size - kept, self.nests.shape[1])) < 0.5

    def fly(self) -> np.ndarray:
        shape = self.nests.shape
        steps = self.settings["step"] * levy_steps(self.settings["exponent"], shape, self.rng)
        # A Levy step is symmetric: alone, it makes each bit a coin toss. `memory` leans it towards the bit
        # it flies from. The logarithm keeps the count of changed bits about level as strings grow longer.
        best = self.nests[self.nest_fitness.argmax()]
        from_best = self.rng.random(shape, dtype=np.float32) < self.settings["pull"]
        origins = self.nests ^ ((self.nests ^ best) & from_best)
        lean = self.settings["memory"] * math.log(1 + shape[1])
        steps += lean * (2 * origins.astype(np.float32) - 1)
        sigmoid = (1 + np.tanh(steps / 2)) / 2  # this form cannot overflow on a long flight
        return self.rng.random(shape, dtype=np.float32) < sigmoid


def levy_steps(exponent: float, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Heavy-tailed steps by Mantegna's method. Single precision, since there is one for every bit."""
    spread = (
        math.gamma(1 + exponent)
        * math.sin(math.pi * exponent / 2)
        / (math.gamma((1 + exponent) / 2) * exponent * 2 ** ((exponent - 1) / 2))
    ) ** (1 / exponent)
    numerators, divisors = rng.standard_normal((2, *shape), dtype=np.float32)
    return spread * numerators / np.maximum(np.abs(divisors), 1e-9) ** (1 / exponent)
