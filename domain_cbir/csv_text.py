"""CSV in which users' text stays text."""

import csv
from collections.abc import Iterable
from typing import TextIO


def write_csv(rows: Iterable[Iterable[object]], file: TextIO) -> None:
    csv.writer(file).writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
