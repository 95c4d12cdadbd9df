"""`sweep`: Optuna searches an optimizer's own settings.

Trials live in the collection, and each is proposed from those that have ended. So any process can add one.
Workers only run searches.
"""

import json
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import replace
from itertools import islice
from typing import Any

from domain_cbir.errors import CbirError
from domain_cbir.optimizers.catalogue import settings_for
from domain_cbir.results import Progress
from domain_cbir.runs import Run, Trial
from domain_cbir.sources import digest_of
from domain_cbir.store.database import Store
from domain_cbir.weighting import records
from domain_cbir.weighting.experiment import Experiment, can_learn
from domain_cbir.weighting.methods import methods_for
from domain_cbir.weighting.methods.base import Lesson
from domain_cbir.weighting.portable import PortableLesson
from domain_cbir.weighting.search import Search, seed_for
from domain_cbir.weighting.trials import BLIND_TRIALS, OpenTrial
from domain_cbir.workers.base import Submit, Workers


class Sweep:
    def __init__(self, experiment: Experiment, trials: int, seeds: int, at_once: int) -> None:
        recipe, self._at_once = experiment.recipe, at_once
        self._experiment, self._recipe, self._trials, self._seeds = experiment, recipe, trials, seeds
        (self._fold,) = experiment.held_out
        self._name, self._method = next(iter(methods_for(recipe, experiment.start.named.profile).items()))
        self._budget = recipe.budget or self._method.budget
        if not can_learn(experiment.train(self._fold)):
            raise CbirError("A sweep holds groups out, and those left share no label. Label more groups.")

    def run(self, store: Store, workers: Workers, progress: Progress) -> Run:
        began, run = time.monotonic(), self._resumed_or_new(store)
        lesson = self._lesson(progress)
        try:
            self._add_trials(store, run.run, workers, lesson, progress)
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
        start = experiment.start_without(self._fold)
        facts = [self._name, run.optimizer, run.seed, run.options, str(start), *start.versions.items()]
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

    def _lesson(self, progress: Progress) -> PortableLesson:
        method, experiment = self._method(self._experiment.bench, self._recipe, progress), self._experiment
        return PortableLesson(method, experiment.train(self._fold), experiment.start_without(self._fold))

    def _add_trials(
        self, store: Store, run: int, workers: Workers, lesson: PortableLesson, progress: Progress
    ) -> None:
        """Trials end in the order of their turns, so how fast the workers are changes nothing."""
        submit = workers.given(lesson.fitness)
        queue: deque[OpenTrial] = deque()
        running: list[Future[Any]] = []
        while len(ended := store.runs.trials(run)) < self._trials:
            progress("Trials", len(ended), self._trials)
            self._open_trials(store, run, queue, ended, has_spare_slots=workers.slots > self._at_once)
            while not _oldest_has_ended(queue, workers):
                self._start_searches(queue, running, submit, workers.slots)
                if running:
                    workers.wait_for_any(running)
                running = [search for search in running if not search.done()]
            self._end_trial(store, run, queue.popleft())
        progress("Trials", self._trials, self._trials)

    def _open_trials(
        self, store: Store, run: int, queue: deque[OpenTrial], ended: list[Trial], *, has_spare_slots: bool
    ) -> None:
        """A trial knows those at least `at_once` turns before it. Spare slots take blind ones early."""

        def known_to(turn: int) -> list[Trial]:
            return [trial for trial in ended if trial.number <= turn - self._at_once]

        for trial in islice(queue, self._at_once):
            if not trial.is_informed:
                trial.inform(known_to(trial.turn))
        while len(ended) + len(queue) < self._trials:
            is_due = len(queue) < self._at_once
            if not (is_due or (has_spare_slots and queue[-1].turn + 1 < BLIND_TRIALS)):
                return
            with store.writing():
                turn = store.runs.begin_trial(run)
            # Another process may have taken the last blind turn meanwhile.
            known = known_to(turn) if is_due or turn >= BLIND_TRIALS else None
            queue.append(OpenTrial(turn, self._recipe, self._seeds, known))

    def _start_searches(
        self, queue: deque[OpenTrial], running: list[Future[Any]], submit: Submit[Search], slots: int
    ) -> None:
        """Every trial gets the same budget and the same seeds. Those that pruning may spare go last."""
        while len(running) < slots and (wanting := [trial for trial in queue if trial.wants_search]):
            trial = min(wanting, key=lambda trial: trial.lead)
            seed = seed_for(self._recipe.seed, len(trial.searches) + 1)
            running.append(submit(Search(self._recipe.optimizer, trial.settings, self._budget, seed)))
            trial.searches.append(running[-1])

    def _end_trial(self, store: Store, run: int, trial: OpenTrial) -> None:
        with store.writing():
            # Other processes may have reached the count meanwhile.
            if trial.outcome and len(store.runs.trials(run)) < self._trials:
                store.runs.end_trial(run, trial.outcome)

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


def _oldest_has_ended(queue: deque[OpenTrial], workers: Workers) -> bool:
    for trial in queue:
        trial.judge(workers)
    return bool(queue[0].outcome)


def _best(trials: list[Trial]) -> dict[str, float] | None:
    whole = [trial for trial in trials if not trial.pruned]
    return max(whole, key=lambda trial: trial.fitness).settings if whole else None
