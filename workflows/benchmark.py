"""Speed and memory beside peers, as ratios in one run: `python -m workflows.benchmark`. It needs Linux."""

import os
import shutil
from collections.abc import Iterator
from enum import StrEnum
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from workflows.common.running import WorkFolder, run, working_in
from workflows.common.tables import print_table
from workflows.inputs import archive
from workflows.inputs.sets import DataFolder
from workflows.speed import (
    change_speed,
    command_speed,
    embedding_speed,
    filter_speed,
    growth,
    index_speed,
    lesion_speed,
    search_speed,
    span_speed,
    writer_speed,
)

Part = StrEnum("Part", "indexing embedding writer search commands archive span lesions filters growth")


def main(
    data: DataFolder,
    parts: Annotated[list[Part] | None, typer.Argument(help="By default, all.")] = None,
    photos: Annotated[
        int, typer.Option(min=100, help="Cotton photos; ten times as many are tried too.")
    ] = 1960,
    series: Annotated[int, typer.Option(min=20, help="Of 100 slices each, in the archive.")] = 10_000,
    lesions: Annotated[
        int, typer.Option(min=3000, help="One on each slice of an archive of their own.")
    ] = 100_000,
    items: Annotated[int, typer.Option(min=100, help="Single slices with reports, to filter.")] = 100_000,
    work: WorkFolder = None,
) -> None:
    """Making the archive takes half an hour and 5 GB of disk, so keep it with --work."""
    print(f"{os.cpu_count()} cores, FAISS {version('faiss-cpu')}, Numba {version('numba')}\n")
    chosen = parts or list(Part)
    if not parts and not find_spec("torch"):
        chosen.remove(Part.embedding)
        print("The part `embedding` is left out, because it needs the extra `deep`.\n")
    with working_in(work) as folder:
        print_table(index_speed.HEADERS, _rows(data, folder, chosen, photos, series, lesions, items))


def _rows(
    data: Path, work: Path, parts: list[Part], photos: int, series: int, lesions: int, items: int
) -> Iterator[tuple[str, ...]]:
    volumes = archive.real_volumes(data)
    if Part.indexing in parts:
        yield from (row(data) for row in index_speed.ROWS)
    if Part.embedding in parts:
        yield from embedding_speed.embedding_rows(data)
    if Part.writer in parts:
        yield from writer_speed.writer_rows(data)
    if Part.search in parts:
        yield from (search_speed.cotton_row(data, work, count) for count in (photos, 10 * photos))
        yield search_speed.weighted_row(volumes, work, 1_000_000)
        yield search_speed.export_row(data, work, 10_000)
    if Part.commands in parts:
        yield from command_speed.command_rows(data)
    if Part.archive in parts:
        small = archive.grown_to(series // 10, work / f"series-{series // 10}.db", volumes)
        if not (path := work / f"series-{series}.db").exists():
            shutil.copy(small.path, path)
        large = archive.grown_to(series, path, volumes)
        yield from search_speed.slice_rows(large, volumes, work, search_speed.QUERIES)
        yield search_speed.series_row(large, volumes, work, search_speed.QUERIES)
        yield from growth.process_rows(large, volumes, work)
        yield from change_speed.first_query_rows(large, volumes)
        yield growth.adding_row(large, small, volumes)
    if Part.span in parts:
        yield from span_speed.span_rows(series // 10, volumes, work)
    if Part.lesions in parts:
        yield from lesion_speed.lesion_rows(volumes, work, lesions)
    if Part.filters in parts:
        yield from filter_speed.filter_rows(volumes, work, items)
    if Part.growth in parts:
        yield growth.scaling_row(volumes)
        yield growth.long_series_row(volumes)


if __name__ == "__main__":
    run(main)
