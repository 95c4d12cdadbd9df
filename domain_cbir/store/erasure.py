"""Finds and deletes all that a collection holds of some items, and keeps the tombstones that mark them."""

import hmac
import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlite_utils import Database

from domain_cbir.sources import Source
from domain_cbir.store.items import WHOSE
from domain_cbir.store.lookups import TextIndex
from domain_cbir.store.records import source_of
from domain_cbir.store.settings import Settings

if TYPE_CHECKING:
    from domain_cbir.store.database import Store


class Tombstones:
    """The keyed hashes of marks of what was forgotten. A mark is any value with a lasting `repr`."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def any(self) -> bool:
        return bool(self._db.execute("SELECT 1 FROM tombstones").fetchone())

    def add(self, marks: Iterable[object]) -> None:
        self._db.execute(
            "INSERT OR IGNORE INTO tombstones SELECT value FROM json_each(?)", [self._hashes(marks)]
        )

    def has(self, marks: Iterable[object]) -> bool:
        sql = "SELECT 1 FROM tombstones WHERE hash IN (SELECT value FROM json_each(?))"
        return bool(self._db.execute(sql, [self._hashes(marks)]).fetchone())

    def among(self, hashes: Iterable[str]) -> set[str]:
        """Return those of some `hashes_of` marks that are of something forgotten."""
        sql = "SELECT hash FROM tombstones WHERE hash IN (SELECT value FROM json_each(?))"
        return {one for (one,) in self._db.execute(sql, [json.dumps(list(hashes))])}

    def lift(self, marks: Iterable[object]) -> None:
        sql = "DELETE FROM tombstones WHERE hash IN (SELECT value FROM json_each(?))"
        self._db.execute(sql, [self._hashes(marks)])

    def _hashes(self, marks: Iterable[object]) -> str:
        return json.dumps(hashes_of(marks, Settings(self._db).secret))


def hashes_of(marks: Iterable[object], secret: bytes) -> list[str]:
    """Return the form in which marks are kept."""
    return [hmac.digest(secret, ascii(mark).encode(), "sha256").hex()[:32] for mark in marks]


_CONTENTS = """
    SELECT content FROM placements JOIN files ON files.id = placements.file WHERE item IN {items}
    -- A file that is in no item goes when all the items of its ID do, or of its evidence.
    UNION SELECT id FROM contents WHERE found_group IN (
        SELECT * FROM {groups} UNION SELECT stated_id FROM items WHERE id IN {items}
        EXCEPT SELECT stated_id FROM items WHERE id NOT IN {items})
    UNION SELECT id FROM contents WHERE (found_group, evidence) IN (
        SELECT stated_id, evidence FROM items WHERE id IN {items}
        EXCEPT SELECT stated_id, evidence FROM items WHERE id NOT IN {items}
    ) AND NOT EXISTS (
        SELECT 1 FROM files JOIN placements ON placements.file = files.id
        WHERE content = contents.id AND item IS NOT NULL)
    UNION SELECT id FROM contents WHERE digest IN {digests}
"""
_DELETIONS = (
    "DELETE FROM sessions WHERE id IN {sessions}",
    "DELETE FROM run_former_items WHERE key IN (SELECT key FROM items WHERE id IN {items})",
    "DELETE FROM items WHERE id IN {items}",
    "DELETE FROM files WHERE content IN {contents}",
    "DELETE FROM contents WHERE id IN {contents}",
    # Nothing says whose a file is that could not be decoded, and the next `index` finds it again.
    "DELETE FROM files WHERE content IN (SELECT id FROM contents WHERE problem IS NOT NULL)",
    "DELETE FROM contents WHERE problem IS NOT NULL",
    "DELETE FROM pending WHERE family NOT IN (SELECT family FROM contents)",
)


@dataclass(frozen=True)
class Traces:
    """Ids of the rows that go. `sources` held their bytes, of these digests.

    `profiles` learned from the items, and stay. `samples` and `mentions` are in a domain's own tables: its
    records that go, and the items, perhaps long removed, that its other records name. So are the
    `statements`: what label files said for items that are yet to come. `parts` are the examples that lie in
    the items, by the name of their corpus.
    """

    items: list[int]
    contents: list[int]
    sessions: list[int]
    judgements: int
    sources: list[tuple[Source, str]]
    profiles: list[str]
    samples: list[int] = field(default_factory=list)
    mentions: list[int] = field(default_factory=list)
    statements: list[int] = field(default_factory=list)
    parts: dict[str, list[int]] = field(default_factory=dict)


class Member(NamedTuple):
    """An item that an ID leads to: as its group `in_force`, or as what is `in_files`."""

    item: int
    person: str | None
    in_force: bool
    in_files: bool


class Erasure:
    """Finds and deletes the rows of items. Its queries name lists as `{items}`, and take them as keywords."""

    def __init__(self, db: Database) -> None:
        self._db, self.tombstones = db, Tombstones(db)

    def items_of(self, groups: Collection[str]) -> list[Member]:
        """The items in these groups, and those of the persons whose files have them as an ID."""
        sql = f"""
            SELECT id, {WHOSE}, "group" IN {{groups}} OR "group" = found_group, in_files FROM (
                SELECT *, found_group IN {{groups}} OR person IN {{groups}}
                    OR person IN (SELECT person FROM items WHERE stated_id IN {{groups}}) AS in_files
                FROM items
            ) WHERE "group" IN {{groups}} OR in_files ORDER BY id
        """
        return [Member(*row) for row in self._rows(sql, groups=groups)]

    def groups(self) -> list[str]:
        """The names of groups and of persons. They differ where two persons keep one older group."""
        return list(filter(None, self._column('SELECT "group" FROM items UNION SELECT person FROM items')))

    def items_named(self, store: "Store", name: str) -> list[int]:
        """Return the items that the domain takes for this group's, although they are not in it."""
        return []

    def traces(self, items: Collection[int], groups: Collection[str], name: str | None) -> Traces:
        """Find all that goes with these items and groups. `name` is the group as the user typed it."""
        return self._traces(items, groups, [])

    def _traces(self, items: Collection[int], groups: Collection[str], digests: list[str]) -> Traces:
        items, contents = self._with_whole_files(set(items), groups, digests)
        sql = """
            SELECT id FROM sessions
            WHERE item IN {items} OR query IN (SELECT key FROM items WHERE id IN {items})
        """
        sessions = self._column(sql, items=items)
        sql = "SELECT count(*) FROM judgements WHERE item IN {items} OR session IN {sessions}"
        (judgements,) = self._column(sql, items=items, sessions=sessions)
        sql = "SELECT name FROM profiles WHERE run IN (SELECT run FROM run_items WHERE item IN {items})"
        profiles = self._column(sql, items=items)
        sql = "SELECT file, member, digest FROM files JOIN contents ON contents.id = content"
        sources = self._sources(sql + " WHERE content IN {contents}", contents=contents)
        return Traces(items, contents, sessions, judgements, sources, profiles)

    def erase(self, traces: Traces) -> None:
        lists = {"items": traces.items, "contents": traces.contents, "sessions": traces.sessions}
        for sql in _DELETIONS:
            self._rows(sql, **lists)
        TextIndex(self._db.conn, "item_text").rebuild()

    def _with_whole_files(
        self, items: set[int], groups: Collection[str], digests: list[str]
    ) -> tuple[list[int], list[int]]:
        """Items and contents. Half a file cannot be forgotten, so the other items in one go too."""
        sql = """
            SELECT DISTINCT item FROM files JOIN placements ON placements.file = files.id
            WHERE content IN {contents} AND item IS NOT NULL
        """
        while True:
            contents = self._column(_CONTENTS, items=items, groups=groups, digests=digests)
            if not (more := set(self._column(sql, contents=contents)) - items):
                return sorted(items), contents
            items |= more

    def _sources(self, sql: str, **lists: Collection[object]) -> list[tuple[Source, str]]:
        return [(source_of(file, member), digest) for file, member, digest in self._rows(sql, **lists)]

    def _rows(self, sql: str, **lists: Collection[object]) -> list[Any]:
        queries = {name: f"(SELECT value FROM json_each(:{name}))" for name in lists}
        values = {name: json.dumps(list(members)) for name, members in lists.items()}
        return self._db.execute(sql.format(**queries), values).fetchall()

    def _column(self, sql: str, **lists: Collection[object]) -> list[Any]:
        return [value for (value,) in self._rows(sql, **lists)]
