"""What a collection holds of one PACS, and what one run has seen of it."""

from collections.abc import Iterator

from sqlite_utils import Database


class Visit:
    """Its lists are temporary tables, which SQLite keeps out of memory and out of the collection."""

    def __init__(self, db: Database, address: str) -> None:
        self._db, self._address = db, address
        for table in ("seen_studies", "seen_series"):
            db.execute(f"DROP TABLE IF EXISTS temp.{table}")
            db.execute(f"CREATE TEMP TABLE {table} (name TEXT PRIMARY KEY) WITHOUT ROWID")

    def is_new_study(self, uid: str) -> bool:
        """True only the first time."""
        return self._db.execute("INSERT OR IGNORE INTO seen_studies VALUES (?)", [uid]).rowcount > 0

    def see(self, series: str) -> None:
        self._db.execute("INSERT OR IGNORE INTO seen_series VALUES (?)", [series])

    def has_seen(self, series: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM seen_series WHERE name = ?", [series]).fetchone())

    def known_series(self) -> Iterator[str]:
        """No cursor stays open between two of them, so the caller may write."""
        sql = "SELECT min(member) FROM files WHERE file = ? AND member > ?"
        after = ""
        while member := self._db.execute(sql, [self._address, after]).fetchone()[0]:
            series = member.rpartition("/instances/")[0] or member
            after = f"{series}/instances0"
            yield series

    def count_items(self, but: set[int]) -> int:
        """Those with an instance in the series seen, as their own or as a copy."""
        rows = self._db.execute(
            """
            SELECT DISTINCT item FROM seen_series CROSS JOIN files
                ON files.file = ? AND member > name || '/' AND member < name || '0'
            JOIN placements ON placements.file = files.id WHERE item IS NOT NULL AND state = 'present'
            """,
            [self._address],
        )
        return sum(item not in but for (item,) in rows)
