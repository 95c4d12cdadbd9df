"""One contender's use of an optimizer, under one budget, over one stage or several."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from domain_cbir.optimizers.driver import optimize
from domain_cbir.ranking.measure import evenly_spaced
from domain_cbir.results import Progress, no_progress
from domain_cbir.runs import Convergence

Objective = Callable[[np.ndarray], np.ndarray]
_STEPS_KEPT = 60


@dataclass
class Search:
    optimizer: str
    settings: dict[str, float]
    budget: int
    seed: int
    stage: str = "Tuning"
    progress: Progress = no_progress
    fitness: float = 0.0
    interrupted: bool = False
    _steps: list[tuple[int, float]] = field(default_factory=list)

    def run(
        self, objective: Objective, start: np.ndarray, *, share: float = 1.0, bits: int = 7
    ) -> np.ndarray:
        """The best point for a `share` of the budget that is left. After Ctrl-C, it is the best so far."""
        if self.interrupted:
            return start
        spent = self._steps[-1][0] if self._steps else 0
        try:
            optimum = optimize(
                self.optimizer,
                objective,
                len(start),
                budget=max(1, round(share * (self.budget - spent))),
                seed=self.seed + spent,
                settings=self.settings,
                bits=bits,
                start=start,
                progress=lambda done: self.progress(self.stage, spent + done, self.budget),
            )
        except KeyboardInterrupt:  # before this stage scored anything
            if not spent:
                raise
            self.interrupted = True
            return start
        self._steps += [(spent + step.evaluations, step.best) for step in optimum.history]
        self.fitness, self.interrupted = optimum.fitness, optimum.interrupted
        return optimum.point

    def pass_on_interruption(self) -> None:
        """Call it once the best so far is safe."""
        if self.interrupted:
            raise KeyboardInterrupt

    def again(self) -> "Search":
        """A search like this one, with its budget unspent."""
        return Search(self.optimizer, self.settings, self.budget, self.seed, self.stage, self.progress)

    def history(self, contender: str, fold: int) -> Convergence:
        count = len(self._steps)
        places = {0, *evenly_spaced(count, _STEPS_KEPT), count - 1} if count else ()
        kept = [self._steps[place] for place in sorted(places)]
        return Convergence(contender, fold, [done for done, _ in kept], [best for _, best in kept])


def seed_for(seed: int, turn: int) -> int:
    """Unrelated seeds for the several searches of one run."""
    return int(np.random.SeedSequence([seed, turn]).generate_state(1)[0])
