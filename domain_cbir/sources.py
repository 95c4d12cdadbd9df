"""Finds the files under the paths that a user gives, in zips and in a PACS too, and reads their bytes."""

import hashlib
import os
import re
import stat
import zipfile
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import IO

from domain_cbir.errors import CbirError, UnusableFile
from domain_cbir.pacs.address import Place, is_in_pacs
from domain_cbir.rigs import Calibration

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

MAX_FILE_BYTES = 2 << 30
MAX_ZIP_MEMBERS = 500_000
HEAD_BYTES = 256
_SLASH = re.compile(r"[/\\]")  # some Windows tools write backslashes in zips
CANNOT_READ = "cannot be read"
CHANGED = "has changed since it was indexed"
DICOM_HEAD = bytes(128) + b"DICM"
ZIP_SIGNATURE = b"PK\x03\x04"
_CLUTTER = {"__macosx", "thumbs.db", ".ds_store", "desktop.ini", "@eadir", "$recycle.bin", ".trashes", ".git"}
_BAD_ZIP = (zipfile.BadZipFile, NotImplementedError, ValueError)
_MEMBERS_OF_DOCUMENTS = {"[Content_Types].xml", "mimetype", "META-INF/MANIFEST.MF"}


@dataclass(frozen=True, slots=True)
class Source:
    """A file, or the `member` of a zip file or of a PACS. `stamp` changes whenever the content may have.

    Its pixels are to be read with the `calibration`. `fetched` is what a PACS sent, or why it sent nothing.
    """

    file: str
    member: str | None = None
    stamp: str = ""
    calibration: Calibration | None = field(default=None, repr=False, compare=False)
    fetched: bytes | str | None = field(default=None, repr=False, compare=False)

    @classmethod
    def at(cls, place: Place) -> "Source":
        return cls(str(place.address), place.member)

    @property
    def is_remote(self) -> bool:
        return is_in_pacs(self.file)

    @property
    def path(self) -> str:
        """The name that users see: a member is written as if its zip were a folder."""
        separator = "/" if self.is_remote else os.sep
        return self.file if self.member is None else f"{self.file}{separator}{self.member}"

    @property
    def folder_name(self) -> str:
        """Of the folder that holds it. At the top of a zip, that is the one that holds the zip."""
        return [os.path.basename(os.path.dirname(self.file)), *_SLASH.split(self.member or "")[:-1]][-1]

    def head(self) -> bytes:
        if self.is_remote:
            return DICOM_HEAD  # known without asking
        with self._open() as stream:
            return stream.read(HEAD_BYTES)

    def read(self) -> bytes:
        if self.is_remote:
            return self._sent()
        with self._open(limited=True) as stream:
            # With no size, zipfile inflates all that there is before it cuts to the size it was told.
            return stream.read(-1 if self.member is None else self._entry().file_size)

    def read_unchanged(self, digest: str) -> bytes:
        """The bytes that were indexed under `digest`. The error completes "The file ...".

        A PACS's bytes have no digest. `indexing.rereading.read_again` checks its pictures instead.
        """
        if not self.exists():
            raise UnusableFile("is missing")
        if digest_of(data := self.read()) != digest and not self.is_remote:
            raise UnusableFile(CHANGED)
        return data

    def digest(self) -> str:
        if self.is_remote:
            raise UnusableFile("is in a PACS, which may not send the same bytes twice")
        with self._open(limited=True) as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]

    def exists(self) -> bool:
        if self.is_remote:
            return True  # only a run of `pacs` finds out otherwise
        try:
            return os.path.isfile(self.file) if self.member is None else bool(self._entry())
        except (OSError, KeyError, *_BAD_ZIP):
            return False

    def is_as_stamped(self) -> bool:
        """Whether it is there, and shows no sign of change."""
        if self.is_remote:
            return False  # there is no telling without fetching it
        if self.member is not None or not self.exists():
            return self.exists() and self.stamp == _member_stamp(self._entry())
        return self.stamp == _stamp(os.stat(self.file))

    def _sent(self) -> bytes:
        from domain_cbir.pacs.connecting import retrieved_quickly

        (sent,) = retrieved_quickly([Place.parse(self.path)]) if self.fetched is None else [self.fetched]
        if isinstance(sent, str):
            raise UnusableFile(sent)
        require_within_limit(len(sent))
        return sent

    def _entry(self) -> zipfile.ZipInfo:
        return _archive(self.file).getinfo(self.member or "")

    @contextmanager
    def _open(self, *, limited: bool = False) -> Iterator[IO[bytes]]:
        try:
            if limited:
                size = os.path.getsize(self.file) if self.member is None else self._entry().file_size
                require_within_limit(size)
            if self.member is not None and self._entry().flag_bits & 1:
                raise UnusableFile("in a zip with a password; unpack it, then index the folder")
            with (
                open(self.file, "rb")
                if self.member is None
                else _archive(self.file).open(self.member) as stream
            ):
                yield stream
        except (UnusableFile, MemoryError):
            raise
        except OSError as error:
            raise UnusableFile(_cannot_read(error)) from error
        except Exception as error:  # each compression method has errors of its own
            raise UnusableFile("cannot be unpacked from its zip; unpack it with another tool") from error


def require_within_limit(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise UnusableFile(f"larger than the limit of {MAX_FILE_BYTES >> 30} GiB for one file; split it")


def digest_of(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def resolve_roots(paths: Paths) -> list[str]:
    """Absolute forms of the user's paths, all of which must exist."""
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not given:
        raise CbirError("No path was given. Name at least one file or folder.")
    roots = [str(Place.parse(str(path))) if is_in_pacs(path) else canonical(path) for path in given]
    for path, root in zip(given, roots, strict=True):
        if not os.fspath(path) or not (is_in_pacs(root) or os.path.exists(root) or _members_at(root)):
            raise CbirError(f"{path} does not exist. Check the spelling, and that its drive is connected.")
    return list(dict.fromkeys(roots))


def canonical(path: str | os.PathLike[str]) -> str:
    """Resolve links to folders but not to files, whose own name and folder may carry their label."""
    absolute = Path(os.path.expanduser(path)).absolute()
    if os.path.isdir(absolute):
        return os.path.realpath(absolute)
    return os.path.join(os.path.realpath(absolute.parent), absolute.name)


def is_under_any(path: str, places: Container[str]) -> bool:
    while path not in places:
        path, name = os.path.split(path)
        if not name:
            return False
    return True


def volume_of(folder: str) -> str:
    """The mount point that holds `folder`. While it is not mounted, its files are away, not deleted."""
    path = Path(os.path.realpath(folder))
    return str(next(parent for parent in (path, *path.parents) if os.path.ismount(parent)))


@dataclass
class Walk:
    """Iterates over the sources under `roots`, and notes in `problems` each place that it cannot enter.

    A file for which `is_plain` holds is known not to be a zip, and is not opened to find out.
    """

    roots: list[str]
    ignored: Callable[[str], bool] = lambda path: False
    is_plain: Callable[[Source], bool] = lambda source: False
    problems: dict[str, str] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Source]:
        # Links go last, so that a folder is listed under its real name whenever that is under a root.
        pending, visited = deque(self.roots), set[str]()
        while pending:
            path = pending.popleft()
            place = os.path.realpath(path) if os.path.isdir(path) else path
            if place in visited or self.ignored(path):
                continue
            visited.add(place)
            try:
                if is_in_pacs(path):
                    yield from self._instances_at(path)
                elif os.path.isdir(path):
                    self._enter(path, pending)
                else:
                    yield from self._sources_at(path)
            except OSError as error:
                self.problems[path] = _cannot_read(error)
            except UnusableFile as error:
                self.problems[path] = str(error)

    def _instances_at(self, path: str) -> Iterator[Source]:
        from domain_cbir.pacs.listing import instances_at

        return map(Source.at, instances_at(Place.parse(path), self.problems))

    def _enter(self, folder: str, pending: deque[str]) -> None:
        with os.scandir(folder) as listing:
            entries = sorted((entry for entry in listing if not _is_clutter(entry.name)), key=os.fspath)
        if not entries and folder in self.roots:
            raise UnusableFile("an empty folder; if it is a drive, connect it")
        pending.extendleft(entry.path for entry in reversed(entries) if not entry.is_symlink())
        pending.extend(entry.path for entry in entries if entry.is_symlink())

    def _sources_at(self, path: str) -> Iterator[Source]:
        if path in self.roots and (members := _members_at(path)):
            yield from members
            return
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UnusableFile("not a regular file")
        source = Source(path, None, _stamp(status))
        if self.is_plain(source) or not _starts_like_zip(source):
            yield source
        else:
            yield from _members(source)


def _starts_like_zip(source: Source) -> bool:
    return source.head().startswith(ZIP_SIGNATURE)


def _members(source: Source) -> list[Source]:
    try:
        archive = _archive(source.file)
    except _BAD_ZIP as error:
        raise UnusableFile("a damaged or truncated zip; copy it again from its source") from error
    if len(archive.filelist) > MAX_ZIP_MEMBERS:
        raise UnusableFile(f"a zip of more than {MAX_ZIP_MEMBERS:,} files; unpack it, then index the folder")
    if _MEMBERS_OF_DOCUMENTS & archive.NameToInfo.keys():
        return [source]  # a spreadsheet or a program, which is a zip only underneath
    members = [
        Source(source.file, name, _member_stamp(entry))
        for name, entry in sorted(archive.NameToInfo.items())
        if not name.endswith(("/", "\\")) and not any(map(_is_clutter, _SLASH.split(name)))
    ]
    return members or [source]


def _members_at(path: str) -> list[Source]:
    """The members that a path into a zip names, as if the zip were a folder."""
    parent = next((one for one in Path(path).parents if os.path.isfile(one)), None)
    if parent is None:
        return []
    name = Path(path).relative_to(parent).as_posix()
    try:
        members = _members(Source(str(parent)))
    except UnusableFile:
        return []
    return [
        one
        for one in members
        if f"{one.member}/".replace("\\", "/").startswith(f"{name}/".replace("\\", "/"))
    ]


def _archive(file: str) -> zipfile.ZipFile:
    return _open_archive(file, _stamp(os.stat(file)))


@lru_cache(maxsize=2)  # opening it for each member would read the zip's whole directory each time
def _open_archive(file: str, stamp: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(file)


def _stamp(status: os.stat_result) -> str:
    # The change time catches an edit or a swap that keeps the size and restores the modification time.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _member_stamp(entry: zipfile.ZipInfo) -> str:
    return f"{entry.file_size}:{entry.CRC}"


def _is_clutter(name: str) -> bool:
    return name.startswith("._") or name.lower() in _CLUTTER


def _cannot_read(error: OSError) -> str:
    return f"{CANNOT_READ} ({error.strerror or error}); check its permissions and its drive"
