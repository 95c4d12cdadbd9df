"""How to tune: everything that a user can choose, checked once."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from domain_cbir.errors import CbirError, require_whole
from domain_cbir.optimizers.catalogue import settings_for
from domain_cbir.weighting.fitness import Fitness

MOST_EVALUATIONS = 10_000_000


@dataclass(frozen=True)
class Recipe:
    """`settings` change the optimizer's `preset`. `budget` counts evaluations, and defaults by method."""

    method: str = "auto"
    optimizer: str = "pso"
    preset: str = "default"
    settings: Mapping[str, float | str] = field(default_factory=dict)
    budget: int | None = None
    fitness: str = "map"
    k: int = 20
    by: str = "feature"
    grid: int = 8
    block_weights: str | os.PathLike[str] | None = None
    queries: int = 300
    seed: int = 0

    def __post_init__(self) -> None:
        require_whole("budget", 4 if self.budget is None else self.budget, 4, MOST_EVALUATIONS)
        require_whole("k", self.k, 1, 1000)
        require_whole("grid", self.grid, 2, 32)
        require_whole("queries", self.queries, 1)
        require_whole("seed", self.seed, 0, 2**31)
        if self.by not in ("feature", "dimension"):
            raise CbirError(f"Weights cannot be by {self.by!r}. Choose feature or dimension.")
        _ = self.measure, self.optimizer_settings  # each checks its own

    @property
    def measure(self) -> Fitness:
        return Fitness(self.fitness, self.k)

    @property
    def optimizer_settings(self) -> dict[str, float]:
        return settings_for(self.optimizer, self.preset, self.settings)

    @property
    def options(self) -> dict[str, Any]:
        """What a run records beside its method, optimizer, settings and seed."""
        return {name: getattr(self, name) for name in ("budget", "fitness", "k", "by", "grid", "queries")}
