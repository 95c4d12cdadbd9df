"""A collection of tiny labelled photos, as large as a measurement needs."""

from pathlib import Path

import numpy as np
from PIL import Image

from domain_cbir import Collection

LABELS, SIDE = 100, 8


def synthetic_collection(folder: Path, count: int, features: str) -> Collection:
    """Each label has a colour, and each photo is noise around its label's."""
    random = np.random.default_rng(0)
    colours = random.uniform(40, 215, (min(LABELS, count // 5), 3))
    for number in range(count):
        label = number % len(colours)
        pixels = random.normal(colours[label], 30, (SIDE, SIDE, 3)).clip(0, 255).astype(np.uint8)
        path = folder / "photos" / f"label{label}" / f"{number}.png"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
    collection = Collection.at(folder / "photos.db", "photo")
    collection.index(folder / "photos", label_from_folder=True, features=features)
    collection.activate("default")
    return collection
