"""A search's hits as CSV."""

import csv
from collections.abc import Iterable
from typing import TextIO

from domain_cbir.results import Result

COLUMNS = ("query", "rank", "id", "distance", "label", "group", "path", "frames", "best_match")


def write_hits(results: Iterable[Result], file: TextIO) -> None:
    """One row for each hit. `query` and `path` are first files; `best_match` holds the nearest frame."""
    writer = csv.writer(file)
    writer.writerow(COLUMNS)
    for result in results:
        for hit in result.hits:
            best = min(hit.matches, key=lambda match: match.distance)
            row = (result.query.paths[0], hit.rank, hit.id, round(hit.distance, 6), hit.label, hit.group)
            writer.writerow(map(_as_text, (*row, hit.paths[0], hit.frames, best.path)))


def _as_text(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
