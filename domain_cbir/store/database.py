"""Opens and creates the SQLite file, and turns its failures into messages."""

import os
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlite_utils import Database

from domain_cbir.errors import CbirError
from domain_cbir.store import migrations
from domain_cbir.store.calibrations import Calibrations
from domain_cbir.store.erasure import Erasure
from domain_cbir.store.files import Files
from domain_cbir.store.graded import Graded
from domain_cbir.store.integrity import Integrity
from domain_cbir.store.items import Items
from domain_cbir.store.profiles import Profiles
from domain_cbir.store.runs import Runs
from domain_cbir.store.sessions import Sessions
from domain_cbir.store.settings import Settings
from domain_cbir.store.vectors import Vectors

WAIT_SECONDS = 900
_OLDEST_SQLITE = 3, 35  # for RETURNING


class Store:
    """One connection. Whatever is read inside `reading` or `writing` is from one moment."""

    def __init__(self, path: Path, db: Database) -> None:
        self.path, self._db = path, db
        self.calibrations = Calibrations(db)
        self.settings, self.files, self.vectors = Settings(db), Files(db, self.calibrations), Vectors(db)
        self.items, self.profiles, self.runs = Items(db, self.calibrations), Profiles(db), Runs(db)
        self.sessions, self.samples = Sessions(db), Graded(db, self.calibrations)
        self.integrity, self.erasure = Integrity(db), Erasure(db)

    @property
    def connection(self) -> sqlite3.Connection:
        return self._db.conn

    @property
    def format(self) -> int:
        return migrations.format_of(self._db)

    def latest_tokens(self) -> tuple[str, str]:
        """The revision and era as they are now. This connection may be reading an earlier moment."""
        with _connection(self.path) as db, db.atomic():
            return Settings(db)["revision"], Settings(db).era

    def drop_stale_cache(self) -> list[Path]:
        """It may hold the features of items that have been removed. Returns the files that would not go."""
        # Listed first, so that no file of a revision that comes meanwhile is taken for stale.
        files, current = list(side_folder(self.path).glob("*-*")), self.latest_tokens()
        stale = [file for file in files if not file.name.startswith(current)]
        for file in stale:
            with suppress(OSError):  # Windows refuses while another process maps it
                file.unlink()
        return [file for file in stale if file.exists()]

    def rewrite(self) -> None:
        """Leave no byte of a deleted row in the file or its log. It waits for those who read an older state.

        `secure_delete` alone leaves the copies that a row left behind as it moved between pages.
        """
        deadline = time.monotonic() + WAIT_SECONDS
        try:
            _patiently(self._db, "VACUUM")
            self._db.execute("PRAGMA busy_timeout = 50")  # a checkpoint keeps writers out while it waits
            while self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:  # 1 says busy
                if time.monotonic() > deadline:
                    raise CbirError("Another process keeps reading the collection. Let it end first.")
                time.sleep(0.2)
        except sqlite3.DatabaseError as error:
            raise _explained(self.path, error) from error

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._db.atomic():
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        # IMMEDIATE, because a reader that turns writer fails at once where this waits its turn.
        _patiently(self._db, "BEGIN IMMEDIATE")
        with self._db.conn:
            yield


def side_folder(path: Path) -> Path:
    """Holds the scan cache and the indexing lock. It may be deleted at any time."""
    return path.with_name(f"{path.name}-cache")


def own_paths(path: Path) -> set[str]:
    """All that a collection puts on disk, which is no input even when it lies among the images."""
    return {f"{path}{suffix}" for suffix in ("", "-wal", "-shm", "-journal", "-cache", "-server")}


def require_outside(path: Path, target: Path) -> None:
    """What lies in a collection's own folders is deleted with them, and outlasts a `forget` unseen."""
    if any(map(target.is_relative_to, own_paths(path))):
        raise CbirError(f"{target} is part of the collection itself. Choose another place.")


def is_vacant(path: Path) -> bool:
    """Whether nothing is at `path`, or only what a `create` that was cut short leaves."""
    if not path.is_file() or not path.stat().st_size:
        return not path.exists() or path.is_file()
    with _connection(path) as db:
        return not migrations.format_of(db) and not db.table_names()


def create(path: Path, domain: str, features: str) -> None:
    """Make an empty collection, unless another process just has."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Made aside, so that a kill leaves a collection or none. A log that is left over would be played
        # into that, though, and some file systems have no links; then it is made in place.
        if not (path.exists() or os.path.exists(f"{path}-wal")):
            with TemporaryDirectory(".partial", f"{path.name}.", path.parent) as aside:
                _lay_out(Path(aside, path.name), domain, features)
                with suppress(OSError):
                    os.link(Path(aside, path.name), path)
        _lay_out(path, domain, features)
    except OSError as error:
        raise CbirError(f"{path} cannot be created ({error.strerror}). Choose another place.") from error


def _lay_out(path: Path, domain: str, features: str) -> None:
    """It changes nothing in a file that has its tables."""
    path.touch(0o600)
    with suppress(OSError):  # some file systems have no modes
        path.chmod(0o600)  # an empty file may have been there
    with _connection(path) as db:
        _patiently(db, "PRAGMA journal_mode = WAL")
        store = Store(path, db)
        with store.writing():
            if not db.table_names():
                migrations.upgrade(db)
                store.settings.update(domain=domain, features=features, secret=secrets.token_hex(32))
                store.settings.new_revision()
        db.execute("PRAGMA wal_checkpoint(PASSIVE)")  # closing does so too, but keeps quiet if it fails


@contextmanager
def opened(path: Path) -> Iterator[Store]:
    """The collection at `path`, brought to the current format. Any other file is left untouched."""
    if not path.exists():
        raise CbirError(f"There is no collection at {path}. Check the spelling, or make one with `index`.")
    with _connection(path) as db:
        if db.execute("PRAGMA application_id").fetchone()[0] != migrations.APPLICATION_ID:
            raise _no_collection(path)
        store = Store(path, db)
        if store.format > migrations.FORMAT:
            raise CbirError(
                f"{path} has format {store.format}, from a later release; this one reads up to "
                f"{migrations.FORMAT}. Upgrade domain-cbir."
            )
        if store.format < migrations.FORMAT:
            if not os.access(path, os.W_OK):
                raise CbirError(
                    f"{path} is read-only, and must be upgraded once. Open a copy that can be written."
                )
            with store.writing():
                migrations.upgrade(db)
        yield store


@contextmanager
def _connection(path: Path) -> Iterator[Database]:
    if not path.is_file():
        raise _no_collection(path)
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise CbirError(
            f"This Python has SQLite {sqlite3.sqlite_version}, but 3.35 or later is needed. Use a newer one."
        )
    # On read-only media SQLite cannot make its shared-memory file, and with no log nobody is writing.
    frozen = not os.access(path.parent, os.W_OK) and not os.path.exists(f"{path}-wal")
    uri = f"{path.as_uri()}?mode=rw{'&immutable=1' if frozen else ''}"
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=5, isolation_level=None)) as connection:
            db = Database(connection, execute_plugins=False)
            _patiently(db, "PRAGMA schema_version")
            for pragma in ("foreign_keys = ON", "secure_delete = ON"):
                db.execute(f"PRAGMA {pragma}")
            yield db
    except sqlite3.DatabaseError as error:
        raise _explained(path, error) from error


def _patiently(db: Database, sql: str) -> None:
    """Wait for other processes in short spells, because Ctrl-C cannot interrupt SQLite's own wait."""
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            db.execute(sql)
            return
        except sqlite3.OperationalError as error:
            if _primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def _primary_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _no_collection(path: Path) -> CbirError:
    return CbirError(
        f"{path} is not a domain-cbir collection, and was left as it is. "
        "The collection's file comes first in a command, before any other path."
    )


def _explained(path: Path, error: sqlite3.DatabaseError) -> CbirError:
    code = _primary_code(error)
    if code == sqlite3.SQLITE_NOTADB:
        return _no_collection(path)
    advice = {
        sqlite3.SQLITE_BUSY: "Another process keeps it locked. Try again when that has ended.",
        sqlite3.SQLITE_FULL: "Free some space and run the command again: finished work is kept.",
        sqlite3.SQLITE_IOERR: "The disk may be full or failing. Check it and run the command again.",
        sqlite3.SQLITE_READONLY: "Check the permissions of the file and its folder.",
        sqlite3.SQLITE_CANTOPEN: "Check the permissions of the file and its folder.",
        sqlite3.SQLITE_CORRUPT: "It is damaged: restore a backup, or index the files into a new collection.",
    }.get(code, "Run `check` to see whether it is damaged.")
    cause = str(error).partition(" with text ")[0]  # what follows quotes a row
    return CbirError(f"The collection {path} cannot be used: {cause}. {advice}")
