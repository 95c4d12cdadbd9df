"""The few values that hold for a whole collection."""

import secrets

from sqlite_utils import Database


class Settings:
    def __init__(self, db: Database) -> None:
        self._db = db

    def __getitem__(self, name: str) -> str:
        return str(self._db.execute("SELECT value FROM settings WHERE name = ?", [name]).fetchone()[0])

    def get(self, name: str) -> str | None:
        row = self._db.execute("SELECT value FROM settings WHERE name = ?", [name]).fetchone()
        return str(row[0]) if row else None

    def remove(self, name: str) -> None:
        self._db.execute("DELETE FROM settings WHERE name = ?", [name])

    def update(self, **values: str) -> None:
        self._db.conn.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", values.items())

    @property
    def secret(self) -> bytes:
        """The key under which patients' IDs are hashed."""
        return bytes.fromhex(self["secret"])

    def new_revision(self) -> None:
        """Outdate the scan cache. The token is random, so that copies of the file never share a new one."""
        self.update(revision=secrets.token_hex(8))
