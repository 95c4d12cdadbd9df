"""Untuned accuracy on the real sets: `python -m workflows.accuracy`."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from workflows.common.running import run
from workflows.common.tables import print_table, with_interval
from workflows.inputs.sets import SETS, DataFolder

PRESETS = ("method1", "method2", "method3", "method4", "method5")


def main(
    data: DataFolder,
    presets: Annotated[bool, typer.Option(help="Also score the five methods' features, untuned.")] = False,
) -> None:
    """Score each domain's default features, with 95% intervals."""
    with TemporaryDirectory() as work:
        print_table(("set", "queries", "mAP", "P@1", "P@10", "chance"), _defaults(data, Path(work)))
        if presets:
            print_table(("mAP on", *PRESETS), _presets(data, Path(work)))


def _defaults(data: Path, work: Path) -> Iterator[tuple[object, ...]]:
    for one in SETS:
        scores = one.indexed(data, work).evaluate(where=one.scored)
        at_k = (with_interval(scores.precision_at[k], scores.intervals[f"precision_at_{k}"]) for k in (1, 10))
        yield (
            one.name,
            scores.queries,
            with_interval(scores.map, scores.intervals["map"]),
            *at_k,
            f"{scores.chance:.3f}",
        )


def _presets(data: Path, work: Path) -> Iterator[tuple[object, ...]]:
    for one in SETS:
        collection = one.indexed(data, work, ",".join(PRESETS))
        yield (
            one.name,
            *(f"{collection.evaluate(profile=name, where=one.scored).map:.3f}" for name in PRESETS),
        )


if __name__ == "__main__":
    run(main)
