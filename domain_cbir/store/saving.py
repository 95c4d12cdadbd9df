"""Writes a file of the cache so that nobody ever sees half of it."""

import os
import tempfile
from pathlib import Path

import numpy as np


def save_whole(path: Path, array: np.ndarray) -> None:
    path.parent.mkdir(0o700, exist_ok=True)
    handle, partial = tempfile.mkstemp(prefix=path.name, dir=path.parent)
    try:
        with open(handle, "wb") as file:
            np.save(file, array)
            file.flush()
            os.fsync(handle)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
