"""Writes a small synthetic archive of each domain, with its label file and one case to query."""

import csv
from collections.abc import Iterable
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from domain_cbir.demo.dicom_writing import series_of, write_series
from domain_cbir.demo.lint import GRADES, Grade, bale_of, lint_photo, with_stray_light
from domain_cbir.demo.phantoms import ANATOMIES, phantom

PER_LABEL = 6


def write_scans(folder: Path, random: np.random.Generator) -> Path:
    """Fills `archive` and `labels.csv`, and returns the path of the query."""
    rows = [("path", "label")]
    for number, (_, label) in enumerate(product(range(PER_LABEL), ANATOMIES), start=1):
        anatomy, name = ANATOMIES[label], f"phantom-{number:02}"
        write_series(series_of(phantom(anatomy, random), anatomy, name), folder / "archive" / name)
        rows.append((f"archive/{name}", label))
    _write_labels(folder, rows)
    chest = ANATOMIES["ct_chest"]
    write_series(series_of(phantom(chest, random), chest, "phantom-new"), folder / "new-case")
    return folder / "new-case"


def write_cotton(folder: Path, random: np.random.Generator) -> Path:
    """Fills `archive`, with two sides of each bale, and `labels.csv`; returns the path of the query."""
    (folder / "archive").mkdir(parents=True, exist_ok=True)
    rows = [("bale_id", "label")]
    for number, (_, label) in enumerate(product(range(PER_LABEL), GRADES), start=1):
        bale = bale_of(GRADES[label], random)
        for side in "ab":
            _photograph(bale, random, folder / f"archive/{number:03}_{side}.jpg")
        rows.append((f"{number:03}", label))
    _write_labels(folder, rows)
    _photograph(bale_of(GRADES["spotted"], random), random, folder / "new-sample.jpg")
    return folder / "new-sample.jpg"


def _photograph(bale: Grade, random: np.random.Generator, path: Path) -> None:
    Image.fromarray(with_stray_light(lint_photo(bale, random), random)).save(path, quality=92)


def _write_labels(folder: Path, rows: Iterable[tuple[str, str]]) -> None:
    with open(folder / "labels.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
