"""Each frame's feature vectors."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
from sqlite_utils import Database

from domain_cbir.features.profile import Term
from domain_cbir.store.bulk import insert_rows
from domain_cbir.store.calibrations import Calibrations
from domain_cbir.store.records import Content, ContentRows


class VectorTable:
    def __init__(self, db: Database, calibrations: Calibrations) -> None:
        self._db, self._calibrations = db, calibrations

    def add(self, content: Content) -> None:
        """Keep those of a stored content's vectors that it lacks."""
        self.add_rows(ContentRows.of(content))

    def add_rows(self, content: ContentRows) -> None:
        sql = "SELECT number, frames.id FROM contents JOIN frames ON content = contents.id WHERE digest = ?"
        ids = dict(self._db.execute(sql, [content.digest]))
        self.add_to_frames(
            [(ids[number], vectors) for number, *_, vectors in content.frames if number in ids]
        )

    def add_to_frames(self, frames: Sequence[tuple[int, Mapping[str, bytes]]]) -> None:
        """Keep the vectors that these frames lack, given each one's id and its vectors by key."""
        keys = dict.fromkeys(key for _, vectors in frames for key in vectors)
        self._db.conn.executemany("INSERT OR IGNORE INTO features (key) VALUES (?)", zip(keys))
        ids = dict(self._db.execute("SELECT key, id FROM features"))
        rows = [(frame, ids[key], data) for frame, vectors in frames for key, data in vectors.items()]
        insert_rows(self._db.conn, "INSERT OR IGNORE INTO vectors", rows)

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

    def layout(self) -> np.ndarray:
        """(3, items) in scan order: each one's id, count of frames, and a fingerprint of its vectors."""
        fingerprints = self._calibrations.fingerprints()
        calibration = """
            SELECT calibration FROM placements JOIN frames ON frames.id = frame
            JOIN contents ON contents.id = content WHERE item = items.id AND position = 0
        """
        rows = self._db.execute(
            f"""
            SELECT id, (SELECT max(position) + 1 FROM placements WHERE item = items.id), key,
                ({calibration if fingerprints else "NULL"})
            FROM items ORDER BY key, id
            """
        )
        entries = [
            (item, frames, (int(key[:15], 16) + item) ^ fingerprints.get(number, 0))
            for item, frames, key, number in rows
        ]
        return np.array(entries, np.int64).reshape(-1, 3).T.copy()

    def of_frames(self, term: Term, items: list[int]) -> Iterator[bytes]:
        """One feature's vector for each frame of each of these items, or no bytes where it is not stored."""
        rows = self._db.execute(
            """
            SELECT coalesce(data, x'') FROM json_each(:items) AS listed
            CROSS JOIN placements INDEXED BY placements_by_item ON item = listed.value
            LEFT JOIN vectors ON vectors.frame = placements.frame
                AND feature = (SELECT id FROM features WHERE key = :key)
            WHERE position IS NOT NULL
            """,  # the loops' own order is the one wanted, and an ORDER BY would sort every vector
            {"items": json.dumps(items), "key": term.key},
        )
        return (data for (data,) in rows)

    def has_items(self) -> bool:
        return bool(self._db.execute("SELECT 1 FROM items").fetchone())

    def provisional(self) -> list[int]:
        """List the examples that nothing may learn from. No item is such."""
        return []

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

    def other_versions(self, keys: Collection[str]) -> list[str]:
        """The keys of what is stored of these features, as another version of their extractors made it."""
        unversioned = set(map(_unversioned, keys))
        stored = (key for (key,) in self._db.execute("SELECT key FROM features"))
        return [key for key in stored if key not in keys and _unversioned(key) in unversioned]

    def keep_only(self, keys: Iterable[str]) -> bool:
        """Delete the vectors of every other feature, and return whether there were any."""
        sql = "DELETE FROM features WHERE key NOT IN (SELECT value FROM json_each(?))"
        return self._db.execute(sql, [json.dumps(list(keys))]).rowcount > 0


def _unversioned(key: str) -> str:
    return re.sub(r"@\d+", "", key, count=1)
