"""Turns one file's bytes into frames and their vectors. This is the work that the processes share."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from domain_cbir.domains import DOMAINS, domain_named
from domain_cbir.domains.base import Domain
from domain_cbir.errors import UnusableFile
from domain_cbir.features.picture import Picture
from domain_cbir.sources import ZIP_SIGNATURE, Source, digest_of
from domain_cbir.store.records import Content, Frame


class Extractor(Protocol):
    """A profile's `Term`, or anything else that measures a picture."""

    @property
    def key(self) -> str: ...

    def extract(self, picture: Picture) -> np.ndarray: ...


@dataclass(frozen=True)
class Reader:
    domain: Domain
    secret: bytes
    terms: tuple[Extractor, ...]

    def read(self, source: Source) -> Content | str:
        """The content, which may hold a lasting problem; or a reason that may not hold next time."""
        try:
            data = source.read()
            return self._decode(data, digest_of(data))
        except UnusableFile as error:
            return str(error)
        except MemoryError:
            return "too large for the memory that is free; try again with --workers 1"
        except Exception as error:  # only its type is told, because its text may quote the file
            return f"could not be decoded ({type(error).__name__}); export it again, or report this"

    def _decode(self, data: bytes, digest: str) -> Content:
        try:
            with quiet_decoders():
                opened = self.domain.open(data, self.secret)
                frames = [
                    Frame(
                        number,
                        frame.identity or f"{digest}:{number}",
                        digest_of(frame.picture.rgb.tobytes())[:32],
                        frame.facts,
                        {term.key: term.extract(frame.picture) for term in self.terms},
                    )
                    for number, frame in enumerate(opened.frames)
                ]
        except UnusableFile as error:
            return Content(digest, digest, problem=str(error), reader=self.domain.decoders)
        return Content(digest, opened.family or digest, opened.group, opened.meta, frames)


def check_format(domain: Domain, source: Source) -> None:
    """Raise `UnusableFile`, saying what the file is, unless it starts like one of the domain's."""
    head = source.head()
    if domain.recognises(head):
        return
    if not head:
        raise UnusableFile("an empty file")
    if source.member is not None and head.startswith(ZIP_SIGNATURE):
        raise UnusableFile("a zip inside a zip; unpack the outer one, then index the folder")
    for other in map(domain_named, DOMAINS):
        if other.recognises(head):
            raise UnusableFile(f"{other.file_kind}, not {domain.file_kind}")
    raise UnusableFile(f"not {domain.file_kind}")


@contextmanager
def quiet_decoders() -> Iterator[None]:
    """Decoders warn and log with the values that they dislike, and a value may be a patient's name."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
