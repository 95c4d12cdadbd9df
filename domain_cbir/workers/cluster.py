"""The workers of a Dask scheduler.

The functions that are sent to it, called parcels, are closures, which travel whole. So the scheduler needs no
copy of this package, and a worker without one can say so. What they enclose is no argument, so Dask never
shows it in a log or on its dashboard.
"""

import asyncio
import logging
import pickle
import threading
import time
import warnings
from collections.abc import Awaitable, Callable, Collection, Iterator
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

import cloudpickle
from distributed import Client, KilledWorker, Security
from distributed.client import ClosedClientError
from distributed.comm import connect

from domain_cbir.errors import CbirError
from domain_cbir.workers.base import Crashed, Submit, Task, Workers
from domain_cbir.workers.relay import installed

_LACKS = "cannot import {}"

CONNECT_SECONDS = 5.0  # for the scheduler to answer at first, and again for it to have a worker
PATIENCE_SECONDS = 30.0  # the same during a run: time for a nanny to replace a worker
SILENT_SECONDS = 30.0  # without a heartbeat, after which a worker counts as lost
_SECONDS_BETWEEN_COUNTS, _SECONDS_BETWEEN_LOOKS = 1.0, 0.25
_CARRY_ON = "then run the same command: it carries on"


class Cluster(Workers):
    """A scheduler's workers. They may come and go: `slots` follows, and Dask runs a lost task again."""

    are_remote = True

    def __init__(self, address: str) -> None:
        self._address, self._client = address, client_of(address, CONNECT_SECONDS)
        self._counted, self._thread = time.monotonic(), self._client.sync(_thread_of_loop)
        self._heard: dict[str, tuple[float, float]] = {}  # a worker's last heartbeat, and when that was news
        try:
            self._count_slots(CONNECT_SECONDS)
            self._require_fit_workers()
        except BaseException:
            self.close()
            raise

    def given(self, job: Callable[[Task], Any]) -> Submit[Task]:
        token, held = uuid4().hex, self._send(_job_parcel(cloudpickle.dumps(job)))

        def submit(task: Task) -> Future[Any]:
            return self._fetched(self._send(_task_parcel(installed(), token, cloudpickle.dumps(task)), held))

        return submit

    def workers(self) -> list[str]:
        """List the addresses of the workers that are alive. If there is none, wait a while for one."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (alive := self._alive()):
            self._pause_for_workers(deadline)
        return alive

    def send_to(self, worker: str, errand: Callable[[], Any]) -> Future[Any]:
        """Start a function on this very worker, ahead of other tasks. Only `answer_from` reads the future."""
        parcel = _errand_parcel(installed(), cloudpickle.dumps(errand))
        return self._fetched(self._send(parcel, workers=[worker], priority=1))

    def answer_from(self, worker: str, future: Future[Any]) -> Any:
        """Do as `answer`. If the worker is lost, for which Dask would wait for ever, raise `Crashed`."""
        while not futures.wait([future], _SECONDS_BETWEEN_LOOKS).done:
            if worker not in self._alive():
                future.cancel()
                raise Crashed
        return self._opened(future)

    def wait_for_any(self, running: Collection[Future[Any]]) -> None:
        """Dask itself would wait for ever for a worker, or on a scheduler that has frozen."""
        while True:
            done, _ = futures.wait(running, _SECONDS_BETWEEN_COUNTS, futures.FIRST_COMPLETED)
            if time.monotonic() - self._counted >= _SECONDS_BETWEEN_COUNTS:
                self._count_slots(PATIENCE_SECONDS)
            if done:
                return

    def answer(self, future: Future[Any]) -> Any:
        self.wait_for_any([future])
        return self._opened(future)

    def close(self) -> None:
        # Dask takes the end of a reconnection for an error. The program's other clients may still log.
        def is_of_another_client(record: logging.LogRecord) -> bool:
            return record.thread != self._thread

        (log := logging.getLogger("distributed.client")).addFilter(is_of_another_client)
        try:
            with suppress(OSError):  # the scheduler drops the tasks of a client that has gone, in any case
                self._client.close(timeout=CONNECT_SECONDS)
        finally:
            log.removeFilter(is_of_another_client)

    def _opened(self, future: Future[Any]) -> Any:
        try:
            with self._talking():
                worker, (ending, content) = future.result()
        except KilledWorker as error:
            raise Crashed from error
        if ending == "crashed":
            raise Crashed
        if ending == "unfit":
            raise _unfit(worker, content)
        if ending == "raised":
            raise pickle.loads(content)
        return pickle.loads(content)

    def _send(self, parcel: Callable[..., Any], *needs: Awaitable[Any], **placing: Any) -> Awaitable[Any]:
        with self._talking(), warnings.catch_warnings():
            # Dask advises `scatter`, but what is scattered dies with its worker, and this is made again.
            warnings.filterwarnings("ignore", "Sending large graph")
            # The key is random, so it tells nothing. Earlier tasks go first, as they are awaited first.
            return self._client.submit(parcel, *needs, pure=False, fifo_timeout="0ms", **placing)

    def _fetched(self, sent: Awaitable[Any]) -> Future[Any]:
        """Dask's own executor prints a traceback for each answer in transit when a run stops."""
        return asyncio.run_coroutine_threadsafe(_fetch(sent), self._client.loop.asyncio_loop)  # type: ignore[union-attr]

    def _alive(self) -> list[str]:
        """The scheduler goes on listing a frozen worker for minutes, though its heartbeats have stopped."""
        with self._talking():
            ask = self._client.scheduler.identity
            listed = self._client.sync(ask, n_workers=-1, callback_timeout=PATIENCE_SECONDS)["workers"]
        now, before = time.monotonic(), self._heard
        self._heard = heard = {
            worker: before[worker]
            if before.get(worker, [None])[0] == one["last_seen"]
            else (one["last_seen"], now)
            for worker, one in listed.items()
        }
        running = (worker for worker, one in listed.items() if one["status"] == "running")
        return [worker for worker in running if now - heard[worker][1] < SILENT_SECONDS]

    def _count_slots(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        with self._talking():
            while not (threads := self._client.nthreads(callback_timeout=PATIENCE_SECONDS)):
                self._pause_for_workers(deadline)
        self.slots, self._counted = sum(threads.values()), time.monotonic()

    def _pause_for_workers(self, deadline: float) -> None:
        if time.monotonic() > deadline:
            raise CbirError(
                f"The scheduler at {self._address} has no workers. "
                f"Start some with `dask worker {self._address}`, {_CARRY_ON}."
            )
        time.sleep(0.1)

    def _require_fit_workers(self) -> None:
        client, check, faults = self._client, _check_parcel(installed()), {}
        with self._talking(), suppress(TimeoutError):  # a worker that is slow now is checked with its tasks
            faults = client.sync(client.run, check, on_error="return", callback_timeout=CONNECT_SECONDS)
        for worker, fault in sorted(faults.items()):
            if fault and not isinstance(fault, OSError):  # one that has just died does no harm
                raise _unfit(worker, fault if isinstance(fault, str) else "cannot run this Python's code")

    @contextmanager
    def _talking(self) -> Iterator[None]:
        lost = f"The scheduler at {self._address} stopped answering. Check it, {_CARRY_ON}."
        if self._client.status != "running":
            raise CbirError(lost)
        try:
            yield
        except (OSError, ClosedClientError, futures.CancelledError) as error:
            raise CbirError(lost) from error


def client_of(address: str, seconds: float) -> Client:
    """Connect to a scheduler, or say soon why not. Certificates come from Dask's own configuration."""
    host, _, port = str(address).rpartition("://")[2].rpartition(":")
    if not (isinstance(address, str) and host and port.isdecimal() and int(port) < 1 << 16):
        raise CbirError(
            f"{address!r} is not a scheduler's address. Write tcp://HOST:PORT or tls://HOST:PORT."
        )
    try:
        with ThreadPoolExecutor(1) as thread:  # this one may have an event loop, as in a notebook
            thread.submit(asyncio.run, _greet(address, seconds)).result()
        return Client(address, timeout=seconds, set_as_default=False, name="domain-cbir")
    except Exception as error:  # each transport, and TLS, has errors of its own
        raise CbirError(
            f"The scheduler at {address} cannot be reached ({_cause(error)}). Check that `dask scheduler` "
            "runs there, that the firewall lets you through, and for tls:// the certificates."
        ) from error


async def _greet(address: str, seconds: float) -> None:
    """`Client` waits for ever on a port that accepts and then says nothing: its timeout ends before that."""
    async with asyncio.timeout(seconds + 1):
        connection = await connect(address, seconds, **Security().get_connection_args("client"))
        await connection.close()


def _cause(error: BaseException) -> str:
    while isinstance(error.__cause__, OSError):
        error = error.__cause__
    if isinstance(error, TypeError) and "ssl_context" in str(error):
        return "Dask is not configured with certificates"
    return getattr(error, "strerror", None) or str(error).rstrip(".") or "no answer"


async def _thread_of_loop() -> int:
    return threading.get_ident()


async def _fetch(sent: Awaitable[Any]) -> Any:
    """As soon as it is ready, after which the cluster forgets it."""
    return await sent


def _check_parcel(wanted: dict[str, str]) -> Callable[[], str | None]:
    def check_domain_cbir() -> str | None:
        try:
            from domain_cbir.workers.relay import difference_from
        except ImportError as error:
            return _LACKS.format(error.name)
        return difference_from(wanted)

    return check_domain_cbir


def _job_parcel(job: bytes) -> Callable[[], bytes]:
    def domain_cbir_job() -> bytes:
        return job

    return domain_cbir_job


def _task_parcel(wanted: dict[str, str], token: str, task: bytes) -> Callable[[bytes], tuple[str, Any]]:
    """It answers with the worker's address and a `relay.Reply`."""

    def domain_cbir_task(job: bytes) -> tuple[str, Any]:
        from distributed import get_worker

        try:
            from domain_cbir.workers.relay import relay
        except ImportError as error:
            return get_worker().address, ("unfit", _LACKS.format(error.name))
        return get_worker().address, relay(wanted, token, job, task)

    return domain_cbir_task


def _errand_parcel(wanted: dict[str, str], errand: bytes) -> Callable[[], tuple[str, Any]]:
    """It answers as a task's parcel does."""

    def domain_cbir_errand() -> tuple[str, Any]:
        from distributed import get_worker

        worker = get_worker()
        try:
            from domain_cbir.workers.relay import relay_errand
        except ImportError as error:
            return worker.address, ("unfit", _LACKS.format(error.name))
        return worker.address, relay_errand(wanted, worker.state.nthreads, errand)

    return domain_cbir_errand


def _unfit(worker: str, fault: str) -> CbirError:
    return CbirError(
        f"The worker at {worker} {fault}. Give every worker the same installation of domain-cbir[cluster] "
        f"as this machine has, restart it, {_CARRY_ON}."
    )
