"""Runs of rows, and matrices that keep them in another order or in several parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast
from weakref import WeakValueDictionary

import numpy as np

# The matrices of one scan nearly always lie in the same order, which is 8 MB for a million rows.
_orders = WeakValueDictionary[tuple[bytes, bytes], np.ndarray]()


@dataclass(frozen=True, eq=False)
class _Rearranged:
    """Reads like `stored[order]`, without that copy being made."""

    stored: np.ndarray
    order: np.ndarray

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.asarray(self.stored[self.order[rows]])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.stored.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stored.dtype

    @property
    def nbytes(self) -> int:
        return len(self) * self.stored[0].nbytes


@dataclass(frozen=True, eq=False)
class _Joined:
    """Run i is the rows from `starts[i]`, and lies in `parts[owners[i]]` from its row `firsts[i]`."""

    parts: Sequence[np.ndarray]
    owners: np.ndarray
    firsts: np.ndarray
    starts: np.ndarray

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, rows: Any) -> np.ndarray:
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        runs = np.searchsorted(self.starts, rows, "right") - 1
        owners, places = self.owners[runs], self.firsts[runs] + rows - self.starts[runs]
        if np.isscalar(rows):
            return self.parts[owners][places]
        gathered = np.empty((len(places), self.shape[1]), self.dtype)
        for owner in np.unique(owners):
            gathered[owners == owner] = self.parts[owner][places[owners == owner]]
        return gathered

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.parts[0].shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.parts[0].dtype

    @property
    def nbytes(self) -> int:
        return len(self) * self.parts[0][0].nbytes


def joined(
    parts: Sequence[np.ndarray], owners: np.ndarray, firsts: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """View runs of rows of several matrices as one. The rows that are read are copied, so read few."""
    return cast(np.ndarray, _Joined(parts, owners, firsts, starts))


def rearranged(stored: np.ndarray, firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """View the runs of rows that begin at `firsts`, one after another. Index the view by rows alone."""
    if np.array_equal(firsts, np.cumsum(lengths) - lengths):
        return stored[: lengths.sum()]
    runs = firsts.astype(np.intp).tobytes(), lengths.astype(np.intp).tobytes()
    if (order := _orders.get(runs)) is None:
        order = _orders[runs] = frozen(runs_of(firsts, lengths))
    return cast(np.ndarray, _Rearranged(stored, order))


def as_stored(matrix: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the plain array behind a matrix, and where these rows lie in it."""
    if isinstance(matrix, _Joined):
        return matrix[rows], np.arange(len(rows))
    return (matrix.stored, matrix.order[rows]) if isinstance(matrix, _Rearranged) else (matrix, rows)


def stored_runs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the plain array behind a matrix, where each unbroken run of rows starts, and where it lies.

    The starts end with the count of rows.
    """
    if not isinstance(matrix, _Rearranged):
        return frozen(matrix), np.array([0, len(matrix)]), np.array([0])
    starts = np.concatenate([[0], np.flatnonzero(np.diff(matrix.order) != 1) + 1, [len(matrix)]])
    return frozen(matrix.stored), starts, matrix.order[starts[:-1]]


def frozen(array: np.ndarray) -> np.ndarray:
    """Return a read-only view, so that arrays in memory and on disk share one compiled kernel."""
    view = np.ascontiguousarray(array).view(np.ndarray)
    view.flags.writeable = False
    return view


def runs_of(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Join runs of whole numbers. Firsts of 5 and 2, with lengths 2 and 3, give 5, 6, 2, 3, 4."""
    numbers = np.arange(lengths.sum())
    numbers += np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths)
    return numbers


def item_rows(
    starts: np.ndarray, items: np.ndarray, most: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the items' rows, or `most` evenly spaced ones of each, and where each item's run starts.

    Item i has the rows `starts[i]` to `starts[i + 1]`.
    """
    firsts = starts[items]
    lengths = starts[items + 1] - firsts
    taken = lengths.clip(max=most) if most else lengths
    runs = np.concatenate([[0], np.cumsum(taken)])
    if not most:
        return runs_of(firsts, lengths), runs
    steps = 2 * runs_of(np.zeros_like(taken), taken) + 1
    return firsts.repeat(taken) + steps * lengths.repeat(taken) // (2 * taken.repeat(taken)), runs
