"""`sweep`: Optuna searches an optimizer's own settings.

Trials live in the collection, and each is proposed from those that have ended. So any process can add one.
"""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numba
import numpy as np
import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from domain_cbir.errors import CbirError
from domain_cbir.indexing.pool import in_workers
from domain_cbir.optimizers.catalogue import PRESETS, settings_for, sweep_ranges
from domain_cbir.results import Progress, no_progress
from domain_cbir.runs import Run, Trial
from domain_cbir.sources import digest_of
from domain_cbir.store import database
from domain_cbir.store.database import Store
from domain_cbir.weighting import records
from domain_cbir.weighting.experiment import Experiment, can_learn
from domain_cbir.weighting.methods import methods_for
from domain_cbir.weighting.methods.base import Lesson
from domain_cbir.weighting.search import Search, seed_for


class Sweep:
    def __init__(self, experiment: Experiment, trials: int, seeds: int) -> None:
        recipe = experiment.recipe
        self._experiment, self._recipe, self._trials, self._seeds = experiment, recipe, trials, seeds
        (self._fold,) = experiment.held_out
        self._name, self._method = next(iter(methods_for(recipe, experiment.start.named.profile).items()))
        self._budget = recipe.budget or self._method.budget
        if not can_learn(experiment.train(self._fold)):
            raise CbirError("A sweep holds groups out, and those left share no label. Label more groups.")

    def run(self, store: Store, workers: int, progress: Progress) -> Run:
        began, run = time.monotonic(), self._resumed_or_new(store)
        lesson = self._lesson(progress)

        def show() -> None:
            progress("Trials", len(store.runs.trials(run.run)), self._trials)

        try:
            if workers == 1:
                self._add_trials(store, run.run, lesson, show)
            else:
                in_workers(self._work, (store.path, run.run), workers, show)
            run = self._finish(replace(run, trials=store.runs.trials(run.run)), lesson, progress)
        except KeyboardInterrupt:
            trials = store.runs.trials(run.run)
            verdict = "Stopped early. The same command carries on."
            run = replace(
                run, status="interrupted", verdict=verdict, trials=trials, best_settings=_best(trials)
            )
        with store.writing():
            return store.runs.save(replace(run, seconds=run.seconds + time.monotonic() - began))

    def _resumed_or_new(self, store: Store) -> Run:
        """A sweep of the same things on the same items and split is the same sweep."""
        experiment, items = self._experiment, self._experiment.bench.items
        run = records.begin("sweep", experiment, budget=self._budget, seeds=self._seeds)
        arrays = experiment.bench.ids, items.labels, items.groups, experiment.folds
        facts = [self._name, run.optimizer, run.seed, run.options, str(experiment.start_without(self._fold))]
        signature = digest_of(json.dumps([*facts, *(one.tolist() for one in arrays)]).encode())[:16]
        with store.writing():
            if earlier := store.runs.sweep_with(signature):
                store.runs.free_unended_trials(earlier)
                # Its scores were of the best settings so far, which more trials may change.
                return replace(store.runs.get(earlier), baseline=None, tuned=None, rivals={}, history=[])
            run = store.runs.save(
                replace(run, method=self._name, options=run.options | {"signature": signature})
            )
            store.runs.save_split(run.run, experiment.split([self._fold]), {})
            return run

    def _lesson(self, progress: Progress) -> Lesson:
        method, experiment = self._method(self._experiment.bench, self._recipe, progress), self._experiment
        return method.lesson(experiment.train(self._fold), experiment.start_without(self._fold))

    def _work(self, path: Path, run: int) -> None:
        numba.set_num_threads(1)  # the other cores have workers of their own
        with database.opened(path) as store:
            self._add_trials(store, run, self._lesson(no_progress), lambda: None)

    def _add_trials(self, store: Store, run: int, lesson: Lesson, show: Callable[[], None]) -> None:
        while True:
            show()
            with store.writing():
                if len(ended := store.runs.trials(run)) >= self._trials:
                    return
                turn = store.runs.begin_trial(run)
            trial = self._trial(turn, ended, lesson)
            with store.writing():
                if len(store.runs.trials(run)) < self._trials:  # others may have reached the count meanwhile
                    store.runs.end_trial(run, trial)

    def _trial(self, turn: int, ended: list[Trial], lesson: Lesson) -> Trial:
        """Every trial gets the same budget and the same seeds. The presets go first."""
        optimizer, space = self._recipe.optimizer, _space(self._recipe.optimizer)
        study = _study(ended, space, seed_for(self._recipe.seed, turn))
        if turn < len(PRESETS):
            study.enqueue_trial(settings_for(optimizer, PRESETS[turn]))
        trial, by_seed = study.ask(space), []
        for step in range(self._seeds):
            search = Search(optimizer, trial.params, self._budget, seed_for(self._recipe.seed, step + 1))
            lesson(search)
            search.pass_on_interruption()
            by_seed.append(search.fitness)
            trial.report(float(np.mean(by_seed)), step)
            if step + 1 < self._seeds and trial.should_prune():
                break
        return Trial(turn, trial.params, float(np.mean(by_seed)), by_seed, len(by_seed) < self._seeds)

    def _finish(self, run: Run, lesson: Lesson, progress: Progress) -> Run:
        """The best settings get a seed of their own, and are scored on the groups that no trial saw."""
        recipe, best, learned, history = self._recipe, _best(run.trials), {}, []
        for name, settings in {"tuned": best, "default settings": settings_for(recipe.optimizer)}.items():
            search = Search(
                recipe.optimizer, settings or {}, self._budget, seed_for(recipe.seed, 0), progress=progress
            )
            learned[name] = {self._fold: lesson(search).profile}
            search.pass_on_interruption()
            history.append(search.history(name, self._fold))
        tables = self._experiment.tables(learned, progress)
        scores = {name: self._experiment.summary(table, tables["baseline"]) for name, table in tables.items()}
        return replace(
            run,
            status="finished",
            verdict=f"`tune --from-sweep {run.run}` tries the best settings against the active profile.",
            best_settings=best,
            baseline=scores.pop("baseline"),
            tuned=scores.pop("tuned"),
            rivals=scores,
            history=history,
        )


def _best(trials: list[Trial]) -> dict[str, float] | None:
    whole = [trial for trial in trials if not trial.pruned]
    return max(whole, key=lambda trial: trial.fitness).settings if whole else None


def _space(optimizer: str) -> dict[str, BaseDistribution]:
    return {
        name: IntDistribution(int(one.low), int(one.high), one.log)
        if one.whole
        else FloatDistribution(one.low, one.high, one.log)
        for name, one in sweep_ranges(optimizer).items()
    }


def _study(ended: list[Trial], space: dict[str, BaseDistribution], seed: int) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=optuna.pruners.MedianPruner(),
    )
    for trial in ended:
        means = np.cumsum(trial.by_seed) / np.arange(1, len(trial.by_seed) + 1)
        study.add_trial(
            optuna.trial.create_trial(
                state=TrialState.PRUNED if trial.pruned else TrialState.COMPLETE,
                value=trial.fitness,
                params=trial.settings,
                distributions=space,
                intermediate_values=dict(enumerate(means.tolist())),
            )
        )
    return study
