"""Decodes a command's query on another core, while the command itself is still loading Numba.

The helper is a fork, so it has nothing to import. It takes the files from the last one back, and the command
takes them from the first one on, so they meet wherever is quickest. Whatever the helper does not deliver, the
command reads for itself, so a crash of the helper costs only time.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from itertools import islice
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

import cv2

from domain_cbir.decoders import decoding_in_this_process
from domain_cbir.domain import Domain
from domain_cbir.errors import CbirError
from domain_cbir.indexing.reader import Draft, Reader
from domain_cbir.indexing.survey import sources_under
from domain_cbir.results import Skipped
from domain_cbir.sources import Skips, Source, remote_of, resolve_roots
from domain_cbir.store import database
from domain_cbir.store.connection import connected
from domain_cbir.threads import one_blas_thread

_PIPE_BYTES = 1 << 20  # the most that Linux grants. It holds the drafts of some 300 slices
_Key = tuple[object, ...]


class Drafts:
    """What a helper has sent of one domain's files. Without a `pipe`, there is no helper."""

    def __init__(self, domain: Domain | None = None, pipe: Connection | None = None) -> None:
        self._domain, self._pipe = domain, pipe
        self._drafts: dict[_Key, Draft] = {}
        self._digests: dict[object, str] = {}
        self._in_hand: _Key | None = None

    @property
    def are_coming(self) -> bool:
        return self._pipe is not None

    def digest(self, source: Source) -> str | None:
        """Return the digest of a source, which need not be read for that if the helper has done so."""
        while self._pipe and self._pipe.poll():
            self._receive(self._pipe)
        return self._digests.get(source) or source.digest_if_readable()

    def draft(self, reader: Reader, source: Source) -> Draft | Skipped:
        """Return `reader.draft(source)`. If the helper is at work on just that, it is waited for."""
        key = _key_of(reader, source) if reader.domain is self._domain else ()
        while self._pipe and (self._pipe.poll() or self._in_hand == key):
            self._receive(self._pipe)
        return self._drafts.pop(key, None) or reader.draft(source)

    def _receive(self, pipe: Connection) -> None:
        """The helper names each source as it begins, and then sends what came of it."""
        try:
            message = pipe.recv()
        except (EOFError, OSError):
            self._pipe = None
            return
        if isinstance(message, Draft) and self._in_hand:
            self._drafts[self._in_hand] = message
            self._digests[self._in_hand[0]] = message.content.digest
        self._in_hand = message if isinstance(message, tuple) else None


_current: ContextVar[Drafts | None] = ContextVar("drafts", default=None)


def drafts_read_ahead() -> Drafts:
    """Return those of the `reading_ahead` that this is called in, if any."""
    return _current.get() or Drafts()


@contextmanager
def reading_ahead(path: Path, domain: Domain, paths: list[str]) -> Iterator[None]:
    """Begin to decode these paths for a search of the collection at `path` by its active profile.

    It is for a new process, in which no library has started a thread and no collection is open. It does
    nothing except on Linux, since other systems cannot fork, or not safely.
    """
    if sys.platform != "linux" or threading.active_count() > 1:
        yield
        return
    import fcntl

    ours, theirs = multiprocessing.Pipe(duplex=False)
    helper = multiprocessing.get_context("fork").Process(target=_help, args=(path, domain, paths, theirs))
    with suppress(OSError):
        fcntl.fcntl(theirs, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    gc.freeze()  # or a collection of garbage would write to, and so copy, every page that the two share
    with ours, ExitStack() as ending:
        # Without a helper, the pipe is simply at its end.
        with theirs, _ctrl_c_put_off(), suppress(OSError):
            helper.start()
            ending.callback(_end, helper, path)
        ending.callback(_current.reset, _current.set(Drafts(domain, ours)))
        yield


@contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
    """Python drops one that comes during a fork. A mask would not do, as a thread of BLAS may take it."""
    came: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: came.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        if came:
            signal.raise_signal(signal.SIGINT)


def _end(helper: BaseProcess, path: Path) -> None:
    helper.kill()
    helper.join()
    if os.path.exists(f"{path}-wal"):  # it may have had the collection open; the last to close that tidies up
        with suppress(CbirError), connected(path):
            pass


def _help(path: Path, domain: Domain, paths: list[str], pipe: Connection) -> None:
    with open(os.devnull, "wb") as nowhere:  # the command meets any error again, and explains it
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    threading.Thread(target=_end_with_the_command, daemon=True).start()
    cv2.setNumThreads(1)
    with one_blas_thread(), decoding_in_this_process():  # or sums might round otherwise than the command's
        reader, sources = _work(path, domain, paths)
        for source in reversed(sources):
            pipe.send(_key_of(reader, source))
            pipe.send(reader.draft(source))


def _end_with_the_command() -> None:
    if command := multiprocessing.parent_process():
        command.join()
        os._exit(1)


def _work(path: Path, domain: Domain, paths: list[str]) -> tuple[Reader, list[Source]]:
    """Files that are indexed need no decoding, and more than a few go to the usual workers."""
    roots = [root for root in resolve_roots(paths) if not remote_of(root)]
    found = sources_under(domain, roots, database.own_paths(path), Skips())
    with database.opened(path) as store, store.reading():
        terms, calibrated = (
            store.profiles.active().profile.extractors,
            store.calibrations.chooser(may_guess=True),
        )
        known = ((source, store.files.at(source)) for source in islice(found, domain.quick_files + 1))
        new = [
            calibrated(source) for source, file in known if not (file and file.source.stamp == source.stamp)
        ]
        reader = Reader(domain, store.settings.secret, tuple(terms.values()))
    return reader, new if len(new) <= domain.quick_files else []


def _key_of(reader: Reader, source: Source) -> _Key:
    """All but the domain that a draft depends on. A source is equal to another only if their stamps are."""
    calibration = source.calibration.id if source.calibration else None
    return source, calibration, reader.secret, *(term.key for term in reader.terms)
