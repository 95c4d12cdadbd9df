"""The files that indexing is timed on: real slices and photos, changed so that each differs."""

from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
import pydicom
from PIL import Image

SLICES_A_SERIES = 100
_CT_SERIES = ("ct_abdomen_rescale", "ct_head_tilt_uneven")
_JPEG_QUALITY = 92


def save_ct(data: Path, folder: Path, count: int) -> None:
    """Uncompressed 512 x 512 slices with their scanners' whole headers, a patient to a series."""
    random = np.random.default_rng(0)
    real = [sorted((data / "dicom_series" / name).iterdir()) for name in _CT_SERIES]
    for number in range(count):
        series, place = divmod(number, SLICES_A_SERIES)
        files = real[series % len(real)]
        dataset = pydicom.dcmread(files[place * len(files) // SLICES_A_SERIES])
        dataset.PixelData = _moved(dataset.pixel_array, random).tobytes()
        dataset.PatientID, dataset.SeriesInstanceUID = f"patient{series}", f"2.25.{series + 1}"
        dataset.SOPInstanceUID, dataset.InstanceNumber = f"2.25.{series + 1}.{place}", place + 1
        dataset.ImagePositionPatient = [*dataset.ImagePositionPatient[:2], 2.5 * place]
        dataset.save_as(folder / f"{number:06}.dcm")


def save_cotton(data: Path, folder: Path, count: int) -> None:
    """1400 x 1400, of four pieces at the camera's own resolution: an enlarged one would be too smooth."""
    random = np.random.default_rng(0)
    real = sorted((data / "cotton_linter/photos").iterdir())
    for number, path in zip(range(count), cycle(real)):
        rgb = _rgb(path)
        pieces = [cv2.getRectSubPix(_moved(rgb, random), (700, 700), _centre(rgb)) for _ in range(4)]
        _save(np.vstack([np.hstack(pieces[:2]), np.hstack(pieces[2:])]), folder, number)


def save_photos(data: Path, folder: Path, count: int) -> None:
    """384 x 256, either way up, from all of Corel's classes."""
    random = np.random.default_rng(0)
    real = sorted((data / "corel1000").rglob("*.jpg"))
    for number in range(count):
        _save(_moved(_rgb(real[number * len(real) // count]), random), folder, number)


def _moved(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Turned and shifted a little. Nothing is blended, so noise and padding values stay what they are."""
    warp: np.ndarray = cv2.getRotationMatrix2D(_centre(pixels), random.normal(0, 3), 1)
    warp[:, 2] += random.normal(0, 4, 2)
    size = pixels.shape[1::-1]
    return cv2.warpAffine(pixels, warp, size, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)


def _centre(pixels: np.ndarray) -> tuple[float, float]:
    return (pixels.shape[1] - 1) / 2, (pixels.shape[0] - 1) / 2


def _rgb(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path).convert("RGB"))


def _save(rgb: np.ndarray, folder: Path, number: int) -> None:
    Image.fromarray(rgb).save(folder / f"{number:06}.jpg", quality=_JPEG_QUALITY)
