"""Items: their frames, labels, groups and other columns."""

import json
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from sqlite_utils import Database

from domain_cbir.registry import domain_named
from domain_cbir.results import Item
from domain_cbir.sources import Source
from domain_cbir.spelling import as_typed, as_value, by_value, labels_in
from domain_cbir.store.bulk import insert_rows
from domain_cbir.store.calibrations import Calibrations
from domain_cbir.store.lookups import COLUMNS, ItemValues, TextIndex
from domain_cbir.store.records import (
    Assignment,
    Candidate,
    Content,
    ItemEvidence,
    Placement,
    StoredOrigins,
    evidence_from,
    source_of,
    stored_evidence,
)
from domain_cbir.store.settings import Settings

_LISTED = "(SELECT value FROM json_each(?))"
# A label file that repeats the ID in an item's files says no more than they do.
_GIVEN = "iif(given_group = stated_id, found_group, given_group)"
WHOSE = 'iif("group" = found_group, person, "group")'
_ALL_META = "json_patch(json_patch(found_meta, unchecked_meta), given_meta)"
_FRAMES_OF_AN_ITEM = """
    SELECT files.file, member, number, digest, calibration
    FROM placements CROSS JOIN files ON files.id = placements.file
    CROSS JOIN frames ON frames.id = frame CROSS JOIN contents ON contents.id = frames.content
    WHERE item = ? AND position IS NOT NULL ORDER BY position
"""
# As a blob, because a name on disk need not be Unicode.
_FILE_NAME = """(
    SELECT file_name(CAST(coalesce(member, files.file) AS BLOB))
    FROM placements JOIN files ON files.id = placements.file WHERE item = items.id AND position = 0
)"""


class Identity(NamedTuple):
    """An item's `key`, the hash of the ID in its files, and its group, which a label file may have given."""

    item: int
    key: str
    stated_id: str | None
    group: str | None
    is_given: bool


class Items:
    # Where `page` looks for words. A domain that hides some of this from pages leaves it out.
    SEARCHED: tuple[str, ...] = (
        "label",
        f"(SELECT group_concat(value, ' ') FROM json_each({_ALL_META}))",
        _FILE_NAME,
    )
    IDENTIFIERS: tuple[str, ...] = ()  # the keys whose values it finds only whole

    def __init__(self, db: Database, calibrations: Calibrations) -> None:
        self._db, self._calibrations = db, calibrations
        self.values, self.text = ItemValues(db.conn), TextIndex(db.conn, "item_text")
        db.conn.create_function("as_typed", 1, as_typed, deterministic=True)
        db.conn.create_function("as_value", 1, lambda text: text and as_value(text), deterministic=True)
        db.conn.create_function("file_name", 1, _file_name, deterministic=True)

    def labels_in(self, stored: str | None) -> tuple[str, ...]:
        """Return the labels that an item's `label` column lists."""
        if not stored:
            return ()
        return labels_in(stored) if ";" in stored and self._may_have_several_labels else (stored,)

    def get(self, ids: Iterable[int] | None = None) -> Iterator[Item]:
        """Yield these items, or all, in order of id."""
        rows = self._db.execute(
            f"""
            SELECT id, label, "group", found_meta, unchecked_meta, given_meta FROM items
            {"" if ids is None else f"WHERE id IN {_LISTED}"} ORDER BY id
            """,
            [] if ids is None else [json.dumps(list(ids))],
        )
        for item_id, label, group, *metas in rows:
            if not (frames := self._db.conn.execute(_FRAMES_OF_AN_ITEM, [item_id]).fetchall()):
                continue
            calibration = frames[0][-1]
            origins = StoredOrigins(frames, self._calibrations.or_none(calibration))
            (own, unchecked, kept), labels = map(json.loads, metas), list(self.labels_in(label))
            facts = (
                item_id,
                origins.paths(),
                len(origins),
                next(iter(labels), None),
                group,
                own | unchecked | kept,
                origins,
            )
            yield Item(*facts, calibration=calibration, labels=labels, kept=kept, found_meta=own)

    def page(
        self, ids: set[int] | None, words: Sequence[str], offset: int, limit: int
    ) -> tuple[int, list[int]]:
        """How many of these items, or of all, hold every word; and the ids on one page of them.

        An item whose id is among the words comes first.
        """
        if ids is None and not words:
            rows = self._db.execute("SELECT id FROM items ORDER BY id LIMIT ? OFFSET ?", [limit, offset])
            return self._db.execute("SELECT count(*) FROM items").fetchone()[0], [item for (item,) in rows]
        named = {word.removeprefix("#") for word in words}
        found = set.intersection(*map(self._holding_word, words), *([] if ids is None else [ids]))
        return len(found), sorted(found, key=lambda one: (str(one) not in named, one))[
            offset : offset + limit
        ]

    def tally(self, key: str) -> dict[str, int]:
        """How many items have each value of the label, the group or a meta `key`, however it is spelled."""
        if key in COLUMNS:
            counts = Counter[str]()
            sql = f'SELECT "{key}", count(*) FROM items WHERE "{key}" IS NOT NULL GROUP BY 1'
            for value, count in self._db.execute(sql):
                counts.update(dict.fromkeys(self.labels_in(value) if key == "label" else [value], count))
            return by_value(counts)
        sql = "SELECT value, count(*) FROM item_values WHERE key = ? GROUP BY 1"
        return by_value(dict(self._db.execute(sql, [key])))

    def key_of(self, item: int) -> str:
        return str(self._db.execute("SELECT key FROM items WHERE id = ?", [item]).fetchone()[0])

    def identities(self, ids: Iterable[int]) -> list[Identity]:
        """Return what tells these items, and their groups, in another collection. They are in order of id."""
        sql = f"""
            SELECT id, key, stated_id, "group", "group" IS NOT found_group FROM items
            WHERE id IN {_LISTED} ORDER BY id
        """
        return [Identity(*row) for row in self._db.execute(sql, [json.dumps(list(ids))])]

    def with_keys(self, keys: Iterable[str]) -> list[int]:
        return self._ids(f"key IN {_LISTED}", [json.dumps(list(keys))])

    def keys_in_scan_order(self) -> list[str]:
        return [key for (key,) in self._db.execute("SELECT key FROM items ORDER BY key")]

    def has_given_groups(self) -> bool:
        """Whether a label file has put any item in another group than its files do."""
        return bool(self._db.execute('SELECT 1 FROM items WHERE "group" IS NOT found_group').fetchone())

    def places(self) -> Iterator[tuple[int, int, Source]]:
        """Each item's id with the id and place of each of its files, duplicates included.

        A missing file is left out, because its path may name another person's by now.
        """
        rows = self._db.execute(
            """
            SELECT DISTINCT item, files.id, files.file, member
            FROM placements JOIN files ON files.id = placements.file
            WHERE item IS NOT NULL AND state = 'present'
            """
        )
        return ((item, file_id, source_of(file, member)) for item, file_id, file, member in rows)

    def of_files(self, file_ids: Iterable[int]) -> set[int]:
        sql = f"SELECT DISTINCT item FROM placements WHERE file IN {_LISTED} AND +item IS NOT NULL"
        return {item for (item,) in self._db.execute(sql, [json.dumps(list(file_ids))])}

    def labelled(
        self, ids: Iterable[int] | None = None, most: int = -1
    ) -> list[tuple[int, tuple[str, ...], str | None]]:
        """The id, labels and group of the first `most` labelled items among `ids`, in scan order."""
        among, listed = ("", []) if ids is None else (f"AND id IN {_LISTED}", [json.dumps(list(ids))])
        sql = f'SELECT id, label, "group" FROM items WHERE +label NOT NULL {among} ORDER BY key, id LIMIT ?'
        rows = self._db.execute(sql, [*listed, most])
        return [(item, self.labels_in(label), group) for item, label, group in rows]

    def given(self) -> list[tuple[int, str | None, str | None]]:
        """Each item's id, with the label and group that it has been given."""
        return self._db.execute("SELECT id, label, given_group FROM items").fetchall()

    def given_meta(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each item's id, with the other columns that label files have given it."""
        rows = self._db.execute("SELECT id, given_meta FROM items")
        return ((item, json.loads(meta)) for item, meta in rows)

    def groups_of(self, ids: Iterable[int]) -> dict[int, str | None]:
        return dict(
            self._db.execute(f'SELECT id, "group" FROM items WHERE id IN {_LISTED}', [json.dumps(list(ids))])
        )

    def stated_ids(self) -> dict[int, str]:
        return dict(self._db.execute("SELECT id, stated_id FROM items WHERE stated_id IS NOT NULL"))

    def persons(self) -> dict[int, str]:
        """Whose each item is: by its label file if that gave it a group, and else by its evidence."""
        return dict(self._db.execute(f"SELECT id, {WHOSE} FROM items WHERE person IS NOT NULL"))

    def links_of(self, ids: Iterable[int]) -> set[str]:
        sql = f"SELECT link FROM item_links WHERE item IN {_LISTED}"
        return {link for (link,) in self._db.execute(sql, [json.dumps(list(ids))])}

    def linked(self, links: Collection[str]) -> list[ItemEvidence]:
        """The items that have any of these identifiers, or any of those items' others, and so on."""
        ids, followed, new = set[int](), set[str](), set(links)
        while new:
            sql = f"SELECT item FROM item_links WHERE link IN {_LISTED}"
            more = {item for (item,) in self._db.execute(sql, [json.dumps(list(new))])} - ids
            ids, followed = ids | more, followed | new
            new = self.links_of(more) - followed
        sql = f"""
            SELECT id, stated_id, evidence, found_group, kept_group FROM items
            WHERE id IN {_LISTED} ORDER BY id
        """
        rows = self._db.execute(sql, [json.dumps(list(ids))])
        return [ItemEvidence(row[0], evidence_from(*row[1:3]), *row[3:]) for row in rows]

    def set_persons(self, persons: Iterable[tuple[int, str, str]]) -> None:
        """Store each item's person and the group that its files give it, which follow its id."""
        sql = """
            UPDATE items SET person = ?2, found_group = ?3
            WHERE id = ?1 AND (person, found_group) IS NOT (?2, ?3)
        """
        self._db.conn.executemany(sql, persons)

    def entered(self, ids: Iterable[int]) -> dict[int, tuple[object, ...]]:
        """Return what people have entered for these items, where they have, as values to compare."""
        sql = f"""
            SELECT id, label, given_group, nullif(given_meta, '{{}}'), nullif(unchecked_meta, '{{}}'), (
                SELECT item FROM judgements WHERE item = items.id
                UNION SELECT item FROM sessions WHERE item = items.id)
            FROM items WHERE id IN {_LISTED}
        """
        rows = self._db.execute(sql, [json.dumps(list(ids))])
        return {item: tuple(values) for item, *values in rows if any(values)}

    def meta_keys(self) -> list[str]:
        return self.values.meta_keys()

    def unchecked_keys(self) -> set[str]:
        """The keys under which an item has a value that was stored without being masked."""
        sql = """
            SELECT DISTINCT entry.key FROM items, json_each(unchecked_meta) AS entry
            WHERE unchecked_meta != '{}'
        """
        return {key for (key,) in self._db.execute(sql)}

    def having(self, key: str, values: Collection[str]) -> list[int]:
        """The items whose label, group or meta `key` is one of `values`, however it is spelled."""
        stored = self.values.spelled_like(key, values) + (
            self.groups_with_id(values) if key == "group" else []
        )
        return sorted(self.values.holders(key, stored).tolist())

    def groups_with_id(self, ids: Collection[str]) -> list[str]:
        """The groups that their files give to the items that have one of these IDs."""
        sql = f"SELECT DISTINCT found_group FROM items WHERE stated_id IN {_LISTED}"
        return [group for (group,) in self._db.execute(sql, [json.dumps(list(map(as_value, ids)))])]

    def holding(self, stack: Sequence[Candidate]) -> list[tuple[int, bool, str]]:
        """The items that hold a frame with the identity of one of these, best first.

        Each comes with whether any has the same pixels too, and with the digest of one such frame's file.
        """
        # Under another ID, a frame is the same only if its pixels are too.
        return self._db.execute(
            """
            SELECT item, max(same), digest FROM (
                SELECT item, digest, family = :family AS kindred,
                    pixels IN (SELECT value FROM json_each(:pixels)) AS same
                FROM frames JOIN contents ON contents.id = content JOIN placements ON frame = frames.id
                WHERE identity IN (SELECT value FROM json_each(:identities)) AND item IS NOT NULL)
            WHERE kindred OR same GROUP BY item ORDER BY sum(kindred) > 0 DESC, sum(same) DESC, count(*) DESC
            """,
            {
                "family": stack[0].content.family,
                "identities": json.dumps([one.frame.identity for one in stack]),
                "pixels": json.dumps([one.frame.pixels for one in stack]),
            },
        ).fetchall()

    def grouped_with(self, own: Sequence[int], found_groups: Iterable[str] = ()) -> list[int]:
        """The items in the group of a query that is the items `own`, and whose files give `found_groups`.

        A label file's groups count for more than the files', which may share a made-up ID.
        """
        sql = f"SELECT {_GIVEN}, found_group FROM items WHERE id IN {_LISTED}"
        rows = self._db.execute(sql, [json.dumps(own)]).fetchall()
        found = json.dumps([*found_groups, *(row[1] for row in rows)])
        if given := [group for group, _ in rows if group]:
            where = f'"group" IN {_LISTED} OR (found_group IN {_LISTED} AND given_group IS NULL)'
            return self._ids(where, [json.dumps(given), found])
        where = (
            f'"group" IN {_LISTED} OR "group" IN (SELECT "group" FROM items WHERE found_group IN {_LISTED})'
        )
        return self._ids(where, [found, found])

    def save(
        self, item_id: int | None, key: str, content: Content, meta: Mapping[str, str]
    ) -> tuple[int, bool]:
        """Add an item, or refresh one. Returns its id, and whether anything about it is new."""
        values = {"id": item_id, "key": key, "group": content.group, "meta": json.dumps(meta)}
        cursor = self._db.execute(
            """
            INSERT INTO items (id, key, stated_id, found_meta) VALUES (:id, :key, :group, :meta)
            ON CONFLICT (id) DO UPDATE SET key = :key, stated_id = :group, found_meta = :meta,
                kept_group = iif(stated_id IS :group, kept_group, NULL), found_group = NULL, person = NULL
            WHERE (key, stated_id, found_meta) IS NOT (:key, :group, :meta)
            """,
            values,
        )
        item, evidence = item_id or cursor.lastrowid or 0, content.evidence_or_id
        if item_id:
            self._db.execute("DELETE FROM item_links WHERE item = ?", [item])
        if evidence or item_id:
            sql = "UPDATE items SET evidence = ? WHERE id = ?"
            self._db.execute(sql, [stored_evidence(content.evidence), item])
        for link in evidence.identifiers if evidence else ():
            self._db.execute("INSERT INTO item_links VALUES (?, ?)", [link, item])
        return item, cursor.rowcount > 0

    def unplace(self, candidates: Iterable[Candidate]) -> None:
        sql = "DELETE FROM placements WHERE file = ? AND frame = ?"
        self._db.conn.executemany(sql, ((one.file_id, one.frame_id) for one in candidates))

    def place(self, placements: Sequence[Placement]) -> None:
        insert_rows(self._db.conn, "INSERT INTO placements", placements)

    def remove(self, ids: Iterable[int]) -> None:
        listed = [json.dumps(list(ids))]
        self._db.execute(
            f"""
            INSERT OR IGNORE INTO run_former_items
            SELECT run, key, fold FROM run_items JOIN items ON items.id = item WHERE item IN {_LISTED}
            """,
            listed,
        )
        self._db.execute(f"DELETE FROM items WHERE id IN {_LISTED}", listed)

    def assign(self, assignments: Mapping[int, Assignment]) -> None:
        self._db.conn.executemany(
            """
            UPDATE items SET label = nullif(coalesce(?1, label), ''),
                given_group = nullif(coalesce(?2, given_group), ''), given_meta = json_patch(given_meta, ?3),
                unchecked_meta = json_patch(unchecked_meta, ?4) WHERE id = ?5
            """,
            (
                (
                    one.label,
                    one.group,
                    json.dumps({key: value or None for key, value in one.meta.items()}, ensure_ascii=False),
                    json.dumps(dict.fromkeys(one.meta), ensure_ascii=False),
                    item_id,
                )
                for item_id, one in assignments.items()
            ),
        )
        if any("" in one.meta.values() for one in assignments.values()):
            self.text.rebuild()
        if any(one.group is not None for one in assignments.values()):
            self.derive_groups()

    def derive_groups(self) -> None:
        """Set each item's group: its own given one, or the one that its person's other items agree on."""
        self._db.execute(
            f"""
            UPDATE items SET "group" = derived.value FROM (
                SELECT id, coalesce({_GIVEN}, shared, found_group) AS value FROM items LEFT JOIN (
                    SELECT found_group, min({_GIVEN}) AS shared FROM items
                    GROUP BY found_group HAVING count(DISTINCT {_GIVEN}) = 1
                ) USING (found_group)
            ) AS derived WHERE derived.id = items.id AND "group" IS NOT derived.value
            """
        )

    def counts(self) -> dict[str, int]:
        return next(
            self._db.query(
                """
                SELECT count(*) AS items, count(*) - count(label) AS unlabelled,
                    count(DISTINCT "group") AS groups,
                    (SELECT count(position) FROM placements) AS frames,
                    (SELECT count(DISTINCT file) FROM placements WHERE position IS NOT NULL) AS files,
                    (SELECT count(*) FROM files WHERE state = 'missing') AS missing_files
                FROM items
                """
            )
        )

    @cached_property
    def _may_have_several_labels(self) -> bool:
        return domain_named(Settings(self._db)["domain"]).several_labels

    def _holding_word(self, word: str) -> set[int]:
        """An item's id is not looked for in kept text, where every small number occurs."""
        number = word.removeprefix("#")
        by_id = (
            self._ids("id = ?", [number])
            if number.isascii() and number.isdecimal() and number[0] != "0"
            else []
        )
        if by_id and word != number:
            return set(by_id)
        text = " || ' ' || ".join(f"coalesce({one}, '')" for one in self.SEARCHED)
        found = {*by_id, *self._ids(f"instr(as_typed({text}), ?)", [as_typed(word)])}
        found.update(item for key in self.IDENTIFIERS for item in self.having(key, [word]))
        return found if by_id else found.union(self.text.having([word]).tolist())

    def _ids(self, where: str, parameters: Sequence[str | None]) -> list[int]:
        return [item_id for (item_id,) in self._db.execute(f"SELECT id FROM items WHERE {where}", parameters)]


def _file_name(path: bytes) -> str:
    return os.path.basename(path.decode(errors="replace"))
