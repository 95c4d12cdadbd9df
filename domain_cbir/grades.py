"""What grading returns. `as_json` gives each in the form that `--json` prints."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from domain_cbir.results import Origin, Skipped, Unmatched
from domain_cbir.rigs import Calibration, DriftCheck


@dataclass(frozen=True)
class Measured:
    """One photo, with the trash left out of its colour. Each of `spreads` is a deviation over blocks.

    `foreign_blocks` are rows and columns of a 22 x 22 grid, whose `foreign_scores` only an unstored
    sample has. `sharpness` is 1 at the references' median. `grade` is that of this photo alone.
    `taken` is its EXIF time, or else when it was first graded.
    """

    path: str
    taken: str
    calibration: int | None
    grade: str | None
    rd: float
    plus_b: float
    l_star: float
    a_star: float
    b_star: float
    spreads: dict[str, float]
    trash_area_percent: float
    trash_count: int
    trash_per_100_cm2: float | None
    foreign_blocks: list[list[int]]
    sharpness: float
    clipped_percent: float
    foreign_scores: list[list[float]] = field(
        default_factory=list, repr=False, compare=False, metadata={"json": False}
    )

    @property
    def name(self) -> str:
        return os.path.basename(self.path)


@dataclass(frozen=True)
class Reference:
    """A graded item near the sample. A distance of 1 is as far as a reference usually is from its nearest."""

    id: int
    grade: str
    leaf_grade: str | None
    bale: str | None
    distance: float
    path: str

    @property
    def name(self) -> str:
        return self.bale or os.path.basename(self.path)


@dataclass(frozen=True)
class Decision:
    """What a classer made of a sample, and what was `suggested` at that time."""

    grade: str
    leaf_grade: str | None
    suggested: str | None
    by: str
    date: str
    note: str


@dataclass(frozen=True)
class Sample:
    """A bale's photos, or one photo, with its suggested `grade`. `id` is None if it was not stored.

    `confidence` is how often held-out references with such a vote were graded right. `basis` says what
    the measurements rest on: `camera`, `white`, `tiles` or `hvi`. On the first two they are `estimated`.
    `instrument` is what the lot's own sheet says of the bale. `replaces` has the ids of earlier samples.
    """

    id: int | None
    paths: list[str]
    bale: str | None
    lot: str | None
    date: str
    grade: str | None
    confidence: float
    needs_review: bool
    reasons: list[str]
    shares: dict[str, float]
    leaf_grade: str | None
    leaf_confidence: float | None
    rd: float
    plus_b: float
    trash_area_percent: float
    trash_count: int
    basis: str
    estimated: bool
    instrument: dict[str, str | float]
    photos: list[Measured]
    references: list[Reference]
    decisions: list[Decision]
    origins: list[Origin] = field(repr=False, compare=False, metadata={"json": False})
    replaces: list[int] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.bale or self.photos[0].name

    @property
    def decision(self) -> Decision | None:
        return self.decisions[-1] if self.decisions else None

    @property
    def final_grade(self) -> str | None:
        return self.decision.grade if self.decision else self.grade

    @property
    def final_leaf_grade(self) -> str | None:
        return (self.decision and self.decision.leaf_grade) or self.leaf_grade

    @property
    def awaits_review(self) -> bool:
        return self.needs_review and not self.decisions


class Samples(list[Sample]):
    """The samples under some paths, the files that gave none, and the sheet's rows that named none."""

    def __init__(self, samples: Iterable[Sample] = ()) -> None:
        super().__init__(samples)
        self.skipped: list[Skipped] = []
        self.unmatched: list[Unmatched] = []


@dataclass(frozen=True)
class Lot:
    """`name` is None for the samples that were given none."""

    name: str | None
    samples: int
    to_review: int


@dataclass(frozen=True)
class LotSummary:
    """`counts` are by final grade, of the samples that have one. `outliers` gives reasons by place."""

    counts: dict[str, int]
    shares: dict[str, float]
    dominant: str | None
    outliers: dict[int, list[str]]
    to_review: int


@dataclass(frozen=True)
class HviFit:
    """Root-mean-square errors against the instrument: as measured, and by a fit without the bale.

    `left_out` are the bales, or else photos, whose readings are too far from the others' line to be right.
    """

    bales: int
    raw_error: float
    held_out_error: float
    applied: bool
    left_out: list[str]


@dataclass(frozen=True)
class RigHistory:
    """`photos` counts the indexed ones by calibration. `hvi` is by the name of a measurement."""

    calibrations: list[Calibration]
    checks: list[DriftCheck]
    photos: dict[int, int]
    hvi: dict[str, HviFit]
