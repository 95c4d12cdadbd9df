"""`MedicalCollection`, with the methods that fill it from a PACS and that name a case there."""

import os
from collections.abc import Generator, Iterable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, cast

from domain_cbir.collection import Features, File
from domain_cbir.domain import Domain
from domain_cbir.domains.medical.domain import Medical
from domain_cbir.domains.medical.lesions.api import LesionKeeping
from domain_cbir.domains.medical.lesions.records import MedicalIndexReport
from domain_cbir.domains.medical.lesions.searching import LesionSearch
from domain_cbir.domains.medical.nifti.modalities import StatedModalities
from domain_cbir.domains.medical.nifti.volumes import FORMAT
from domain_cbir.domains.medical.pacs.access import PacsOptions
from domain_cbir.domains.medical.pacs.address import Resource, is_in_pacs
from domain_cbir.domains.medical.pacs.client import PacsClient
from domain_cbir.domains.medical.pacs.selection import Day, Selection, Texts
from domain_cbir.domains.medical.tables import MedicalStore
from domain_cbir.domains.medical.viewing import SliceView, slice_views
from domain_cbir.errors import CbirError, require_whole
from domain_cbir.results import IndexReport, Origin, Progress, Results, no_progress
from domain_cbir.sources import Paths, is_under_any, resolve_roots
from domain_cbir.store import database
from domain_cbir.store.database import Store

if TYPE_CHECKING:
    from domain_cbir.indexing.pool import Pool
    from domain_cbir.watching.loop import Update


class MedicalCollection(LesionKeeping, LesionSearch):
    """A collection of scans, which a PACS can fill too. It reaches any PACS through its own `client`."""

    def __init__(self, path: Path, domain: Domain) -> None:
        if not isinstance(domain, Medical):
            raise CbirError(f"A {domain.name} collection cannot hold a PACS's scans. Use a medical one.")
        own = copy(domain)  # so that the settings given to this object are its alone
        own.remote = self.client = PacsClient()
        own.modalities = self._modalities = StatedModalities([path])
        super().__init__(path, own)

    def index(self, paths: Paths, *, modality: str | None = None, **options: Any) -> IndexReport:
        """Index as `Collection.index` does, whose `options` it takes.

        `modality` says that the NIfTI volumes among the files are CT or MR. By default their values tell.
        """
        if modality is not None:
            roots = resolve_roots(paths)
            stated = self._modalities.state(roots, modality)
            if not database.is_vacant(self.path):
                others = self.items(where={"format": FORMAT}) if "format" in self.info().meta_keys else []
                files = (one.paths[0] for one in others if one.found_meta["modality"] != stated)
                options["reread"] = options.get("reread") or any(is_under_any(one, roots) for one in files)
        return super().index(paths, **options)

    def search(
        self, paths: Any = None, k: int = 10, *, modality: str | None = None, **options: Any
    ) -> Results:
        """Search as `LesionSearch.search` does, whose `options` it takes.

        `modality` says that the NIfTI volumes and key images under `paths` are CT or MR. It holds for
        those paths in this object's later calls too.
        """
        if modality is None:
            return super().search(paths, k, **options)
        if not all(
            isinstance(one, str | os.PathLike)
            for one in (paths if isinstance(paths, list | tuple) else [paths])
        ):
            raise CbirError("A modality can be given only with the paths of files. Leave it out.")
        stated = self._modalities.state(resolve_roots(paths), modality)
        results = super().search(paths, k, **options)
        for query in (one for result in results for one in result.series or [result.query]):
            if (meta := query.found_meta).get("format") == FORMAT and meta["modality"] != stated:
                raise CbirError(
                    f"{query.paths[0]} is indexed as {meta['modality']}. "
                    f"To change that, index it again with --modality {stated}."
                )
        return results

    def pacs(
        self,
        address: str | None = None,
        *,
        study: Texts = (),
        series: Texts = (),
        accession: Texts = (),
        modality: Texts = (),
        since: Day = None,
        until: Day = None,
        features: Features | None = None,
        prune: bool = False,
        refetch: bool = False,
        readmit: bool = False,
        ae_title: str | None = None,
        move_port: int | None = None,
        ca_file: File | None = None,
        timeout: float | None = None,
        workers: int | None = None,
        progress: Progress = no_progress,
    ) -> IndexReport:
        """Add or refresh the CT and MR series of a PACS. Only instances that are new are fetched.

        `address` is `https://HOST/PATH` or `dicom://AE_TITLE@HOST:PORT`; by default, `DOMAIN_CBIR_PACS`.
        `prune` removes what the PACS says it no longer has. `refetch` also fetches what is known.
        `readmit` takes in what `forget` erased.
        `ae_title`, `move_port`, `ca_file` and `timeout` hold for this PACS in this object's later calls too.
        """
        from domain_cbir.domains.medical.cases.headers import add_descriptors
        from domain_cbir.domains.medical.pacs.run import PacsRun, require_match
        from domain_cbir.indexing.backfill import renew_features, switch_features

        require_whole("workers", workers or 1, 1, 512)
        selection = Selection.of(study, series, accession, modality, since, until)
        access = PacsOptions(
            ae_title, move_port, None if ca_file is None else os.path.abspath(ca_file), timeout
        )
        with self.client.connect(self.client.credentials.name(address, access)) as connection:
            if database.is_vacant(self.path):
                first = self._parse("default" if features is None else features)
                require_match(self.domain, connection, selection)
                self._create(first)
            with database.opened(self.path) as store:
                # First, so that what is new is fetched once, for the new features alone.
                profile = self._new_features(store, features, None)
                again = switch_features(store, self.domain, profile, workers, progress) if profile else 0
                run = PacsRun(
                    store, self.domain, connection, selection, progress, refetch=refetch, readmit=readmit
                )
                report = run.run(prune=prune, workers=workers)
                again += renew_features(store, self.domain, workers, progress)
                add_descriptors(cast(MedicalStore, store), self.domain, str(connection.address), progress)
                return self._finish_indexing(
                    store, replace(report, decoded=report.decoded + again), workers, progress
                )

    def watch(self, source: File, **options: Any) -> "Generator[Update]":
        """Keep the collection current from a folder, as `Collection.watch` does, or from a PACS's address.

        A PACS is asked every `poll` seconds, by default 30. Its further `options` are those of `pacs`,
        such as `since`, `modality` and `prune`.
        """
        if not is_in_pacs(address := os.fspath(source)):
            if foreign := options.keys() & {"since", "ae_title", "move_port", "ca_file", "timeout"}:
                raise CbirError(
                    f"--{min(foreign).replace('_', '-')} is for a PACS, not a folder. Leave it out."
                )
            return super().watch(source, **options)
        return self._watch_pacs(address, **options)

    def _watch_pacs(
        self,
        address: str,
        *,
        stop: Event | None = None,
        poll: float | None = None,
        since: Day = None,
        modality: Texts = (),
        ae_title: str | None = None,
        move_port: int | None = None,
        ca_file: File | None = None,
        timeout: float | None = None,
        progress: Progress = no_progress,
        **indexing: Any,
    ) -> "Generator[Update]":
        """A mistake in the arguments is raised at once. A PACS that is away is waited for."""
        from domain_cbir.domains.medical.pacs import watching
        from domain_cbir.watching.loop import follow

        indexing.pop("settle", None)  # a PACS has no half-written files
        if foreign := indexing.keys() - {"prune", "workers", "readmit"}:
            raise CbirError(
                f"Watching a PACS has no use for --{min(foreign).replace('_', '-')}. Leave it out."
            )
        if not 0 < (poll := watching.POLL_SECONDS if poll is None else poll) <= 86_400:
            raise CbirError(f"poll cannot be {poll}. Give a number of seconds, up to a day.")
        require_whole("workers", indexing.get("workers") or 1, 1, 512)
        selection = Selection.of(modality=modality, since=since)
        access = PacsOptions(
            ae_title, move_port, None if ca_file is None else os.path.abspath(ca_file), timeout
        )
        pacs = self.client.credentials.name(address, access)
        with self.client.connect(pacs):  # fails without the extra, or with a wrong setting
            known = watching.stored_stamps(self.path, self.domain, pacs)
        feed = watching.PacsFeed(self.client, pacs, selection, known, poll)
        intake = watching.PacsIntake(partial(self.pacs, address, modality=modality, **indexing))
        return follow(feed, intake, stop, progress, watching.MedicalUpdate)

    def pacs_paths(
        self, address: str | None = None, *, study: Texts = (), series: Texts = (), accession: Texts = ()
    ) -> list[str]:
        """Return the paths by which `search` finds these cases in a PACS, whether or not they are indexed."""
        chosen = Selection.of(study, series, accession)
        if not chosen.names_cases:
            raise CbirError("No case is named. Give a study UID, a series UID or an accession number.")
        pacs = self.client.credentials.name(address)
        by_uid = (Resource(pacs, *uids) for uids in product(chosen.studies or [""], chosen.series or [""]))
        by_number = (Resource(pacs, accession=number) for number in chosen.accessions)
        return [str(resource) for resource in (*by_uid, *by_number) if resource.member]

    def slice_views(self, origins: Iterable[Origin]) -> Iterator[tuple[Origin, SliceView | str]]:
        """Read frames from items' `origins` in true values, with their sides, scale and position.

        Each comes with its view, or the reason why it has none.
        """
        return slice_views(self.domain, origins)

    def _finish_indexing(
        self, store: Store, report: IndexReport, workers: "Pool", progress: Progress
    ) -> MedicalIndexReport:
        from domain_cbir.domains.medical.cases.headers import add_descriptors
        from domain_cbir.domains.medical.cases.statements import label_arrivals

        store = cast(MedicalStore, store)
        add_descriptors(store, self.domain, None, progress)
        arrivals = label_arrivals(store, self.domain, progress)
        own = super()._finish_indexing(store, report, workers, progress)
        return replace(own, labelled_on_arrival=arrivals.labelled, label_notes=arrivals.notes)


COLLECTION = MedicalCollection
