"""Writes a table as CSV or as NumPy's .npz, a piece at a time, so that its size is no matter of memory."""

import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from domain_cbir.csv_text import write_csv

_BYTES_AT_ONCE = 4 << 20


@dataclass(frozen=True)
class Column:
    """Some `rows` of `values`, or all. A matrix is many columns in CSV, and one array in NumPy."""

    values: np.ndarray
    rows: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.values if self.rows is None else self.rows), *self.values.shape[1:]

    def __getitem__(self, span: slice) -> np.ndarray:
        return self.values[span if self.rows is None else self.rows[span]]


Table = Mapping[str, Column]


def save_csv(table: Table, path: Path) -> None:
    header = (
        [f"{name}_{at}" for at in range(column.shape[1])] if column.shape[1:] else [name]
        for name, column in table.items()
    )
    rows = (
        chain.from_iterable(cells)
        for span in _spans(table)
        for cells in zip(*(_cells(column[span]) for column in table.values()), strict=True)
    )
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        write_csv(chain([chain.from_iterable(header)], rows), file)


def save_npz(table: Table, path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, column in table.items():
            header = {"descr": column.values.dtype.str, "fortran_order": False, "shape": column.shape}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array_header_1_0(file, header)
                for span in _spans(table):
                    file.write(column[span].tobytes())


def _spans(table: Table) -> Iterator[slice]:
    step = max(1, _BYTES_AT_ONCE // max(1, sum(column[:1].nbytes for column in table.values())))
    return (slice(first, first + step) for first in range(0, next(iter(table.values())).shape[0], step))


def _cells(values: np.ndarray) -> np.ndarray | list[list[object]]:
    """Floats stay NumPy's, which print only the digits that they have."""
    rows = values.reshape(len(values), -1)
    return rows if values.dtype.kind == "f" else rows.tolist()
