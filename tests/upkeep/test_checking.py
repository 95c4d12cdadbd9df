import os
import sqlite3
from contextlib import closing

import pytest

from domain_cbir import Collection
from tests.builders import write_photo


def run_sql(collection, sql):
    with closing(sqlite3.connect(collection.path, isolation_level=None)) as connection:
        connection.executescript(sql)


def flip(path, place):
    data = bytearray(path.read_bytes())
    data[place] ^= 0x10
    path.write_bytes(data)


def test_a_sound_collection_passes_and_so_does_an_empty_one(album, cli, tmp_path):
    assert cli("check", album.path, "--json").json == {
        **{"ok": True, "problems": [], "notes": [], "files": 9, "missing": [], "changed": []}
    }
    assert "9 source files are sound" in cli("check", album.path).out
    assert Collection.create(tmp_path / "empty.db", "medical").check().ok
    assert cli("check", tmp_path / "absent.db").code == 1
    assert not (tmp_path / "absent.db").exists()


def test_missing_and_changed_files_are_named_and_a_touched_one_is_not(album, cli, tmp_path):
    (tmp_path / "album/red/0.png").unlink()
    write_photo(tmp_path / "album/red/1.png", 99)
    os.utime(tmp_path / "album/red/2.png", (0, 0))
    checkup = album.check()
    assert (checkup.missing, checkup.changed) == tuple([str(tmp_path / f"album/red/{n}.png")] for n in (0, 1))
    outcome = cli("check", album.path)
    assert (outcome.code, "red/0.png" in outcome.err, "`relocate`" in outcome.err) == (1, True, True)


def test_only_rereading_finds_decay_that_left_the_times_alone(album, tmp_path):
    flip(path := tmp_path / "album/red/0.png", 100)
    status = path.stat()
    stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    run_sql(album, f"UPDATE files SET stamp = '{stamp}' WHERE file = '{path}'")
    assert (album.check().changed, album.check(reread=True).changed) == ([], [str(path)])


def test_one_bit_in_any_file_of_the_cache_is_found_and_the_cache_is_made_anew(album, tmp_path):
    cache, before = tmp_path / "photos.db-cache", album.search(1)

    def files():
        return sorted([*cache.glob("*.npy"), *cache.glob("*.rows")])

    count = len(files())
    assert count == 11  # the items, four arrays of the search, and each feature's rows, table and scale
    for number in range(count):
        path = files()[number]
        flip(path, -9)
        assert [problem.part for problem in album.check().problems] == ["cache"], path.name
        assert Collection.open(album.path).search(1) == before
        assert album.check().ok


@pytest.mark.parametrize(
    ("harm", "told"),
    [
        ("DELETE FROM frames WHERE id = 2", "rows that frames lacks"),
        ("DELETE FROM placements WHERE item = 3", "do not count up from the first (3)"),
        ("UPDATE placements SET position = 1 WHERE item = 4", "do not count up from the first (4)"),
        ("DELETE FROM vectors WHERE frame = 1 AND feature = 1", "items lack features"),
        ("UPDATE vectors SET data = substr(data, 5) WHERE frame = 1", "unequal lengths"),
        ("UPDATE vectors SET data = zeroblob(length(data)) WHERE frame = 1", "are not as made"),
        ("UPDATE items SET label = CAST(x'c328' AS TEXT)", "an item cannot be read"),
        ("INSERT INTO activations (profile) VALUES ('gone')", "not stored (gone)"),
        ("UPDATE items SET found_meta = '{'", "an item cannot be read"),
        ("INSERT INTO profiles VALUES ('p', '{}', NULL, '', 'items')", "a profile cannot be read"),
    ],
)
def test_rows_that_break_a_rule_are_found(album, harm, told):
    run_sql(album, harm)
    ((part, message),) = [(one.part, one.message) for one in album.check().problems]
    assert (part, told in message) == ("file", True), message


def test_any_page_that_is_overwritten_is_found_without_a_traceback(album, cli):
    sound, reported = album.path.read_bytes(), 0
    for start in range(4096, len(sound), 4096):
        album.path.write_bytes(sound[:start] + b"\xff" * 4096 + sound[start + 4096 :])
        outcome = cli("check", album.path, "--json")
        assert (outcome.code, "damaged" in outcome.err) == (1, True), outcome.err
        reported += '"ok": false' in outcome.out
    assert reported > 0.8 * len(sound) / 4096  # the others keep it from opening
    assert "damaged, so it was not copied" in cli("backup", album.path, album.path.with_name("copy.db")).err


def test_a_file_that_others_may_read_is_noted(album):
    album.path.chmod(0o644)
    checkup = album.check()
    assert (checkup.ok, ["chmod 600" in note for note in checkup.notes]) == (True, [True])


def test_values_that_are_not_numbers_are_found_without_a_cache(album, tmp_path):
    copy = Collection.open(album.backup(tmp_path / "copy.db"))
    run_sql(copy, "UPDATE vectors SET data = CAST(x'ffffffff' || substr(data, 5) AS BLOB) WHERE frame = 1")
    assert ["hsv_histogram, lbp are not as made" in one.message for one in copy.check().problems] == [True]
