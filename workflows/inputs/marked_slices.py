"""Real slices, disturbed or given a lesion, so that the right answer to a box query is known."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pydicom
from pydicom.pixels import apply_rescale

Box = tuple[int, int, int, int]

CT_NOISE, MR_NOISE = 20, 0.05  # Hounsfield units; a share of the 99th percentile
LESION_MM, LESION_HU = 16, -60


@dataclass(frozen=True)
class Mark:
    """Something on the one slice that stands for a patient."""

    path: Path
    what: str
    box: Box


def save_disturbed(source: Path, target: Path, random: np.random.Generator) -> tuple[Box, Box]:
    """Write a shifted, rescaled, noisy copy. Return a random box in the source, and the same in the copy.

    The pixel spacing stays, so the anatomy changes size in millimetres too.
    """
    dataset, values = read_slice(source)
    is_ct, size = dataset.Modality == "CT", np.array(values.shape[::-1])
    tissue = np.argwhere(values > (-500 if is_ct else values.mean()))[:, ::-1]
    while True:
        scale = 1.25 ** random.uniform(-1, 1)
        sides = np.maximum(random.uniform(0.08, 0.2, 2) * size, 11).round()
        corner = (random.choice(tissue) - sides / 2).round()
        shift = (1 - scale) * size / 2 + random.uniform(-0.08, 0.08, 2) * size
        boxes = np.rint([[corner, sides], [corner * scale + shift, sides * scale]]).astype(int)
        if (boxes[:, 0] >= 0).all() and (boxes.sum(axis=1) <= size).all():
            break
    move = np.column_stack([np.eye(2) * scale, shift + (scale - 1) / 2])
    moved = cv2.warpAffine(values, move, size.tolist(), borderValue=[-1000 if is_ct else 0])
    noisy = moved + random.normal(0, CT_NOISE if is_ct else MR_NOISE * np.percentile(values, 99), moved.shape)
    _write(dataset, noisy if is_ct else np.abs(noisy), target)
    truth, box = (tuple(one.ravel().tolist()) for one in boxes)
    return truth, box


def planted_lesions(paths: list[Path], work: Path, seed: int) -> Iterator[Mark]:
    """The same faint disc at a random place in the soft tissue of each CT slice that has room for it."""
    random = np.random.default_rng(seed)
    for number, path in enumerate(paths):
        dataset, values = read_slice(path)
        radius = round(LESION_MM / 2 / dataset.PixelSpacing[0])
        smooth = cv2.GaussianBlur(values, (0, 0), 2)
        soft = ((smooth > 0) & (smooth < 130)).astype(np.uint8)
        room = np.argwhere(cv2.erode(soft, np.ones((2 * radius + 7,) * 2, np.uint8), borderValue=[0]))
        if dataset.Modality == "CT" and len(room):
            y, x = random.choice(room).tolist()
            disc = cv2.GaussianBlur(cv2.circle(np.zeros_like(values), (x, y), radius, [1], -1), (0, 0), 1.5)
            target, reach = work / f"lesion{number}.dcm", int(radius * 1.4)
            _write(dataset, values + LESION_HU * disc, target)
            yield Mark(target, "planted lesion", (x - reach, y - reach, 2 * reach, 2 * reach))


def read_slice(path: Path) -> tuple[pydicom.Dataset, np.ndarray]:
    dataset = pydicom.dcmread(path)
    values = apply_rescale(dataset.pixel_array, dataset).astype(np.float32)
    return dataset, values.clip(-1000, None)


def _write(like: pydicom.Dataset, values: np.ndarray, path: Path) -> None:
    """A slice of a new patient, which keeps only the geometry of the one that it is `like`."""
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.FileMetaDataset()
    for name in ("Modality", "PixelSpacing", "ImageOrientationPatient", "ImagePositionPatient"):
        if name in like:
            dataset[name] = like[name]
    for name in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"):
        setattr(dataset, name, pydicom.uid.generate_uid(entropy_srcs=[path.name, name]))
    dataset.SOPClassUID = pydicom.uid.CTImageStorage if like.Modality == "CT" else pydicom.uid.MRImageStorage
    slope = int(np.abs(values).max()) // 30_000 + 1
    dataset.PatientID, dataset.RescaleSlope, dataset.RescaleIntercept = path.stem, slope, 0
    dataset.set_pixel_data(
        np.rint(values / slope).astype(np.int16), "MONOCHROME2", 16, generate_instance_uid=False
    )
    dataset.save_as(path, enforce_file_format=True)
