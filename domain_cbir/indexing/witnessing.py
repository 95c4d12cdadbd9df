"""Makes sure that a worker on another machine read the bytes that this machine has at that path."""

import socket
from collections.abc import Callable
from dataclasses import dataclass

from domain_cbir.errors import CbirError
from domain_cbir.indexing.reading import Draft
from domain_cbir.sources import CANNOT_READ, Source
from domain_cbir.store.records import Content

CHANGED_MEANWHILE = "changed or became unreadable while it was being read; try again"

Read = Content | Draft | str


@dataclass(frozen=True)
class Witnessed:
    """`digest` is of the bytes that the `host` found, and None if it could read none."""

    outcome: Read
    digest: str | None
    host: str


def witnessed(read: Callable[[Source], Read], source: Source) -> Witnessed:
    """The worker's half."""
    outcome = read(source)
    content = outcome.content if isinstance(outcome, Draft) else outcome
    if isinstance(content, Content):
        return Witnessed(outcome, content.digest, socket.gethostname())
    digest = None if content.startswith(CANNOT_READ) else source.digest_if_readable()
    return Witnessed(outcome, digest, socket.gethostname())


def confirmed(source: Source, report: Witnessed) -> Read:
    """The writer's half. A fault of the worker's mount stops the run, and is never put down to the file."""
    if source.is_remote or report.digest == (
        digest := source.digest_if_readable()
    ):  # a PACS's bytes went with the task
        return report.outcome
    if digest is None or (source.stamp and not source.is_as_stamped()):
        return CHANGED_MEANWHILE
    fault = "cannot read" if report.digest is None else "finds other bytes than this machine does at"
    raise CbirError(
        f"A worker on {report.host} {fault} {source.path}. Mount the same files at the same path on every "
        "worker, and let its user read them; then run the same command: it carries on."
    )
