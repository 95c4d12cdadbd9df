"""The plain values that go into the store and come out of it, and the forms in which columns hold them."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import starmap
from operator import itemgetter
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from domain_cbir.evidence import Evidence
from domain_cbir.results import Calibration, Origin
from domain_cbir.sources import Source, source_at

# A missing file keeps its place in its item. A replaced or pruned one loses it at the next assembly.
State = Literal["present", "missing", "replaced", "pruned"]
# The ids of a file and of its frame; then the frame's item and position, or else why it has no position.
Placement = tuple[int, int, int | None, int | None, str | None]


@dataclass(frozen=True)
class Frame:
    """One picture of a file. `identity` names it in every copy, and `pixels` is a digest."""

    number: int
    identity: str
    pixels: str
    facts: dict[str, Any]
    vectors: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Content:
    """What decoding one file gave: its frames or `attachment`, or the `problem` that this `reader` had."""

    digest: str
    family: str
    group: str | None = None
    meta: dict[str, str] = field(default_factory=dict)
    frames: list[Frame] = field(default_factory=list)
    problem: str | None = None
    reader: str | None = None
    calibration: Calibration | None = None
    evidence: Evidence | None = None
    clan: str | None = None
    attachment: str | None = None

    @property
    def evidence_or_id(self) -> Evidence | None:
        """Its evidence or, where that was not read, its ID alone."""
        return self.evidence or (Evidence(self.group) if self.group else None)


class ContentRows(NamedTuple):
    """A content as the tables hold it. A worker makes it, and leaves the writer only the ids to add."""

    digest: str
    family: str
    group: str | None
    meta: str
    evidence: str | None
    clan: str | None
    problem: str | None
    reader: str | None
    calibration: int | None
    attachment: str | None
    frames: list[tuple[int, str, str, str, dict[str, bytes]]]  # as in `Frame`

    @classmethod
    def of(cls, content: Content) -> Self:
        frames = [
            (one.number, one.identity, one.pixels, json.dumps(one.facts), _bytes_of(one.vectors))
            for one in content.frames
        ]
        meta, evidence = json.dumps(content.meta), stored_evidence(content.evidence)
        calibration = content.calibration.id if content.calibration else None
        texts = _shared((content.family, content.group, meta, evidence, content.clan))
        rest = content.problem, content.reader, calibration, content.attachment, frames
        return cls._make((content.digest, *texts, *rest))

    def without_vectors(self) -> Content:
        frames = [frame_from(*frame[:4]) for frame in self.frames]
        return replace(content_from(*self[:6]), frames=frames, problem=self.problem)


@dataclass(frozen=True)
class ItemEvidence:
    """An item with its evidence. `kept_group` is the one that it had before evidence was weighed."""

    item: int
    evidence: Evidence
    found_group: str
    kept_group: str | None


@dataclass(frozen=True)
class KnownFile:
    """A source that has been seen, with the digest of what it held and any problem in decoding that."""

    id: int
    source: Source
    volume: str
    state: State
    digest: str
    problem: str | None
    reader: str | None


@dataclass(frozen=True, eq=False)
class Candidate:
    """A frame in a file, which may get a place in an item. `item` and `position` are its place so far."""

    source: Source
    content: Content
    frame: Frame
    state: State = "present"
    file_id: int = 0
    frame_id: int = 0
    item: int | None = None
    position: int | None = None
    is_placed: bool = False  # in an item, or with a reason

    @property
    def origin(self) -> Origin:
        return origin_of(self.source, self.frame.number, self.content.digest, self.content.calibration)


@dataclass(frozen=True)
class Assignment:
    """What a label file says of one item. None leaves a value as it is, and empty text removes it."""

    label: str | None = None
    group: str | None = None
    meta: dict[str, str] = field(default_factory=dict)


# A candidate as it is read: its file and member, the arguments of `content_from` and of `frame_from`, and
# then the rest of its fields.
CandidateRow = tuple[Any, ...]


def candidate_from(row: CandidateRow) -> Candidate:
    return Candidate(source_of(*row[:2]), content_from(*row[2:8]), frame_from(*row[8:12]), *row[12:])


def names_in(row: CandidateRow) -> tuple[str, tuple[str, str]]:
    """Return a candidate's path, and its frame's identity and pixels, without the cost of making it."""
    return source_of(*row[:2]).path, (row[9], row[10])


def content_from(
    digest: str, family: str, group: str | None, meta: str, evidence: str | None, clan: str | None
) -> Content:
    read = evidence_from(group, evidence) if group and evidence else None
    return Content(digest, family, group, json.loads(meta), evidence=read, clan=clan)


def frame_from(number: int, identity: str, pixels: str, facts: str) -> Frame:
    return Frame(number, identity, pixels, json.loads(facts))


@lru_cache(maxsize=4)
def _shared(texts: tuple[str | None, ...]) -> tuple[str | None, ...]:
    """The very objects of the last files with these texts, so that a batch's pickle holds them once."""
    return texts


def _bytes_of(vectors: dict[str, np.ndarray]) -> dict[str, bytes]:
    return {sys.intern(key): vector.tobytes() for key, vector in vectors.items()}


def stored_evidence(evidence: Evidence | None) -> str | None:
    return json.dumps([evidence.links, evidence.clues], sort_keys=True) if evidence else None


def evidence_from(stated_id: str, stored: str | None) -> Evidence:
    links, clues = json.loads(stored or "[[], {}]")
    return Evidence(stated_id, tuple(links), clues)


def origin_of(source: Source, number: int, digest: str, calibration: Calibration | None) -> Origin:
    return Origin(source.path, source.file, source.member, number, digest, calibration)


class StoredOrigins(Sequence[Origin]):
    """The origins of an item's frames. Each is made when it is asked for, since a hit shows few of them.

    Its `rows` begin with `file`, `member`, `number` and `digest`.
    """

    def __init__(self, rows: Sequence[Sequence[Any]], calibration: Calibration | None) -> None:
        self._rows, self._calibration = rows, calibration

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return [self[one] for one in range(len(self))[at]]
        file, member, number, digest, *_ = self._rows[at]
        return Origin(_path_of(file, member), os.fsdecode(file), member, number, digest, self._calibration)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))

    def paths(self) -> list[str]:
        """List the path of each file once, in the order of the frames."""
        return list(starmap(_path_of, dict.fromkeys(map(itemgetter(0, 1), self._rows))))


def _path_of(file: str | bytes, member: str | None) -> str:
    return os.fsdecode(file) if member is None else source_of(file, member).path


def stored_name(name: str) -> str | bytes:
    """Return a file's name for a column. SQLite's text is Unicode, but a name on disk is any bytes."""
    return name if name.isascii() or name.encode(errors="replace").decode() == name else os.fsencode(name)


def source_of(
    file: str | bytes, member: str | None, stamp: str = "", calibration: Calibration | None = None
) -> Source:
    """Return the source that these columns stand for."""
    return source_at(os.fsdecode(file), member, stamp, calibration)
