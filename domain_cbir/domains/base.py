"""What a domain must do: turn files into frames, and frames into items."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from domain_cbir.features.picture import Picture


@dataclass(frozen=True)
class Decoded:
    """One frame of a file.

    `identity` names it in every copy of the file; None where only the bytes can. `facts` are whatever
    `Domain.arrange` needs, as JSON values.
    """

    picture: Picture
    identity: str | None = None
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Opened:
    """One file. Only files of one `family` can share an item; None makes the file a family by itself."""

    frames: Iterator[Decoded]
    family: str | None = None
    group: str | None = None
    meta: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Arrangement:
    """Indexes into a family's frames: the frames of each item in order, and the reason for each left out."""

    stacks: list[list[int]]
    left_out: dict[int, str] = field(default_factory=dict)


class Domain(ABC):
    name: str
    reads: str  # completes "No ... under this folder"
    default_features: str
    notice = ""  # shown on every page
    paths_are_private = False

    @abstractmethod
    def recognises(self, head: bytes) -> bool:
        """Whether a file that starts with these bytes is in a format of this domain."""

    @abstractmethod
    def open(self, data: bytes, secret: bytes) -> Opened:
        """Parse a recognised file. This, or the iteration over its frames, raises `UnusableFile`."""

    @abstractmethod
    def previews(self, data: bytes, numbers: Sequence[int], side: int) -> dict[int, dict[str, np.ndarray]]:
        """For each of these frames of a file, uint8 pictures for people by the name of the view."""

    def arrange(self, facts: Sequence[Mapping[str, Any]], folders: Sequence[str]) -> Arrangement:
        """Divide one family's frames into items, given the facts and the folder of each."""
        return Arrangement([[index] for index in range(len(facts))])

    def stored_group(self, name: str, secret: bytes) -> str:
        """The form in which a group from a label file is kept."""
        return name

    def may_store(self, column: str) -> bool:
        """Whether a label file's column of this name may enter the collection."""
        return True
