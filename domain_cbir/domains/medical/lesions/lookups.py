"""What a search asks of the lesions' tables. It sees only the lesions that have vectors."""

import json
from collections.abc import Iterable
from itertools import groupby

from domain_cbir.search.corpus import Row, lone_group
from domain_cbir.store.connection import Connection

_LISTED = "(SELECT value FROM json_each(?))"
_MODALITY = "json_extract(found_meta, '$.modality')"
_SEARCHABLE = "FROM lesions CROSS JOIN items ON items.id = item WHERE vector_count"


class LesionLookups:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def any(self) -> bool:
        return bool(self._db.execute("SELECT 1 FROM lesions WHERE vector_count").fetchone())

    def digests(self) -> list[str]:
        sql = "SELECT digest FROM lesions WHERE vector_count ORDER BY digest"
        return [digest for (digest,) in self._db.execute(sql)]

    def in_items(self, items: Iterable[int]) -> list[int]:
        return self._ids(f"item IN {_LISTED}", json.dumps(list(items)))

    def of_modality(self, modality: str) -> list[int]:
        return self._ids(f"{_MODALITY} = ?", modality)

    def modalities_of(self, ids: Iterable[int]) -> dict[int, str]:
        sql = f"SELECT lesions.id, {_MODALITY} {_SEARCHABLE} AND lesions.id IN {_LISTED}"
        return dict(self._db.execute(sql, [json.dumps(list(ids))]))

    def described_frames(self, ids: Iterable[int]) -> dict[int, list[int]]:
        """Return the frame behind each of these lesions' vectors."""
        sql = f"""
            SELECT lesion, position FROM lesion_outlines WHERE described AND lesion IN {_LISTED}
            ORDER BY lesion, position
        """
        rows = self._db.execute(sql, [json.dumps(list(ids))])
        return {lesion: [row[1] for row in own] for lesion, own in groupby(rows, lambda row: row[0])}

    def labelled(self, ids: Iterable[int] | None, most: int, modality: str | None) -> list[Row]:
        """List the id, labels and group of the first `most` lesions that may vote, in scan order."""
        among = "" if ids is None else "AND lesions.id IN (SELECT value FROM json_each(:ids))"
        rows = self._db.execute(
            f"""
            SELECT lesions.id, lesions.labels, "group", item {_SEARCHABLE}
                AND lesions.label IS NOT NULL AND source != 'proposed'
                AND (:modality IS NULL OR {_MODALITY} = :modality) {among}
            ORDER BY digest, lesions.id LIMIT :most
            """,
            {"ids": json.dumps(list(ids or ())), "most": most, "modality": modality},
        )
        return [
            (lesion, tuple(json.loads(labels)), group or lone_group(item))
            for lesion, labels, group, item in rows
        ]

    def _ids(self, condition: str, value: str) -> list[int]:
        return [
            one for (one,) in self._db.execute(f"SELECT lesions.id {_SEARCHABLE} AND {condition}", [value])
        ]
