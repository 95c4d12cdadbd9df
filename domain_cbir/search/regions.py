"""Search by a box on one frame. Whole frames pick a shortlist, whose pixels are then searched."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from numbers import Integral

import loky
import numpy as np

from domain_cbir.decoders import quiet_decoders
from domain_cbir.domain import Area, Box, Domain, Plane
from domain_cbir.errors import CbirError, UnusableFile
from domain_cbir.indexing.originals import read_again
from domain_cbir.results import Hit, Match, Origin, Place, Progress, no_progress
from domain_cbir.search.corpus import Searchable
from domain_cbir.search.queries import Query
from domain_cbir.search.template_matching import TemplateMatcher
from domain_cbir.store.scan_cache import Scan

SMALLEST_SIDE = 3
_SMALLEST_MATCHED = 8  # a smaller box holds too little of a pattern, and takes its surroundings along
_LEAST_COVER = 0.25  # of a box, that must lie on the subject
SHORTLIST, FRAMES_OF_AN_ITEM, MOST_HITS = 50, 8, 500
_FARTHEST = 2.0  # the cost of an absurd size has no bound of its own
_MOST_THREADS = 4  # one thread decodes, and cannot feed more


def find_box(
    corpus: Searchable,
    scan: Scan,
    query: Query,
    box: Box,
    among: np.ndarray,
    k: int,
    progress: Progress,
) -> tuple[Place, list[Hit], dict[str, str]]:
    """Search the items `among` for a box on the query's one frame.

    Return the query's own place, at least `k` hits if there are so many, and why any file cannot be read.
    """
    if len(query.frames) > 1:
        raise CbirError(
            f"A box lies on one slice, and the query has {len(query.frames)}. Choose one with --slices."
        )
    if k > MOST_HITS:
        raise CbirError(f"A box is looked for in at most {MOST_HITS} items. Lower -k.")
    ranker, frame = scan.ranker, query.frames[0]
    region = Region(corpus.domain, query.item.origins[frame], box)
    numbers = ranker.nearest(query.vectors, max(SHORTLIST, k), among=among)[0]
    by_id = {item.id: item for item in corpus.items(scan.ids[numbers].tolist())}
    items, frames = [by_id[item] for item in scan.ids[numbers]], []
    for number in numbers.tolist():
        rows = np.arange(ranker.starts[number], ranker.starts[number + 1])
        nearest = np.argsort(ranker.frame_distances(query.vectors, rows)[:, 0], stable=True)
        frames.append(sorted(nearest[:FRAMES_OF_AN_ITEM].tolist()))
    places = region.locate(
        [[item.origins[at] for at in some] for item, some in zip(items, frames, strict=True)], progress
    )
    found, unreadable = [], {}
    for item, some, place in zip(items, frames, places, strict=True):
        if isinstance(place, str):
            unreadable[item.paths[0]] = f"could not be searched for the box, as it {place}"
        elif place:
            at = some[place.frame]
            found.append((place.distance, item, Place(at, item.origins[at].path, place.box, place.outline)))
    hits = [
        Hit(
            **vars(item),
            rank=rank,
            distance=distance,
            matches=[Match(frame, place.frame, place.path, distance)],
            contributions={"region": distance},
            blocks={},
            place=place,
        )
        for rank, (distance, item, place) in enumerate(sorted(found, key=lambda one: one[0]), start=1)
    ]
    return Place(frame, query.item.origins[frame].path, box, region.outline), hits, unreadable


def box_at(domain: Domain, origin: Origin, outline: Area) -> Box:
    """Return the part of a frame that lies under `outline` in its preview, which may be turned and padded."""
    plane = _plane_of_query(domain, origin)
    frame_corner, frame_sides = np.reshape(plane.outline_of((0, 0, *plane.size)), (2, 2))
    corner, sides = np.reshape(outline, (2, 2))
    start, end = ((np.array([corner, corner + sides]) - frame_corner) / frame_sides).clip(0, 1)
    if not (end > start).all():
        raise CbirError("The box covers none of the image. Draw it over the part to look for.")
    return plane.box_of((*start, *(end - start)))


@dataclass(frozen=True)
class RegionMatch:
    """The best match for a region in one candidate.

    `box` is in the frame's own pixels, and `outline` is left, top, width and height in 0..1 of its preview.
    `distance` is 0 for the same region, and about 1 for an unrelated one.
    """

    frame: int
    box: Box
    outline: Area
    distance: float


_Outcome = RegionMatch | str | None


class Region:
    """A box on one frame, to be found in other frames. Their pixels are read again from the files."""

    def __init__(self, domain: Domain, origin: Origin, box: Box) -> None:
        self._domain = domain
        plane = _plane_of_query(domain, origin)
        _check(box, plane)
        self.outline = plane.outline_of(box)
        area, matched = plane.area_of(box), plane.area_of(_with_surroundings(box, plane))
        _require_detail(box, matched, plane)
        self._matcher = TemplateMatcher(plane, matched)
        if self._matcher.cover < _LEAST_COVER:
            raise CbirError(
                f"{_named(box)} lies outside the body, on air or on the table. Mark a place in the body, in "
                f"{_image(plane)}."
            )
        self._within = np.subtract(area, (*matched[:2], 0, 0)) / np.tile(matched[2:], 2)

    def locate(
        self, candidates: Sequence[Sequence[Origin]], progress: Progress = no_progress
    ) -> list[_Outcome]:
        """Find each candidate's best match in those of its frames that can be read, or say why none can.

        A candidate whose frames have no room for the box inside the body gets None.
        """
        places: list[_Outcome] = []
        for place in self._places(candidates):
            places.append(place)
            progress("Matching the region", len(places), len(candidates))
        return places

    def _places(self, candidates: Sequence[Sequence[Origin]]) -> Iterator[_Outcome]:
        """Decoding changes settings of the whole process, so it stays in this thread while others match."""
        threads = min(loky.cpu_count(), _MOST_THREADS)
        running: deque[Future[_Outcome]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for origins in candidates:
                running.append(pool.submit(self._place, *_planes(self._domain, origins)))
                if len(running) > threads:
                    yield running.popleft().result()
            yield from (future.result() for future in running)

    def _place(self, planes: dict[int, Plane], problem: str) -> _Outcome:
        if not planes:
            return problem
        if not (spot := self._matcher.best(list(planes.values()))):
            return None
        frame = list(planes)[spot.frame]
        box = planes[frame].box_of(tuple(self._within * np.tile(spot.sides, 2) + (*spot.area[:2], 0, 0)))
        return RegionMatch(frame, box, planes[frame].outline_of(box), min(spot.distance, _FARTHEST))


def _plane_of_query(domain: Domain, origin: Origin) -> Plane:
    """A box has one query, so the error can do without its path, which may hold a person's name."""
    planes, problem = _planes(domain, [origin])
    if not planes:
        raise CbirError(
            f"A box needs the query's pixels, but its file {problem}. A search without a box needs none."
        )
    return planes[0]


def _planes(domain: Domain, origins: Sequence[Origin]) -> tuple[dict[int, Plane], str]:
    """The planes by their index in `origins`, and what is wrong with the first file that gave none."""
    found: dict[Origin, Plane] = {}
    problems = []
    for frames, data in read_again(domain, origins):
        if isinstance(data, str):
            problems.append(data)
            continue
        try:
            with quiet_decoders():
                by_number = domain.planes(data, [origin.number for origin in frames])
            found |= {origin: by_number[origin.number] for origin in frames}
        except UnusableFile as error:
            problems.append(f"cannot be used: {error}")
    planes = {index: found[origin] for index, origin in enumerate(origins) if origin in found}
    return planes, problems[0] if problems else "has no frames"


def _check(box: Box, plane: Plane) -> None:
    columns, rows = plane.size
    image = _image(plane)
    if len(box) != 4 or not all(isinstance(number, Integral) for number in box):
        raise CbirError(
            f"The box cannot be {box!r}. Give x, y, width and height as whole numbers, in {image}."
        )
    x, y, width, height = box
    named = _named(box)
    if min(width, height) < SMALLEST_SIDE:
        raise CbirError(f"{named} is too small. Mark at least {SMALLEST_SIDE} pixels a side in {image}.")
    if min(x, y) < 0 or x + width > columns or y + height > rows:
        raise CbirError(
            f"{named} reaches outside {image}. Give x, y, width and height, from 0,0 at the top left."
        )


def _with_surroundings(box: Box, plane: Plane) -> Box:
    """The box, widened about its centre to the least that can be matched, and moved to stay in the frame."""
    corner, sides = np.reshape(box, (2, 2))
    wider = np.maximum(sides, np.minimum(_SMALLEST_MATCHED, plane.size))
    x, y = (corner - (wider - sides) // 2).clip(0, plane.size - wider).tolist()
    return x, y, *wider.tolist()


def _require_detail(box: Box, matched: Area, plane: Plane) -> None:
    corner, sides = np.reshape(matched, (2, 2)) * plane.values.shape[1::-1]
    (left, top), (right, bottom) = np.rint([corner, corner + sides]).astype(int)
    inside = plane.values[top:bottom, left:right]
    if inside.size == 0 or not np.ptp(inside, axis=(0, 1)).any():
        raise CbirError(
            f"{_named(box)} is wholly flat, so there is nothing to find. Mark some detail in {_image(plane)}."
        )


def _named(box: Box) -> str:
    return "The box {},{},{},{}".format(*box)


def _image(plane: Plane) -> str:
    return "the image of {}x{} pixels".format(*plane.size)
