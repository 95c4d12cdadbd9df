"""Each frame's feature vectors."""

import json
from collections.abc import Iterable, Iterator

import numpy as np
from sqlite_utils import Database

from domain_cbir.features.profile import Term
from domain_cbir.store.records import Content


class Vectors:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, content: Content) -> None:
        for frame in content.frames:
            for key, vector in frame.vectors.items():
                self._db.execute("INSERT OR IGNORE INTO features (key) VALUES (?)", [key])
                self._db.execute(
                    """
                    INSERT OR IGNORE INTO vectors
                    SELECT frames.id, features.id, ?
                    FROM contents JOIN frames ON content = contents.id, features
                    WHERE digest = ? AND number = ? AND key = ?
                    """,
                    [vector.tobytes(), content.digest, frame.number, key],
                )

    def of_content(self, digest: str, term: Term) -> list[np.ndarray]:
        """One feature's vector for each frame of a content, or none if it lacks them."""
        rows = self._db.execute(
            """
            SELECT data FROM contents JOIN frames ON content = contents.id JOIN vectors ON frame = frames.id
            WHERE digest = ? AND feature = (SELECT id FROM features WHERE key = ?) ORDER BY number
            """,
            [digest, term.key],
        )
        return [np.frombuffer(data, term.dtype) for (data,) in rows]

    def in_scan_order(self, term: Term) -> Iterator[bytes | None]:
        """One feature's vector for each frame of each item, or None where it is not stored."""
        rows = self._db.execute(
            """
            SELECT data FROM items CROSS JOIN placements ON item = items.id
            LEFT JOIN vectors ON vectors.frame = placements.frame
                AND feature = (SELECT id FROM features WHERE key = ?)
            WHERE position IS NOT NULL ORDER BY items.key, items.id, position
            """,
            [term.key],
        )
        return (data for (data,) in rows)

    def of_items(self, term: Term) -> dict[int, np.ndarray]:
        """One feature's vector for the first frame of each item that has it."""
        rows = self._db.execute(
            """
            SELECT item, data FROM placements JOIN vectors USING (frame)
            WHERE position = 0 AND feature = (SELECT id FROM features WHERE key = ?)
            """,
            [term.key],
        )
        return {item: np.frombuffer(data, term.dtype) for item, data in rows}

    def keep_only(self, keys: Iterable[str]) -> None:
        sql = "DELETE FROM features WHERE key NOT IN (SELECT value FROM json_each(?))"
        self._db.execute(sql, [json.dumps(list(keys))])
