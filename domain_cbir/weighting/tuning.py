"""`tune`: learn on some groups, score on the others, and activate only a gain that is more than chance."""

import time
from collections import defaultdict
from dataclasses import replace

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.evaluation.intervals import chance_of_gain
from domain_cbir.evaluation.labelled import Labelled
from domain_cbir.features.profile import Profile
from domain_cbir.results import Progress
from domain_cbir.runs import Convergence, Run
from domain_cbir.store.database import Store
from domain_cbir.weighting import profiles, records
from domain_cbir.weighting.experiment import FITNESS, MAP, Experiment, can_learn
from domain_cbir.weighting.methods import methods_for
from domain_cbir.weighting.methods.base import Learned, Lesson
from domain_cbir.weighting.search import Search, seed_for

# Stricter than the usual 0.05, because queries that are each other's hits are not quite independent.
SIGNIFICANCE = 0.01
LEAST_GROUPS = 7  # with fewer, even a gain in every group could be chance
CONTROL = "random search"


class Tuning:
    def __init__(self, store: Store, experiment: Experiment, progress: Progress) -> None:
        self._store, self._experiment, self._progress = store, experiment, progress
        self._recipe = recipe = experiment.recipe
        self._methods = {
            name: method(experiment.bench, recipe, progress)
            for name, method in methods_for(recipe, experiment.start.named.profile).items()
        }
        self._method = next(iter(self._methods))
        self._learned: dict[str, dict[int, Profile]] = defaultdict(dict)  # by method, then fold
        self._rivals: dict[str, dict[str, dict[int, Profile]]] = defaultdict(lambda: defaultdict(dict))
        self._history: dict[str, list[Convergence]] = defaultdict(list)
        self._best_so_far: Profile | None = None

    def run(self, name: str | None, *, activate: bool, sweep: int | None) -> Run:
        began, run = time.monotonic(), records.begin("tune", self._experiment, sweep=sweep)
        better = False
        try:
            for method in self._methods:
                self._method = method
                for fold in self._experiment.held_out:
                    self._learn(fold)
            run, better = self._judge(run)
            if better:
                self._refit()
        except KeyboardInterrupt:
            if self._best_so_far is None:
                raise
            better, run = (
                False,
                replace(
                    run,
                    status="interrupted",
                    verdict="Stopped early. The best so far is kept, unproven and not active.",
                ),
            )
        budget = self._recipe.budget or self._methods[self._method].budget
        run = replace(
            run,
            method=self._method,
            options=run.options | {"budget": budget},
            history=self._history[self._method],
        )
        run = self._save(replace(run, seconds=time.monotonic() - began), name)
        return self._activate(run) if better and activate else run

    def _learn(self, fold: int) -> None:
        experiment, method = self._experiment, self._method
        train, start = experiment.train(fold), experiment.start.without(fold)
        lesson, stage = self._lesson(train, start), f"Tuning {method}, fold {fold + 1}"
        search = self._search(self._recipe.optimizer, self._recipe.optimizer_settings, fold + 1, stage)
        learned = lesson(search)
        self._best_so_far = learned.profile
        self._history[method].append(search.history("tuned", fold))
        search.pass_on_interruption()
        self._learned[method][fold] = learned.profile
        rivals = learned.rivals()
        search.pass_on_interruption()
        if self._recipe.optimizer != "random":
            control = self._search("random", {}, fold + 1, f"{stage}, control")
            rivals[CONTROL] = lesson(control).profile
            self._history[method].append(control.history(CONTROL, fold))
            control.pass_on_interruption()
        for rival, profile in rivals.items():
            self._rivals[method][rival][fold] = profile

    def _lesson(self, train: Labelled, start: Profile) -> Lesson:
        return (
            self._methods[self._method].lesson(train, start)
            if can_learn(train)
            else lambda search: Learned(start)
        )

    def _search(self, optimizer: str, settings: dict[str, float], turn: int, stage: str) -> Search:
        budget = self._recipe.budget or self._methods[self._method].budget
        return Search(optimizer, settings, budget, seed_for(self._recipe.seed, turn), stage, self._progress)

    def _judge(self, run: Run) -> tuple[Run, bool]:
        experiment = self._experiment
        tables = experiment.tables(self._learned, self._progress)
        baseline = tables.pop("baseline")
        self._method = _best(tables, slice(None))
        tuned = _picked_fairly(tables, experiment.groups)
        self._best_so_far = self._learned[self._method][experiment.held_out[0]]
        rivals = {
            name: {fold: learned.get(fold, experiment.start.without(fold)) for fold in experiment.held_out}
            for name, learned in self._rivals[self._method].items()
        }
        others = experiment.tables(rivals, self._progress, baseline=False) | (
            tables if len(tables) > 1 else {}
        )
        chance = chance_of_gain(
            tuned[:, FITNESS] - baseline[:, FITNESS], experiment.groups, self._recipe.seed
        )
        better = chance < SIGNIFICANCE and tuned[:, MAP].mean() >= baseline[:, MAP].mean()
        return replace(
            run,
            status="finished",
            verdict=_verdict(better, tuned.mean(axis=0) - baseline.mean(axis=0), len(set(experiment.groups))),
            p_value=chance,
            baseline=experiment.summary(baseline, baseline),
            tuned=experiment.summary(tuned, baseline),
            rivals={name: experiment.summary(table, baseline) for name, table in others.items()},
        ), bool(better)

    def _refit(self) -> None:
        search = self._search(
            self._recipe.optimizer, self._recipe.optimizer_settings, 0, "Tuning on all labels"
        )
        self._best_so_far = self._lesson(self._experiment.bench.items, self._experiment.start.named.profile)(
            search
        ).profile
        search.pass_on_interruption()

    def _save(self, run: Run, name: str | None) -> Run:
        store, learned = self._store, self._learned[self._method]
        with store.writing():
            run = store.runs.save(run)
            wanted = name or f"{run.method}-{run.run}"
            while wanted in store.profiles.names():  # taken while this ran
                wanted += f"-{run.run}"
            store.profiles.add(wanted, self._best_so_far or self._experiment.start.named.profile, run.run)
            store.runs.save_split(run.run, self._experiment.split(list(learned)), learned)
            return store.runs.save(replace(run, profile=wanted))

    def _activate(self, run: Run) -> Run:
        try:
            profiles.activate(self._store, self._experiment.bench.domain, run.profile, self._progress)
        except CbirError as error:
            raise CbirError(
                f"The profile {run.profile} is better and is saved, but is not active. {error}"
            ) from error
        with self._store.writing():
            return self._store.runs.save(replace(run, activated=True))


def _best(tables: dict[str, np.ndarray], queries: np.ndarray | slice) -> str:
    return max(tables, key=lambda name: tables[name][queries, FITNESS].sum())


def _picked_fairly(tables: dict[str, np.ndarray], groups: np.ndarray) -> np.ndarray:
    """The best of several looks better than it is, so each half of the groups picks the other's method."""
    half = np.unique(groups, return_inverse=True)[1] % 2 == 0
    return np.where(half[:, None], tables[_best(tables, ~half)], tables[_best(tables, half)])


def _verdict(better: bool, gains: np.ndarray, groups: int) -> str:
    if better:
        return "Better on held-out items, by more than chance."
    if min(gains[FITNESS], gains[MAP]) <= 0:
        return "No better on held-out items."
    if groups < LEAST_GROUPS:
        return f"Higher on held-out items, but it takes {LEAST_GROUPS} groups of them to rule out chance."
    return "Higher on held-out items, but by no more than chance could give."
