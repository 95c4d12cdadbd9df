"""The few values that hold for a whole collection."""

import secrets

from sqlite_utils import Database


class Settings:
    """The collection's own values or, with a `prefix` that ends in `_`, those of another corpus."""

    def __init__(self, db: Database, prefix: str = "") -> None:
        self._db, self.prefix = db, prefix

    def __getitem__(self, name: str) -> str:
        if (value := self.get(name)) is None:
            raise KeyError(self.prefix + name)
        return value

    def get(self, name: str) -> str | None:
        row = self._db.execute("SELECT value FROM settings WHERE name = ?", [self.prefix + name]).fetchone()
        return str(row[0]) if row else None

    def remove(self, name: str) -> None:
        self._db.execute("DELETE FROM settings WHERE name = ?", [self.prefix + name])

    def update(self, **values: str) -> None:
        rows = [(self.prefix + name, value) for name, value in values.items()]
        self._db.conn.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", rows)

    def tokens(self) -> tuple[str, ...]:
        """Return the era, the latest removal, and the revision of every corpus."""
        revisions = self._db.execute("SELECT value FROM settings WHERE '_' || name GLOB '*_revision'")
        return self.era, self.removal, *(value for (value,) in revisions)

    @property
    def secret(self) -> bytes:
        """The key under which people's IDs are hashed."""
        return bytes.fromhex(self["secret"])

    @property
    def era(self) -> str:
        """A token of the whole collection, which holds until the same frames are given other values."""
        return self._of_all.get("era") or self._of_all["revision"]

    @property
    def removal(self) -> str:
        """A token of the whole collection, which holds until something goes that the cache must not keep."""
        return self._of_all.get("removal") or "none"

    def new_revision(self, *, grown: bool = False, shrunk: bool = False) -> None:
        """Outdate the scan cache. Its matrices stay if the corpus has only `grown` or `shrunk`.

        It has shrunk if it has lost frames or features, whose rows `Store.drop_stale_cache` then erases.
        The tokens are random, so that copies of the file never share a new one.
        """
        self.update(revision=secrets.token_hex(8))
        if shrunk:
            self._of_all.update(removal=secrets.token_hex(8))
        if not ((grown or shrunk) and self._of_all.get("era")):
            self._of_all.update(era=secrets.token_hex(8))

    @property
    def _of_all(self) -> "Settings":
        return Settings(self._db)
