"""What a domain must do: turn files into frames, and frames into items."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np

from domain_cbir.evidence import Evidence, Persons
from domain_cbir.features.picture import Picture
from domain_cbir.results import Calibration, Item, Result
from domain_cbir.sources import Remote

# x, y, width and height, in the pixels that a viewer shows.
Box = tuple[int, int, int, int]
# Left, top, width and height, in 0..1 of an upright picture.
Area = tuple[float, float, float, float]

GUESS = "guess"  # the fact of a frame that is one reading of its file; it holds the meta that says which
LONGEST_SIDE = 2048  # of `Plane.values`, so that a 50-megapixel photo does not take 600 MB


@dataclass(frozen=True)
class Turn:
    """What makes a viewer's pixels upright, in this order."""

    transposed: bool = False
    mirrored: bool = False
    upside_down: bool = False


class Zone(IntEnum):
    """Whether a place lies off the subject, on a minor part that stands apart, or on its main part."""

    OUTSIDE = 0
    MINOR = 1
    MAIN = 2


@dataclass(frozen=True, eq=False)
class Plane:
    """`values` are upright float32 (rows, columns, channels), spanning about 1. Pairs are across, down.

    Values compare only between planes of one `kind`. `size` counts the pixels that a viewer shows.
    `extent` is that of the upright frame: in millimetres if `measured`, and otherwise a mere ratio.
    `body` is where the subject lies, if the domain can tell, and `find_zones` draws a coarse grid of
    `Zone` over the frame. A `squared` preview centres the frame in a square.
    """

    values: np.ndarray
    kind: str
    size: tuple[int, int]
    extent: tuple[float, float]
    measured: bool = False
    turn: Turn = Turn()
    body: Area | None = None
    squared: bool = False
    find_zones: Callable[[], np.ndarray] | None = None

    def area_of(self, box: Box) -> Area:
        x, y, width, height = (np.array(box) / np.tile(self.size, 2)).tolist()
        return self._reflected((y, x, height, width) if self.turn.transposed else (x, y, width, height))

    def box_of(self, area: Area) -> Box:
        """The nearest whole pixels: at least one, and all inside the frame."""
        corner, sides = np.reshape(self._reflected(area), (2, 2))[:, :: -1 if self.turn.transposed else 1]
        sides = np.rint(sides * self.size).clip(1, self.size)
        corner = np.rint(corner * self.size).clip(0, self.size - sides)
        x, y, width, height = map(int, (*corner, *sides))
        return x, y, width, height

    def outline_of(self, box: Box) -> Area:
        """Where the box lies in the picture of `Domain.previews`."""
        left, top, width, height = self.area_of(box)
        across, down = (side / max(self.extent) if self.squared else 1 for side in self.extent)
        return (1 - across) / 2 + left * across, (1 - down) / 2 + top * down, width * across, height * down

    def _reflected(self, area: Area) -> Area:
        left, top, width, height = area
        left = 1 - left - width if self.turn.mirrored else left
        top = 1 - top - height if self.turn.upside_down else top
        return left, top, width, height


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
    """One file. Only files of one `family` or `clan` can share an item; with neither, it is on its own.

    A file that only says something of others' pictures has no frames. What it says is its `attachment`, which
    is stored for the domain to use. If it is overwritten by another of its `family`, that is an edit.
    """

    frames: Iterator[Decoded]
    family: str | None = None
    evidence: Evidence | None = None
    meta: dict[str, str] = field(default_factory=dict)
    clan: str | None = None
    attachment: str | None = None


@dataclass(frozen=True)
class Provenance:
    """What is stored of where a frame comes from. `pixels` is a digest."""

    family: str
    clan: str | None
    evidence: Evidence | None
    meta: Mapping[str, str]
    facts: Mapping[str, Any]
    pixels: str
    folder: str = ""


@dataclass(frozen=True)
class Arrangement:
    """Indexes into a series' frames: the frames of each item in order, and the reason for each left out."""

    stacks: list[list[int]]
    left_out: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class LabelKey:
    """A column that may stand in place of `path` in a label file, under any of its `headers`.

    It is compared with the `meta` of the same name. One that `is_group` is compared with the group too,
    and becomes it. One that is `in_file_names` may also start a file's name, or be its folder's.
    """

    name: str
    headers: tuple[str, ...]
    is_group: bool = False
    in_file_names: bool = False


class Domain(ABC):
    """A kind of image. A domain's module `domain` holds an instance of its subclass, as `DOMAIN`."""

    name: str
    file_kind: str  # completes "This file is not ..."
    decoder_packages: tuple[str, ...]
    default_features: str
    item_noun, group_noun = "photo", "group"  # for messages and pages
    usual_view = ""  # which of a frame's previews is shown first; by default, the first
    lists_cases = False  # whether people are shown one hit for each group, unless they ask otherwise
    notice = ""  # shown on every page
    quick_files = 32  # so many are decoded in less time than it takes to start workers
    label_keys: tuple[LabelKey, ...] = ()
    several_labels = True  # whether an item may have several, which a cell lists as `a; b`
    remote: Remote | None = None  # its client for places that are not files

    @cached_property
    def decoders(self) -> str:
        """What is installed to decode with. A file that failed is tried again when this changes."""
        packages = ("domain-cbir", *self.decoder_packages)
        return " ".join(f"{name}={one.version}" for name in packages for one in distributions(name=name))

    @abstractmethod
    def recognises(self, head: bytes) -> bool:
        """Whether a file that starts with these bytes is in a format of this domain."""

    @abstractmethod
    def open(self, data: bytes, secret: bytes) -> Opened:
        """Parse a recognised file. This, or the iteration over its frames, raises `UnusableFile`."""

    def open_at(self, data: bytes, secret: bytes, path: str) -> Opened:
        """Parse a file as `open` does, where its path may tell what its bytes do not."""
        return self.open(data, secret)

    def evidence_under(self, secrets: Sequence[bytes], data: bytes, path: str) -> list[Evidence | None]:
        """Return what a file says of whose it is, as collections with each of these keys would store it."""
        return [self.open_at(data, secret, path).evidence for secret in secrets]

    def as_stated(self, data: bytes, path: str, digest: str) -> bytes:
        """Return a file's bytes for the other methods, with whatever the user has said of that file."""
        return data

    def also_reading(self, collections: Sequence[Path]) -> None:  # noqa: B027
        """Let `as_stated` go by what the user has said to these other collections too."""

    def for_rough_queries(self) -> "Domain | None":
        """Return the reader of files that can be searched with, but are too rough to be indexed.

        Each frame that it gives is a `GUESS` at the whole file, and the likeliest is searched with.
        """
        return None

    @abstractmethod
    def previews(self, data: bytes, numbers: Sequence[int], side: int) -> dict[int, dict[str, np.ndarray]]:
        """Draw these frames of a file for people, as uint8 pictures by the name of the view."""

    def calibrated(self, picture: Picture, data: bytes, calibration: Calibration | None) -> Picture:
        """Correct a picture from the file with these bytes by a calibration of the domain's."""
        return picture

    def is_edit(self, before: Provenance, after: Provenance) -> bool:
        """Whether a file that has changed still shows the same thing, so that its item and label stay."""
        return before.pixels == after.pixels

    def tell_apart(self, evidence: Sequence[Evidence]) -> Persons:
        """Say which pieces of evidence are of one person."""
        return Persons([one.stated_id for one in evidence])

    def id_qualifiers(self, evidence: Evidence, *, arriving: bool) -> list[tuple[object, ...]]:
        """Return what is hashed with a person's ID when they are forgotten, or when a file is `arriving`.

        The file is kept out if the two lists share an entry. The empty one stands for the ID alone.
        """
        return [()]

    def divide(self, frames: Sequence[Provenance]) -> list[list[int]]:
        """Divide frames that share a family or a clan into the series that they really are."""
        return [list(range(len(frames)))]

    def arrange(self, facts: Sequence[Mapping[str, Any]], folders: Sequence[str]) -> Arrangement:
        """Divide one series' frames into items, given the facts and the folder of each."""
        return Arrangement([[index] for index in range(len(facts))])

    def study_of(self, item: Item) -> str | None:
        """Name the study of an item. The items of one group and study can be searched with as one query."""
        return None

    def sort_of(self, meta: Mapping[str, str]) -> tuple[str, ...]:
        """Return what must agree for two series to be alike. What is not known is empty."""
        return ()

    def differences(self, query: Mapping[str, str], hit: Mapping[str, str]) -> list[str]:
        """Say in a few words each how a hit was taken otherwise than the query, given the meta of both."""
        return []

    def caveats(self, result: Result) -> list[str]:
        """Return a sentence on each reason why a result's hits may mislead."""
        return []

    def caption(self, meta: Mapping[str, str]) -> str:
        """Return a few words that tell people what an item is."""
        return ""

    def item_meta(self, meta: Mapping[str, str], facts: Mapping[str, Any]) -> dict[str, str]:
        """Return an item's meta, given that of its first frame's file and that frame's facts."""
        return dict(meta)

    def stored_value(self, key: str, text: str) -> str:
        """Return a filter's value as the domain's meta spells it, or raise `ValueError` with advice."""
        return text

    def proof_of(self, item: Item) -> Mapping[str, str]:
        """Return the columns of label files that are shown with each hit."""
        return {}

    def meta_for_pages(self, item: Item) -> Mapping[str, str]:
        """Return the meta that a page may show, since pages get passed on."""
        return item.meta

    def may_show(self, key: str) -> bool:
        """Whether `meta_for_pages` can have this key."""
        return True

    def name_for_pages(self, item: Item) -> str:
        """Return what a page calls an item."""
        return os.path.basename(item.paths[0])

    def meta_to_share(self, item: Item) -> list[tuple[str, str]]:
        """Return the columns that an export holds for an item, unless it is asked for identifiers."""
        return [("file", os.path.basename(item.paths[0])), *item.meta.items()]

    def stored_group(self, name: str, secret: bytes) -> str | None:
        """Return the form in which a label file's group is kept, or None if it stands for nobody."""
        return name

    @abstractmethod
    def planes(self, data: bytes, numbers: Sequence[int]) -> dict[int, Plane]:
        """Decode these frames of a file into the form in which regions are matched."""
