"""Reading a file and decoding it to an array, and nothing else."""

from pathlib import Path

import numpy as np
import pydicom
from PIL import Image


def decode_dicom(path: Path) -> np.ndarray:
    return pydicom.dcmread(path).pixel_array


def decode_photo(path: Path) -> np.ndarray:
    with Image.open(path) as photo:
        return np.asarray(photo)
