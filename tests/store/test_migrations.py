import sqlite3
from contextlib import closing

from sqlite_utils import Database

from domain_cbir import Collection
from domain_cbir.store import migrations
from tests.weighting.samples import swatches, table


def in_format_1(collection, path):
    """The collection's rows in the tables of the first release."""
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        db = Database(connection)
        migrations.MIGRATIONS[0](db)
        db.attach("now", collection.path)
        for one in db.tables:
            columns = ", ".join(f'"{column.name}"' for column in one.columns)
            if one.name != "sqlite_sequence":
                db.execute(f"INSERT INTO {one.name} SELECT {columns} FROM now.{one.name}")
        db.executescript("PRAGMA application_id = 0x43424952; PRAGMA user_version = 1")
    return path


def test_a_collection_of_format_1_opens_whole(tmp_path):
    now = swatches(tmp_path)
    old = Collection.open(in_format_1(now, tmp_path / "old.db"))
    for sql in "PRAGMA user_version", "SELECT name, sql FROM sqlite_schema ORDER BY name":
        assert table(old, sql) == table(now, sql)
    assert table(old, "PRAGMA foreign_key_check") == []
    assert old.items() == now.items()
    assert old.evaluate() == now.evaluate()
    assert old.index(tmp_path / "photos").decoded == 0
    assert old.tune("weights", budget=60).activated
