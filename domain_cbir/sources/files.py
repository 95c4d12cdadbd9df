"""Sources on a drive: a file of its own, and a member of a zip."""

import ctypes
import hashlib
import io
import os
import stat
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from itertools import chain
from typing import Any, ClassVar

from domain_cbir.errors import SkipKind, UnusableFile
from domain_cbir.results import Calibration
from domain_cbir.sources import archives
from domain_cbir.sources.archives import SLASH, ZipReader
from domain_cbir.sources.source import CHANGED, NO_MEMORY, Source, digest_of, remote_of, require_within_limit

HEAD_BYTES = 256
_PIECE_BYTES = 1 << 20
# From the Windows API.
_READ_ATTRIBUTES, _SHARE_ALL, _OPEN_EXISTING, _FILE_BASIC_INFO = 0x80, 7, 3, 0
_NO_HANDLE = ctypes.c_void_p(-1).value


@dataclass(frozen=True, slots=True)
class File(ABC):
    """A `Source` on a drive. The bytes of one that is packed with gzip are those that it unpacks to."""

    file: str
    member: str | None = None
    stamp: str = ""
    calibration: Calibration | None = field(default=None, repr=False, compare=False)
    next_step: ClassVar[str] = "Connect its drive, or index its folder again with --prune"

    def __reduce__(self) -> tuple[type["File"], tuple[Any, ...]]:
        """Several times quicker than a dataclass's own way, and every file is sent to a worker."""
        return type(self), (self.file, self.member, self.stamp, self.calibration)

    @property
    def stamped_size(self) -> int:
        """Its bytes when it was stamped, or 0 if it never was."""
        return int(self.stamp.partition(":")[0] or 0)

    @property
    def path(self) -> str:
        """The name that users see. A member is written as if its zip were a folder."""
        return self.file if self.member is None else f"{self.file}{os.sep}{self.member}"

    @property
    def folder_name(self) -> str:
        """The name of the folder that holds it. At the top of a zip, that is the one that holds the zip."""
        return [os.path.basename(os.path.dirname(self.file)), *SLASH.split(self.member or "")[:-1]][-1]

    def head(self) -> bytes:
        """Return the first bytes, which tell its format. An archive that must be unpacked is refused."""
        start = self._first(archives.SIGNATURES_END)
        archives.refuse_archive(start if any(start) else self._first(archives.DISC_SIGNATURE_END))
        return start[:HEAD_BYTES]

    def read(self) -> bytes:
        whole = io.BytesIO()
        with _reading():
            require_within_limit(self._size())
            whole.writelines(self._pieces(_PIECE_BYTES))
        return whole.getvalue()

    def read_unchanged(self, digest: str) -> bytes:
        """Return the bytes that were indexed under `digest`. The error completes "The file ..."."""
        if not self.exists():
            raise UnusableFile("is missing", SkipKind.UNREADABLE)
        if digest_of(data := self.read()) != digest:
            raise UnusableFile(CHANGED)
        return data

    def digest(self) -> str:
        """Return the digest of its bytes, without holding them all."""
        digest = hashlib.sha256()
        with _reading():
            require_within_limit(self._size())
            for piece in self._pieces(_PIECE_BYTES):
                digest.update(piece)
        return digest.hexdigest()

    def digest_if_readable(self) -> str | None:
        try:
            return self.digest()
        except UnusableFile:
            return None

    def is_as_stamped(self) -> bool:
        try:
            return self.exists() and self.stamp == self._stamp_now()
        except OSError:  # it has just gone
            return False

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def _stamp_now(self) -> str: ...

    @abstractmethod
    def _size(self) -> int: ...

    @abstractmethod
    def _size_on_disk(self) -> int: ...

    @abstractmethod
    def _stored_pieces(self, size: int) -> Iterator[bytes]:
        """Its bytes before any gzip is undone, about `size` at a time."""

    def _first(self, size: int) -> bytes:
        start, pieces = b"", self._pieces(size)
        while len(start) < size and (piece := next(pieces, b"")):
            start += piece
        return start[:size]

    def _pieces(self, size: int) -> Iterator[bytes]:
        with _reading():
            stored = self._stored_pieces(size)
            first = next(stored, b"")
            pieces = chain([first], stored)
            if not first.startswith(archives.GZIP_SIGNATURE):
                yield from pieces
                return
            total = 0
            for piece in archives.gunzipped(pieces, self._size_on_disk(), size):
                require_within_limit(total := total + len(piece))
                yield piece


class LocalFile(File):
    """A file of its own."""

    __slots__ = ()

    def read(self) -> bytes:
        with _reading():  # in one piece, which spares a copy
            require_within_limit(size := self._size())
            data = next(self._stored_pieces(size + 1), b"")
        if not data.startswith(archives.GZIP_SIGNATURE):
            return data
        del data
        return super().read()

    def exists(self) -> bool:
        return os.path.isfile(self.file)

    def _stamp_now(self) -> str:
        return stamp_of(self.file, os.stat(self.file))

    def _size(self) -> int:
        return os.path.getsize(self.file)

    _size_on_disk = _size

    def _stored_pieces(self, size: int) -> Iterator[bytes]:
        if not stat.S_ISREG(os.stat(self.file).st_mode):  # a pipe or a device may never end
            raise UnusableFile("not a regular file")
        with open(self.file, "rb") as file:
            yield from iter(partial(file.read, size), b"")


class ZipMember(File):
    """A file in the zip at `file`."""

    __slots__ = ()
    member: str

    def exists(self) -> bool:
        try:
            return self.member in zip_at(self.file).entries
        except (OSError, UnusableFile):
            return False

    def _stamp_now(self) -> str:
        return zip_at(self.file).stamp_of(self.member)

    def _size(self) -> int:
        return zip_at(self.file).entry(self.member).file_size

    def _size_on_disk(self) -> int:
        return zip_at(self.file).entry(self.member).compress_size

    def _stored_pieces(self, size: int) -> Iterator[bytes]:
        return zip_at(self.file).pieces(self.member, size)


def file_at(
    file: str, member: str | None = None, stamp: str = "", calibration: Calibration | None = None
) -> File:
    """Return the file at a path or, with a `member`, that member of the zip there."""
    return (LocalFile if member is None else ZipMember)(file, member, stamp, calibration)


def source_at(
    file: str, member: str | None, stamp: str = "", calibration: Calibration | None = None
) -> Source:
    """Return the source that a collection stores under these names, which may be a remote's."""
    remote = remote_of(file)
    return remote.source_at(file, member) if remote else file_at(file, member, stamp, calibration)


def zip_at(file: str) -> ZipReader:
    """Return a reader of the zip at a path, as it is now."""
    return _zip(file, stamp_of(file, os.stat(file)))


@lru_cache(maxsize=2)  # opening it for each member would read the zip's whole directory each time
def _zip(file: str, stamp: str) -> ZipReader:
    return ZipReader(file)


def unreadable(error: OSError) -> UnusableFile:
    """Return the error to report for a file or folder that the system would not read."""
    reason = f"cannot be read ({error.strerror or error}); check its permissions and its drive"
    return UnusableFile(reason, SkipKind.UNREADABLE)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unreadable(error) from error
    except MemoryError:
        raise UnusableFile(NO_MEMORY, SkipKind.UNDECODED) from None


def stamp_of(path: str, status: os.stat_result) -> str:
    """Return a short text that changes whenever a file's content may have.

    The change time in it catches an edit or a swap that keeps the size and the modification time.
    """
    return f"{status.st_size}:{status.st_mtime_ns}:{_change_time_on_windows(path) or status.st_ctime_ns}"


class _BasicInfo(ctypes.Structure):
    _fields_ = (
        *((time, ctypes.c_int64) for time in ("created", "accessed", "written", "changed")),
        ("attributes", ctypes.c_uint32),
    )


def _change_time_on_windows(path: str) -> int:
    """There `st_ctime` is when the file was created. 0 on other systems, and where it cannot be had."""
    if not (kernel := _windows_kernel()):
        return 0
    handle = kernel.CreateFileW(path, _READ_ATTRIBUTES, _SHARE_ALL, None, _OPEN_EXISTING, 0, None)
    if handle == _NO_HANDLE:
        return 0
    opened, info = ctypes.c_void_p(handle), _BasicInfo()
    kernel.GetFileInformationByHandleEx(opened, _FILE_BASIC_INFO, ctypes.pointer(info), ctypes.sizeof(info))
    kernel.CloseHandle(opened)
    return info.changed


@cache
def _windows_kernel() -> Any:
    if sys.platform != "win32":
        return None
    kernel = ctypes.WinDLL("kernel32")
    kernel.CreateFileW.restype = ctypes.c_void_p
    return kernel
