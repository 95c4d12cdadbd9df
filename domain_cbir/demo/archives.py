"""Writes a small synthetic archive of each domain, with its label file and one case to query."""

import csv
from collections.abc import Iterable
from itertools import product
from pathlib import Path

import numpy as np

from domain_cbir.demo.dicom_writing import series_of, write_series
from domain_cbir.demo.lint import GRADES, Grade, bale_of, lint_photo
from domain_cbir.demo.phantoms import ANATOMIES, phantom
from domain_cbir.demo.rig import photograph

PER_LABEL = 6
# Mostly of one grade, with one bale between two grades and one that does not belong.
_LOT = [*[GRADES["spotted"]] * 6, Grade(80.5, 13, 27), GRADES["grey leafy"]]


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
    """Fills `archive` and `lot` with two sides of each bale, and `labels.csv`; returns the query's path."""
    rows = [("bale_id", "label")]
    for number, (_, label) in enumerate(product(range(PER_LABEL), GRADES), start=1):
        _photograph_bale(GRADES[label], random, folder / f"archive/{number:03}")
        rows.append((f"{number:03}", label))
    _write_labels(folder, rows)
    for number, grade in enumerate(_LOT, start=701):
        _photograph_bale(grade, random, folder / f"lot/{number}")
    photograph(lint_photo(bale_of(GRADES["spotted"], random), random), folder / "new-sample.jpg")
    return folder / "new-sample.jpg"


def _photograph_bale(grade: Grade, random: np.random.Generator, stem: Path) -> None:
    bale = bale_of(grade, random)
    for side in "ab":
        photograph(lint_photo(bale, random), stem.with_name(f"{stem.name}_{side}.jpg"))


def _write_labels(folder: Path, rows: Iterable[tuple[str, str]]) -> None:
    with open(folder / "labels.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
