"""Decodes a DICOM image object into slices of stored values, each with its own attributes and place."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from pydicom import Dataset

from domain_cbir.domains.medical.decoding import stored_frames
from domain_cbir.domains.medical.dicom_files import DAMAGED
from domain_cbir.domains.medical.tags import Tags
from domain_cbir.errors import UnusableFile

MAX_SIDE = 8192
MAX_FRAMES = 50_000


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
    return spacing if spacing and min(spacing) > 0 else [1.0, 1.0]


def decode_slices(dataset: Dataset, tags: Tags) -> Iterator[Slice]:
    count = int(tags.number("NumberOfFrames") or 1)
    if max(tags.number("Rows") or 0, tags.number("Columns") or 0) > MAX_SIDE or count > MAX_FRAMES:
        raise UnusableFile(f"beyond the limits of {MAX_SIDE} pixels a side and {MAX_FRAMES:,} frames a file")
    # Many frames under one position have no places of their own, so their order in the file stands.
    placed = count == 1 or tags.has("PerFrameFunctionalGroupsSequence")
    decoded = 0
    for decoded, stored in enumerate(stored_frames(dataset, tags, count), start=1):
        frame = tags.for_frame(decoded - 1)
        position = frame.numbers("ImagePositionPatient", count=3) if placed else None
        if "MOSAIC" in tags.words("ImageType"):
            yield from _unpack_mosaic(Slice(stored, frame, position), dataset)
        else:
            yield Slice(stored, frame, position)
    if decoded < count:
        raise UnusableFile(DAMAGED)


def _unpack_mosaic(mosaic: Slice, dataset: Dataset) -> Iterator[Slice]:
    """Siemens tiles a volume row by row, and fills the square with blank tiles."""
    count, normal = _mosaic_header(dataset)
    count = int(mosaic.tags.number((0x0019, "SIEMENS MR HEADER", 0x0A)) or count or 0)
    rows, columns = mosaic.stored.shape
    matrix = max(mosaic.tags.numbers("AcquisitionMatrix") or [0])
    across = (
        math.ceil(math.sqrt(count)) if count > 0 else int(max(rows, columns) // matrix) if matrix > 0 else 0
    )
    if not across or rows % across or columns % across:
        raise UnusableFile("a Siemens mosaic that lacks its slice count; export it with its private tags")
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
        return csareader.get_n_mosaic(header), csareader.get_slice_normal(header)
    except Exception:  # anonymisers remove it or overwrite it
        return None, None
