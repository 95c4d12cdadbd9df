"""Decodes a DICOM image object into slices of stored values, each with its own attributes and place."""

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from pydicom import Dataset

from domain_cbir.domains.medical.decoding import stored_frames
from domain_cbir.domains.medical.frame_count import frame_count
from domain_cbir.domains.medical.streams import DAMAGED
from domain_cbir.domains.medical.tags import Tags
from domain_cbir.errors import UnusableFile

MAX_SIDE = 8192
MAX_FRAMES = 50_000
MAX_PIXELS = 1 << 30  # as many as the largest file holds uncompressed
MAX_TILES = 1024
MAX_SLICES = 20_000
TOO_MANY_SLICES = f"in a stack beyond the limit of {MAX_SLICES:,} slices; export it as several series"
_PLAUSIBLE_SPACING = 1e-6, 1e6


@dataclass(frozen=True)
class Slice:
    stored: np.ndarray
    tags: Tags
    position: list[float] | None


def orientation_of(tags: Tags) -> np.ndarray | None:
    """Unit vectors along a row and down a column, as (2, 3)."""
    cosines = tags.numbers("ImageOrientationPatient", count=6)
    return _unit_vectors(*cosines) if cosines else None


@lru_cache(maxsize=16)  # the slices of a stack share theirs
def _unit_vectors(*numbers: float) -> np.ndarray | None:
    cosines = np.reshape(numbers, (2, 3))
    if np.linalg.norm(np.cross(*cosines)) < 0.5:
        return None
    vectors = cosines / np.linalg.norm(cosines, axis=1, keepdims=True)
    vectors.flags.writeable = False
    return vectors


def spacing_of(tags: Tags) -> list[float]:
    """The height and width of a pixel: in millimetres where known, else as a ratio."""
    spacing = tags.numbers("PixelSpacing", "PixelAspectRatio", count=2)
    return spacing if is_spacing(spacing) and spacing else [1.0, 1.0]


def is_spacing(numbers: list[float] | None) -> bool:
    least, most = _PLAUSIBLE_SPACING
    return bool(numbers) and all(least <= number <= most for number in numbers or [])


def decode_slices(
    dataset: Dataset, tags: Tags, wanted: Container[int] = range(MAX_FRAMES)
) -> Iterator[tuple[int, Slice]]:
    """The wanted slices with their numbers. No other frame is decoded, unless it is a mosaic."""
    size, stated = (tags.number("Rows") or 0, tags.number("Columns") or 0), _stated_count(tags)
    _require_within_limits(*size, stated)
    _require_within_limits(*size, count := frame_count(tags, stated))
    if "MOSAIC" not in tags.words("ImageType"):
        yield from _frames(dataset, tags, count, wanted)
        return
    mosaics = _frames(dataset, tags, count, range(count))
    tiles = (tile for _, mosaic in mosaics for tile in _unpack_mosaic(mosaic, dataset, count))
    yield from ((number, tile) for number, tile in enumerate(tiles) if number in wanted)


def _stated_count(tags: Tags) -> int:
    return int(tags.number("NumberOfFrames") or 1)


def _require_within_limits(rows: float, columns: float, count: int) -> None:
    if max(rows, columns) > MAX_SIDE:
        raise UnusableFile(f"beyond the limit of {MAX_SIDE} pixels a side; if it is sound, export it smaller")
    if count > MAX_FRAMES or count * rows * columns > MAX_PIXELS:
        raise UnusableFile(
            f"beyond the limit of {MAX_FRAMES:,} frames or {MAX_PIXELS // 10**6:,} megapixels a file; "
            "if it is sound, export single slices"
        )
    if min(rows, columns, count) < 1:
        raise UnusableFile(DAMAGED)


def _frames(dataset: Dataset, tags: Tags, count: int, wanted: Container[int]) -> Iterator[tuple[int, Slice]]:
    # Many frames under one position have no places of their own, so their order in the file stands.
    placed = _stated_count(tags) == 1 or tags.has("PerFrameFunctionalGroupsSequence")
    if not placed and count > MAX_SLICES:
        raise UnusableFile(TOO_MANY_SLICES)
    numbers = [number for number in range(count) if number in wanted]
    for number, stored in zip(numbers, stored_frames(dataset, tags, count, numbers), strict=True):
        frame = tags.for_frame(number)
        yield number, Slice(stored, frame, frame.numbers("ImagePositionPatient", count=3) if placed else None)


def _unpack_mosaic(mosaic: Slice, dataset: Dataset, frames: int) -> Iterator[Slice]:
    """Siemens tiles a volume row by row, and fills the square with blank tiles."""
    count, normal = _mosaic_header(dataset)
    count = int(mosaic.tags.number((0x0019, "SIEMENS MR HEADER", 0x0A)) or count or 0)
    rows, columns = mosaic.stored.shape
    matrix = max(mosaic.tags.numbers("AcquisitionMatrix") or [0])
    across = (
        math.ceil(math.sqrt(count)) if count > 0 else int(max(rows, columns) // matrix) if matrix >= 1 else 0
    )
    if not across or rows % across or columns % across:
        raise UnusableFile("a Siemens mosaic that lacks its slice count; export it with its private tags")
    if across**2 > MAX_TILES or across**2 * frames > MAX_FRAMES:
        raise UnusableFile(
            f"a mosaic beyond the limit of {MAX_TILES:,} slices, or {MAX_FRAMES:,} a file; unpack it"
        )
    tiles = mosaic.stored.reshape(across, rows // across, across, -1).swapaxes(1, 2)
    volume = tiles.reshape(across * across, rows // across, -1)
    if count <= 0:
        count = int(np.flatnonzero(volume.any(axis=(1, 2))).max(initial=0)) + 1
    orientation = orientation_of(mosaic.tags)
    if normal is None and orientation is not None:
        normal = np.cross(*orientation)
    gap = abs(mosaic.tags.number("SpacingBetweenSlices", "SliceThickness") or 1)
    for number, tile in enumerate(volume[:count]):
        position = (
            None
            if normal is None or not mosaic.position
            else (mosaic.position + number * gap * normal).tolist()
        )
        yield Slice(tile, mosaic.tags, position)


def _mosaic_header(dataset: Dataset) -> tuple[int | None, np.ndarray | None]:
    """The slice count and the direction in which the tiles advance, from the CSA header."""
    from nibabel.nicom import csareader  # slow to import, and rarely needed

    try:
        header = csareader.get_csa_header(dataset)
        count, normal = csareader.get_n_mosaic(header), csareader.get_slice_normal(header)
        is_direction = normal is not None and 0.5 < np.linalg.norm(normal.astype(float)) < 2
        return None if count is None else int(count), normal.astype(float) if is_direction else None
    except Exception:  # anonymisers remove it or overwrite it
        return None, None
