"""Decoders warn, log and fail with the values that they dislike, and a value may be a patient's name."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

import cv2
import numpy as np

from domain_cbir.errors import UnusableFile
from domain_cbir.sources import NO_MEMORY

_WORKING_BYTES_A_PIXEL = 12


class Undecoded(UnusableFile):
    """For a reason that may not hold next time, so it is not remembered against the file."""


class _Silence:
    """The settings are the whole process's, so the first thread in changes them and the last out restores."""

    def __init__(self) -> None:
        self._lock, self._inside, self._undo = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._undo.callback(logging.disable, logging.root.manager.disable)
                self._undo.enter_context(warnings.catch_warnings(action="ignore"))
                logging.disable()
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._undo.close()


_silence = _Silence()


@contextmanager
def quiet_decoders() -> Iterator[None]:
    """Nothing is logged or warned of, and any failure is an `UnusableFile` that does not quote the file."""
    try:
        with _silence:
            yield
    except UnusableFile:
        raise
    except Exception as error:
        if isinstance(error, MemoryError) or (
            isinstance(error, cv2.error) and error.code == cv2.Error.StsNoMem
        ):
            raise Undecoded(NO_MEMORY) from None
        kind = type(error).__name__
        raise Undecoded(f"could not be decoded ({kind}); export it again, or report this") from None


def require_room_to_decode(pixels: int) -> None:
    """After a failure, since some decoders report a lack of memory as damage. No page is touched."""
    np.empty(_WORKING_BYTES_A_PIXEL * pixels, np.uint8)
