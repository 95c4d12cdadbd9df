import sqlite3
from contextlib import closing

import pytest
from sqlite_utils import Database

from domain_cbir import Collection
from domain_cbir.store import migrations
from tests.weighting.samples import swatches, table


def in_format(number, collection, path):
    """The collection's rows in the tables of an earlier release."""
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        db = Database(connection)
        for migrate in migrations.MIGRATIONS[:number]:
            migrate(db)
        db.attach("now", collection.path)
        for one in db.tables:
            columns = ", ".join(f'"{column.name}"' for column in one.columns)
            if one.name != "sqlite_sequence":
                db.execute(f"INSERT INTO {one.name} SELECT {columns} FROM now.{one.name}")
        db.executescript(f"PRAGMA application_id = 0x43424952; PRAGMA user_version = {number}")
    return path


def test_a_collection_of_format_1_opens_whole(tmp_path):
    now = swatches(tmp_path)
    old = Collection.open(in_format(1, now, tmp_path / "old.db"))
    for sql in "PRAGMA user_version", "SELECT name, sql FROM sqlite_schema ORDER BY name":
        assert table(old, sql) == table(now, sql)
    assert table(old, "PRAGMA foreign_key_check") == []
    assert old.items() == now.items()
    assert old.evaluate() == now.evaluate()
    assert old.index(tmp_path / "photos").decoded == 0
    assert old.tune("weights", budget=60).activated


@pytest.mark.parametrize("number", range(2, migrations.FORMAT))
def test_later_formats_keep_their_profiles_runs_and_sessions(tmp_path, number):
    now = swatches(tmp_path)
    now.tune("weights", budget=60)
    if number >= 3:
        now.search(now.items()[0].paths, relevant=[2], session="kept")
    old = Collection.open(in_format(number, now, tmp_path / "old.db"))
    assert old.info().format == migrations.FORMAT
    for read in (
        Collection.items,
        Collection.profiles,
        Collection.runs,
        Collection.sessions,
        Collection.evaluate,
    ):
        assert read(old) == read(now)
