"""Connects to the SQLite file, turns its failures into messages, and rewrites it after an erasure."""

import os
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePath
from urllib.parse import quote

from sqlite_utils import Database

from domain_cbir.errors import CbirError
from domain_cbir.permissions import make_private_folder
from domain_cbir.store.side_folders import REWRITTEN, side_folder

WAIT_SECONDS = 900
_PAGES_AT_ONCE = 256  # of a rewriting
_OLDEST_SQLITE = 3, 35  # for RETURNING
_SHARE = re.compile(r"\\\\(?![?.]\\)|\\\\\?\\UNC\\", re.IGNORECASE)  # \\?\C: is a local drive
_USE_A_LOCAL_DISK = "Keep the collection on a local disk, and share it with `serve`."
_LOCKS_FAILED = {
    sqlite3.SQLITE_IOERR_LOCK,
    sqlite3.SQLITE_IOERR_RDLOCK,
    sqlite3.SQLITE_IOERR_SHMLOCK,
    sqlite3.SQLITE_IOERR_SHMMAP,
    sqlite3.SQLITE_PROTOCOL,
}


class ReadOnly(CbirError):
    """The collection can be read, but this account or its disk allows no change."""


class Connection(sqlite3.Connection):
    """In a folder that cannot be written it reads with no locks, so it must look out for writers itself."""

    _unlocked: tuple[Path, tuple[int, int]] | None = None

    def read_unlocked(self, path: Path, stamp: tuple[int, int]) -> None:
        self._unlocked = path, stamp

    def require_unchanged(self) -> None:
        """Raise if what has been read may mix two states of the file."""
        if self._unlocked and _stamp(self._unlocked[0]) != self._unlocked[1]:
            raise CbirError(
                f"The collection {self._unlocked[0]} was changed while it was being read, so the answer was "
                "thrown away. Try again. With the right to write to its folder, you can read during a change."
            )


@contextmanager
def connected(path: Path) -> Iterator[Database]:
    if not path.is_file():
        raise no_collection(path)
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise CbirError(
            f"This Python has SQLite {sqlite3.sqlite_version}, but 3.35 or later is needed. Use a newer one."
        )
    require_local(path)
    try:
        with closing(_connect(path)) as connection:
            # Or sorts and undo logs that outgrow the page cache would go to the system's temporary folder.
            for pragma in ("foreign_keys = ON", "secure_delete = ON", "temp_store = MEMORY"):
                connection.execute(f"PRAGMA {pragma}")
            try:
                yield Database(connection, execute_plugins=False)
            except Exception:  # a mix of two states may fail in any way
                connection.require_unchanged()
                raise
            connection.require_unchanged()
    except sqlite3.DatabaseError as error:
        raise explained(path, error) from error


def require_local(path: PurePath) -> None:
    """Refuse a Windows share. Two machines that write through SQLite's log would damage the file."""
    if _SHARE.match(path.drive + path.root):
        raise CbirError(
            f"{path} is on a network share, where SQLite cannot keep it safe. {_USE_A_LOCAL_DISK} "
            "Images and backups may lie on the share."
        )


def _connect(path: Path) -> Connection:
    try:
        return _first_read(path, "mode=rw")
    except sqlite3.OperationalError as error:
        # SQLite cannot make its log here. With none there, the file is whole until its stamp changes.
        stamp = _stamp(path)
        is_denied = _primary_code(error) in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)
        if not is_denied:
            raise
    if os.path.exists(f"{path}-wal"):  # a writer has just made it
        return _first_read(path, "mode=rw")
    connection = _first_read(path, "immutable=1")
    connection.read_unlocked(path, stamp)
    return connection


def _first_read(path: Path, options: str) -> Connection:
    # With its separators quoted too, no path is taken for a host's name.
    uri = f"file:{quote(os.fsencode(path), safe='')}?{options}"
    connection = sqlite3.connect(uri, 5, isolation_level=None, factory=Connection, uri=True)
    try:
        patiently(connection, "PRAGMA schema_version")
    except BaseException:
        connection.close()
        raise
    return connection


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def patiently(connection: sqlite3.Connection, sql: str) -> None:
    """Wait for other processes in short spells, because Ctrl-C cannot interrupt SQLite's own wait."""
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            connection.execute(sql)
            return
        except sqlite3.OperationalError as error:
            if _primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def _primary_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def no_collection(path: Path) -> CbirError:
    return CbirError(
        f"{path} is not a domain-cbir collection, and was left as it is. "
        "The collection's file comes first in a command, before any other path."
    )


def explained(path: Path, error: sqlite3.DatabaseError) -> CbirError:
    code = _primary_code(error)
    if code == sqlite3.SQLITE_NOTADB:
        return no_collection(path)
    advice = {
        sqlite3.SQLITE_BUSY: "Another process keeps it locked. Try again when that has ended.",
        sqlite3.SQLITE_FULL: "Free some space and run the command again: finished work is kept.",
        sqlite3.SQLITE_IOERR: "The disk may be full or failing. Check it and run the command again.",
        sqlite3.SQLITE_READONLY: "Check the permissions of the file and its folder.",
        sqlite3.SQLITE_CANTOPEN: "Check the permissions of the file and its folder.",
        sqlite3.SQLITE_CORRUPT: "It is damaged: restore a backup, or index the files into a new collection.",
    }.get(code, "Run `check` to see whether it is damaged.")
    if getattr(error, "sqlite_errorcode", 0) in _LOCKS_FAILED:
        advice = f"Its disk does not lock files as SQLite needs, as on a network. {_USE_A_LOCAL_DISK}"
    cause = str(error).partition(" with text ")[0]  # what follows quotes a row
    kind = ReadOnly if code == sqlite3.SQLITE_READONLY else CbirError
    return kind(f"The collection {path} cannot be used: {cause}. {advice}")


class _Overtaken(Exception):
    """Another process has written since the copy was made."""


def rewrite(path: Path, connection: sqlite3.Connection) -> None:
    """Replace the file's pages with those of a compact copy, and empty its log. One caller at a time.

    `secure_delete` alone leaves the copies that a row left behind as it moved between pages. A plain `VACUUM`
    would put all that stays in the system's temporary folder, or in memory.
    """
    copy = side_folder(path) / REWRITTEN
    try:
        make_private_folder(copy.parent)
        while not _replaced_by_way_of(copy, path, connection):
            pass
    except OSError as error:
        raise CbirError(f"{copy} cannot be written ({error.strerror}). Check its disk.") from error
    finally:
        with suppress(OSError):  # the next rewriting begins by deleting it
            copy.unlink()
    _empty_the_log(connection)


def _replaced_by_way_of(copy: Path, path: Path, connection: sqlite3.Connection) -> bool:
    """Returns False, with nothing changed, if that would have undone what another process wrote."""
    copy.unlink(missing_ok=True)
    copy.touch(0o600)
    with connected(path) as reader:
        reader.execute("PRAGMA synchronous = OFF")  # for the copy, which is of no use after a crash
        # SQLite takes the write lock anew for copying back, so a writer may slip in between the two.
        patiently(connection, "BEGIN IMMEDIATE")
        with connection:
            version = reader.execute("PRAGMA data_version").fetchone()
            reader.execute("VACUUM INTO CAST(? AS TEXT)", [os.fsencode(copy)])

        def watch(status: int, *_: int) -> None:
            if status != sqlite3.SQLITE_DONE and reader.execute("PRAGMA data_version").fetchone() != version:
                raise _Overtaken

        with closing(sqlite3.connect(copy)) as source, suppress(_Overtaken):
            # In two steps at least, since the last one commits before `watch` is called.
            (pages,) = source.execute("PRAGMA page_count").fetchone()
            source.backup(connection, pages=min(_PAGES_AT_ONCE, pages - 1), progress=watch)
            return True
    return False


def _empty_the_log(connection: sqlite3.Connection) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    connection.execute("PRAGMA busy_timeout = 50")  # a checkpoint keeps writers out while it waits
    while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:  # 1 says busy
        if time.monotonic() > deadline:
            raise CbirError("Another process keeps reading the collection. Let it end first.")
        time.sleep(0.2)
