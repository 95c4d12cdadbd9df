"""The tables of lesions, of their outlines and of their vectors."""

import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from domain_cbir.domain import Box, Turn
from domain_cbir.domains.medical.lesions.frames import FILES_OF_FRAMES, LISTED, ItemFrames, as_list, shape_key
from domain_cbir.domains.medical.lesions.records import (
    Anchor,
    AnchoredOutline,
    Extent,
    Geometry,
    Lesion,
    LesionSource,
    Marking,
    Outline,
    Scale,
    StoredLesion,
)
from domain_cbir.features.profile import Term
from domain_cbir.results import Origin, Place
from domain_cbir.sources import digest_of
from domain_cbir.store.connection import Connection
from domain_cbir.store.lookups import TextIndex
from domain_cbir.store.profiles import Profiles
from domain_cbir.store.records import origin_of, source_of
from domain_cbir.store.settings import Settings

_PROPOSED = f"source = '{LesionSource.PROPOSED}'"
_WITH_ITEMS = "lesions CROSS JOIN items ON items.id = lesions.item"
# A column that some of an item's lesions have of their own, such as their proof, says nothing of the others.
_KEPT = """iif(given_meta = '{}', lesions.kept, json_patch(json_patch(given_meta, (
    SELECT json_group_object(entry.key, NULL) FROM lesions AS sibling, json_each(sibling.kept) AS entry
    WHERE sibling.item = lesions.item)), lesions.kept))"""
_PLACED = """
    CROSS JOIN placements ON placements.item = lesions.item AND placements.position = outlines.position
"""
_HAVING_FEATURES = f"""
    SELECT lesion FROM lesion_vectors
    WHERE +feature IN (SELECT id FROM lesion_features WHERE key IN {LISTED})
    GROUP BY lesion HAVING count(*) = CAST(? AS INTEGER)
"""


class Lesions(ItemFrames):
    """Reads and writes lesions. Their `settings` hold their own features and revision.

    A lesion is lost while none of its slices is in its item. It is kept, but not listed or searched.
    """

    def __init__(self, db: Connection, settings: Settings, profiles: Profiles) -> None:
        super().__init__(db)
        self.settings, self.profiles, self.vectors = settings, profiles, LesionVectors(db)
        self.text = TextIndex(db, "lesion_text")

    def any(self) -> bool:
        return bool(self._db.execute("SELECT 1 FROM lesions").fetchone())

    def ids(self, items: Iterable[int] | None = None, *, proposed: bool | None = None) -> list[int]:
        """List the lesions of these items or of all. `proposed` keeps only proposals, or only the others."""
        among, listed = _among("item", items)
        kind = "TRUE" if proposed is None else _PROPOSED if proposed else f"NOT {_PROPOSED}"
        return self._ids(f"frames AND {kind} AND {among}", listed)

    def kept_keys(self) -> list[str]:
        """List the keys of the columns that any lesion has of its own."""
        sql = """
            SELECT DISTINCT entry.key FROM lesions, json_each(kept) AS entry WHERE kept != '{}' ORDER BY 1
        """
        return [key for (key,) in self._db.execute(sql)]

    def values_of(self, key: str) -> dict[int, str]:
        """Return each lesion's `source`, its labels as `a; b`, or its text in a kept column."""
        if key in ("label", "source"):
            value = (
                "source" if key == "source" else "(SELECT group_concat(value, '; ') FROM json_each(labels))"
            )
            rows = self._db.execute(f"SELECT id, {value} FROM lesions")
        else:
            sql = (
                f"SELECT lesions.id, (SELECT value FROM json_each({_KEPT}) WHERE key = ?) FROM {_WITH_ITEMS}"
            )
            rows = self._db.execute(sql, [key])
        return {lesion: text for lesion, text in rows if text}

    def keep(self, lesion: int, cells: Mapping[str, str]) -> None:
        """Store masked columns with a lesion. Empty text removes one."""
        patch = json.dumps({key: text or None for key, text in cells.items()}, ensure_ascii=False)
        self._db.execute("UPDATE lesions SET kept = json_patch(kept, ?) WHERE id = ?", [patch, lesion])

    def by_score(self) -> list[int]:
        """List the proposals, with the best first."""
        sql = f"SELECT id FROM lesions WHERE frames AND {_PROPOSED} ORDER BY score DESC, id"
        return [one for (one,) in self._db.execute(sql)]

    def lost(self) -> list[int]:
        return self._ids("NOT frames")

    def waiting(self) -> list[int]:
        """List the lesions that have slices, but no vectors."""
        return self._ids("frames AND NOT vector_count")

    def lacking(self, keys: Iterable[str]) -> list[int]:
        """List the lesions that have vectors, but not of all these features."""
        wanted = set(keys)
        return self._ids(
            f"vector_count AND id NOT IN ({_HAVING_FEATURES})", [as_list(wanted), str(len(wanted))]
        )

    def get(self, ids: Iterable[int] | None = None) -> Iterator[Lesion]:
        """Yield these lesions or all, in order of id."""
        among, listed = _among("lesions.id", ids)
        rows = self._db.execute(
            f"""
            SELECT lesions.id, lesions.item, lesions.label, "group", source, lesions.frame, place, files.file,
                member, frames, size_mm, volume_ml, lesions.labels, author, score, {_KEPT}
            FROM lesions CROSS JOIN items ON items.id = lesions.item
            CROSS JOIN placements ON placements.item = lesions.item AND position = lesions.frame
            CROSS JOIN files ON files.id = placements.file WHERE {among} ORDER BY lesions.id
            """,
            listed,
        )
        for number, item, label, group, source, frame, where, file, member, *rest in rows:
            (box, area), (frames, size, volume, labels, author, score, kept) = json.loads(where), rest
            place = Place(frame, source_of(file, member).path, tuple(box), tuple(area))
            facts = number, item, label, group, LesionSource(source), place, frames, size, volume
            yield Lesion(*facts, json.loads(labels), author, score, json.loads(kept))

    def outlines(self, lesion: int) -> dict[int, Outline]:
        """Return a lesion's outlines by its item's frames."""
        return {frame: outline for one in self.stored([lesion]) for frame, outline in one.placed.items()}

    def stored(self, ids: Iterable[int]) -> list[StoredLesion]:
        """Return these lesions with all their outlines, even if they are lost."""
        return self._stored("id", ids)

    def stored_in(self, items: Iterable[int]) -> list[StoredLesion]:
        """Return the lesions of these items with all their outlines, even if they are lost."""
        return self._stored("item", items)

    def marked_among(self, items: Iterable[int]) -> list[int]:
        """List those of these items that have lesions."""
        among, listed = _among("item", items)
        return [
            item for (item,) in self._db.execute(f"SELECT DISTINCT item FROM lesions WHERE {among}", listed)
        ]

    def items_of(self, ids: Iterable[int]) -> dict[int, int]:
        """Return the item of each of these lesions."""
        among, listed = _among("id", ids)
        return dict(self._db.execute(f"SELECT id, item FROM lesions WHERE {among}", listed))

    def labelled(self, ids: Iterable[int] | None = None, most: int = -1) -> list[tuple[int, str, str | None]]:
        """Return the id, label and group of the first `most` lesions that may vote, in scan order."""
        among, listed = _among("lesions.id", ids)
        sql = f"""
            SELECT lesions.id, lesions.label, "group" FROM lesions CROSS JOIN items ON items.id = item
            WHERE vector_count AND lesions.label IS NOT NULL AND NOT {_PROPOSED} AND {among}
            ORDER BY digest, lesions.id LIMIT ?
        """
        return self._db.execute(sql, [*listed, most]).fetchall()

    def tally(self) -> Counter[str]:
        """Count the lesions that have each label, other than proposals."""
        sql = f"""
            SELECT value, count(*) FROM lesions, json_each(lesions.labels)
            WHERE frames AND NOT {_PROPOSED} GROUP BY 1
        """
        return Counter(dict(self._db.execute(sql)))

    def described(self, ids: Iterable[int]) -> dict[int, list[tuple[Origin, Box]]]:
        """Return the slice and the box that each of a lesion's vectors describes."""
        among, listed = _among("lesions.id", ids)
        rows = self._db.execute(
            f"""
            SELECT lesion, files.file, member, frames.number, contents.digest, box
            FROM lesions CROSS JOIN lesion_outlines AS outlines ON lesion = lesions.id
            {_PLACED} {FILES_OF_FRAMES} WHERE described AND {among} ORDER BY lesion, outlines.position
            """,
            listed,
        )
        found = defaultdict(list)
        for lesion, file, member, number, digest, box in rows:
            found[lesion].append((origin_of(source_of(file, member), number, digest, None), _box(box)))
        return dict(found)

    def dismissed(self, item: int) -> set[str]:
        """Return the keys of the annotations and proposals that a person has removed from an item."""
        return {
            key for (key,) in self._db.execute("SELECT key FROM dismissed_lesions WHERE item = ?", [item])
        }

    def add(self, marking: Marking, scale: Scale) -> int:
        """Add a lesion that has no outlines yet, and return its id."""
        cursor = self._db.execute(
            "INSERT INTO lesions (item, source, key, author, score, scale) VALUES (?, ?, ?, ?, ?, ?)",
            [
                marking.item,
                marking.source,
                marking.key,
                marking.author,
                marking.score,
                json.dumps(astuple(scale)),
            ],
        )
        self.set_labels(cursor.lastrowid or 0, marking.labels, by_hand=False)
        return cursor.lastrowid or 0

    def set_outlines(
        self, lesion: int, item: int, outlines: Sequence[AnchoredOutline], extent: Extent | None
    ) -> None:
        """Put a lesion on these slices. It loses its vectors unless they describe the same as before.

        One with no `extent` is lost.
        """
        self._db.execute("DELETE FROM lesion_outlines WHERE lesion = ?", [lesion])
        self._db.executemany(
            "INSERT INTO lesion_outlines VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            ([lesion, number, *_outline_row(one)] for number, one in enumerate(outlines)),
        )
        placed = sorted(
            (one for one in outlines if one.position is not None), key=lambda one: one.position or 0
        )
        self._db.execute(
            "UPDATE lesions SET item = ?, frames = ?, frame = ? WHERE id = ?",
            [item, len(placed), extent and extent.frame, lesion],
        )
        if extent:
            place = json.dumps([extent.box, extent.area])
            self._db.execute("UPDATE lesions SET place = ? WHERE id = ?", [place, lesion])
        if extent and len(placed) == len(outlines):  # or it keeps the sizes that it had when it was whole
            sql = "UPDATE lesions SET size_mm = ?, volume_ml = ? WHERE id = ?"
            self._db.execute(sql, [extent.size_mm, extent.volume_ml, lesion])
        seen = [
            (one.anchor.pixels, one.anchor.geometry.spacing, one.outline.box)
            for one in placed
            if one.described
        ]
        digest = digest_of(json.dumps(seen).encode())[:32]
        if self._db.execute(
            "UPDATE lesions SET digest = ?1 WHERE id = ?2 AND digest != ?1", [digest, lesion]
        ).rowcount:
            self.drop_vectors([lesion])
        self.settings.new_revision(grown=True)

    def set_vectors(self, lesion: int, vectors: Mapping[str, np.ndarray], scale: Scale) -> None:
        """Store some of a lesion's features, each as (described slices, size), with what their files told."""
        for key, rows in vectors.items():
            self._db.execute("INSERT OR IGNORE INTO lesion_features (key) VALUES (?)", [key])
            sql = "INSERT OR REPLACE INTO lesion_vectors SELECT ?, id, ? FROM lesion_features WHERE key = ?"
            self._db.execute(sql, [lesion, rows.tobytes(), key])
        self._db.execute(
            """
            UPDATE lesions SET scale = ?2, vector_count = (
                SELECT count(position) FROM lesion_outlines WHERE lesion = ?1 AND described) WHERE id = ?1
            """,
            [lesion, json.dumps(astuple(scale))],
        )
        self.settings.new_revision(grown=True)

    def drop_vectors(self, ids: Iterable[int]) -> None:
        """Have these lesions wait to be described again."""
        listed = [as_list(ids)]
        self._db.execute(f"UPDATE lesions SET vector_count = 0 WHERE id IN {LISTED}", listed)
        if self._db.execute(f"DELETE FROM lesion_vectors WHERE lesion IN {LISTED}", listed).rowcount:
            self.settings.new_revision(grown=True)  # other outlines have other fingerprints in the cache

    def set_labels(self, lesion: int, labels: Sequence[str], *, by_hand: bool) -> None:
        self._db.execute(
            "UPDATE lesions SET label = ?, labels = ?, relabelled = relabelled OR ? WHERE id = ?",
            [labels[0] if labels else None, json.dumps(list(labels), ensure_ascii=False), by_hand, lesion],
        )

    def set_source(self, lesion: int, source: LesionSource, author: str | None, key: str | None) -> None:
        """Make a proposal a person's own lesion."""
        sql = "UPDATE lesions SET source = ?, author = ?, key = coalesce(?, key), score = NULL WHERE id = ?"
        self._db.execute(sql, [source, author, key, lesion])
        self.settings.new_revision(grown=True)

    def remove(self, ids: Iterable[int], *, dismiss: bool = False) -> None:
        """Delete lesions. With `dismiss`, neither a DICOM file nor a proposal brings them again."""
        ids = list(ids)
        dismissed = self.stored(ids) if dismiss else []
        self._db.execute(f"DELETE FROM lesions WHERE id IN {LISTED}", [as_list(ids)])
        sql = """
            INSERT OR IGNORE INTO dismissed_lesions SELECT ?1, ?2
            WHERE NOT EXISTS (SELECT 1 FROM lesions WHERE item = ?1 AND key = ?2)
        """
        for lesion in dismissed:
            # A DICOM file may have the same outline as a lesion that came another way. Its key is the shape.
            keys = [shape_key((one.anchor, one.outline) for one in lesion.outlines)]
            keys += [lesion.key] if lesion.key and lesion.source is not LesionSource.SHEET else []
            self._db.executemany(sql, [(lesion.item, key) for key in keys])

    def unsound(self) -> list[int]:
        """List the lesions that are not on the slices of their outlines, or whose vectors are cut short."""
        return self._ids(
            f"""
            frames != (
                SELECT count(*) FROM lesion_outlines AS outlines
                {_PLACED} CROSS JOIN frames AS held ON held.id = placements.frame
                WHERE lesion = lesions.id AND held.identity = outlines.identity
                    AND held.pixels = outlines.pixels)
            OR id IN (
                SELECT lesion FROM (
                    SELECT lesion, size, max(size) OVER (PARTITION BY feature) AS usual FROM (
                        SELECT lesion, feature, 1.0 * length(data) / vector_count AS size
                        FROM lesion_vectors JOIN lesions AS own ON own.id = lesion))
                WHERE size IS NOT usual)
            """
        )

    def _stored(self, column: str, values: Iterable[int]) -> list[StoredLesion]:
        among, listed = _among(column, values)
        outlines = defaultdict(list)
        sql = f"""
            SELECT lesion, position, identity, pixels, geometry, box, mask, described
            FROM lesions CROSS JOIN lesion_outlines ON lesion = id WHERE {among} ORDER BY lesion, number
        """
        for lesion, *row in self._db.execute(sql, listed):
            outlines[lesion].append(_anchored_outline(*row))
        sql = f"""
            SELECT id, item, source, key, author, labels, relabelled, scale FROM lesions
            WHERE {among} ORDER BY id
        """
        return [
            StoredLesion(
                *(number, item, LesionSource(source), key, author, tuple(json.loads(labels))),
                *(bool(relabelled), _scale(scale), outlines[number]),
            )
            for number, item, source, key, author, labels, relabelled, scale in self._db.execute(sql, listed)
        ]

    def _ids(self, where: str, parameters: Sequence[str] = ()) -> list[int]:
        return [
            one
            for (one,) in self._db.execute(f"SELECT id FROM lesions WHERE {where} ORDER BY id", parameters)
        ]


class LesionVectors:
    """Reads lesions' vectors as `VectorTable` does those of items."""

    def __init__(self, db: Connection) -> None:
        self._db = db

    def of_frames(self, term: Term, lesions: list[int]) -> Iterator[bytes]:
        """Yield one feature's vector for each described slice of these lesions, or no bytes for none."""
        rows = self._db.execute(
            """
            SELECT coalesce(data, x''), vector_count FROM json_each(?) AS listed
            CROSS JOIN lesions ON lesions.id = listed.value
            LEFT JOIN lesion_vectors ON lesion = lesions.id
                AND feature = (SELECT id FROM lesion_features WHERE key = ?)
            """,
            [json.dumps(lesions), term.key],
        )
        for data, count in rows:
            yield from (data[at * len(data) // count : (at + 1) * len(data) // count] for at in range(count))

    def layout(self) -> np.ndarray:
        """Return (3, lesions) in scan order: each one's id, count of vectors, and a fingerprint of them."""
        sql = "SELECT id, vector_count, digest FROM lesions WHERE vector_count ORDER BY digest, id"
        entries = [(one, count, int(digest[:15], 16) + one) for one, count, digest in self._db.execute(sql)]
        return np.array(entries, np.int64).reshape(-1, 3).T.copy()

    def provisional(self) -> list[int]:
        """List the proposals, from which nothing may learn."""
        return [
            one for (one,) in self._db.execute(f"SELECT id FROM lesions WHERE vector_count AND {_PROPOSED}")
        ]

    def other_versions(self, keys: Collection[str]) -> list[str]:
        """List what is stored of these features, as another version of their extractors made it."""
        names = {key.partition("@")[0] for key in keys}
        stored = (key for (key,) in self._db.execute("SELECT key FROM lesion_features"))
        return [key for key in stored if key not in keys and key.partition("@")[0] in names]

    def keep_only(self, keys: Iterable[str]) -> bool:
        """Delete the vectors of every other feature, and return whether there were any."""
        return (
            self._db.execute(
                f"DELETE FROM lesion_features WHERE key NOT IN {LISTED}", [as_list(keys)]
            ).rowcount
            > 0
        )


def _among(column: str, values: Iterable[int] | None) -> tuple[str, list[str]]:
    """A condition, with its parameters, that holds for these values of a column or, with None, for all."""
    return ("TRUE", []) if values is None else (f"{column} IN {LISTED}", [as_list(map(int, values))])


def _box(text: str) -> Box:
    x, y, width, height = json.loads(text)
    return x, y, width, height


def _scale(text: str) -> Scale:
    (columns, rows), turn, measured = json.loads(text)
    return Scale((columns, rows), Turn(*turn), measured)


def _outline_row(one: AnchoredOutline) -> list[Any]:
    identity, pixels, geometry = one.anchor
    mask = None if one.outline.mask is None else zlib.compress(np.packbits(one.outline.mask).tobytes())
    return [
        one.position,
        identity,
        pixels,
        json.dumps(geometry),
        json.dumps(one.outline.box),
        mask,
        one.described,
    ]


def _anchored_outline(
    position: int | None,
    identity: str,
    pixels: str,
    geometry: str,
    box: str,
    bits: bytes | None,
    described: int,
) -> AnchoredOutline:
    *_, width, height = corner_and_sides = _box(box)
    mask = None
    if bits is not None:
        packed = np.frombuffer(zlib.decompress(bits), np.uint8)
        mask = np.unpackbits(packed, count=width * height).reshape(height, width).astype(bool)
    anchor = Anchor(identity, pixels, Geometry(*json.loads(geometry)))
    return AnchoredOutline(Outline(corner_and_sides, mask), anchor, position, bool(described))
