"""The methods that score and tune the ranking, and keep its profiles."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from domain_cbir.collection.base import Base, File, absolute
from domain_cbir.errors import require_whole
from domain_cbir.results import Evaluation, Progress, no_progress
from domain_cbir.runs import Fit, ProfileInfo, Run
from domain_cbir.searching.filters import Where
from domain_cbir.store import database
from domain_cbir.weighting import profiles


class Learning(Base):
    def evaluate(
        self,
        *,
        profile: str | None = None,
        where: Where | None = None,
        queries: int = 2000,
        seed: int = 0,
        progress: Progress = no_progress,
    ) -> Evaluation:
        """Score the ranking on the labelled items, leaving out each query's group.

        A tuned profile is never scored on what it learned from.
        With more than `queries` items, a seeded sample are the queries.
        """
        from domain_cbir.weighting.honest_evaluation import evaluate

        require_whole("queries", queries, 1)
        require_whole("seed", seed, 0)
        with self._reading() as store:
            named, ids = profiles.find(store, profile), self._some_ids(store, where)
            scores = evaluate(store, self.domain, named, ids, queries, seed, progress)
            if not self.domain.is_graded:
                return scores
            from domain_cbir.grading.agreement import agreements

            return replace(scores, agreement=agreements(store, self.domain, ids, seed))

    def tune(
        self,
        method: str = "auto",
        optimizer: str | None = None,
        *,
        profile: str | None = None,
        where: Where | None = None,
        name: str | None = None,
        activate: bool = True,
        from_sweep: int | None = None,
        from_feedback: bool = False,
        progress: Progress = no_progress,
        **recipe: Any,
    ) -> Run:
        """Learn a profile from the labelled items, starting at `profile`, and score it on held-out ones.

        It is activated only if it beats the active one by more than chance. `recipe` takes `seed`,
        `budget`, `fitness` and the other options of the command. Ctrl-C keeps the best so far.
        """
        from domain_cbir.weighting.experiment import Experiment
        from domain_cbir.weighting.feedback_experiment import FeedbackExperiment
        from domain_cbir.weighting.records import recipe_for
        from domain_cbir.weighting.tuning import Tuning

        with database.opened(self.path) as store:
            with store.reading():
                name = name and profiles.free_name(store, name)
                checked, ids = (
                    recipe_for(store, method, optimizer, recipe, from_sweep),
                    self._some_ids(store, where),
                )
                if from_feedback:
                    experiment: Experiment = FeedbackExperiment.of_sessions(
                        store, self.domain, checked, profile, ids, progress
                    )
                else:
                    experiment = Experiment.of(
                        store, self.domain, checked, profile, ids, progress, sweep=from_sweep
                    )
            return Tuning(store, experiment, progress).run(name, activate=activate, sweep=from_sweep)

    def sweep(
        self,
        optimizer: str,
        trials: int = 20,
        *,
        method: str = "auto",
        seeds: int = 3,
        workers: int = 1,
        scheduler: str | None = None,
        profile: str | None = None,
        where: Where | None = None,
        progress: Progress = no_progress,
        **recipe: Any,
    ) -> Run:
        """Search the optimizer's own settings until the sweep has `trials`. The same call resumes it.

        `workers` trials run at once: here, or on the Dask cluster of `scheduler`, which gives the same ones.
        """
        from domain_cbir.weighting.experiment import Experiment
        from domain_cbir.weighting.records import recipe_for
        from domain_cbir.weighting.sweeping import Sweep
        from domain_cbir.workers import workers_for

        require_whole("trials", trials, 1, 5000)
        require_whole("seeds", seeds, 1, 100)
        require_whole("workers", workers, 1, 512)
        with database.opened(self.path) as store, workers_for(workers, scheduler) as pool:
            with store.reading():
                checked, ids = recipe_for(store, method, optimizer, recipe), self._some_ids(store, where)
                experiment = Experiment.of(store, self.domain, checked, profile, ids, progress, once=True)
            return Sweep(experiment, trials, seeds, workers).run(store, pool, progress)

    def fit(
        self,
        method: str,
        optimizer: str | None = None,
        *,
        profile: str | None = None,
        where: Where | None = None,
        rivals: bool = False,
        progress: Progress = no_progress,
        **recipe: Any,
    ) -> Fit:
        """One search on all the items of `where`. Nothing is held out or stored: that is the caller's job."""
        from domain_cbir.weighting.fitting import prepared_fit
        from domain_cbir.weighting.records import recipe_for

        with self._reading() as store:
            checked, ids = recipe_for(store, method, optimizer, recipe), self._some_ids(store, where)
            return prepared_fit(store, self.domain, checked, profile, ids, rivals, progress)(progress)

    def fit_each(
        self,
        method: str,
        recipes: Iterable[Mapping[str, Any]],
        *,
        profile: str | None = None,
        where: Where | None = None,
        rivals: bool = False,
        workers: int = 1,
        scheduler: str | None = None,
        progress: Progress = no_progress,
    ) -> list[Fit]:
        """A `fit` for each recipe, such as `{"optimizer": "gsa", "seed": 1}`.

        They run in `workers` processes, or on the Dask cluster of `scheduler`.
        """
        from domain_cbir.weighting.fitting import prepared_fit
        from domain_cbir.weighting.records import recipe_for
        from domain_cbir.workers import workers_for

        require_whole("workers", workers, 1, 512)
        with self._reading() as store, workers_for(workers, scheduler) as pool:
            checked = [recipe_for(store, method, one.get("optimizer"), dict(one)) for one in recipes]
            ids, fits = self._some_ids(store, where), []
            searches = (
                prepared_fit(store, self.domain, one, profile, ids, rivals, progress) for one in checked
            )
            for fit in pool.map(operator.call, searches):
                fits.append(fit)
                progress("Searches", len(fits), len(checked))
            return fits

    def runs(self, ids: Iterable[int] | None = None) -> list[Run]:
        """These tunings and sweeps, or all."""
        with self._reading() as store:
            return [store.runs.get(run) for run in (store.runs.ids() if ids is None else ids)]

    def profiles(self) -> list[ProfileInfo]:
        with self._reading() as store:
            return [profiles.describe(store, profiles.saved(store, name)) for name in store.profiles.names()]

    def activate(self, name: str, *, progress: Progress = no_progress) -> ProfileInfo:
        """Make a profile the one that ranks. Features that it needs are extracted first."""
        with database.opened(self.path) as store:
            return profiles.describe(store, profiles.activate(store, self.domain, name, progress))

    def rollback(self, *, progress: Progress = no_progress) -> ProfileInfo:
        """Go back to the profile that was active before this one."""
        with database.opened(self.path) as store:
            return profiles.describe(store, profiles.activate(store, self.domain, None, progress))

    def export_profile(self, name: str) -> dict[str, Any]:
        """A profile as JSON values. It holds nothing about any item."""
        with self._reading() as store:
            return profiles.exported(profiles.saved(store, name), self.domain)

    def import_profile(self, file: File, name: str | None = None) -> ProfileInfo:
        """Add an exported profile, without activating it."""
        with database.opened(self.path) as store:
            return profiles.describe(store, profiles.import_file(store, self.domain, absolute(file), name))
