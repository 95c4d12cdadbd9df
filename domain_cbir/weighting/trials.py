"""One trial of a sweep: the settings that Optuna proposes for it, and whether it is pruned."""

from concurrent.futures import Future
from itertools import accumulate
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from domain_cbir.optimizers.catalogue import PRESETS, settings_for, sweep_ranges
from domain_cbir.runs import Trial
from domain_cbir.weighting.recipe import Recipe
from domain_cbir.weighting.search import seed_for
from domain_cbir.workers import Workers

BLIND_TRIALS = 10  # the first ones, which are proposed without a look at any other


class OpenTrial:
    """Its `searches`, one a seed, may run in any order and ahead of need. Only their seeds' order counts."""

    def __init__(self, turn: int, recipe: Recipe, seeds: int, known: list[Trial] | None) -> None:
        """A blind trial may start before the trials that it is compared with are `known`."""
        self.turn, self._recipe, self._seeds = turn, recipe, seeds
        self._asked = _ask(turn, recipe, known or [])
        self.settings, self.is_informed = self._asked.params, known is not None
        self.searches: list[Future[Any]] = []
        self.outcome: Trial | None = None
        self._by_seed: list[float] = []

    @property
    def wants_search(self) -> bool:
        return not self.outcome and len(self.searches) < self._seeds

    @property
    def lead(self) -> int:
        """How many of its searches are not yet judged. At 0, the next one is sure to be needed."""
        return len(self.searches) - len(self._by_seed)

    def inform(self, known: list[Trial]) -> None:
        self._asked, self.is_informed = _ask(self.turn, self._recipe, known), True

    def judge(self, workers: Workers) -> None:
        """Takes in the searches that have ended, as far as none is missing."""
        by_seed = self._by_seed
        while self.is_informed and not self.outcome and self.lead and self.searches[len(by_seed)].done():
            by_seed.append(workers.answer(self.searches[len(by_seed)]))
            mean, is_whole = float(np.mean(by_seed)), len(by_seed) == self._seeds
            # The pruner judges by the best step so far. Of sums that is the last, but of means a lucky first.
            self._asked.report(sum(by_seed), len(by_seed) - 1)
            if is_whole or self._asked.should_prune():
                self.outcome = Trial(self.turn, self.settings, mean, by_seed, not is_whole)


def _ask(turn: int, recipe: Recipe, known: list[Trial]) -> optuna.Trial:
    """The presets go first."""
    space = _space(recipe.optimizer)
    study = _study(known, space, seed_for(recipe.seed, turn))
    if turn < len(PRESETS):
        study.enqueue_trial(settings_for(recipe.optimizer, PRESETS[turn]))
    return study.ask(space)


def _space(optimizer: str) -> dict[str, BaseDistribution]:
    return {
        name: IntDistribution(int(one.low), int(one.high), one.log)
        if one.whole
        else FloatDistribution(one.low, one.high, one.log)
        for name, one in sweep_ranges(optimizer).items()
    }


def _study(ended: list[Trial], space: dict[str, BaseDistribution], seed: int) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # it announces each new study
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=BLIND_TRIALS),
        pruner=optuna.pruners.MedianPruner(),
    )
    optuna.logging.set_verbosity(verbosity)
    for trial in ended:
        study.add_trial(
            optuna.trial.create_trial(
                state=TrialState.PRUNED if trial.pruned else TrialState.COMPLETE,
                value=trial.fitness,
                params=trial.settings,
                distributions=space,
                intermediate_values=dict(enumerate(accumulate(trial.by_seed))),
            )
        )
    return study
