"""What workers and bulk statements do for the writer equals what it does alone, one file at a time."""

import shutil
import sqlite3
import zipfile
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from domain_cbir import Collection
from domain_cbir.domains.medical.demo import write_series
from domain_cbir.indexing import assembly, pool, run
from domain_cbir.indexing.survey import are_recognised, digests_of
from domain_cbir.registry import domain_named
from domain_cbir.sources import Walk
from domain_cbir.store.bulk import insert_rows, rows_among
from domain_cbir.store.files import Files
from domain_cbir.workers.base import Crashed, ThisProcess
from tests.builders import counts, retouch, slices, write_album, write_photo, write_scan
from tests.tuning.samples import copy_of, table

TABLES = "files", "contents", "frames", "features", "vectors", "items", "item_links", "placements"


@pytest.fixture
def both_ways(tmp_path, monkeypatch):
    """Indexes into two collections, one with all delegated and one with nothing, and compares them."""
    monkeypatch.setattr(pool, "StandingProcesses", lambda count: ThisProcess())

    def begin(domain):
        alone = Collection.create(tmp_path / "alone.db", domain)
        helped = copy_of(alone, tmp_path / "helped.db")

        def index(folder):
            with monkeypatch.context() as patch:
                patch.setattr(Files, "are_new", lambda self, sources, digests: [False] * len(sources))
                expected = alone.index(folder)
            with monkeypatch.context() as patch:
                patch.setattr(run, "_HEADS_IN_A_BATCH", 2)
                patch.setattr(run, "_HASHED_IN_A_BATCH", 1)
                patch.setattr(assembly, "_FRAMES_IN_A_BATCH", 1)
                assert helped.index(folder) == expected
            for name in TABLES:
                assert table(helped, f"SELECT * FROM {name}") == table(alone, f"SELECT * FROM {name}")
            return expected

        return index, (alone, helped)

    return begin


def test_a_messy_archive_that_changes(both_ways, tmp_path):
    index, collections = both_ways("medical")
    root = tmp_path / "scans"
    first, *_ = write_scan(root / "a", "A")
    write_scan(root / "b", "B")
    write_scan(root / "b/scout", "B", series="0", count=1, ImageType="LOCALIZER")
    write_series(slices("C")[:2], root / "c")
    shutil.copy(first, root / "copy")
    (root / "cut").write_bytes(first.read_bytes()[:-900])
    (root / "notes.txt").write_text("words")
    with zipfile.ZipFile(root / "cd.zip", "w") as archive:
        for path in write_scan(tmp_path / "cd", "D"):
            archive.write(path, path.name)
    report = index(root)
    assert counts(report) == {"added": 4}
    assert sorted(one.kind for one in report.skipped) == ["copy", "left_out", "other_format", "unusable"]

    for collection in collections:
        collection.forget("D")
    (root / "b").rename(root / "moved")
    write_series(slices("C")[2:], root / "c2")
    write_scan(root / "d", "D", series="later")
    write_scan(root / "e", "E")
    write_scan(root / "f", "F")
    report = index(root)
    assert counts(report) == {"added": 2, "updated": 1, "moved": 1, "unchanged": 1}
    assert sum(one.kind == "forgotten" for one in report.skipped) == 8


def test_an_edited_photo_keeps_its_item_among_new_ones(both_ways, tmp_path):
    index, _ = both_ways("photo")
    first, *_ = write_album(tmp_path / "album", each=1)
    index(tmp_path / "album")
    retouch(first)
    write_photo(tmp_path / "album/new.png", 5)
    assert counts(index(tmp_path / "album")) == {"added": 1, "updated": 1, "unchanged": 2}


def test_a_worker_vouches_only_for_the_file_that_the_writer_saw(tmp_path):
    paths = [write_photo(tmp_path / f"{number}.png", number) for number in range(3)]
    files = list(Walk([str(tmp_path)]))
    write_photo(paths[1], 9, noise=0)
    paths[2].unlink()
    assert are_recognised(domain_named("photo"), files) == [True, False, False]
    assert digests_of(files) == [files[0].digest(), None, None]


def test_the_batch_of_a_worker_that_died_is_left_to_the_writer():
    class Mortal(ThisProcess):
        def answer(self, future):
            if future.result() == 7:
                raise Crashed
            return future.result()

    assert list(pool.delegated(sum, [[1, 2], [3, 4], [5]], Mortal())) == [
        ([1, 2], 3),
        ([3, 4], None),
        ([5], 5),
    ]


@given(count=st.integers(0, 200), step=st.integers(1, 3))
def test_bulk_statements_miss_no_row(count, step):
    rows = [(number, f"text {number}" if number % 2 else bytes([number])) for number in range(count)]
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE named (number, name)")
        insert_rows(db, "INSERT INTO named", rows)
        assert db.execute("SELECT * FROM named ORDER BY rowid").fetchall() == rows
        names = [name for _, name in rows[::step]]
        assert sorted(rows_among(db, "SELECT * FROM named WHERE name IN", names)) == rows[::step]
