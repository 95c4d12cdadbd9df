import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from domain_cbir import CbirError, Collection
from domain_cbir.store import migrations
from tests.builders import write_album, write_photo


@pytest.fixture
def collection(tmp_path):
    write_album(tmp_path / "album")
    made = Collection.create(tmp_path / "photos.db", "photo")
    made.index(tmp_path / "album", label_from_folder=True)
    return made


def execute(path, sql):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(sql).fetchall()


def ranking(path, query):
    return [(hit.id, hit.distance) for hit in Collection.open(path).search(query)[0].hits]


@pytest.mark.parametrize("kind", ["text", "photo", "database", "folder"])
def test_what_is_no_collection_is_refused_and_left_alone(tmp_path, kind):
    path = tmp_path / "thing"
    {
        "text": lambda: path.write_text("notes"),
        "photo": lambda: write_photo(path, 0),
        "database": lambda: execute(path, "CREATE TABLE items (id)"),
        "folder": path.mkdir,
    }[kind]()
    before = path.is_file() and path.read_bytes()
    for attempt in (Collection.open, Collection.create, Collection.at):
        with pytest.raises(CbirError, match=r"thing (is not a domain-cbir collection|exists already)"):
            attempt(path, "photo")
    assert (path.is_file() and path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_at_rest_a_collection_is_one_private_file(collection, tmp_path):
    query = tmp_path / "album/red/0.png"
    copy = shutil.copy(collection.path, tmp_path / "copy #1 ?%é.db")
    assert ranking(copy, query) == ranking(collection.path, query)
    assert collection.path.stat().st_mode & 0o077 == 0
    assert execute(collection.path, "PRAGMA foreign_key_check") == []


def test_a_later_format_is_refused(collection):
    execute(collection.path, f"PRAGMA user_version = {migrations.FORMAT + 1}")
    with pytest.raises(CbirError, match="later release"):
        Collection.open(collection.path)


def test_a_migration_that_fails_changes_nothing_and_one_that_works_runs_once(collection, monkeypatch):
    def add_table(db):
        db["notes"].create({"text": str})

    def fail(db):
        raise RuntimeError

    items, now = collection.items(), migrations.FORMAT
    monkeypatch.setattr(migrations, "FORMAT", now + 2)
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, add_table, fail])
    with pytest.raises(RuntimeError):
        Collection.open(collection.path)
    assert execute(collection.path, "PRAGMA user_version") == [(now,)]
    migrations.MIGRATIONS[-1] = lambda db: None
    assert Collection.open(collection.path).items() == items
    assert collection.info().format == now + 2


def test_a_damaged_collection_is_explained(collection):
    collection.path.write_bytes(collection.path.read_bytes()[:20_000])
    with pytest.raises(CbirError, match="damaged"):
        Collection.open(collection.path).items()


@pytest.mark.parametrize("harm", ["deleted", "cut short", "emptied", "unwritable"])
def test_the_scan_cache_can_be_lost(collection, tmp_path, monkeypatch, harm):
    query, cache = tmp_path / "album/red/0.png", tmp_path / "photos.db-cache"
    before = ranking(collection.path, query)
    files = list(cache.glob("*.npy"))
    assert files
    for path in files:
        kept = path.read_bytes()[: -4 if harm == "cut short" else 0]
        path.unlink() if harm in ("deleted", "unwritable") else path.write_bytes(kept)
    if harm == "unwritable":
        monkeypatch.setattr(os, "fsync", lambda _: open(cache / "no/such/folder", "w"))  # noqa: SIM115
    assert ranking(collection.path, query) == before


def test_the_scan_cache_is_never_stale(collection, tmp_path):
    query = tmp_path / "album/red/0.png"
    before = ranking(collection.path, query)
    backup = shutil.copy(collection.path, tmp_path / "backup")
    assert len(collection.search(query, 20)[0].hits) == 8
    Collection.open(collection.path).index(write_photo(tmp_path / "new.png", 5))
    assert len(collection.search(query, 20)[0].hits) == 9
    shutil.copy(backup, collection.path)
    assert ranking(collection.path, query) == before
