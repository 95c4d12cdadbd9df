"""A synthetic camera rig, with the faults that calibration is for."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

from domain_cbir.features import light

SIDE, MM_PER_PIXEL = 700, 0.15
TILES = {"white": (82, 5), "brown": (60, 12), "yellow": (76, 14), "grey": (58, 5), "central": (72, 9)}
_WHITE = 90, 0


def photograph(rgb: np.ndarray, path: Path) -> None:
    """Save a square picture as the rig sees it: dim, under a warm lamp, and darker at the corners."""
    down, across = np.ogrid[-1 : 1 : 1j * len(rgb), -1 : 1 : 1j * len(rgb)]
    lamp = (1 - 0.1 * (down**2 + across**2))[..., None] * (0.92, 0.87, 0.8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(light.encoded(light.linear(rgb) * lamp)).save(path, quality=95)


def write_targets(folder: Path) -> tuple[Path, Path]:
    """Returns the photo of the white reference, and the sheet of the tiles."""
    for name, colour in {"reference": _WHITE, **TILES}.items():
        photograph(np.tile(light.encoded(light.light_of(*colour)), (SIDE, SIDE, 1)), folder / f"{name}.jpg")
    with open(folder / "tiles.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("path", "Rd", "+b"), *((f"{name}.jpg", *TILES[name]) for name in TILES)])
    return folder / "reference.jpg", folder / "tiles.csv"
