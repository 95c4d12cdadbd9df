"""What learning on labels gains, and how far a vote can be trusted: `python -m workflows.learned`."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from domain_cbir import Collection
from workflows.common.running import WorkFolder, run, working_in
from workflows.common.tables import print_table, with_interval
from workflows.inputs.sets import COREL, LINTER_BY_SURFACE, REGIONS, TEST, TRAIN, TUMOURS, DataFolder

METHODS = ("weights", "graph", "projection", "auto")
CONFIDENCES = (0, 0.5, 0.7, 0.85, 1)


def tuned(
    data: DataFolder,
    features: Annotated[str, typer.Option(help="Such as default,embedding.")] = "default",
    work: WorkFolder = None,
) -> None:
    """`tune` on train.csv by each method, and mAP on the other items under whatever is then active."""
    with working_in(work) as folder:
        rows = ((one.name, *_maps(one.indexed(data, folder, features))) for one in (COREL, TUMOURS))
        print_table(("mAP on", "untuned", *METHODS), rows)


def verdicts(data: DataFolder, work: WorkFolder = None) -> None:
    """How often the vote is right at each confidence, and how often a query is called a stranger."""
    with working_in(work) as folder:
        bands = [f"{low} to {high}" for low, high in pairwise(CONFIDENCES)]
        sets = REGIONS, LINTER_BY_SURFACE, COREL, TUMOURS
        rows = ((one.name, *_votes(one.indexed(data, folder), data / one.folder)) for one in sets)
        print_table(("right, at a confidence of", *bands, "called strangers"), rows)
        labels = sorted(REGIONS.indexed(data, folder).info().labels)
        print_table(
            ("strangers to a collection of", *labels), _strangers(data / REGIONS.folder, folder, labels)
        )


def _maps(collection: Collection) -> Iterator[str]:
    for method in (None, *METHODS):
        collection.activate("default")
        chosen = collection.tune(method, where=TRAIN).method if method else None
        scores = collection.evaluate(where=TEST)
        yield with_interval(scores.map, scores.intervals["map"]) + (
            f", by {chosen}" if chosen != method else ""
        )
    collection.activate("default")


def _votes(collection: Collection, source: Path) -> Iterator[str]:
    results = collection.search(source, 1)
    votes = np.array(
        [(one.vote.confidence, one.vote.label == one.query.label) for one in results if one.vote]
    )
    for low, high in pairwise(CONFIDENCES):
        right = votes[(low <= votes[:, 0]) & (votes[:, 0] < high), 1]
        yield f"{right.mean():.0%} of {len(right)}" if len(right) else ""
    yield f"{np.mean([one.outside for one in results]):.0%}"


def _strangers(source: Path, folder: Path, labels: list[str]) -> Iterator[tuple[str, ...]]:
    for label in labels:
        collection = Collection.at(folder / f"only {label}.db", "medical")
        collection.index(source / label, labels=source / "labels.csv")
        shares = (np.mean([one.outside for one in collection.search(source / other, 1)]) for other in labels)
        yield label, *(f"{share:.0%}" for share in shares)


if __name__ == "__main__":
    run(tuned, verdicts)
