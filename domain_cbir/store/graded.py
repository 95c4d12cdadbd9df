"""The samples that were graded: each with its suggestion, its photos, and classers' decisions."""

import json
from collections.abc import Iterable
from dataclasses import astuple
from typing import Any

from sqlite_utils import Database

from domain_cbir.errors import NotFound
from domain_cbir.grades import Decision, Lot, Measured, Reference, Sample
from domain_cbir.results import as_json
from domain_cbir.store.calibrations import Calibrations
from domain_cbir.store.paths import source_of, stored_name
from domain_cbir.store.records import origin_of

_AWAITS_REVIEW = "needs_review AND NOT EXISTS (SELECT 1 FROM decisions WHERE sample = samples.id)"
_DECISION = "grade, leaf_grade, suggested, classer, date, note"


class Graded:
    def __init__(self, db: Database, calibrations: Calibrations) -> None:
        self._db, self._calibrations = db, calibrations

    def get(self, number: int) -> Sample:
        sql = "SELECT suggestion FROM samples WHERE id = ?"
        if not (0 < number < 2**63 and (row := self._db.execute(sql, [number]).fetchone())):
            raise NotFound(f"There is no sample {number}. `samples` lists them.")
        sql = "SELECT file, member, digest, calibration FROM sample_photos WHERE sample = ? ORDER BY position"
        origins = [
            origin_of(source_of(file, member), 0, digest, self._calibrations.or_none(calibration))
            for file, member, digest, calibration in self._db.execute(sql, [number]).fetchall()
        ]
        sql = f"SELECT {_DECISION} FROM decisions WHERE sample = ? ORDER BY date, id"
        values = json.loads(row[0])
        values |= {
            "id": number,
            "photos": [Measured(**one) for one in values["photos"]],
            "references": [Reference(**one) for one in values["references"]],
            "decisions": [Decision(*one) for one in self._db.execute(sql, [number])],
        }
        return Sample(**values, origins=origins)

    def ids(self, lot: str | None, to_review: bool, limit: int | None = None, offset: int = 0) -> list[int]:
        """In the order of grading. A `lot` of None is any, and an empty one is none."""
        sql = f"""
            SELECT id FROM samples WHERE NOT replaced AND (:lot IS NULL OR lot IS nullif(:lot, ''))
            AND (NOT :to_review OR {_AWAITS_REVIEW}) ORDER BY id LIMIT :limit OFFSET :offset
        """
        values = {"lot": lot, "to_review": to_review, "limit": limit or -1, "offset": offset}
        return [number for (number,) in self._db.execute(sql, values)]

    def every_id(self) -> list[int]:
        """Of those that were replaced too."""
        return [number for (number,) in self._db.execute("SELECT id FROM samples ORDER BY id")]

    def is_replaced(self, number: int) -> bool:
        return bool(self._db.execute("SELECT 1 FROM samples WHERE id = ? AND replaced", [number]).fetchone())

    def lots(self) -> list[Lot]:
        """The last graded first."""
        sql = f"""
            SELECT lot, count(*), sum({_AWAITS_REVIEW}) FROM samples WHERE NOT replaced
            GROUP BY lot ORDER BY max(id) DESC
        """
        return [Lot(*row) for row in self._db.execute(sql)]

    def overlapping(self, sample: Sample, *, replaced: bool = False) -> list[Sample]:
        """Those with any of its photos, or of its lot and bale; with `replaced`, also those that were."""
        sql = """
            SELECT id FROM samples WHERE replaced <= ? AND id IN (
                SELECT id FROM samples WHERE lot = ? AND bale = ?
                UNION SELECT sample FROM sample_photos WHERE digest IN (SELECT value FROM json_each(?)))
        """
        digests = json.dumps([origin.digest for origin in sample.origins])
        rows = self._db.execute(sql, [replaced, sample.lot, sample.bale, digests]).fetchall()
        return [self.get(number) for (number,) in rows]

    def mark_replaced(self, numbers: Iterable[int]) -> None:
        self._db.conn.executemany("UPDATE samples SET replaced = 1 WHERE id = ?", zip(numbers))

    def remove(self, number: int) -> None:
        self._db.execute("DELETE FROM samples WHERE id = ?", [self.get(number).id])
        self._db.execute("DELETE FROM kept_photos WHERE digest NOT IN (SELECT digest FROM sample_photos)")

    def first_dated(self, digest: str) -> str:
        """The time that a photo was taken for when it was first graded, or else nothing."""
        sql = """
            SELECT min(json_extract(suggestion, '$.photos[' || position || '].taken'))
            FROM sample_photos JOIN samples ON samples.id = sample WHERE digest = ?
        """
        return self._db.execute(sql, [digest]).fetchone()[0] or ""

    def keep_photo(self, digest: str, data: bytes) -> None:
        self._db.execute("INSERT OR IGNORE INTO kept_photos VALUES (?, ?)", [digest, data])

    def decide(self, number: int, decision: Decision) -> None:
        sql = f"INSERT INTO decisions (sample, {_DECISION}) VALUES (?, ?, ?, ?, ?, ?, ?)"
        self._db.execute(sql, [number, *astuple(decision)])

    def kept_photo(self, digest: str) -> bytes | None:
        row = self._db.execute("SELECT data FROM kept_photos WHERE digest = ?", [digest]).fetchone()
        return row[0] if row else None

    def write(self, sample: Sample) -> int:
        """Add its suggestion, or renew that of its id."""
        suggestion: dict[str, Any] = as_json(sample)
        del suggestion["id"], suggestion["decisions"]
        ((number,),) = self._db.execute(
            """
            INSERT INTO samples (id, lot, bale, needs_review, suggestion) VALUES (?1, ?2, ?3, ?4, ?5)
            ON CONFLICT (id) DO UPDATE SET lot = ?2, bale = ?3, needs_review = ?4, suggestion = ?5,
                replaced = 0
            RETURNING id
            """,
            [sample.id, sample.lot, sample.bale, sample.needs_review, json.dumps(suggestion)],
        ).fetchall()
        self._db.conn.executemany(
            "INSERT OR REPLACE INTO sample_photos VALUES (?, ?, ?, ?, ?, ?)",
            (
                (
                    number,
                    at,
                    stored_name(one.file),
                    one.member,
                    one.digest,
                    one.calibration and one.calibration.id,
                )
                for at, one in enumerate(sample.origins)
            ),
        )
        return number
