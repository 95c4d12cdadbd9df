"""Relevance feedback by a simulated user: `python -m workflows.feedback`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from domain_cbir import Collection
from workflows.common.running import WorkFolder, run, working_in
from workflows.common.tables import print_table
from workflows.inputs.sets import COREL, TUMOURS, DataFolder
from workflows.inputs.synthetic import synthetic_collection
from workflows.measuring.feedback_user import NO_LEARNING, TOP, User, print_trails
from workflows.measuring.timing import median_seconds

LEARNERS = ("auto", "fish", "fish_plain", "cuckoo", "pso", "ga", "gsa")


def quality(
    data: DataFolder,
    queries: Annotated[int, typer.Option(min=2, help="Sessions on each set.")] = 100,
    work: WorkFolder = None,
) -> None:
    """Precision by round and rounds until satisfied, with the default features, untuned."""
    with working_in(work) as folder:
        for one in (COREL, TUMOURS):
            user = User.of(one.indexed(data, folder), one.scored)
            asked = user.queries(queries)
            trails = {
                name: [user.session(query, name) for query in asked] for name in (*LEARNERS, NO_LEARNING)
            }
            print_trails(one.name, trails)


def speed(
    items: Annotated[int, typer.Option(min=500)] = 100_000, features: str = "default", work: WorkFolder = None
) -> None:
    """The time of one round on synthetic photos, as a multiple of a plain warm query's."""
    with working_in(work) as folder:
        collection = synthetic_collection(folder / f"synthetic-{items}", items, features)
        rows = (
            _ratios(collection, collection.path.parent / "photos/label0/0.png", judged)
            for judged in (TOP, 10 * TOP)
        )
        print_table(("judgements", "plain query", *LEARNERS), rows)


def _ratios(collection: Collection, query: Path, judged: int) -> tuple[object, ...]:
    """The verdicts are random, so that no optimizer finds a perfect ranking and stops early."""
    ids = np.random.default_rng(0).permutation(
        [hit.id or 0 for hit in collection.search(query, judged)[0].hits]
    )
    plain = partial(collection.search, query, TOP)
    rounds = (partial(plain, relevant=ids[::2], irrelevant=ids[1::2], learner=name) for name in LEARNERS)
    first, *others = median_seconds(plain, *rounds)
    return judged, f"{first * 1e3:.0f} ms", *(f"{seconds / first:.1f}x" for seconds in others)


if __name__ == "__main__":
    run(quality, speed)
