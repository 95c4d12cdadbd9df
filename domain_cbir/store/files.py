"""Which files were seen, and what was decoded from their bytes."""

import json
import os
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from domain_cbir.errors import SkipKind
from domain_cbir.evidence import Evidence
from domain_cbir.results import Skipped
from domain_cbir.sources import Source, is_under_any
from domain_cbir.store.bulk import insert_rows, rows_among
from domain_cbir.store.calibrations import Calibrations
from domain_cbir.store.records import (
    CandidateRow,
    Content,
    ContentRows,
    KnownFile,
    State,
    content_from,
    frame_from,
    source_of,
    stored_evidence,
    stored_name,
)
from domain_cbir.store.vectors import VectorTable

NO_PICTURE = "an annotation, which has no picture of its own"
_KNOWN = """
SELECT files.id, file, member, stamp, volume, state, digest, problem, reader, calibration
FROM files JOIN contents ON contents.id = content
"""
_CONTENT = "digest, family, found_group, meta, evidence, clan"
_INTO_CONTENTS = f"INTO contents (id, {_CONTENT}, problem, reader, calibration)"
_INTO_FRAMES = "INTO frames (id, content, number, identity, pixels, facts)"


class Files:
    """The tables of files, of their contents, and of the families that wait to be assembled."""

    def __init__(self, db: Database, calibrations: Calibrations) -> None:
        self._db, self._calibrations, self._vectors = db, calibrations, VectorTable(db, calibrations)

    def at(self, source: Source) -> KnownFile | None:
        """Return the file that was at this place when it was last looked at."""
        where = "WHERE file = ? AND member IS ? AND state = 'present'"
        row = self._db.execute(_KNOWN + where, [stored_name(source.file), source.member]).fetchone()
        return self._known(row) if row else None

    def unchanged(self, sources: Sequence[Source], reader: str) -> list[int | None]:
        """Return the id of each source that is present with this stamp, unless it defeated another reader."""
        sql = """
            SELECT file, member, stamp, reader, files.id FROM files JOIN contents ON contents.id = content
            WHERE state = 'present' AND
        """
        ids = {row[:3]: row[4] for row in self._at_places(sql, sources) if row[3] in (None, reader)}
        return [ids.get((stored_name(one.file), one.member, one.stamp)) for one in sources]

    def are_new(self, sources: Sequence[Source], digests: Sequence[str]) -> list[bool]:
        """Return for each source whether nothing is known of its place or of the digest that it now has."""
        places = set(self._at_places("SELECT file, member FROM files WHERE", sources))
        sql = "SELECT digest FROM contents WHERE digest IN"
        known = {digest for (digest,) in rows_among(self._db.conn, sql, digests)}
        return [
            not (digest in known or (places and (stored_name(one.file), one.member) in places))
            for one, digest in zip(sources, digests, strict=True)
        ]

    def _at_places(self, select: str, sources: Sequence[Source]) -> Iterator[tuple[Any, ...]]:
        """Yield the rows of a statement that lacks its last condition, which is to be at these places."""
        names = [stored_name(one.file) for one in sources if one.member is None]
        yield from rows_among(self._db.conn, f"{select} member IS NULL AND file IN", names)
        for one in sources:
            if one.member is not None:
                place = stored_name(one.file), one.member
                yield from self._db.conn.execute(f"{select} file = ? AND member = ?", place)

    def __iter__(self) -> Iterator[KnownFile]:
        return map(self._known, self._db.execute(_KNOWN + "WHERE state IN ('present', 'missing')"))

    def in_items(self) -> Iterator[KnownFile]:
        """Yield the files that have a frame in an item."""
        where = """
            WHERE state IN ('present', 'missing')
            AND EXISTS (SELECT 1 FROM placements WHERE placements.file = files.id AND position IS NOT NULL)
        """
        return map(self._known, self._db.execute(_KNOWN + where))

    def move(self, file_id: int, file: str, volume: str) -> None:
        sql = "UPDATE files SET file = ?, volume = ? WHERE id = ?"
        self._db.execute(sql, [stored_name(file), stored_name(volume), file_id])

    def under(self, file: str, folder: str) -> list[KnownFile]:
        """Return the members of an archive that lie under one of its folders."""
        where = "WHERE file = ? AND member > ? AND member < ? AND state IN ('present', 'missing')"
        rows = self._db.execute(_KNOWN + where, [file, f"{folder}/", f"{folder}0"])  # "0" follows "/"
        return list(map(self._known, rows))

    def below(self, roots: Collection[str], but: Container[int] = ()) -> Iterator[KnownFile]:
        """Yield the files at or below these paths, `but` those with some ids. A path may lead into a zip."""
        places = set(roots)
        outermost = [
            root
            for root in roots
            if os.path.dirname(root) == root or not is_under_any(os.path.dirname(root), places)
        ]
        sql = _KNOWN + "WHERE files.id = ? AND state IN ('present', 'missing')"
        # A name is text, or bytes if it is not Unicode. Below a folder lie those that go on with a separator.
        spans: list[tuple[str | bytes, str | bytes]] = []
        for name in {str(one) for root in outermost for one in (Path(root), *Path(root).parents)}:
            spans.append((stored_name(name), stored_name(name + "\x01")))
        for root in outermost:
            first, past = (root.rstrip(os.sep) + chr(ord(os.sep) + step) for step in (0, 1))
            spans += {(stored_name(first), stored_name(past)), (os.fsencode(first), os.fsencode(past))}
        for span in spans:
            ids = self._db.execute("SELECT id FROM files WHERE file >= ? AND file < ?", span)
            rows = (row for one in ids if one[0] not in but for row in self._db.conn.execute(sql, one))
            found = map(self._known, rows)
            yield from (one for one in found if is_under_any(one.source.path, places))

    def lacking(self, keys: Iterable[str]) -> list[KnownFile]:
        """Return the usable files that lack the vectors of any of these features."""
        where = """
            WHERE state IN ('present', 'missing') AND EXISTS (
                SELECT 1 FROM frames, json_each(?) AS wanted
                WHERE frames.content = contents.id AND number = 0 AND NOT EXISTS (
                    SELECT 1 FROM features JOIN vectors ON feature = features.id
                    WHERE features.key = wanted.value AND frame = frames.id))
        """
        return list(map(self._known, self._db.execute(_KNOWN + where, [json.dumps(list(keys))])))

    def is_empty(self) -> bool:
        return not self._db.execute("SELECT 1 FROM contents").fetchone()

    def tried(self, digests: Sequence[str], reader: str) -> set[str]:
        """Return the digests of those bytes that are decoded, or have already defeated this reader."""
        sql = "SELECT digest, problem, reader FROM contents WHERE digest IN"
        rows = rows_among(self._db.conn, sql, digests)
        return {digest for digest, problem, defeated in rows if problem is None or defeated == reader}

    def content(self, digest: str) -> Content | None:
        """Return the decoded form of these bytes, less its vectors."""
        sql = f"SELECT id, calibration, {_CONTENT} FROM contents WHERE digest = ? AND problem IS NULL"
        if not (row := self._db.execute(sql, [digest]).fetchone()):
            return None
        sql = "SELECT number, identity, pixels, facts FROM frames WHERE content = ? ORDER BY number"
        frames = [frame_from(*one) for one in self._db.execute(sql, [row[0]])]
        return replace(content_from(*row[2:]), frames=frames, calibration=self._calibrations.or_none(row[1]))

    def add_new(self, files: Sequence[tuple[Source, str, ContentRows]]) -> range:
        """Do as `add` and `link` for sources that `are_new`, each with its volume. Returns the files' ids."""
        db, first_file = self._db.conn, self._next_id("files")
        file_id, content_id, frame_id = first_file, self._next_id("contents"), self._next_id("frames")
        contents, places, frames, vectors, attachments = [], [], [], [], []
        for source, volume, content in files:
            contents.append((content_id, *content[:9]))
            place = stored_name(source.file), source.member, source.stamp, stored_name(volume)
            places.append((file_id, *place, content_id, "present"))
            for number, identity, pixels, facts, by_key in content.frames:
                frames.append((frame_id, content_id, number, identity, pixels, facts))
                vectors.append((frame_id, by_key))
                frame_id += 1
            if content.attachment:
                attachments.append((content_id, content.attachment))
            file_id, content_id = file_id + 1, content_id + 1
        insert_rows(db, f"INSERT {_INTO_CONTENTS}", contents)
        insert_rows(db, f"INSERT {_INTO_FRAMES}", frames)
        insert_rows(db, "INSERT INTO attachments", attachments)
        insert_rows(db, "INSERT INTO files", places)
        self._vectors.add_to_frames(vectors)
        families = dict.fromkeys(content.family for _, _, content in files)
        insert_rows(db, "INSERT OR IGNORE INTO pending", list(zip(families)))
        return range(first_file, file_id)

    def _next_id(self, table: str) -> int:
        return int(self._db.execute(f"SELECT coalesce(max(id), 0) + 1 FROM {table}").fetchone()[0])

    def add(self, content: ContentRows) -> None:
        """Keep a decoded content. Of one that is here already, only the vectors that it lacks are taken."""
        self._db.execute(
            f"""
            INSERT {_INTO_CONTENTS} VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (digest) DO UPDATE SET family = excluded.family, found_group = excluded.found_group,
                meta = excluded.meta, problem = excluded.problem, reader = excluded.reader,
                calibration = excluded.calibration, evidence = excluded.evidence, clan = excluded.clan
            WHERE problem IS NOT NULL
            """,
            content[:9],
        )
        self._db.conn.executemany(
            f"INSERT OR IGNORE {_INTO_FRAMES} SELECT NULL, id, ?, ?, ?, ? FROM contents WHERE digest = ?",
            [(*frame[:4], content.digest) for frame in content.frames],
        )
        if content.attachment:
            sql = "INSERT OR IGNORE INTO attachments SELECT id, ? FROM contents WHERE digest = ?"
            self._db.execute(sql, [content.attachment, content.digest])
        self._vectors.add_rows(content)

    def renew(self, content: ContentRows) -> None:
        """Put a new decoding in the place of the stored one, which its items keep until the next assembly."""
        sql = "UPDATE contents SET digest = digest || ' before ' || id WHERE digest = ? RETURNING id"
        earlier = self._db.execute(sql, [content.digest]).fetchall()
        self.add(content)
        for (old,) in earlier:
            held = "FROM files WHERE content = :old AND state IN ('present', 'missing')"
            ids = [file_id for (file_id,) in self._db.execute(f"SELECT id {held}", {"old": old})]
            self._db.execute(
                f"""
                INSERT INTO files SELECT NULL, file, member, stamp, volume,
                    (SELECT id FROM contents WHERE digest = :digest), state {held}
                """,
                {"old": old, "digest": content.digest},
            )
            self.mark(ids, "missing" if content.problem else "replaced")

    def ever_at(self, source: Source) -> list[KnownFile]:
        """Return what is or was at this place, as far as it is still known."""
        where = "WHERE file = ? AND member IS ?"
        rows = self._db.execute(_KNOWN + where, [stored_name(source.file), source.member])
        return list(map(self._known, rows))

    def link(self, source: Source, volume: str, digest: str) -> int:
        """Record that `source` holds this content now, and return the file's id.

        What it held before is missing, as when a drive with the same file names is mounted.
        """
        values = {"file": stored_name(source.file), "member": source.member, "stamp": source.stamp}
        sql = "SELECT id, family FROM contents WHERE digest = ?"
        content, family = self._db.execute(sql, [digest]).fetchone()
        sql = "SELECT id, state, content FROM files WHERE file = :file AND member IS :member"
        same = None
        for file_id, state, old_content in self._db.execute(sql, values).fetchall():
            if old_content == content:
                same = file_id
            elif state == "present":
                self.mark([file_id], "missing")
        cursor = self._db.execute(
            """
            INSERT INTO files VALUES (:id, :file, :member, :stamp, :volume, :content, 'present')
            ON CONFLICT (id) DO UPDATE SET stamp = :stamp, volume = :volume, state = 'present'
            """,
            values | {"id": same, "volume": stored_name(volume), "content": content},
        )
        self._db.execute("INSERT OR IGNORE INTO pending VALUES (?)", [family])
        return same or cursor.lastrowid or 0

    def without_evidence(self) -> list[KnownFile]:
        """Return a file of each item that was decoded before evidence was kept."""
        where = """
            WHERE state = 'present' AND files.id IN (
                SELECT placements.file FROM items CROSS JOIN placements ON item = items.id
                WHERE position = 0 AND kept_group IS NOT NULL AND items.evidence IS NULL)
        """
        return list(map(self._known, self._db.execute(_KNOWN + where)))

    def add_evidence(self, digest: str, evidence: Evidence) -> None:
        """Give evidence to the contents in this one's family that have none."""
        sql = "SELECT family FROM contents WHERE digest = ?"
        (family,) = self._db.execute(sql, [digest]).fetchone()
        sql = "UPDATE contents SET evidence = ? WHERE family = ? AND evidence IS NULL"
        self._db.execute(sql, [stored_evidence(evidence), family])
        self._db.execute("INSERT OR IGNORE INTO pending VALUES (?)", [family])

    def is_unfinished(self) -> bool:
        """Return whether a run of `index` is under way, or was cut short."""
        return bool(self._db.execute("SELECT 1 FROM pending").fetchone())

    def mark(self, file_ids: Iterable[int], state: State) -> None:
        """Set the state of these files, and have their families assembled again."""
        for file_id in file_ids:
            self._db.execute("UPDATE files SET state = ? WHERE id = ?", [state, file_id])
            self._db.execute(
                """
                INSERT OR IGNORE INTO pending
                SELECT family FROM files JOIN contents ON contents.id = content WHERE files.id = ?
                """,
                [file_id],
            )

    def pending_families(self) -> list[tuple[str, bool]]:
        """Return each family to assemble, and whether it has items. Those that have some come first."""
        return self._db.execute(
            """
            SELECT family, EXISTS (
                SELECT 1 FROM contents JOIN files ON content = contents.id
                JOIN placements ON placements.file = files.id
                WHERE contents.family = pending.family AND item IS NOT NULL) AS has_items
            FROM pending ORDER BY has_items DESC, (
                SELECT min(file || coalesce(member, '')) FROM contents JOIN files ON content = contents.id
                WHERE contents.family = pending.family)
            """
        ).fetchall()

    def related_families(self, family: str) -> set[str]:
        """Return this family, and all that clans join to it."""
        sql = """
            SELECT DISTINCT family FROM contents WHERE clan IN (
                SELECT clan FROM contents WHERE family IN (SELECT value FROM json_each(?)))
        """
        found, new = set[str](), {family}
        while new:
            found |= new
            new = {other for (other,) in self._db.execute(sql, [json.dumps(list(new))])} - found
        return found

    def candidates(self, families: Iterable[str]) -> list[CandidateRow]:
        """Return every frame of every file of these families."""
        return self._db.execute(
            f"""
            SELECT files.file, member, {_CONTENT}, number, identity, pixels, facts,
                state, files.id, frames.id, item, position, frame IS NOT NULL
            FROM contents JOIN files ON files.content = contents.id
            JOIN frames ON frames.content = contents.id
            LEFT JOIN placements ON placements.file = files.id AND frame = frames.id
            WHERE family IN (SELECT value FROM json_each(?))
            """,
            [json.dumps(list(families))],
        ).fetchall()

    def finish_assembly(self) -> None:
        """Forget the files that are gone and in no item, and the contents that no file holds.

        An attachment that is only missing stays, as a picture does, unless another file has it too.
        """
        touched = "SELECT contents.id FROM pending CROSS JOIN contents USING (family)"
        self._db.execute(
            f"""
            DELETE FROM files WHERE content IN ({touched}) AND state != 'present'
            AND NOT EXISTS (SELECT 1 FROM placements WHERE file = files.id AND position IS NOT NULL)
            AND NOT (state = 'missing' AND content IN (SELECT content FROM attachments) AND NOT EXISTS (
                SELECT 1 FROM files AS other WHERE other.content = files.content AND other.state = 'present'))
            """
        )
        self._db.execute(
            f"""
            DELETE FROM contents WHERE id IN ({touched})
            AND NOT EXISTS (SELECT 1 FROM files WHERE content = contents.id)
            """
        )
        self._db.execute("DELETE FROM pending")

    def left_out(self, among: Iterable[int] | None = None) -> Iterator[Skipped]:
        """Yield a skip for each file, of these ids or of all, that is wholly or partly in no item."""
        chosen = "TRUE" if among is None else "files.id IN (SELECT value FROM json_each(:ids))"
        # A frame that has both a reason and an item is a copy of one of that item's.
        rows = self._db.execute(
            f"""
            SELECT file, member, problem, '{SkipKind.UNUSABLE}', TRUE
            FROM files JOIN contents ON contents.id = content WHERE problem IS NOT NULL AND {chosen}
            UNION ALL
            SELECT file, member, :attachment, '{SkipKind.ATTACHMENT}', TRUE
            FROM attachments CROSS JOIN files USING (content) WHERE state = 'present' AND {chosen}
            UNION ALL
            SELECT files.file, member, min(reason),
                iif(count(item) = count(*), '{SkipKind.COPY}', '{SkipKind.LEFT_OUT}'),
                count(reason) = count(*)
            FROM files JOIN placements ON placements.file = files.id
            WHERE {chosen} GROUP BY files.id HAVING count(reason)
            """,
            {"ids": json.dumps(list(among or ())), "attachment": NO_PICTURE},
        )
        for file, member, reason, kind, wholly in rows:
            yield Skipped(
                source_of(file, member).path, reason if wholly else f"in part, {reason}", SkipKind(kind)
            )

    def _known(self, row: tuple[Any, ...]) -> KnownFile:
        source = source_of(row[1], row[2], row[3], self._calibrations.or_none(row[9]))
        return KnownFile(row[0], source, os.fsdecode(row[4]), *row[5:9])
