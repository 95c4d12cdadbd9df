"""The demo: from synthetic files to pages, through the public API."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from domain_cbir.collection import Collection
from domain_cbir.demo.archives import write_cotton, write_scans
from domain_cbir.demo.rig import MM_PER_PIXEL, write_targets
from domain_cbir.errors import CbirError
from domain_cbir.grades import Sample
from domain_cbir.report.evaluation_page import evaluation_page
from domain_cbir.report.lot_page import lot_page
from domain_cbir.report.pages import write_page
from domain_cbir.report.query_page import query_page
from domain_cbir.report.runs_page import runs_page
from domain_cbir.results import IndexReport, Progress, Results
from domain_cbir.runs import Run

HITS, LOT = 5, "demo"
_WRITERS = {"medical": write_scans, "cotton": write_cotton}
_MARK = "SYNTHETIC.txt"
_NOTICE = "Synthetic data, made by the demo. It says nothing about real scans or cotton."


@dataclass(frozen=True)
class Stop:
    """What the demo did in one domain. Only where it grades are there a `lot` and its `samples`."""

    collection: Collection
    archive: Path
    labels: Path
    query: Path
    indexed: IndexReport
    tuned: Run
    results: Results
    pages: list[Path]
    lot: Path
    samples: list[Sample]


def run_demo(folder: Path, seed: int, progress: Progress) -> list[Stop]:
    folder = folder.resolve()
    if folder.is_file():
        raise CbirError(f"{folder} is a file. Give the demo a folder.")
    taken = [path for domain in _WRITERS for path in folder.glob(f"{domain}*")]
    if taken and not (folder / _MARK).exists():
        raise CbirError(
            f"{taken[0]} was not made by the demo, which might overwrite it. Choose another folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).write_text(f"{_NOTICE}\n", encoding="utf-8")
    return [_visit(folder, domain, seed, progress) for domain in _WRITERS]


def _visit(folder: Path, domain: str, seed: int, progress: Progress) -> Stop:
    progress(f"Making synthetic {domain} data", 0, None)
    query = _WRITERS[domain](folder / domain, np.random.default_rng(seed))
    archive, labels = folder / domain / "archive", folder / domain / "labels.csv"
    collection = Collection.at(folder / f"{domain}.db", domain)
    if collection.domain.is_graded and not collection.path.exists():
        white, tiles = write_targets(folder / domain / "rig")
        collection.calibrate(white, tiles=tiles, mm_per_pixel=MM_PER_PIXEL)
    indexed = collection.index(archive, labels=labels, progress=progress)
    tuned = collection.tune("weights", seed=seed, progress=progress)
    progress("Searching", 0, None)
    results = collection.search(query, HITS)
    pages = {
        folder / f"{domain}-query.html": query_page(collection, results, notice=_NOTICE),
        folder / f"{domain}-quality.html": evaluation_page(collection, collection.evaluate(), notice=_NOTICE),
        folder / f"{domain}-tuning.html": runs_page(collection, [tuned], notice=_NOTICE),
    }
    lot, samples = folder / domain / "lot", list[Sample]()
    if collection.domain.is_graded:
        samples = collection.grade(lot, lot=LOT, progress=progress)
        pages[folder / f"{domain}-lot.html"] = lot_page(collection, samples, notice=_NOTICE)
    for path, page in pages.items():
        write_page(path, page)
    return Stop(collection, archive, labels, query, indexed, tuned, results, list(pages), lot, samples)
