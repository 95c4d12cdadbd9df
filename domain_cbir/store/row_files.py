"""Matrices on disk in which the rows of new items are appended, and those of removed ones are zeroed.

Three files share a stem: the rows, a pass (see `leases`), and a table. The table names the other two, and
finds each item's rows by its fingerprint. It is replaced whole, and is true at every moment, so a process may
be killed anywhere. Whoever changes any of the files holds the folder's lock.
"""

import mmap
import os
import secrets
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import astuple, dataclass, field, fields
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np

from domain_cbir.permissions import make_private_folder
from domain_cbir.ranking.matrices import rearranged
from domain_cbir.sources import digest_of
from domain_cbir.store.atomic_files import save_array
from domain_cbir.store.leases import Lease, withdraw
from domain_cbir.store.side_folders import delete

# Gives the rows of the items at these rising places, a few items at a time.
RowsOf = Callable[[np.ndarray], Iterator[np.ndarray]]
_MOST_UNUSED = 0.5  # of a file: rows that were erased, or are of items as they were before a change
_STRUCK_OUT = np.iinfo(np.int64).min  # in place of the fingerprint of rows that are yet to be erased
_BYTES_AT_ONCE = 1 << 20


def locked(folder: Path) -> AbstractContextManager[object]:
    """Return the lock on the matrices of a cache."""
    import filelock  # slow to load, and most searches change nothing

    return filelock.FileLock(make_private_folder(folder) / "cache.lock", mode=0o600)


def _new_token() -> int:
    return secrets.randbits(62)


@dataclass
class _Header:
    """`checksum` is the XOR of those of the items, so one can be taken out without reading the others.

    `removal` is the latest one whose items have been struck out.
    """

    rows_token: int = field(default_factory=_new_token)
    pass_token: int = field(default_factory=_new_token)
    count: int = 0
    row_bytes: int = 0
    dtype: int = 0
    checksum: int = 0
    removal: int = 0


class RowFile:
    """One matrix, as its table describes it. Methods that touch the disk may raise `OSError`.

    A new one holds nothing that went before the token `removal`, and is made of these `features`.
    """

    def __init__(self, stem: Path, removal: str = "", features: Iterable[str] = ()) -> None:
        self._stem, self._header = stem, _Header(removal=_number_of(removal))
        self._features = list(map(_number_of, features))
        self._runs = np.empty((3, 0), np.int64)  # rising fingerprints, with each one's first row and length

    @classmethod
    def at(cls, stem: Path) -> Self | None:
        """Read the table. None means that one of the files is absent or cut short."""
        file, size = cls(stem), len(fields(_Header))
        with suppress(OSError, ValueError, EOFError, IndexError, TypeError):
            table = np.load(file.table)
            features, runs = np.split(table[size + 1 :], [table[size]])
            file._header, file._features = _Header(*table[:size].tolist()), features.tolist()
            file._runs = runs.reshape(3, -1)
            if file.rows.stat().st_size >= file.size and file._pass.exists():
                return file
        return None

    @property
    def size(self) -> int:
        return self._header.count * self._header.row_bytes

    @property
    def has_rows_to_erase(self) -> bool:
        return _STRUCK_OUT in self._runs[0, :1]

    def is_made_of(self, features: Iterable[str]) -> bool:
        """Whether it needs none but these."""
        return set(self._features) <= set(map(_number_of, features))

    def has_followed(self, removal: str) -> bool:
        return self._header.removal == _number_of(removal)

    def matrix(self, fingerprints: np.ndarray, lengths: np.ndarray, lease: Lease) -> np.ndarray | None:
        """Map the rows of these items in their order, or return None unless it has them all.

        They stay as they are for as long as the lease is held.
        """
        if ((firsts := self._firsts_of(fingerprints)) < 0).any():
            return None
        lease.add(self._pass)
        with self.rows.open("rb") as file:
            mapped = _LeasedMap(file.fileno(), self.size, access=mmap.ACCESS_READ)
        mapped.lease = lease
        stored = np.frombuffer(mapped, self._header.dtype.to_bytes(8).lstrip(b"\0").decode())
        return rearranged(stored.reshape(self._header.count, -1), firsts, lengths)

    def add(self, fingerprints: np.ndarray, lengths: np.ndarray, rows_of: RowsOf) -> None:
        """Append those of these items that it lacks. If it is mostly of others, they are dropped first.

        The table is written last, so rows that a killed process left are in none, and are written over.
        """
        places = np.flatnonzero(self._firsts_of(fingerprints) < 0)
        if not len(places):  # another process has just added them
            return
        if self._header.count * (1 - _MOST_UNUSED) > lengths.sum():
            self._drop_all_but(fingerprints)
            with self.rows.open("rb") as source:
                self._copy_from(source)
        delete(self.leftovers())
        if not self._header.count:
            self.rows.touch(0o600)
            self._pass.touch(0o600)
        lengths = lengths[places]
        added = np.array([fingerprints[places], self._header.count + np.cumsum(lengths) - lengths, lengths])
        self._append(rows_of(places))
        self._header.count += int(lengths.sum())
        self._header.checksum ^= self._checksum_of(added)
        self._runs = np.hstack([self._runs, added])
        self._save()

    def strike_out_all_but(self, fingerprints: np.ndarray, removal: str) -> None:
        """Begin to erase every other item. From now on, no reader is given their rows."""
        if self._drop_all_but(fingerprints):
            self._header.pass_token = _new_token()
            self._pass.touch(0o600)
        self._zero([(self.size, self.rows.stat().st_size)])  # what a killed process left
        self._header.removal = _number_of(removal)
        self._save()

    def old_passes(self) -> list[Path]:
        """List those whose holders may still use the rows that are struck out."""
        return [path for path in self._stem.parent.glob(f"{self.rows.stem}.*.pass") if path != self._pass]

    def erase(self) -> None:
        """Zero what is struck out. If a reader may still use it, the rest moves to a new file instead."""
        if all(map(withdraw, self.old_passes())):
            is_struck_out = self._runs[0] == _STRUCK_OUT
            self._zero(self._spans(self._runs[:, is_struck_out]))
            self._runs = self._runs[:, ~is_struck_out]
        else:
            with self.rows.open("rb") as source:
                self.rows.unlink()  # Windows refuses, and nothing has changed then
                self._copy_from(source)
        self._save()

    def are_rows_sound(self) -> bool:
        """Whether the items' rows are as they were written, and those that were erased are zero."""
        (lease := Lease()).add(self._pass)
        spans = [(0, 0), *sorted(self._spans(self._runs)), (self.size, self.size)]
        with self.rows.open("rb") as file:
            for (_, first), (end, _) in pairwise(spans):
                if any(piece.strip(b"\0") for piece in _pieces(file, first, end)):
                    return False
        checksum = self._checksum_of(self._runs[:, self._runs[0] != _STRUCK_OUT])
        lease.give_back()
        return checksum == self._header.checksum

    def _drop_all_but(self, fingerprints: np.ndarray) -> bool:
        """Strike the others out in memory, and return whether there were any."""
        others = ~np.isin(self._runs[0], fingerprints) & (self._runs[0] != _STRUCK_OUT)
        self._header.checksum ^= self._checksum_of(self._runs[:, others])
        self._runs[0, others] = _STRUCK_OUT
        return bool(others.any())

    def _copy_from(self, source: BinaryIO) -> None:
        """Write a new file of the rows that are not struck out."""
        runs = self._runs[:, self._runs[0] != _STRUCK_OUT]
        runs, header = runs[:, np.argsort(runs[1])], self._header
        header.rows_token, header.pass_token = _new_token(), _new_token()
        self.rows.touch(0o600)
        self._pass.touch(0o600)
        self._write(0, (piece for span in self._spans(runs) for piece in _pieces(source, *span)))
        runs[1], header.count = np.cumsum(runs[2]) - runs[2], int(runs[2].sum())
        self._runs = runs[:, np.argsort(runs[0])]

    def _append(self, pieces: Iterator[np.ndarray]) -> None:
        def as_bytes(rows: np.ndarray) -> memoryview:
            self._header.row_bytes = rows[0].nbytes
            self._header.dtype = int.from_bytes(rows.dtype.str.encode())
            return np.ascontiguousarray(rows).data

        self._write(self.size, map(as_bytes, pieces))

    def _write(self, start: int, pieces: Iterable[bytes | memoryview]) -> None:
        try:
            with self.rows.open("r+b") as file:
                file.seek(start)
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
        except BaseException:
            os.truncate(self.rows, start)  # or a disk that this filled would stay full
            raise

    def _zero(self, spans: Iterable[tuple[int, int]]) -> None:
        """By writing, which Windows allows while the file is mapped. It would not let it be cut."""
        with self.rows.open("r+b") as file:
            for first, end in spans:
                file.seek(first)
                for start in range(first, end, _BYTES_AT_ONCE):
                    file.write(bytes(min(_BYTES_AT_ONCE, end - start)))
            file.flush()
            os.fsync(file.fileno())

    def _save(self) -> None:
        self._runs = self._runs[:, np.argsort(self._runs[0], stable=True)]
        head = [*astuple(self._header), len(self._features), *self._features]
        save_array(self.table, np.concatenate([np.array(head, np.int64), self._runs.ravel()]))

    def _checksum_of(self, runs: np.ndarray) -> int:
        """Each item's CRC-32 starts from its fingerprint, so that two cannot change places unnoticed."""
        runs, total = runs[:, np.argsort(runs[1])], 0
        with self.rows.open("rb", _BYTES_AT_ONCE) as file:
            for checksum, span in zip((runs[0] & 0xFFFFFFFF).tolist(), self._spans(runs), strict=True):
                for piece in _pieces(file, *span):
                    checksum = zlib.crc32(piece, checksum)
                total ^= checksum
        return total

    def _spans(self, runs: np.ndarray) -> Iterator[tuple[int, int]]:
        """Where each run begins and ends, in bytes."""
        firsts, sizes = runs[1:] * self._header.row_bytes
        return zip(firsts.tolist(), (firsts + sizes).tolist(), strict=True)

    def _firsts_of(self, fingerprints: np.ndarray) -> np.ndarray:
        """-1 for those that it lacks."""
        known, firsts, _ = self._runs
        if not len(known):
            return np.full(len(fingerprints), -1)
        at = np.searchsorted(known, fingerprints).clip(max=len(known) - 1)
        return np.where(known[at] == fingerprints, firsts[at], -1)

    def leftovers(self) -> list[Path]:
        """List the files of its stem that are no longer its own. The passes of its rows never are."""
        files = self._stem.parent.glob(f"{self._stem.name}*")
        return [path for path in files if path != self.table and not path.match(f"{self.rows.stem}.*")]

    @property
    def table(self) -> Path:
        return Path(f"{self._stem}.npy")

    @property
    def rows(self) -> Path:
        return Path(f"{self._stem}-{self._header.rows_token:x}.rows")

    @property
    def _pass(self) -> Path:
        return self.rows.with_suffix(f".{self._header.pass_token:x}.pass")


class _LeasedMap(mmap.mmap):
    """Keeps its lease alive for as long as any view of it is."""

    lease: Lease


def _pieces(file: BinaryIO, first: int, end: int) -> Iterator[bytes]:
    file.seek(first)
    for start in range(first, end, _BYTES_AT_ONCE):
        yield file.read(min(_BYTES_AT_ONCE, end - start))


def _number_of(name: str) -> int:
    return int(digest_of(name.encode())[:15], 16)
