"""`Collection`, the public API: what a collection of any domain can do. It only wires the other packages."""

import operator
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event, Lock
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack

from domain_cbir.domain import Domain
from domain_cbir.errors import CbirError, require_whole
from domain_cbir.features.profile import Profile
from domain_cbir.labels.assignments import apply_table, label_by_hand, label_from_folders
from domain_cbir.labels.rows import read_table
from domain_cbir.labels.rules import SheetRules, sheet_rules
from domain_cbir.labels.table import LabelTable
from domain_cbir.registry import DOMAINS, domain_named, part
from domain_cbir.results import (
    ITEMS,
    Contours,
    Evaluation,
    Hit,
    IndexReport,
    Info,
    Item,
    LabelReport,
    Origin,
    Progress,
    Result,
    Results,
    no_progress,
)
from domain_cbir.runs import Fit, FitOptions, ProfileInfo, Run, TuningOptions
from domain_cbir.search.corpus import Corpus, ItemCorpus, Scope, Searchable
from domain_cbir.search.listing import Page, Where, ids_where, one_item, page_of
from domain_cbir.search.notebook import Notebook
from domain_cbir.search.previews import Preview, previews
from domain_cbir.sources import Paths, canonical, real_path, resolve_roots
from domain_cbir.spelling import meta_key
from domain_cbir.store import database
from domain_cbir.store.database import Store
from domain_cbir.store.lookups import COLUMNS
from domain_cbir.store.profiles import NamedProfile
from domain_cbir.tuning import profiles

if TYPE_CHECKING:  # Numba and the worker pool are slow to load, so each waits for the method that needs it
    from domain_cbir.indexing.pool import Pool
    from domain_cbir.ranking.ranker import Ranker
    from domain_cbir.search.queries import Reading, Readings
    from domain_cbir.search.request import Request
    from domain_cbir.search.searcher import Searcher
    from domain_cbir.store.scan_cache import Scan
    from domain_cbir.tuning.examples import Examples
    from domain_cbir.upkeep.checkup import Checkup
    from domain_cbir.upkeep.erasure import Forgotten
    from domain_cbir.upkeep.relocation import Relocated
    from domain_cbir.watching.loop import Update

File = str | os.PathLike[str]
Features = str | Iterable[str]


# When the items change, the threads that search wait for one new scan, and do not each build their own.
_ONE_SCAN_IS_BUILT_AT_A_TIME = Lock()


class Collection(Notebook):
    """One SQLite file of one domain's items. Each call opens it anew, so there is nothing to close.

    `create`, `open` and `at` return the domain's own subclass, if it has one. What is ranked, scored and
    tuned is a `corpus`: the items, unless the domain offers another.
    """

    _CORPORA: ClassVar[Mapping[str, type[Corpus]]] = {ITEMS: ItemCorpus}

    def __init__(self, path: Path, domain: Domain) -> None:
        """Use `create`, `open` or `at`."""
        self.path, self.domain = path, domain
        self._scans: dict[str, Scan] = {}  # by corpus

    @classmethod
    def create(
        cls, path: File, domain: str, *, features: Features = "default", block_size: int | None = None
    ) -> Self:
        """Make an empty collection of a domain's items where no file is yet."""
        collection = cls._of(absolute(path), domain_named(domain))
        profile = collection._parse(features, block_size)
        if not database.is_vacant(collection.path):
            raise CbirError(f"{collection.path} exists already. Open it, or choose another name.")
        collection._create(profile)
        return collection

    @classmethod
    def open(cls, path: File, domain: str | None = None) -> Self:
        """Open a collection. With a `domain`, it must be of that one."""
        return cls._of(absolute(path), domain_at(absolute(path), domain))

    @classmethod
    def at(cls, path: File, domain: str | None = None) -> Self:
        """Open a collection or, if there is none, let the first `index` that finds input create it."""
        if not database.is_vacant(absolute(path)):
            return cls.open(path, domain)
        if domain is None:
            raise CbirError(
                f"There is no collection at {path}. To make one, add --domain {'|'.join(DOMAINS)}."
            )
        return cls._of(absolute(path), domain_named(domain))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scans = {}  # unmaps the scan cache

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_scans": {}}  # another process maps the cache for itself

    def __repr__(self) -> str:
        return f"<{self.domain.name} collection at {self.path}>"

    def index(
        self,
        paths: Paths,
        *,
        labels: File | None = None,
        label_column: str | None = None,
        group_column: str | None = None,
        keep: str | Iterable[str] = (),
        encoding: str | None = None,
        label_from_folder: bool = False,
        features: Features | None = None,
        block_size: int | None = None,
        prune: bool = False,
        reread: bool = False,
        readmit: bool = False,
        calibration: int | str | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        progress: Progress = no_progress,
    ) -> IndexReport:
        """Add or refresh the files, folders and zips at `paths`. Only new or changed files are decoded.

        `labels`, `keep` and `encoding` are as for `label`.
        `features` or `block_size` change the whole collection's. `prune` removes what was deleted.
        `reread` decodes unchanged files too. `readmit` takes in those that `forget` erased.
        `calibration` is the id of the one to read new photos with, or a name that the domain knows some by.
        Files are decoded by `workers` processes here, or on the Dask cluster of `scheduler`.
        """
        from domain_cbir.indexing.backfill import renew_features, switch_features
        from domain_cbir.indexing.run import IndexRun
        from domain_cbir.indexing.survey import require_input
        from domain_cbir.workers import cluster_at

        require_whole("workers", workers or 1, 1, 512)
        if workers and scheduler is not None:
            raise CbirError("--workers counts processes here, and a cluster brings its own. Leave one out.")
        roots = resolve_roots(paths)
        rules = sheet_rules(self.domain, label_column, group_column, keep, encoding)
        table = self._read_labels(labels, rules) if labels else None
        ignored = database.own_paths(self.path) | ({str(table.path)} if table else set())
        with ExitStack() as stack:
            pool = workers if scheduler is None else stack.enter_context(cluster_at(scheduler))
            if database.is_vacant(self.path):
                first = self._parse("default" if features is None else features, block_size)
                require_input(self.domain, roots, ignored)
                if table:
                    rules.check(None, table)
                self._create(first)
            store = stack.enter_context(database.opened(self.path))
            if table:
                rules.check(store, table)
            profile = self._new_features(store, features, block_size)
            label = partial(label_from_folders, store, rules) if label_from_folder else None
            run = IndexRun(store, self.domain, pool, progress, calibration, reread=reread, readmit=readmit)
            report = run.run(roots, profile, prune=prune, ignored=ignored, label=label)
            if table:
                report = replace(report, labels=self._apply_labels(store, rules, table, pool, progress))
            elif rules.keep:
                with store.writing():
                    rules.remember(store)
            try:
                if profile:
                    decoded = switch_features(store, self.domain, profile, pool, progress)
                else:
                    decoded = renew_features(store, self.domain, pool, progress)
            except CbirError as error:
                raise CbirError(f"The files are indexed, with the old features. {error}") from error
            report = replace(report, decoded=report.decoded + decoded)
            return self._finish_indexing(store, report, pool, progress)

    def add(self, reading: "Reading", folder: File) -> Item:
        """Index what was read from files that will not stay, such as an upload's, and return its item.

        The files are copied as they are into `folder`, under names that tell nothing. `forget` deletes them.
        """
        from domain_cbir.upkeep.kept_files import add_copies

        with database.opened(self.path) as store:
            return add_copies(store, self.domain, reading.item, absolute(folder), self.index)

    def watch(
        self,
        source: File,
        *,
        stop: Event | None = None,
        settle: float = 1.0,
        poll: float = 2.0,
        prune: bool = False,
        progress: Progress = no_progress,
        **indexing: Any,
    ) -> "Generator[Update]":
        """Keep the collection current from a folder, and yield what changes, until `stop` is set.

        A file is indexed once it has not changed for `settle` seconds. Where no events come, the folder is
        looked at every `poll` seconds. `prune` and any further arguments are as for `index`.
        """
        from domain_cbir.watching.indexer import watch_folder

        index = partial(self.index, **indexing)
        return watch_folder(self.path, self.domain, source, index, (settle, poll), prune, stop, progress)

    def label(
        self,
        file: File,
        *,
        label_column: str | None = None,
        group_column: str | None = None,
        keep: str | Iterable[str] = (),
        encoding: str | None = None,
        workers: int | None = None,
        progress: Progress = no_progress,
    ) -> LabelReport:
        """Set labels, groups and other columns from a CSV, TSV or xlsx file. Empty cells change nothing.

        A medical collection stores only the other columns that `keep` names, now or at any earlier time.
        `encoding` is the code page of a text file that is neither UTF-8 nor UTF-16, such as `gbk`.
        """
        rules = sheet_rules(self.domain, label_column, group_column, keep, encoding)
        table = self._read_labels(file, rules)
        require_whole("workers", workers or 1, 1, 512)
        with database.opened(self.path) as store:
            return self._apply_labels(store, rules, table, workers, progress)

    def label_item(self, item_id: int, label: str | Iterable[str] | None) -> Item:
        """Give an item one label or several, in the place of those it had. None leaves it without."""
        with database.opened(self.path) as store, store.writing():
            label_by_hand(store, sheet_rules(self.domain), one_item(store, item_id).id or 0, label)
            return one_item(store, item_id)

    def items(self, *, where: Where | None = None, text: str | None = None) -> list[Item]:
        """List the items, or those that meet the conditions of `where` and whose kept text has the words."""
        with self._reading() as store:
            return list(store.items.get(ids_where(store, self.domain, where, text)))

    def item(self, item_id: int) -> Item:
        """Return one item, or raise `NoSuchItem`."""
        with self._reading() as store:
            return one_item(store, item_id)

    def study(self, item_id: int) -> list[Item]:
        """List the items of an item's study, itself among them. `search` with `cases` takes their ids."""
        with self._reading() as store:
            item = one_item(store, item_id)
            if not (study := self.domain.study_of(item)):
                return [item]
            kin = store.items.get({item_id, *store.items.grouped_with([item_id])})
            return [one for one in kin if (one.group, self.domain.study_of(one)) == (item.group, study)]

    def page(self, *, where: Where | None = None, text: str = "", offset: int = 0, limit: int = 50) -> Page:
        """List some of the items, in order of id, and count how many there are in all.

        Each word of `text` must be the item's id, which then comes first, or occur in its labels, meta or
        file name. A domain that hides file names or unmasked columns does not look in them.
        """
        with self._reading() as store:
            return page_of(store, self.domain, where, text, offset, limit)

    def keys_for_pages(self) -> list[str]:
        """List the keys that a page may filter on and tally, without giving away what it must not show."""
        with self._reading() as store:
            hidden = {key for key in store.items.unchecked_keys() if not self.domain.may_show(key)}
            return list(
                dict.fromkeys(key for key in (*COLUMNS, *store.items.meta_keys()) if key not in hidden)
            )

    def tally(self, key: str = "label") -> dict[str, int]:
        """Count the items that have each value of `label`, `group` or a meta key."""
        key = meta_key(key)
        with self._reading() as store:
            return store.items.tally(key)

    def info(self) -> Info:
        """Summarise what the collection holds."""
        with self._reading() as store:
            return Info(
                path=str(self.path),
                domain=self.domain.name,
                format=store.format,
                features=store.settings["features"],
                profile=store.profiles.activations()[-1],
                labels=dict(sorted(store.items.tally("label").items())),
                meta_keys=store.items.meta_keys(),
                unfinished=store.files.is_unfinished(),
                bytes=self.path.stat().st_size,
                **store.items.counts(),
            )

    def read(self, paths: Paths, *, progress: Progress = no_progress) -> "Readings":
        """Decode the items under `paths` once, for any number of searches. Nothing is stored.

        Worker processes do it, so a file that crashes its decoder is only skipped.
        """
        from domain_cbir.search.queries import read_apart

        roots = resolve_roots(paths)
        with self._reading() as store:
            return read_apart(store, self.domain, roots, progress)

    def search(
        self,
        paths: "Paths | int | Reading | Sequence[int | Reading]",
        k: int = 10,
        *,
        corpus: str | None = None,
        profile: str | None = None,
        where: Where | None = None,
        text: str | None = None,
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
        explain: bool = True,
        cases: bool = False,
        progress: Progress = no_progress,
        _widen: "Callable[[Scope, Request], AbstractContextManager[Scope]] | None" = None,  # by a `Span`
    ) -> Results:
        """Find the `k` nearest items to each item under `paths`: never itself, nor by default its group.

        In place of paths it takes an item's id, one of the results of `read`, or a list of them.
        With `cases`, each group gives one hit at most, and all the series of a study give one result.
        `text` keeps the items whose kept text has all its words.
        `group` names the queries' group, where their files do not.
        `exact` compares a long series with every item of a large collection, and not with a shortlist.
        `slices` are the first and last to search with, from 1. `box` is x, y, width and height on one.
        `relevant` and `irrelevant` are ids to learn from. A `session` stores them, and adds its earlier ones.
        Without `explain`, each result has only a `ranking`, which is far cheaper for a large `k`.
        """
        from domain_cbir.search.request import Request, judgements_of

        request = Request(
            k=k,
            corpus=corpus,
            profile=profile,
            where=where,
            text=text,
            same_group=same_group,
            group=group,
            exact=exact,
            slices=slices,
            box=box,
            verdicts=judgements_of(relevant, irrelevant),
            learner=learner,
            session=session,
            seed=seed,
            explain=explain or cases,
            cases=cases,
        )
        with database.opened(self.path) as store:
            own = Scope(partial(self._corpus, store), self._scanning)
            with store.reading(), _widen(own, request) if _widen else nullcontext(own) as scope:
                searcher, results = self._answer(scope, paths, request, progress)
            results[:] = map(searcher.with_round_stored, results)
        return results

    def box_at(self, origin: Origin, outline: tuple[float, float, float, float]) -> tuple[int, int, int, int]:
        """Turn a rectangle on a frame's preview (left, top, width and height, in 0..1) into a `box`."""
        from domain_cbir.search.regions import box_at

        return box_at(self.domain, origin, outline)

    def ranker(self, profile: str | None = None, *, corpus: str = ITEMS) -> tuple[list[int], "Ranker"]:
        """Return the id of each item, and the `Ranker` that holds their vectors in that order."""
        with self._reading() as store:
            scan = self._scanning(self._filled_corpus(store, corpus), profile)[0]
            scan.lease.renew()  # for good, since the caller may use it at any time
            return scan.ids.tolist(), scan.ranker

    def previews(self, origins: Iterable[Origin], side: int = 256) -> Iterator[tuple[Origin, Preview]]:
        """Draw frames from items' `origins`. Each comes with its pictures, or the reason why it has none."""
        return previews(self.domain, origins, side)

    def contours(self, hits: Iterable[Hit]) -> dict[int, Contours]:
        """Trace those of these hits that have more than a box, in 0..1 of that box, by their `example_id`."""
        return {}

    def view_for(self, result: Result) -> str:
        """Name the view, among those of `previews`, in which a result's query is best seen."""
        return self.domain.usual_view

    def evaluate(
        self,
        *,
        corpus: str = ITEMS,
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
        require_whole("queries", queries, 1)
        require_whole("seed", seed, 0)
        with self._reading() as store:
            return self._examples(store, corpus, where, progress).evaluate(profile, queries, seed)

    def tune(
        self,
        method: str = "auto",
        optimizer: str | None = None,
        *,
        corpus: str = ITEMS,
        profile: str | None = None,
        where: Where | None = None,
        name: str | None = None,
        activate: bool = True,
        from_sweep: int | None = None,
        from_feedback: bool = False,
        progress: Progress = no_progress,
        **recipe: Unpack[TuningOptions],
    ) -> Run:
        """Learn a profile from the labelled items, starting at `profile`, and score it on held-out ones.

        It is activated only if it beats the active one by more than chance. `recipe` takes `seed`,
        `budget`, `fitness` and the other options of the command. Ctrl-C keeps the best so far.
        """
        from domain_cbir.tuning import runs

        with database.opened(self.path) as store:
            with store.reading():
                name = name and profiles.free_name(self._corpus(store, corpus), name)
                checked = runs.recipe_for(self._corpus(store, corpus), method, optimizer, recipe, from_sweep)
                source = self._examples(store, corpus, where, progress)
                if from_feedback:
                    validation = source.cross_validation_of_feedback(checked, profile)
                else:
                    validation = source.cross_validation(checked, profile, sweep=from_sweep)
            return runs.tune(source, validation, name, activate=activate, sweep=from_sweep)

    def sweep(
        self,
        optimizer: str,
        trials: int = 20,
        *,
        corpus: str = ITEMS,
        method: str = "auto",
        seeds: int = 3,
        workers: int = 1,
        scheduler: str | None = None,
        profile: str | None = None,
        where: Where | None = None,
        progress: Progress = no_progress,
        **recipe: Unpack[TuningOptions],
    ) -> Run:
        """Search the optimizer's own settings until the sweep has `trials`. The same call resumes it.

        `workers` trials run at once: here, or on the Dask cluster of `scheduler`, which gives the same ones.
        """
        from domain_cbir.tuning import runs
        from domain_cbir.workers import workers_for

        require_whole("trials", trials, 1, 5000)
        require_whole("seeds", seeds, 1, 100)
        require_whole("workers", workers, 1, 512)
        with database.opened(self.path) as store, workers_for(workers, scheduler) as pool:
            with store.reading():
                checked = runs.recipe_for(self._corpus(store, corpus), method, optimizer, recipe)
                source = self._examples(store, corpus, where, progress)
                validation = source.cross_validation(checked, profile, once=True)
            return runs.sweep(source, validation, pool, trials=trials, seeds=seeds, at_once=workers)

    def fit(
        self,
        method: str,
        optimizer: str | None = None,
        *,
        corpus: str = ITEMS,
        profile: str | None = None,
        where: Where | None = None,
        rivals: bool = False,
        progress: Progress = no_progress,
        **recipe: Unpack[TuningOptions],
    ) -> Fit:
        """One search on all the items of `where`. Nothing is held out or stored: that is the caller's job."""
        from domain_cbir.tuning import runs

        with self._reading() as store:
            checked = runs.recipe_for(self._corpus(store, corpus), method, optimizer, recipe)
            source = self._examples(store, corpus, where, progress)
            return runs.prepared_fit(source, checked, profile, rivals=rivals)(progress)

    def fit_each(
        self,
        method: str,
        recipes: Iterable[FitOptions],
        *,
        corpus: str = ITEMS,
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
        from domain_cbir.tuning import runs
        from domain_cbir.workers import workers_for

        require_whole("workers", workers, 1, 512)
        with self._reading() as store, workers_for(workers, scheduler) as pool:
            checked = [
                runs.recipe_for(self._corpus(store, corpus), method, one.get("optimizer"), one)
                for one in recipes
            ]
            source, fits = self._examples(store, corpus, where, progress), []
            searches = (runs.prepared_fit(source, one, profile, rivals=rivals) for one in checked)
            for fit in pool.map(operator.call, searches):
                fits.append(fit)
                progress("Searches", len(fits), len(checked))
            return fits

    def runs(self, ids: Iterable[int] | None = None) -> list[Run]:
        """List these tunings and sweeps, or all of them."""
        with self._reading() as store:
            return [store.runs.get(run) for run in (store.runs.ids() if ids is None else ids)]

    def profiles(self) -> list[ProfileInfo]:
        """List the profiles of each corpus that has any, with its default one first."""
        with self._reading() as store:
            corpora = (self._corpus(store, name) for name in self._CORPORA)
            return [
                profiles.describe(corpus, profiles.saved(corpus, name))
                for corpus in corpora
                if corpus.name == ITEMS or not corpus.is_empty() or corpus.profiles.names()[1:]
                for name in corpus.profiles.names()
            ]

    def activate(
        self, name: str, *, corpus: str | None = None, progress: Progress = no_progress
    ) -> ProfileInfo:
        """Make a profile the one that ranks its corpus. Features that it needs are extracted first."""
        with database.opened(self.path) as store:
            own = self._corpus_of_profile(store, name, corpus)
            return profiles.describe(own, profiles.activate(own, name, progress))

    def rollback(self, *, corpus: str = ITEMS, progress: Progress = no_progress) -> ProfileInfo:
        """Go back to the profile that was active before this one."""
        with database.opened(self.path) as store:
            own = self._corpus(store, corpus)
            return profiles.describe(own, profiles.activate(own, None, progress))

    def export_profile(self, name: str, *, corpus: str | None = None) -> dict[str, Any]:
        """Return a profile as JSON values. It holds nothing about any item."""
        with self._reading() as store:
            own = self._corpus_of_profile(store, name, corpus)
            return profiles.exported(profiles.saved(own, name), self.domain)

    def import_profile(self, file: File, name: str | None = None) -> ProfileInfo:
        """Add an exported profile to the corpus that it was made for, without activating it."""
        from domain_cbir.ranking.definitions import read_export  # loads Numba

        export = read_export(absolute(file))
        profiles.require_domain(export, self.domain, absolute(file))
        with database.opened(self.path) as store:
            fitting = (key for key, one in self._CORPORA.items() if one.subject == export.profile.subject)
            corpus = self._corpus(store, next(fitting, ITEMS))
            return profiles.describe(corpus, profiles.add_export(corpus, export, name))

    def check(self, *, reread: bool = False, progress: Progress = no_progress) -> "Checkup":
        """Verify the file, the cache and the source files. A damaged cache is deleted.

        A source file is read only if its size or times have changed, unless `reread`.
        """
        from domain_cbir.upkeep.checkup import check

        with database.opened(self.path) as store:
            return check(store, reread, progress)

    def backup(self, file: File, *, progress: Progress = no_progress) -> Path:
        """Copy the collection as it is at one moment, to a new file. Others may go on using it."""
        from domain_cbir.store.backup import back_up

        with database.opened(self.path) as store:
            back_up(store, absolute(file), progress)
        return absolute(file)

    def relocate(self, old: File, new: File, *, progress: Progress = no_progress) -> "Relocated":
        """Record that the files which were under `old` are now under `new`."""
        from domain_cbir.indexing.lock import one_run_at_a_time
        from domain_cbir.upkeep.relocation import relocate

        with database.opened(self.path) as store, one_run_at_a_time(store, progress), store.writing():
            return relocate(store, os.fspath(old), os.fspath(new))

    def export(
        self,
        folder: File,
        tables: str | Iterable[str] | None = None,
        formats: str | Iterable[str] | None = None,
        *,
        k: int = 10,
        profile: str | None = None,
        where: Where | None = None,
        identifiers: bool = False,
        progress: Progress = no_progress,
    ) -> list[str]:
        """Write `labels`, `features`, `rankings` and the domain's tables as `csv` and `npz`.

        It returns the files' paths. Only with `identifiers` do the labels hold source paths, and what else
        leads back to a person.
        """
        from domain_cbir.upkeep.export import FORMATS, Export, chosen, tables_of

        require_whole("k", k, 1)
        tables, formats = chosen(tables, tables_of(self.domain), "table"), chosen(formats, FORMATS, "format")
        with self._reading() as store:
            scan = self._scanning(self._filled_corpus(store, ITEMS), profile)[0]
            ids = sorted(self._some_ids(store, where) or scan.ids.tolist())
            export = Export(store, self.domain, scan, ids, k, identifiers, progress)
            return export.write(absolute(folder), tables, formats)

    def forget(
        self,
        group: str | None = None,
        *,
        items: Iterable[int] = (),
        dry_run: bool = False,
        progress: Progress = no_progress,
    ) -> "Forgotten":
        """Erase the group with this ID, or these `items`, for good. `index` then leaves their files out.

        Source files and backups are not touched. With `dry_run`, it only says what would go.
        """
        from domain_cbir.upkeep.erasure import forget, preview

        group, items = None if group is None else str(group), list(items)
        if not (items or (group or "").strip()):
            raise CbirError(f"Nobody is named. Give a {self.domain.group_noun}'s ID, or the ids of items.")
        with database.opened(self.path) as store:
            if dry_run:
                return preview(store, self.domain, group, items)
            self._scans = {}  # unmaps the cache
            return forget(store, self.domain, group, items, progress)

    @classmethod
    def _of(cls, path: Path, domain: Domain) -> Self:
        own = getattr(part(domain.name, "collection"), "COLLECTION", cls)
        return (own if issubclass(own, cls) else cls)(path, domain)

    def _create(self, profile: Profile) -> None:
        profile.load_models()
        database.create(self.path, self.domain.name, str(profile))
        domain_at(self.path, self.domain.name)  # another process may have made it first

    def _parse(
        self, features: Features, block_size: int | None = None, replacing: Profile | None = None
    ) -> Profile:
        default = self.domain.default_features
        return Profile.parse(features, default=default, block_size=block_size, replacing=replacing)

    def _apply_labels(
        self, store: Store, rules: SheetRules, table: LabelTable, workers: "Pool", progress: Progress
    ) -> LabelReport:
        """Outside a transaction, so that a domain whose rows need more work can override it."""
        with store.writing():
            rules.remember(store)
            return apply_table(store, rules, table)

    def _finish_indexing(
        self, store: Store, report: IndexReport, workers: "Pool", progress: Progress
    ) -> IndexReport:
        """The last step of `index`, in which a domain brings its own records up to date."""
        return report

    def _corpus(self, store: Store, name: str) -> Corpus:
        if name not in self._CORPORA:
            raise CbirError(
                f"A {self.domain.name} collection has no corpus {name[:40]!r}. "
                f"Choose from: {', '.join(self._CORPORA)}."
            )
        return self._CORPORA[name](store, self.domain)

    def _filled_corpus(self, store: Store, name: str) -> Corpus:
        corpus = self._corpus(store, name)
        corpus.require_examples()
        return corpus

    def _corpus_of_profile(self, store: Store, profile: str, name: str | None) -> Corpus:
        return self._corpus(store, name or store.profiles.corpora().get(profile.strip().lower(), ITEMS))

    def _some_ids(self, store: Store, where: Where | None, corpus: str = ITEMS) -> set[int] | None:
        own = self._corpus(store, corpus)
        ids = own.where(where)
        if ids is not None and not ids:
            raise CbirError(f"No {own.noun} meets the --where conditions. `{corpus}` lists their values.")
        return ids

    def _examples(self, store: Store, corpus: str, where: Where | None, progress: Progress) -> "Examples":
        from domain_cbir.tuning.examples import Examples  # loads Numba

        return Examples(self._filled_corpus(store, corpus), self._some_ids(store, where, corpus), progress)

    def _answer(
        self, scope: Scope, asked: Any, request: "Request", progress: Progress
    ) -> tuple["Searcher", Results]:
        """Search the items. A domain with another corpus overrides this, and chooses between them."""
        from domain_cbir.search.cases import answer_by_study

        corpus = scope.corpus(request.corpus or ITEMS)
        corpus.require_examples()
        searcher = self._searcher(scope, corpus, request, progress)
        queries, skipped = corpus.queries(searcher.scan, asked, request.group, progress)
        request.require_fit_for(len(queries))
        results = Results()
        if request.cases:
            results += answer_by_study(searcher, queries)
        else:
            for query in queries:
                results.append(searcher.answer(query))
                progress("Searching", len(results), len(queries))
        results.skipped = skipped + searcher.skipped
        return searcher, results

    def _searcher(
        self, scope: Scope, corpus: Searchable, request: "Request", progress: Progress
    ) -> "Searcher":
        from domain_cbir.search.searcher import Searcher

        with _ONE_SCAN_IS_BUILT_AT_A_TIME:
            scan, named = scope.scanning(corpus, request.profile)
        return Searcher(corpus, scan, named, request, progress)

    def _scanning(self, corpus: Corpus, profile: str | None) -> tuple["Scan", NamedProfile]:
        """Return a scan that may be used until the corpus's store closes."""
        named = profiles.find(corpus, profile)
        scan = self._scans[corpus.name] = corpus.scan(named.profile, self._scans.get(corpus.name))
        return scan, named

    def _new_features(
        self, store: Store, features: Features | None, block_size: int | None
    ) -> Profile | None:
        """None if they are those in use. The block size stays unless another is named."""
        current, kept = store.profiles.default(), store.profiles.kept()
        features = str(current) if features is None else features
        text = features if isinstance(features, str) else ",".join(features)
        wanted = self._parse(text, block_size, kept)
        if block_size is None and "block_size" not in text.lower() and wanted.block_size:
            wanted = self._parse(text, current.block_size, kept)
        return None if wanted == current else wanted

    def _read_labels(self, file: File, rules: SheetRules) -> LabelTable:
        if not database.is_vacant(self.path):
            with self._reading() as store:
                rules.recall(store)
        return read_table(Path(canonical(file)), rules)


def absolute(path: File) -> Path:
    return Path(real_path(os.path.expanduser(path)))


def domain_at(path: Path, expected: str | None) -> Domain:
    with database.opened(path) as store:
        domain = domain_named(store.settings["domain"])
    if expected not in (None, domain.name):
        raise CbirError(
            f"{path} is a {domain.name} collection, and cannot hold {expected} items. "
            "Give them a file of their own."
        )
    return domain
