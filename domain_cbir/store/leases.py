"""Lets the readers of a mapped file hold off whoever would erase rows in it.

Each such file has an empty *pass* beside it. A reader keeps the pass open while it may use the rows, and an
eraser must first withdraw the pass, which it cannot while anyone has it open. The system closes those of a
process that is killed.
"""

import os
import sys
import weakref
from pathlib import Path
from threading import Lock

if sys.platform != "win32":  # there, a file that is open cannot be deleted in any case
    import fcntl


class Lease:
    """Holds the passes of some files, from its making until it is given back or no longer referred to."""

    def __init__(self) -> None:
        self._passes, self._handles, self._holders, self._lock = list[Path](), list[int](), 1, Lock()
        weakref.finalize(self, _close, self._handles)

    def add(self, path: Path) -> None:
        """Hold one more pass. Raise `FileNotFoundError` if it has been withdrawn."""
        with self._lock:
            self._handles.append(_held(path))
            self._passes.append(path)

    def give_back(self) -> None:
        """Let rows be erased, once every `renew` has been given back too."""
        with self._lock:
            self._holders -= 1
            if not self._holders:
                _close(self._handles)

    def renew(self) -> bool:
        """Hold the passes again. False means that one was withdrawn, so the rows must not be used."""
        with self._lock:
            try:
                if not self._holders:
                    self._handles.extend(map(_held, self._passes))
            except OSError:
                _close(self._handles)
                return False
            self._holders += 1
            return True


def withdraw(path: Path) -> bool:
    """Delete a pass unless somebody holds it, and return whether it is gone."""
    try:
        if sys.platform == "win32":
            path.unlink()
        else:
            with path.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


def _held(path: Path) -> int:
    handle = os.open(path, os.O_RDONLY)
    try:
        if sys.platform != "win32":
            fcntl.flock(handle, fcntl.LOCK_SH)
        path.stat()  # it may have been withdrawn between the two
    except BaseException:
        os.close(handle)
        raise
    return handle


def _close(handles: list[int]) -> None:
    while handles:
        os.close(handles.pop())
