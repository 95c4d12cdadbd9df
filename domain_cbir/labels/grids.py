"""Reads a grid of weights, laid out in a sheet as the blocks are in a photo."""

import re
from pathlib import Path

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.labels.sheets import Sheet, readings

MOST_ACROSS = 175
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,2})?", re.I)
_Rows = list[tuple[int, list[str]]]


def read_grid(path: Path) -> np.ndarray:
    """Rows without a number, such as titles and headers, are passed over."""
    # Dividing at the right separator leaves the fewest cells that are not numbers.
    found = [rows for rows in map(_rows_with_numbers, readings(path)) if rows]
    rows = min(found, key=lambda rows: (len(_faults(rows)), -len(rows[0][1])), default=[])
    advice = "Give rows of numbers, zero or more, laid out as the blocks are in the photo"
    if faults := _faults(rows):
        raise CbirError(f"Row {faults[0]} of {path} is not like the rest, or holds no weights. {advice}.")
    grid = np.array([[float(cell.replace(",", ".")) for cell in cells] for _, cells in rows])
    if grid.size < 2 or max(grid.shape) > MOST_ACROSS or grid.min() < 0 or not grid.any():
        raise CbirError(
            f"{path} holds no grid of weights. {advice}: up to {MOST_ACROSS} across, not all zero."
        )
    return grid / grid.max()


def _rows_with_numbers(sheet: Sheet) -> _Rows:
    rows: _Rows = []
    for number, cells in sheet.rows:
        if any(map(_NUMBER.fullmatch, cells)):
            filled = np.flatnonzero(cells)
            rows.append((number, cells[filled[0] : filled[-1] + 1]))
        if len(rows) > MOST_ACROSS:
            break
    return rows


def _faults(rows: _Rows) -> list[int]:
    return [
        number
        for number, cells in rows
        if len(cells) != len(rows[0][1]) or not all(map(_NUMBER.fullmatch, cells))
    ]
