"""The methods that look after a collection."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from domain_cbir.collection.base import Base, File, absolute
from domain_cbir.errors import CbirError, require_whole
from domain_cbir.results import Progress, no_progress
from domain_cbir.searching.filters import Where
from domain_cbir.store import database

if TYPE_CHECKING:
    from domain_cbir.upkeep.checking import Checkup
    from domain_cbir.upkeep.forgetting import Forgotten
    from domain_cbir.upkeep.relocating import Relocated


class Upkeep(Base):
    def check(self, *, reread: bool = False, progress: Progress = no_progress) -> "Checkup":
        """Verify the file, the cache and the source files. A damaged cache is deleted.

        A source file is read only if its size or times have changed, unless `reread`.
        """
        from domain_cbir.upkeep.checking import check

        with database.opened(self.path) as store:
            return check(store, reread, progress)

    def backup(self, file: File, *, progress: Progress = no_progress) -> Path:
        """Copy the collection as it is at one moment, to a new file. Others may go on using it."""
        from domain_cbir.store.copying import back_up

        with database.opened(self.path) as store:
            back_up(store, absolute(file), progress)
        return absolute(file)

    def relocate(self, old: File, new: File, *, progress: Progress = no_progress) -> "Relocated":
        """Record that the files which were under `old` are now under `new`."""
        from domain_cbir.indexing.lock import one_run_at_a_time
        from domain_cbir.upkeep.relocating import relocate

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
        """Write `labels`, `features` and `rankings` as `csv` and `npz`, and return the files' paths.

        Only with `identifiers` do the labels hold source paths, and what else leads back to a patient.
        """
        from domain_cbir.upkeep.exporting import FORMATS, TABLES, Export, chosen

        require_whole("k", k, 1)
        tables, formats = chosen(tables, TABLES, "table"), chosen(formats, FORMATS, "format")
        with self._reading() as store:
            scan = self._scanning(store, profile)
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
        """Erase the patient or bale with the ID `group`, or these `items`, for good.

        Source files and backups are not touched. With `dry_run`, it only says what would go.
        """
        from domain_cbir.upkeep.forgetting import forget, preview

        group, items = None if group is None else str(group), list(items)
        if not (items or (group or "").strip()):
            raise CbirError("Nobody is named. Give a patient's or a bale's ID, or the ids of items.")
        with database.opened(self.path) as store:
            if dry_run:
                return preview(store, self.domain, group, items)
            self._scan = None  # unmaps the cache
            return forget(store, self.domain, group, items, progress)
