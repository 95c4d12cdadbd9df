"""Deletes all that a collection holds of some items and samples."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from sqlite_utils import Database

from domain_cbir.store.paths import source_of


@dataclass(frozen=True)
class Traces:
    """Ids of the rows that go. `profiles` learned from the items, and stay."""

    items: list[int]
    contents: list[int]
    samples: list[int]
    sessions: list[int]
    judgements: int
    paths: list[str]
    profiles: list[str]


class Erasure:
    """Its queries name lists as `{items}`, and are given them as keywords."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def items_of(self, groups: Collection[str]) -> list[int]:
        """Those that a label file, or their own files, put in one of these groups."""
        sql = 'SELECT id FROM items WHERE "group" IN {groups} OR found_group IN {groups}'
        return self._column(sql, groups=groups)

    def groups(self) -> list[str]:
        return self._column('SELECT DISTINCT "group" FROM items WHERE "group" IS NOT NULL')

    def bales(self) -> list[tuple[int, str]]:
        """Each graded sample that has one, replaced or not."""
        return self._db.execute("SELECT id, bale FROM samples WHERE bale IS NOT NULL").fetchall()

    def traces(self, items: Collection[int], groups: Collection[str], samples: Collection[int]) -> Traces:
        """These, and whatever shares a file's bytes with them: half a file cannot be forgotten."""
        digests = self._column(
            """
            SELECT digest FROM placements JOIN files ON files.id = placements.file
            JOIN contents ON contents.id = content WHERE item IN {items}
            UNION SELECT digest FROM sample_photos WHERE sample IN {samples}
            UNION SELECT digest FROM contents WHERE found_group IN {groups}
            -- What is in no item, such as a localizer, goes with its patient's last item.
            UNION SELECT digest FROM contents WHERE found_group IN (
                SELECT found_group FROM items GROUP BY found_group HAVING min(id IN {items}))
            """,
            items=items,
            groups=groups,
            samples=samples,
        )
        contents = self._column("SELECT id FROM contents WHERE digest IN {digests}", digests=digests)
        sql = """
            SELECT DISTINCT item FROM files JOIN placements ON placements.file = files.id
            WHERE content IN {contents} AND item IS NOT NULL ORDER BY item
        """
        all_items = self._column(sql, contents=contents)
        sql = "SELECT DISTINCT sample FROM sample_photos WHERE digest IN {digests} ORDER BY sample"
        all_samples = self._column(sql, digests=digests)
        if set(all_items) - set(items) or set(all_samples) - set(samples):
            return self.traces({*items, *all_items}, groups, {*samples, *all_samples})
        return self._around(all_items, contents, all_samples)

    def erase(self, traces: Traces) -> None:
        statements = """
            DELETE FROM sessions WHERE id IN {sessions};
            DELETE FROM run_former_items WHERE key IN (SELECT key FROM items WHERE id IN {items});
            DELETE FROM items WHERE id IN {items};
            DELETE FROM files WHERE content IN {contents};
            DELETE FROM contents WHERE id IN {contents};
            DELETE FROM samples WHERE id IN {samples};
            DELETE FROM kept_photos WHERE digest NOT IN (SELECT digest FROM sample_photos);
            UPDATE samples SET suggestion = json_set(suggestion, '$.references', (
                SELECT json_group_array(json(value)) FROM json_each(suggestion, '$.references')
                WHERE json_extract(value, '$.id') NOT IN {items}));
            -- Nothing says whose a file is that could not be decoded, and the next `index` finds it again.
            DELETE FROM files WHERE content IN (SELECT id FROM contents WHERE problem IS NOT NULL);
            DELETE FROM contents WHERE problem IS NOT NULL;
            DELETE FROM pending WHERE family NOT IN (SELECT family FROM contents)
        """
        lists = {name: getattr(traces, name) for name in ("items", "contents", "samples", "sessions")}
        for sql in statements.split(";"):
            self._rows(sql, **lists)

    def _around(self, items: list[int], contents: list[int], samples: list[int]) -> Traces:
        sql = """
            SELECT id FROM sessions
            WHERE item IN {items} OR query IN (SELECT key FROM items WHERE id IN {items})
        """
        sessions = self._column(sql, items=items)
        sql = "SELECT count(*) FROM judgements WHERE item IN {items} OR session IN {sessions}"
        (judgements,) = self._column(sql, items=items, sessions=sessions)
        sql = """
            SELECT file, member FROM files WHERE content IN {contents}
            UNION SELECT file, member FROM sample_photos WHERE sample IN {samples}
        """
        paths = [source_of(*row).path for row in self._rows(sql, contents=contents, samples=samples)]
        sql = "SELECT name FROM profiles WHERE run IN (SELECT run FROM run_items WHERE item IN {items})"
        return Traces(items, contents, samples, sessions, judgements, paths, self._column(sql, items=items))

    def _rows(self, sql: str, **lists: Collection[object]) -> list[tuple]:
        queries = {name: f"(SELECT value FROM json_each(:{name}))" for name in lists}
        values = {name: json.dumps(list(members)) for name, members in lists.items()}
        return self._db.execute(sql.format(**queries), values).fetchall()

    def _column(self, sql: str, **lists: Collection[object]) -> list:
        return [value for (value,) in self._rows(sql, **lists)]
