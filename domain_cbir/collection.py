"""The public API. It only wires the rooms below."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from domain_cbir.domains import DOMAINS, domain_named
from domain_cbir.domains.base import Domain
from domain_cbir.errors import CbirError, require_whole
from domain_cbir.features.profile import Profile
from domain_cbir.labels.applying import apply_table, label_from_folders
from domain_cbir.labels.names import meta_key
from domain_cbir.labels.table import LabelTable, read_table
from domain_cbir.results import (
    Evaluation,
    IndexReport,
    Info,
    Item,
    LabelReport,
    Origin,
    Progress,
    Results,
    Session,
    no_progress,
)
from domain_cbir.runs import Fit, ProfileInfo, Run
from domain_cbir.searching.filters import Where, ids_where
from domain_cbir.searching.previews import Preview, previews
from domain_cbir.sources import Paths, canonical, resolve_roots
from domain_cbir.store import database
from domain_cbir.store.database import Store
from domain_cbir.weighting import profiles

if TYPE_CHECKING:  # Numba and the worker pool are slow to load, so each waits for the method that needs it
    from domain_cbir.ranking.ranker import Ranker
    from domain_cbir.store.scan_cache import Scan

File = str | os.PathLike[str]
Features = str | Iterable[str]


class Collection:
    """One SQLite file of one domain's items. Each call opens it anew, so there is nothing to close."""

    def __init__(self, path: Path, domain: Domain) -> None:
        """Use `create` or `open`."""
        self.path, self.domain = path, domain
        self._scan: Scan | None = None

    @classmethod
    def create(
        cls, path: File, domain: str, *, features: Features = "default", block_size: int | None = None
    ) -> Self:
        """Make an empty collection of `medical`, `cotton` or `photo` items where no file is yet."""
        collection = cls(_absolute(path), domain_named(domain))
        profile = collection._parse(features, block_size)
        if not database.is_vacant(collection.path):
            raise CbirError(f"{collection.path} exists already. Open it, or choose another name.")
        profile.load_models()
        database.create(collection.path, domain, str(profile))
        return cls.open(path, domain)

    @classmethod
    def open(cls, path: File, domain: str | None = None) -> Self:
        """Open a collection. With a `domain`, it must be of that one."""
        with database.opened(_absolute(path)) as store:
            collection = cls(store.path, domain_named(store.settings["domain"]))
        if domain not in (None, collection.domain.name):
            raise CbirError(
                f"{collection.path} is a {collection.domain.name} collection, and cannot hold {domain} "
                "items. Give them a file of their own."
            )
        return collection

    @classmethod
    def at(cls, path: File, domain: str | None = None) -> Self:
        """Open a collection or, if there is none, let the first `index` that finds input create it."""
        if not database.is_vacant(_absolute(path)):
            return cls.open(path, domain)
        if domain is None:
            raise CbirError(
                f"There is no collection at {path}. To make one, add --domain {'|'.join(DOMAINS)}."
            )
        return cls(_absolute(path), domain_named(domain))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scan = None  # unmaps the scan cache

    def __repr__(self) -> str:
        return f"<{self.domain.name} collection at {self.path}>"

    def index(
        self,
        paths: Paths,
        *,
        labels: File | None = None,
        label_column: str | None = None,
        group_column: str | None = None,
        label_from_folder: bool = False,
        features: Features | None = None,
        block_size: int | None = None,
        prune: bool = False,
        workers: int | None = None,
        progress: Progress = no_progress,
    ) -> IndexReport:
        """Add or refresh the files, folders and zips at `paths`. Only new or changed files are decoded.

        `features` or `block_size` change the whole collection's. `prune` removes what was deleted.
        """
        from domain_cbir.indexing.backfill import switch_features
        from domain_cbir.indexing.run import IndexRun
        from domain_cbir.indexing.survey import require_input

        require_whole("workers", workers or 1, 1, 512)
        roots = resolve_roots(paths)
        table = self._read_labels(labels, label_column, group_column) if labels else None
        ignored = database.own_paths(self.path) | ({str(table.path)} if table else set())
        if database.is_vacant(self.path):
            first = self._parse("default" if features is None else features, block_size)
            require_input(self.domain, roots, ignored)
            first.load_models()
            database.create(self.path, self.domain.name, str(first))
            self.open(self.path, self.domain.name)  # another process may have made it first
        with database.opened(self.path) as store:
            profile, run = (
                self._new_features(store, features, block_size),
                IndexRun(store, self.domain, workers, progress),
            )
            report = run.run(roots, profile, prune=prune, ignored=ignored)
            with store.writing():
                if label_from_folder:
                    torn = label_from_folders(store, self.domain, run.items, run.changes.refiled)
                    report = replace(report, in_several_folders=torn)
                if table:
                    report = replace(report, labels=apply_table(store, self.domain, table))
            if profile is None:
                return report
            try:
                decoded = switch_features(store, self.domain, profile, workers, progress)
            except CbirError as error:
                raise CbirError(f"The files are indexed, with the old features. {error}") from error
            return replace(report, decoded=report.decoded + decoded)

    def label(
        self, file: File, *, label_column: str | None = None, group_column: str | None = None
    ) -> LabelReport:
        """Set labels, groups and other columns from a CSV, TSV or xlsx file. Empty cells change nothing."""
        table = self._read_labels(file, label_column, group_column)
        with database.opened(self.path) as store, store.writing():
            return apply_table(store, self.domain, table)

    def items(self, *, where: Where | None = None) -> list[Item]:
        with self._reading() as store:
            return list(store.items.get(ids_where(store, self.domain, where)))

    def info(self) -> Info:
        with self._reading() as store:
            return Info(
                path=str(self.path),
                domain=self.domain.name,
                format=store.format,
                features=store.settings["features"],
                profile=store.profiles.activations()[-1],
                labels=dict(sorted(Counter(label for _, label, _ in store.items.labelled()).items())),
                meta_keys=store.items.meta_keys(),
                unfinished=store.files.is_unfinished(),
                bytes=self.path.stat().st_size,
                **store.items.counts(),
            )

    def search(
        self,
        paths: Paths,
        k: int = 10,
        *,
        profile: str | None = None,
        where: Where | None = None,
        same_group: bool = False,
        group: str | None = None,
        exact: bool = False,
        slices: tuple[int, int] | None = None,
        box: tuple[int, int, int, int] | None = None,
        relevant: Iterable[int] = (),
        irrelevant: Iterable[int] = (),
        learner: str | None = None,
        session: str | None = None,
        seed: int = 0,
        progress: Progress = no_progress,
    ) -> Results:
        """The `k` nearest items to each item under `paths`: never itself, nor by default its group.

        `group` names the queries' patient or bale, where their files do not.
        `exact` compares a long series with every item of a large collection, and not with a shortlist.
        `slices` are the first and last to search with, from 1. `box` is x, y, width and height on one.
        `relevant` and `irrelevant` are ids to learn from. A `session` stores them, and adds its earlier ones.
        """
        from domain_cbir.searching.queries import read_queries
        from domain_cbir.searching.request import Request, verdicts_of
        from domain_cbir.searching.search import answer_all, store_round

        verdicts, may_vote = verdicts_of(relevant, irrelevant), "label" not in map(meta_key, where or {})
        request = Request(k, same_group, exact, slices, box, verdicts, learner, session, seed, may_vote)
        roots = resolve_roots(paths)
        with database.opened(self.path) as store:
            with store.reading():
                scan, ids = self._scanning(store, profile), ids_where(store, self.domain, where)
                queries, skipped = read_queries(
                    store, self.domain, scan.ranker.profile, roots, group, progress
                )
                results = answer_all(store, self.domain, scan, request, queries, ids, progress)
            store_round(store, request, queries[0], results)
        results.skipped[:0] = skipped
        return results

    def sessions(self) -> list[Session]:
        with self._reading() as store:
            return store.sessions.all()

    def undo(self, session: str) -> Session:
        """Take back a session's last round of judgements."""
        with database.opened(self.path) as store, store.writing():
            store.sessions.undo(session)
            return store.sessions.get(session)

    def delete_session(self, session: str) -> None:
        with database.opened(self.path) as store, store.writing():
            store.sessions.delete(session)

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
            return evaluate(store, self.domain, named, ids, queries, seed, progress)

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
        profile: str | None = None,
        where: Where | None = None,
        progress: Progress = no_progress,
        **recipe: Any,
    ) -> Run:
        """Search the optimizer's own settings until the sweep has `trials`. The same call resumes it."""
        from domain_cbir.weighting.experiment import Experiment
        from domain_cbir.weighting.records import recipe_for
        from domain_cbir.weighting.sweeping import Sweep

        require_whole("trials", trials, 1, 5000)
        require_whole("seeds", seeds, 1, 100)
        require_whole("workers", workers, 1, 512)
        with database.opened(self.path) as store:
            with store.reading():
                checked, ids = recipe_for(store, method, optimizer, recipe), self._some_ids(store, where)
                experiment = Experiment.of(store, self.domain, checked, profile, ids, progress, once=True)
            return Sweep(experiment, trials, seeds).run(store, workers, progress)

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
        from domain_cbir.weighting.fitting import fit
        from domain_cbir.weighting.records import recipe_for

        with self._reading() as store:
            checked, ids = recipe_for(store, method, optimizer, recipe), self._some_ids(store, where)
            return fit(store, self.domain, checked, profile, ids, rivals, progress)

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
            return profiles.describe(store, profiles.import_file(store, self.domain, _absolute(file), name))

    def ranker(self, profile: str | None = None) -> tuple[list[int], "Ranker"]:
        """The arrays behind a search, and the id of each of the ranker's items."""
        with self._reading() as store:
            scan = self._scanning(store, profile)
            return scan.ids.tolist(), scan.ranker

    def previews(self, origins: Iterable[Origin], side: int = 256) -> Iterator[tuple[Origin, Preview]]:
        """Each of these frames, from items' `origins`, with its pictures or the reason why it has none."""
        return previews(self.domain, origins, side)

    @contextmanager
    def _reading(self) -> Iterator[Store]:
        with database.opened(self.path) as store, store.reading():
            yield store

    def _parse(self, features: Features, block_size: int | None = None) -> Profile:
        return Profile.parse(features, default=self.domain.default_features, block_size=block_size)

    def _new_features(
        self, store: Store, features: Features | None, block_size: int | None
    ) -> Profile | None:
        """None if they are those in use. The block size stays unless another is named."""
        current = store.profiles.default()
        features = str(current) if features is None else features
        text = features if isinstance(features, str) else ",".join(features)
        wanted = self._parse(text, block_size)
        if block_size is None and "block_size" not in text.lower() and wanted.block_size:
            wanted = self._parse(text, current.block_size)
        return None if wanted == current else wanted

    def _some_ids(self, store: Store, where: Where | None) -> set[int] | None:
        ids = ids_where(store, self.domain, where)
        if ids is not None and not ids:
            raise CbirError("No item meets the --where conditions. `items` lists their values.")
        return ids

    def _read_labels(self, file: File, label_column: str | None, group_column: str | None) -> LabelTable:
        return read_table(Path(canonical(file)), self.domain, label_column, group_column)

    def _scanning(self, store: Store, name: str | None) -> "Scan":
        from domain_cbir.store.scan_cache import ScanCache

        profile = profiles.find(store, name).profile
        scan = self._scan
        if not scan or (scan.revision, scan.ranker.profile) != (store.settings["revision"], profile):
            scan = self._scan = ScanCache(store).scan(profile)
        return scan


def _absolute(path: File) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))
