"""Large medical collections, made by perturbing real series so that their distances are realistic."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid

from domain_cbir import Collection

SLICES, SIDE = 100, 128
_LEAST_REAL_SLICES = 19
_SERIES_AT_ONCE = 250


@dataclass(frozen=True, eq=False)
class Volume:
    """A real series: (slices, SIDE, SIDE), in Hounsfield units if it is CT."""

    modality: str
    values: np.ndarray


def real_volumes(data: Path) -> list[Volume]:
    with TemporaryDirectory() as work:
        collection = Collection.create(Path(work, "series.db"), "medical")
        collection.index(data / "dicom_series")
        stacks = [item for item in collection.items() if len(item.paths) >= _LEAST_REAL_SLICES]
    return [Volume(item.meta["modality"], np.stack([_slice(path) for path in item.paths])) for item in stacks]


def perturbed(volumes: list[Volume], number: int, slices: int = SLICES) -> Volume:
    """Another patient: most of one stack at a new spacing, turned, stretched, bent, and with a gain."""
    random, volume = np.random.default_rng(number), volumes[number % len(volumes)]
    places = np.linspace(random.uniform(0, 0.25), random.uniform(0.75, 1), slices) * (len(volume.values) - 1)
    warp = cv2.getRotationMatrix2D((SIDE / 2, SIDE / 2), random.normal(0, 5), 1) * random.uniform(
        0.9, 1.1, (2, 1)
    )
    grid = np.dstack([*np.meshgrid(range(SIDE), range(SIDE)), np.ones((SIDE, SIDE))]) @ warp.T
    bends = [
        cv2.resize(random.normal(0, 2, (4, 4, 2)), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC) for _ in "ab"
    ]
    first, last = ((grid + bend).clip(0, SIDE - 1.01).astype(np.float32) for bend in bends)
    gain, frames = random.uniform(0.9, 1.1), []
    for step, place in enumerate(places):
        below, along = min(int(place), len(volume.values) - 2), step / slices
        between = cv2.addWeighted(
            volume.values[below],
            gain * (below + 1 - place),
            volume.values[below + 1],
            gain * (place - below),
            0,
        )
        across, down = cv2.split(cv2.addWeighted(first, 1 - along, last, along, 0))
        frames.append(cv2.remap(between, across, down, cv2.INTER_LINEAR))
    return Volume(volume.modality, np.stack(frames))


def write_series(volume: Volume, number: int, folder: Path, *, one_file: bool = True) -> Path:
    """As one multi-frame file, or as a file for each slice. Returns the file, or the series' folder."""
    path = folder / f"{number}{'.dcm' * one_file}"
    (folder if one_file else path).mkdir(parents=True, exist_ok=True)
    for place, frames in enumerate([volume.values] if one_file else volume.values[:, None]):
        dataset = _dataset(volume.modality, number, place, frames)
        dataset.save_as(path if one_file else path / f"{place}.dcm", enforce_file_format=True)
    return path


def grown_to(series: int, path: Path, volumes: list[Volume]) -> Collection:
    """The collection at `path`, with series 0 and up. Each batch of files is deleted once it is indexed."""
    collection = Collection.at(path, "medical")
    for first in range(collection.info().items if path.exists() else 0, series, _SERIES_AT_ONCE):
        folder = path.with_name(f"batch-{first}")
        for number in range(first, min(first + _SERIES_AT_ONCE, series)):
            write_series(perturbed(volumes, number), number, folder)
        collection.index(folder)
        shutil.rmtree(folder)
    return collection


def _slice(path: str) -> np.ndarray:
    dataset = pydicom.dcmread(path)
    values = pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset).clip(-1000).astype(np.float32)
    return cv2.resize(values, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def _dataset(modality: str, number: int, place: int, frames: np.ndarray) -> pydicom.Dataset:
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.SOPClassUID = CTImageStorage if modality == "CT" else MRImageStorage
    dataset.Modality, dataset.PatientID = modality, f"perturbed-{number}"
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = (
        generate_uid(entropy_srcs=[f"{one} {number}"]) for one in "ab"
    )
    dataset.ImageOrientationPatient, dataset.ImagePositionPatient = [1, 0, 0, 0, 1, 0], [0, 0, place]
    dataset.RescaleSlope, dataset.RescaleIntercept = 1, 0
    pixels = frames.clip(-(2**15), 2**15 - 1).astype(np.int16)
    dataset.set_pixel_data(
        pixels if len(frames) > 1 else pixels[0], "MONOCHROME2", 16, generate_instance_uid=False
    )
    dataset.SOPInstanceUID = generate_uid(entropy_srcs=[f"{number} {place}"])
    return dataset
