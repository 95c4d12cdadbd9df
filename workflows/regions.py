"""Box queries on real slices: `python -m workflows.regions`."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import cv2
import numpy as np
import pydicom
import typer
from pydicom.pixels import apply_rescale

from domain_cbir import Collection
from workflows.sets import REGIONS, DataFolder
from workflows.tables import print_table, with_interval

Box = tuple[int, int, int, int]

BOXES = Path(__file__).parents[1] / "datasets" / "ct_mr_regions_boxes.csv"
FOUND = 0.3  # the intersection over union from which a place counts as the right one
CT_NOISE, MR_NOISE = 20, 0.05  # Hounsfield units; a share of the 99th percentile
LESION_MM, LESION_HU = 16, -60


@dataclass(frozen=True)
class Mark:
    """Something on the one slice that stands for a patient."""

    path: Path
    what: str
    box: Box


def main(
    data: DataFolder,
    trials: Annotated[int, typer.Option(min=1, help="Disturbed regions to search for.")] = 60,
    half: Annotated[str, typer.Option(help="The patients to score: 'held out' or 'tuning'.")] = "held out",
    seed: int = 0,
) -> None:
    """Search for disturbed regions, for anatomy and for planted lesions, with 95% intervals."""
    marks = _marks(data.resolve() / REGIONS.folder, half)
    with TemporaryDirectory() as folder:
        work = Path(folder).resolve()
        outcomes = _sources(REGIONS.indexed(data, work), data.resolve() / REGIONS.folder, work, trials, seed)
        headers = "source first", "and the place found", "and on the very slice"
        shares = (_share(int(count), trials) for count in outcomes.sum(axis=0))
        print_table(("disturbed regions", *headers), [(trials, *shares)])
        lesions = list(_planted(sorted({mark.path for mark in marks}), work, seed))
        print_table(
            ("in other patients", "patients", "pairs", "found", "at the same relative position"),
            [*_across_patients(marks, work / "anatomy.db"), *_across_patients(lesions, work / "lesions.db")],
        )


def overlap(one: Sequence[float], other: Sequence[float]) -> float:
    """Intersection over union."""
    width, height = (
        max(0, min(one[at] + one[at + 2], other[at] + other[at + 2]) - max(one[at], other[at]))
        for at in (0, 1)
    )
    return width * height / (one[2] * one[3] + other[2] * other[3] - width * height)


def _sources(collection: Collection, folder: Path, work: Path, trials: int, seed: int) -> np.ndarray:
    """For each trial: whether the source item came first, with the right place, on the right slice."""
    random = np.random.default_rng(seed)
    paths = sorted(path for path in folder.glob("*/*/*") if path.is_file())
    outcomes = []
    for trial, number in enumerate(random.choice(len(paths), trials, replace=trials > len(paths))):
        query = work / f"query{trial}.dcm"
        truth, box = _disturbed(paths[number], query, random)
        hit = collection.search(query, 1, box=box)[0].hits[0]
        first = str(paths[number]) in hit.paths
        placed = first and hit.place is not None and overlap(hit.place.box, truth) >= FOUND
        outcomes.append(
            (first, placed, placed and hit.place is not None and hit.place.path == str(paths[number]))
        )
    return np.array(outcomes)


def _disturbed(source: Path, target: Path, random: np.random.Generator) -> tuple[Box, Box]:
    """Write a shifted, rescaled, noisy copy. Return a random box in the source, and the same in the copy.

    The pixel spacing stays, so the anatomy changes size in millimetres too.
    """
    dataset, values = _read(source)
    is_ct, size = dataset.Modality == "CT", np.array(values.shape[::-1])
    tissue = np.argwhere(values > (-500 if is_ct else values.mean()))[:, ::-1]
    while True:
        scale, sides = (
            1.25 ** random.uniform(-1, 1),
            np.maximum(random.uniform(0.08, 0.2, 2) * size, 11).round(),
        )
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


def _planted(paths: list[Path], work: Path, seed: int) -> Iterator[Mark]:
    """The same faint disc at a random place in the soft tissue of each CT slice that has room for it."""
    random = np.random.default_rng(seed)
    for number, path in enumerate(paths):
        dataset, values = _read(path)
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


def _across_patients(marks: list[Mark], file: Path) -> Iterator[tuple[object, ...]]:
    """Each mark is searched for in the other patients' marked slices, which are all that is indexed."""
    paths = sorted({mark.path for mark in marks})
    collection = Collection.create(file, "medical")
    collection.index(paths)
    sizes = {path: np.tile(_read(path)[1].shape[::-1], 2) for path in paths}
    pairs = defaultdict(list)
    for mark in marks:
        hits = collection.search(mark.path, len(paths), box=mark.box)[0].hits
        places = {hit.place.path: hit.place.box for hit in hits if hit.place}
        for other in marks:
            if other.what == mark.what and other.path != mark.path:
                guesses = (
                    places.get(str(other.path), (0, 0, 0, 0)),
                    mark.box * sizes[other.path] / sizes[mark.path],
                )
                found = (overlap(guess, other.box) >= FOUND for guess in guesses)
                pairs[mark.what].append((paths.index(mark.path), paths.index(other.path), *found))
    rows = dict(sorted(pairs.items()))
    if len(rows) > 1:
        rows["all anatomy"] = [pair for some in pairs.values() for pair in some]
    for what, some in rows.items():
        queries, targets, *outcomes = np.array(some).T
        yield what, len(set(queries)), len(some), *(_over_patients(queries, targets, one) for one in outcomes)


def _over_patients(queries: np.ndarray, targets: np.ndarray, found: np.ndarray) -> str:
    """Pairs share patients, so patients are resampled, as queries and as targets at once."""
    patients, numbers = np.unique([queries, targets], return_inverse=True)
    count, (first, second) = len(patients), numbers.reshape(2, -1)
    times = np.random.default_rng(0).multinomial(count, [1 / count] * count, size=2000)
    weights = times[:, first] * times[:, second]
    weights = weights[weights.any(axis=1)]
    low, high = np.percentile(weights @ found / weights.sum(axis=1), [2.5, 97.5])
    return with_interval(found.mean(), (low, high) if count >= 5 else None)


def _share(count: int, total: int) -> str:
    """With Wilson's interval, which stays honest when every trial succeeds."""
    z = 1.96
    centre, reach = count + z**2 / 2, z * (count * (total - count) / total + z**2 / 4) ** 0.5
    return with_interval(
        count / total, (max(0, centre - reach) / (total + z**2), (centre + reach) / (total + z**2))
    )


def _marks(folder: Path, half: str) -> list[Mark]:
    with open(BOXES, newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["half"] == half]
    if not rows:
        raise typer.BadParameter("Choose 'held out' or 'tuning'.", param_hint="--half")
    return [
        Mark(
            folder / row["path"],
            row["anatomy"],
            (int(row["x"]), int(row["y"]), int(row["width"]), int(row["height"])),
        )
        for row in rows
    ]


def _read(path: Path) -> tuple[pydicom.Dataset, np.ndarray]:
    dataset = pydicom.dcmread(path)
    values = apply_rescale(dataset.pixel_array, dataset).astype(np.float32)
    return dataset, values.clip(-1000, None)


def _write(like: pydicom.Dataset, values: np.ndarray, path: Path) -> None:
    """A slice of a new patient, which keeps only the geometry of the one that it is `like`."""
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.FileMetaDataset()
    for name in (
        "Modality",
        "PixelSpacing",
        "ImageOrientationPatient",
        "ImagePositionPatient",
    ):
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


if __name__ == "__main__":
    typer.run(main)
