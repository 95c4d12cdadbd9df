"""Reads files in workers, so that all cores work and a crashing decoder costs one file."""

import math
import socket
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from domain_cbir.decoders import CRASHED, decoding_in_this_process
from domain_cbir.errors import CbirError, SkipKind
from domain_cbir.indexing.reader import Draft, Outcome, Reader, changed_meanwhile, fetched
from domain_cbir.results import Skipped
from domain_cbir.sources import File, Source
from domain_cbir.store.records import Content
from domain_cbir.workers.base import Crashed, Submit, Workers
from domain_cbir.workers.processes import Processes, StandingProcesses

_Outcome = Content | Draft | Skipped
_Prepare = Callable[[Source, Content], Any]


class _Pace(NamedTuple):
    """A batch grows until it takes so many `seconds`, or has so many `files`, or so many `bytes` in them.

    If it is known how many files there are `in_all`, the last batches shrink, so that workers end together.
    """

    seconds: float
    files: int
    bytes: int = 256 << 20
    in_all: int = sys.maxsize


# Handing a batch over costs this process as much as storing ten slices, or on a cluster fifty. But a batch
# must stay small if pictures or a remote's files travel in it. The first of each pair is for this machine.
_WITH_PICTURES = _Pace(0.25, 8), _Pace(0.25, 64)
_WITH_ROWS = _Pace(1.0, 256), _Pace(4.0, 512)
_GROWTH = 4


class _OfAFile(Protocol):
    @property
    def path(self) -> str: ...


_Read = TypeVar("_Read")
_Any = TypeVar("_Any")
_Task = TypeVar("_Task", bound=_OfAFile)

Pool = Workers | int | None  # a number is of processes here, and None is one a core

# loky replaces a worker that a large photo has left large. No file is lost, so users need not hear of it.
warnings.filterwarnings("ignore", "A worker was restarted", module="loky")


def read_all(reader: Reader, sources: Iterable[Source], workers: Pool = None) -> Iterator[Outcome]:
    """Yield each source with its `Reader.read`, in order. Few are in flight, so memory stays flat."""
    pool = _workers_of(workers)
    pace = _WITH_PICTURES[pool.are_remote]
    if isinstance(reader, Reader):
        sources = fetched(reader.domain, sources)  # here, so that only one process connects
        if reader.models:  # they run here, so that no worker loads a copy
            return reader.completed(_read_by(pool, pace, reader.draft, sources))
    return _read_by(pool, pace, reader.read, sources)


def read_prepared(
    reader: Reader,
    prepare: Callable[[Source, Content], _Read],
    files: Iterable[Source],
    most: int,
    workers: Pool,
) -> Iterator[tuple[Source, _Read | Skipped]]:
    """Do as `read_all` for at `most` so many files, and have each content prepared where it was made."""
    if reader.models:
        outcomes = read_all(reader, files, workers)
        return ((file, _prepared(prepare, file, outcome)) for file, outcome in outcomes)
    pool = _workers_of(workers)
    return _read_by(pool, _WITH_ROWS[pool.are_remote]._replace(in_all=most), reader.read, files, prepare)


def delegated(
    job: Callable[[_Any], _Read], batches: Iterable[_Any], workers: Pool
) -> Iterator[tuple[_Any, _Read | None]]:
    """Yield each batch of some work that this process could do too, with a worker's answer.

    None leaves the batch to the caller: its worker died, or it is the only one and not worth starting any.
    """
    batches = iter(batches)
    if len(first := list(islice(batches, 2))) < 2:
        yield from ((batch, None) for batch in first)
        return
    pool = _workers_of(workers)
    for batch, future, _ in pool.in_order(pool.given(job), chain(first, batches)):
        try:
            answer = pool.answer(future)
        except Crashed:
            answer = None
        yield batch, answer


def in_batches(things: Iterable[_Any], weigh: Callable[[_Any], int], most: int) -> Iterator[list[_Any]]:
    """Yield things in order, in batches that end as soon as they weigh the `most`."""
    batch, weight = [], 0
    for thing in things:
        batch.append(thing)
        if (weight := weight + weigh(thing)) >= most:
            yield batch
            batch, weight = [], 0
    if batch:
        yield batch


def read_each(
    read: Callable[[_Task], _Read], tasks: Iterable[_Task], workers: Pool = None
) -> Iterator[tuple[_Task, _Read | Skipped]]:
    """Yield each task, which reads one file, with its answer. Only this machine's processes are used."""
    pool = StandingProcesses(workers if isinstance(workers, int) else None)
    return _in_order(pool, read, iter(tasks), _WITH_PICTURES[0])


@dataclass(frozen=True)
class _Batch(Generic[_Read]):
    outcomes: list[_Read]
    seconds: float


def _workers_of(workers: Pool) -> Workers:
    return workers if isinstance(workers, Workers) else StandingProcesses(workers)


def _read_by(
    workers: Workers,
    pace: _Pace,
    read: Callable[[Source], Any],
    sources: Iterable[Source],
    prepare: _Prepare | None = None,
) -> Iterator[tuple[Source, Any]]:
    job = partial(_read_with_receipt if workers.are_remote else _read, read, prepare)
    outcomes = _in_order(workers, job, iter(sources), pace)
    return (
        (source, _confirmed(source, one) if isinstance(one, _Receipt) else one) for source, one in outcomes
    )


def _in_order(
    workers: Workers, read: Callable[[_Task], _Read], sources: Iterator[_Task], pace: _Pace
) -> Iterator[tuple[_Task, _Read | Skipped]]:
    job = partial(_read_batch, read)
    submit, size = workers.given(job), 1

    def batches() -> Iterator[list[_Task]]:
        left = pace.in_all
        while True:
            count = min(size, max(left // (2 * workers.slots), size // _GROWTH, 1))
            if not (batch := next(in_batches(islice(sources, count), _size_of, pace.bytes), None)):
                return
            left -= len(batch)
            yield batch

    for batch, future, others in workers.in_order(submit, batches()):
        try:
            done: _Batch[_Read] = workers.answer(future)
        except Crashed:  # any file in flight may be to blame
            for other in others:
                workers.wait_for_any([other])
            yield from zip(batch, _after_crash(workers, job, submit, batch), strict=True)
        else:
            fitting = int(pace.seconds * len(batch) / max(done.seconds, 1e-6))
            size = max(1, min(fitting, _GROWTH * size, pace.files))
            yield from zip(batch, done.outcomes, strict=True)


def _size_of(task: object) -> int:
    return getattr(task, "stamped_size", 0)


def _after_crash(
    workers: Workers, job: Callable[[list[_Task]], Any], submit: Submit[list[_Task]], batch: list[_Task]
) -> list[Any]:
    """Most batches are innocent, so all workers share each. If that crashes, its files take turns alone."""
    if len(batch) > 1:
        share = math.ceil(len(batch) / workers.slots)
        shares = [submit(batch[start : start + share]) for start in range(0, len(batch), share)]
        for future in shares:
            workers.wait_for_any([future])
        with suppress(Crashed):
            return [outcome for future in shares for outcome in workers.answer(future).outcomes]
    return [_alone(workers, job, submit, source) for source in batch]


def _alone(
    workers: Workers, job: Callable[[list[_Task]], Any], submit: Submit[list[_Task]], source: _Task
) -> Any:
    try:
        return workers.answer(submit([source])).outcomes[0]
    except Crashed:
        if not isinstance(workers, StandingProcesses):
            return Skipped(source.path, CRASHED, SkipKind.UNDECODED)
    with Processes(1) as own:  # other threads share the standing ones, so the crash may have been theirs
        return _alone(own, job, own.given(job), source)


def _read_batch(read: Callable[[_Task], _Read], batch: list[_Task]) -> _Batch[_Read]:
    began = time.perf_counter()
    with decoding_in_this_process():
        return _Batch([read(source) for source in batch], time.perf_counter() - began)


def _read(read: Callable[[Source], _Outcome], prepare: _Prepare | None, source: Source) -> Any:
    return _prepared(prepare, source, read(source))


def _prepared(prepare: _Prepare | None, source: Source, outcome: _Outcome) -> Any:
    return prepare(source, outcome) if prepare and isinstance(outcome, Content) else outcome


@dataclass(frozen=True)
class _Receipt:
    """`digest` is of the bytes that the `host` found, and None if it could read none."""

    outcome: Any
    digest: str | None
    host: str


def _read_with_receipt(read: Callable[[Source], _Outcome], prepare: _Prepare | None, source: Source) -> Any:
    """Read a source on another machine. Unless it is surely the writer's file, say which bytes were found.

    It is, if it still has the writer's stamp: a copy has a change time of its own, which nobody can set.
    """
    outcome = read(source)
    prepared = _prepared(prepare, source, outcome)
    content = outcome.content if isinstance(outcome, Draft) else outcome
    is_unreadable = isinstance(content, Skipped) and content.kind is SkipKind.UNREADABLE
    if not isinstance(source, File) or (source.is_as_stamped() and not is_unreadable):
        return prepared  # the bytes of what is no file went with the task
    if isinstance(content, Content):
        return _Receipt(prepared, content.digest, socket.gethostname())
    return _Receipt(prepared, None if is_unreadable else source.digest_if_readable(), socket.gethostname())


def _confirmed(source: Source, receipt: _Receipt) -> Any:
    """Check that a worker read this machine's bytes. A fault of its mount stops the run, and is no skip."""
    if receipt.digest == (digest := source.digest_if_readable()):
        return receipt.outcome
    if digest is None or (source.stamp and not source.is_as_stamped()):
        return changed_meanwhile(source)
    fault = "cannot read" if receipt.digest is None else "finds other bytes than this machine does at"
    raise CbirError(
        f"A worker on {receipt.host} {fault} {source.path}. Mount the same files at the same path on every "
        "worker, and let its user read them; then run the same command: it carries on."
    )
