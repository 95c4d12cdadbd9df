"""Opens and creates the SQLite file."""

import os
import secrets
import shutil
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from sqlite_utils import Database

from domain_cbir.errors import CbirError
from domain_cbir.permissions import make_private_folder
from domain_cbir.registry import part
from domain_cbir.store import cache_sweep, migrations, side_folders
from domain_cbir.store.atomic_files import partial_name
from domain_cbir.store.calibrations import Calibrations
from domain_cbir.store.connection import (
    Connection,
    ReadOnly,
    connected,
    explained,
    no_collection,
    patiently,
    require_local,
    rewrite,
)
from domain_cbir.store.erasure import Erasure
from domain_cbir.store.files import Files
from domain_cbir.store.integrity import Integrity
from domain_cbir.store.items import Items
from domain_cbir.store.profiles import Profiles
from domain_cbir.store.runs import Runs
from domain_cbir.store.sessions import Sessions
from domain_cbir.store.settings import Settings
from domain_cbir.store.vectors import VectorTable
from domain_cbir.threads import one_blas_thread

if TYPE_CHECKING:
    from domain_cbir.store.scan_cache import CorpusTables


class Store:
    """One connection. Whatever is read inside `reading` or `writing` is from one moment.

    A domain with tables of its own subclasses it, as `STORE` in its module `tables`.
    """

    def __init__(self, path: Path, db: Database, calibrations: Calibrations | None = None) -> None:
        self.path, self._db, self.calibrations = path, db, calibrations or Calibrations()
        self.settings, self.profiles, self.runs = Settings(db), Profiles(db), Runs(db)
        self.files, self.vectors = Files(db, self.calibrations), VectorTable(db, self.calibrations)
        self.items, self.sessions = Items(db, self.calibrations), Sessions(db)
        self.integrity, self.erasure = Integrity(db), Erasure(db)
        self.at_close = ExitStack()

    def corpora(self) -> list["CorpusTables"]:
        """Return the tables of each corpus that the scan cache may hold."""
        return [self]

    def domain_readers(self) -> dict[str, Callable[[], object]]:
        """Return a function that reads all of each kind of the domain's own records, for `check`."""
        return {}

    def domain_paths(self) -> list[str]:
        """Return the files that the domain's own records name."""
        return []

    def move_domain_paths(self, moved: Callable[[str], str]) -> int:
        """Put each of those paths through `moved`, and return how many records changed."""
        return 0

    def follow_frames(self, items: Collection[int]) -> None:
        """Keep the domain's records on their frames, once these items are assembled and before any goes."""

    @property
    def connection(self) -> Connection:
        return cast(Connection, self._db.conn)

    @property
    def format(self) -> int:
        return migrations.format_of(self._db)

    def latest_tokens(self) -> tuple[str, ...]:
        """Read `Settings.tokens` as they are now, though this connection may be at an earlier moment."""
        with connected(self.path) as db, db.atomic():
            return Settings(db).tokens()

    def drop_stale_cache(self) -> list[Path]:
        """Erase from the cache what the collection has lost, and return the files that still hold any."""
        return cache_sweep.sweep(self)

    def drop_abandoned_caches(self) -> list[Path]:
        """Delete the caches and uploads that no collection is beside, and return what would not go."""
        return side_folders.clear_abandoned(self.path, self.settings)

    def rewrite(self) -> None:
        """Leave no byte of a deleted row in the file or its log. It waits for readers of an older state."""
        with self._explaining():
            rewrite(self.path, self.connection)

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._db.atomic():
            yield
        self.connection.require_unchanged()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold a transaction that writes. Raise `ReadOnly` if the collection cannot be written."""
        with self._explaining():
            # IMMEDIATE, because a reader that turns writer fails at once where this waits its turn.
            patiently(self.connection, "BEGIN IMMEDIATE")
            with self.connection:
                yield

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise explained(self.path, error) from error


def own_paths(path: Path) -> set[str]:
    """Return all that a collection puts on disk, which is no input even when it lies among the images."""
    return {f"{path}{suffix}" for suffix in ("", "-wal", "-shm", "-journal", "-cache", "-server")}


def require_outside(path: Path, target: Path) -> None:
    """Refuse a target in the collection's own folders, where it could be deleted or outlast a `forget`."""
    if any(map(target.is_relative_to, own_paths(path))):
        raise CbirError(f"{target} is part of the collection itself. Choose another place.")


def is_vacant(path: Path) -> bool:
    """Whether nothing is at `path`, or only what a `create` that was cut short leaves."""
    if not path.is_file() or not path.stat().st_size:
        return not path.exists() or path.is_file()
    with connected(path) as db:
        return not migrations.format_of(db) and not db.table_names()


def create(path: Path, domain: str, features: str) -> None:
    """Make an empty collection, unless another process just has."""
    require_local(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Made aside, so that a kill leaves a collection or none. A log that is left over would be played
        # into that, though, and some file systems have no links; then it is made in place.
        if not (path.exists() or os.path.exists(f"{path}-wal")):
            aside = make_private_folder(partial_name(path))
            try:
                _lay_out(aside / path.name, domain, features)
                with suppress(OSError):
                    os.link(aside / path.name, path)
            finally:
                shutil.rmtree(aside, ignore_errors=True)
        _lay_out(path, domain, features)
    except OSError as error:
        raise CbirError(f"{path} cannot be created ({error.strerror}). Choose another place.") from error


def _lay_out(path: Path, domain: str, features: str) -> None:
    """Make the file and its tables, unless it has them."""
    path.touch(0o600)
    with suppress(OSError):  # some file systems have no modes
        path.chmod(0o600)  # an empty file may have been there
    with connected(path) as db:
        patiently(db.conn, "PRAGMA journal_mode = WAL")
        store = Store(path, db)
        with store.writing():
            if not db.table_names():
                migrations.upgrade(db)
                store.settings.update(domain=domain, features=features, secret=secrets.token_hex(32))
                store.settings.new_revision()
        db.execute("PRAGMA wal_checkpoint(PASSIVE)")  # closing does so too, but keeps quiet if it fails


@contextmanager
def opened(path: Path) -> Iterator[Store]:
    """Open the collection at `path`, and bring it to the current format. Any other file is left alone."""
    if not path.exists():
        raise CbirError(f"There is no collection at {path}. Check the spelling, or make one with `index`.")
    with connected(path) as db:
        if db.execute("PRAGMA application_id").fetchone()[0] != migrations.APPLICATION_ID:
            raise no_collection(path)
        store = Store(path, db)
        if store.format > migrations.FORMAT:
            raise CbirError(
                f"{path} has format {store.format}, from a later release; this one reads up to "
                f"{migrations.FORMAT}. Upgrade domain-cbir."
            )
        if not side_folders.is_at_home(path, store.settings):
            # A reader goes on if the file is read-only, full or long locked, and the next one tries again.
            with suppress(sqlite3.DatabaseError), store.connection:
                db.execute("BEGIN IMMEDIATE")
                side_folders.follow(path, store.settings)
        if store.format < migrations.FORMAT:
            try:
                with store.writing():
                    migrations.upgrade(db)
            except ReadOnly as error:
                raise ReadOnly(
                    f"{path} is read-only, and must be upgraded once. Open a copy that can be written."
                ) from error
        store = getattr(part(store.settings["domain"], "tables"), "STORE", Store)(path, db)
        with one_blas_thread(), store.at_close:  # all work on a collection is done while it is open
            yield store
