"""`tune`: learn on some groups, score on the others, and activate only a gain that is more than chance."""

import time
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.evaluation.labelled import Labelled
from domain_cbir.evaluation.splits import UNSEEN
from domain_cbir.features.profile import Profile
from domain_cbir.results import Progress
from domain_cbir.runs import Convergence, Run
from domain_cbir.store.database import Store
from domain_cbir.weighting import profiles, records
from domain_cbir.weighting.experiment import FITNESS, Experiment, can_learn
from domain_cbir.weighting.methods import methods_for
from domain_cbir.weighting.methods.base import Learned, Lesson, Method
from domain_cbir.weighting.search import Search, seed_for
from domain_cbir.weighting.verdict import LEAST_GAIN, Verdict

CONTROL = "random search"
# Unasked, no method may cost a large archive a second reading, nor take most of the time.
MOST_FRAMES_TO_READ_UNASKED, BUDGET_UNASKED = 5000, 250


@dataclass
class _Entrant:
    """A method, with what it has learned so far by fold."""

    name: str
    method: Method
    budget: int
    learned: dict[int, Profile] = field(default_factory=dict)
    rivals: dict[str, dict[int, Profile]] = field(default_factory=lambda: defaultdict(dict))
    history: list[Convergence] = field(default_factory=list)
    best_so_far: Profile | None = None


class Tuning:
    def __init__(self, store: Store, experiment: Experiment, progress: Progress) -> None:
        self._store, self._experiment, self._progress = store, experiment, progress
        self._recipe = experiment.recipe
        self._entrants = self._able_entrants()
        self._leader = self._entrants[0]

    def run(self, name: str | None, *, activate: bool, sweep: int | None) -> Run:
        began, run = time.monotonic(), records.begin("tune", self._experiment, sweep=sweep)
        try:
            run, better = self._judge(run)
            if better:
                self._learn(self._experiment.bench.items, UNSEEN, "Tuning on all labels")
        except KeyboardInterrupt:
            if not (begun := [one for one in self._entrants if one.best_so_far]):
                raise
            self._leader = self._leader if self._leader.learned else begun[0]
            verdict = "Stopped early. The best so far is kept, unproven and not active."
            run, better = replace(run, status="interrupted", verdict=verdict), False
        leader, seconds = self._leader, time.monotonic() - began
        run = replace(run, method=leader.name, history=leader.history, seconds=seconds)
        run = self._save(replace(run, options=run.options | {"budget": leader.budget}), name)
        return self._activate(run) if better and activate else run

    def _able_entrants(self) -> list[_Entrant]:
        experiment, recipe, entrants = self._experiment, self._recipe, []
        for name, method in methods_for(recipe, experiment.start_without(UNSEEN)).items():
            budget, needs_labels = recipe.budget or method.budget, method.supervised or method.reads_files
            if needs_labels and experiment.by_feedback:
                if name == recipe.method:
                    raise CbirError(f"The method {name} needs labels. For feedback, try weights or auto.")
                continue
            if needs_labels and name != recipe.method:
                if not self._suits_unasked(method):
                    continue
                budget = min(budget, BUDGET_UNASKED)
            entrants.append(_Entrant(name, method(experiment.bench, recipe, self._progress), budget))
        return entrants

    def _suits_unasked(self, method: type[Method]) -> bool:
        if method.supervised:
            return self._experiment.apart
        if self._store.items.counts()["frames"] > MOST_FRAMES_TO_READ_UNASKED:
            return False
        return all(one.state == "present" and one.source.is_as_stamped() for one in self._store.files)

    def _cross_validate(self, entrant: _Entrant, *, with_rivals: bool) -> None:
        self._leader, entrant.history = entrant, []
        for fold in self._experiment.held_out:
            stage = f"Tuning {entrant.name}, fold {fold + 1}"
            lesson, learned, search = self._learn(self._experiment.train(fold), fold, stage)
            entrant.learned[fold] = learned.profile
            rivals = learned.rivals() if with_rivals else {}
            search.pass_on_interruption()
            if with_rivals and self._recipe.optimizer != "random":
                control = replace(search.again(), optimizer="random", settings={}, stage=f"{stage}, control")
                rivals[CONTROL] = lesson(control).profile
                entrant.history.append(control.history(CONTROL, fold))
                control.pass_on_interruption()
            for rival, profile in rivals.items():
                entrant.rivals[rival][fold] = profile

    def _learn(self, train: Labelled, fold: int, stage: str) -> tuple[Lesson, Learned, Search]:
        recipe, leader, start = self._recipe, self._leader, self._experiment.start_without(fold)
        lesson = leader.method.lesson(train, start) if can_learn(train) else lambda search: Learned(start)
        seed = seed_for(recipe.seed, max(fold + 1, 0))
        search = Search(
            recipe.optimizer, recipe.optimizer_settings, leader.budget, seed, stage, self._progress
        )
        learned = lesson(search)
        if not (search.interrupted and leader.best_so_far):  # a whole search beats part of one
            leader.best_so_far = learned.profile
        if fold != UNSEEN:
            leader.history.append(search.history("tuned", fold))
        search.pass_on_interruption()
        return lesson, learned, search

    def _judge(self, run: Run) -> tuple[Run, bool]:
        """The run with its scores, and whether what was tuned is better."""
        experiment, alone = self._experiment, len(self._entrants) == 1
        for entrant in self._entrants:
            self._cross_validate(entrant, with_rivals=alone)
        tables = experiment.tables({one.name: one.learned for one in self._entrants}, self._progress)
        baseline = tables.pop("baseline")
        leader = next(one for one in self._entrants if one.name == _best(tables, slice(None)))
        if not alone:  # the same searches again, this time with their controls
            self._cross_validate(leader, with_rivals=True)
        leader.best_so_far = leader.learned[experiment.held_out[0]]
        rivals = {
            name: {fold: learned.get(fold, experiment.start_without(fold)) for fold in experiment.held_out}
            for name, learned in leader.rivals.items()
        }
        others = experiment.tables(rivals, self._progress, baseline=False) | ({} if alone else tables)
        tuned = _picked_fairly(tables, experiment.halves)
        verdict = self._in_view_of_the_active(Verdict.of(experiment, tuned, baseline), tuned, baseline)
        scored = replace(
            run,
            status="finished",
            verdict=verdict.words,
            p_value=verdict.p_value,
            baseline=experiment.summary(baseline, baseline),
            tuned=experiment.summary(tuned, baseline),
            rivals={name: experiment.summary(table, baseline) for name, table in others.items()},
        )
        return scored, verdict.better

    def _in_view_of_the_active(self, verdict: Verdict, tuned: np.ndarray, baseline: np.ndarray) -> Verdict:
        """The active profile may have learned from other labels or groups than today's."""
        experiment, active = self._experiment, self._store.profiles.active()
        if not active.run or experiment.by_feedback:
            return verdict
        earlier = self._store.runs.get(active.run)
        if experiment.baseline_name != active.name:
            if not verdict.better or earlier.method in (one.name for one in self._entrants):
                return verdict
            words = (
                f"Better than the untuned ranking. But {active.name} has learned from all these groups, so "
                f"the two cannot be compared: use --method auto, which tries {earlier.method} anew."
            )
            return replace(verdict, better=False, words=words)
        if verdict.better or not self._outdates(earlier):
            return verdict
        if (tuned - baseline)[:, FITNESS].mean() >= -LEAST_GAIN and self._beats_the_untuned(tuned):
            words = f"As good as {active.name} and better than untuned, and it has today's labels."
            return replace(verdict, better=True, words=words)
        return verdict

    def _outdates(self, earlier: Run) -> bool:
        """Whether this is the same method again, on labels that have changed since."""
        is_relabelled = earlier.options.get("labels") != self._experiment.labels_digest
        return earlier.method == self._leader.name and is_relabelled

    def _beats_the_untuned(self, tuned: np.ndarray) -> bool:
        experiment = self._experiment
        by_fold = dict.fromkeys(experiment.held_out, self._store.profiles.default())
        tables = experiment.tables({"untuned": by_fold}, self._progress, baseline=False)
        return Verdict.of(experiment, tuned, tables["untuned"]).better

    def _save(self, run: Run, name: str | None) -> Run:
        store, learned = self._store, self._leader.learned
        with store.writing():
            run = store.runs.save(run)
            wanted = name or f"{run.method}-{run.run}"
            while wanted in store.profiles.names():  # taken while this ran
                wanted += f"-{run.run}"
            profile = self._leader.best_so_far or self._experiment.start.named.profile
            store.profiles.add(wanted, profile, run.run)
            store.runs.save_split(run.run, self._experiment.split(list(learned)), learned)
            return store.runs.save(replace(run, profile=wanted))

    def _activate(self, run: Run) -> Run:
        run = replace(run, activated=True)
        try:
            profiles.activate(
                self._store, self._experiment.bench.domain, run.profile, self._progress, won=run
            )
        except CbirError as error:
            raise CbirError(
                f"The profile {run.profile} is better and is saved, but is not active. {error}"
            ) from error
        return run


def _best(tables: dict[str, np.ndarray], queries: np.ndarray | slice) -> str:
    return max(tables, key=lambda name: tables[name][queries, FITNESS].sum())


def _picked_fairly(tables: dict[str, np.ndarray], half: np.ndarray) -> np.ndarray:
    """The best of several looks better than it is, so each half of the groups picks the other's method."""
    return np.where(half[:, None], tables[_best(tables, ~half)], tables[_best(tables, half)])
