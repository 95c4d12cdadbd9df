"""Statements that write or look up many rows at once. Starting one costs SQLite as much as a row does."""

import sqlite3
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

_ROWS_AT_ONCE = 64


def insert_rows(db: sqlite3.Connection, insert: str, rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert rows in order. `insert` is the statement up to its VALUES."""
    if not rows:
        return
    one, whole = _places(len(rows[0])), len(rows) - len(rows) % _ROWS_AT_ONCE
    if whole:
        runs = (rows[start : start + _ROWS_AT_ONCE] for start in range(0, whole, _ROWS_AT_ONCE))
        values = (list(chain.from_iterable(run)) for run in runs)
        db.executemany(f"{insert} VALUES {', '.join([one] * _ROWS_AT_ONCE)}", values)
    db.executemany(f"{insert} VALUES {one}", rows[whole:])


def rows_among(db: sqlite3.Connection, select: str, values: Sequence[str | bytes]) -> Iterator[Any]:
    """Yield the rows of a statement that ends in IN, for these values. Unlike JSON, they may be bytes."""
    sql = f"{select} {_places(_ROWS_AT_ONCE)}"
    for start in range(0, len(values), _ROWS_AT_ONCE):
        run = values[start : start + _ROWS_AT_ONCE]
        yield from db.execute(sql, [*run, *[None] * (_ROWS_AT_ONCE - len(run))]).fetchall()


def _places(count: int) -> str:
    return f"({', '.join('?' * count)})"
