"""What goes from a collection is erased from its cache in place, whoever is reading and whatever stops it."""

import json
import os
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from domain_cbir import CbirError, Collection
from domain_cbir.store import row_files
from domain_cbir.store.leases import Lease
from domain_cbir.store.row_files import RowFile
from tests.builders import retouch, write_album, write_scan
from tests.store.test_growing_cache import afresh, cached_bytes, ranking
from tests.tuning.samples import table


@pytest.fixture
def photos(tmp_path):
    """Items 1 to 9, which are in the cache."""
    write_album(tmp_path / "album")
    collection = Collection.create(tmp_path / "photos.db", "photo", features="hsv_histogram,lbp")
    collection.index(tmp_path / "album", workers=1)
    collection.search(1)
    return collection


def vectors_of(collection, item):
    sql = f"SELECT data FROM placements JOIN vectors USING (frame) WHERE item = {item}"
    return [data for (data,) in table(collection, sql)]


def are_cached(collection, vectors):
    """A set of True, of False, or of both."""
    cached = cached_bytes(collection)
    return {one in cached for one in vectors}


def matrices(collection):
    return sorted(Path(f"{collection.path}-cache").glob("*.rows"))


def codes(frames):
    return (next(iter(frames.values())) * 1e4).astype(np.uint16)


def test_forget_zeroes_every_state_of_a_series_and_the_next_search_reads_no_vector(tmp_path, rows_read):
    scans = Collection.create(tmp_path / "scans.db", "medical", features="thumbnail")
    for patient in "ABCD":
        write_scan(tmp_path / "scans" / patient, patient)
    late = shutil.move(sorted((tmp_path / "scans/B").iterdir())[-1], tmp_path / "late.dcm")
    for paths in [tmp_path / "scans"], [late]:
        scans.index(paths, workers=1)
        scans.search(1)
    theirs, before = vectors_of(scans, 2), matrices(scans)
    assert cached_bytes(scans).count(theirs[0]) == 2
    Collection.open(scans.path).forget("B")
    rows_read.clear()
    after = ranking(scans, 1)
    assert (are_cached(scans, theirs), matrices(scans), rows_read) == ({False}, before, [])
    assert (scans.check().ok, len(after), after) == (True, 2, afresh(scans, 1))


def test_an_edited_photo_alone_is_read_again_and_may_be_edited_back(photos, rows_read):
    path, before, ranked = Path(photos.item(2).paths[0]), matrices(photos), ranking(photos, 1)
    original, theirs = path.read_bytes(), vectors_of(photos, 2)
    photos.index(retouch(path), workers=1)
    assert are_cached(photos, theirs) == {False}
    assert ranking(photos, 1) != ranked
    path.write_bytes(original)
    photos.index(path, workers=1)
    assert (ranking(photos, 1), rows_read, matrices(photos)) == (ranked, [1] * 4, before)
    assert photos.check().ok


def test_derived_rows_and_whatever_a_killed_process_or_an_earlier_release_left_go_too(photos):
    ids, ranker = photos.ranker()
    derived = ranker.derived("codes", codes)
    assert derived.dtype == np.uint16
    theirs = [*vectors_of(photos, 2), derived[ids.index(2)].tobytes()]
    del ranker, derived
    rows = matrices(photos)[0]
    with rows.open("ab") as file:
        file.write(theirs[0])
    for name in f"{rows.stem}0.rows", f"{rows.name[:20]}{'0' * 16}-1.rows", rows.name.replace("-v4-", "-v3-"):
        rows.with_name(name).write_bytes(theirs[1])
    assert are_cached(photos, theirs) == {True}
    photos.forget(items=[2])
    assert (are_cached(photos, theirs), rows.exists(), len(matrices(photos))) == ({False}, True, 3)


def test_a_feature_that_is_dropped_takes_only_its_own_rows_along(photos, tmp_path, rows_read):
    (file := tmp_path / "more.json").write_text(json.dumps({"features": ["lbp", "colour_moments"]}))
    before = matrices(photos)
    photos.import_profile(file)
    photos.activate("more")
    assert (len(matrices(photos)), rows_read) == (3, [9])
    photos.activate("default")
    photos.search(1)
    assert (matrices(photos), rows_read) == (before, [9])


def test_a_search_under_way_answers_as_the_collection_was(photos, tmp_path, rows_read):
    before, theirs = photos.search([1, 3]), vectors_of(photos, 2)
    os.unlink(photos.item(2).paths[0])

    def prune(*_):
        Collection.open(photos.path).index(tmp_path / "album", prune=True, workers=1)

    assert photos.search([1, 3], progress=prune) == before
    after = ranking(photos, 1)
    assert (are_cached(photos, theirs), rows_read) == ({False}, [])
    assert (photos.check().ok, len(after), after) == (True, 7, afresh(photos, 1))


def test_a_ranker_that_was_handed_out_keeps_its_rows_and_puts_none_back(photos):
    (ids, ranker), theirs = photos.ranker(), vectors_of(photos, 2)
    frames = {key: np.array(rows) for key, rows in ranker.frames_of(ids.index(2)).items()}
    before = ranker.distances(frames)
    photos.forget(items=[2])
    assert ranker.derived("codes", codes)[ids.index(2)].tobytes() == codes(frames).tobytes()
    assert np.array_equal(ranker.distances(frames), before)
    assert are_cached(photos, [*theirs, codes(frames).tobytes()]) == {False}


def test_a_restored_backup_is_not_searched_in_the_rows_that_were_zeroed(photos, tmp_path):
    before, backup = photos.search(1), shutil.copy(photos.path, tmp_path / "backup")
    Collection.open(photos.path).forget(items=[2])
    shutil.copy(backup, photos.path)
    assert (photos.search(1), photos.check().ok) == (before, True)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("is_read", [False, True])
def test_a_forget_may_be_stopped_at_any_write_to_the_cache(photos, tmp_path, monkeypatch, is_read):
    theirs, expected = vectors_of(photos, 2), []
    for step in count():
        (folder := tmp_path / str(step)).mkdir()
        copy = Collection.open(shutil.copy(photos.path, folder))
        shutil.copytree(f"{photos.path}-cache", f"{copy.path}-cache")
        held, steps = Collection.open(copy.path).ranker() if is_read else None, count()

        def sync(handle, step=step, steps=steps):
            if next(steps) == step:
                raise Killed

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", sync)
            try:
                copy.forget(items=[2])
                break
            except Killed:
                pass
        assert [one.part for one in copy.check().problems] == ["file"]  # which says to run it again
        expected.append(ranking(copy, 1))
        copy.forget(items=[2])
        assert (are_cached(copy, theirs), copy.check().ok) == ({False}, True)
        assert not held or all(np.asarray(one).any(axis=1).all() for one in held[1].vectors.values())
    assert (step, expected) == (9, [afresh(copy, 1)] * 9)


@pytest.mark.parametrize("item", [2, 3])
def test_damage_is_still_found_in_the_rows_that_stay_and_in_those_that_went(photos, item):
    (rows, *_), theirs = matrices(photos), vectors_of(photos, item)
    place = max(map(rows.read_bytes().find, theirs))
    photos.forget(items=[2])
    with rows.open("r+b") as file:
        file.seek(place)
        file.write(b"damage")
    assert [one.part for one in photos.check().problems] == ["cache"]


@pytest.fixture
def windows(monkeypatch):
    """A file that this process has mapped can be written, but not deleted, replaced or cut."""
    if not (maps := Path("/proc/self/maps")).exists():
        pytest.skip("needs Linux")

    def refusing(function, place):
        def call(*given, **options):
            if f"{given[place]}\n" in maps.read_text():
                raise PermissionError(given[place])
            return function(*given, **options)

        return call

    for owner, name, place in (Path, "unlink", 0), (os, "replace", 1), (os, "truncate", 0):
        monkeypatch.setattr(owner, name, refusing(getattr(owner, name), place))


def test_on_windows_an_idle_server_is_no_obstacle_and_a_reader_is_named(photos, windows, rows_read):
    theirs = vectors_of(photos, 2) + vectors_of(photos, 3)
    Collection.open(photos.path).forget(items=[2])
    reader = Collection.open(photos.path).ranker()
    with pytest.raises(CbirError, match="Stop the programs"):
        photos.forget(items=[3])
    assert all(np.asarray(rows).any(axis=1).all() for rows in reader[1].vectors.values())
    del reader
    photos.forget(items=[3])
    assert (are_cached(photos, theirs), len(ranking(photos, 1)), rows_read) == ({False}, 6, [])


def test_a_cache_that_cannot_be_changed_is_deleted(photos, monkeypatch):
    monkeypatch.setattr(row_files, "save_array", lambda *_: os.close(-1))
    photos.forget(items=[2])
    assert cached_bytes(photos) == b""


def test_any_run_of_changes_leaves_exactly_the_rows_of_the_items_that_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    random, stem, held = np.random.default_rng(0), tmp_path / "matrix", []
    rows = {item: random.integers(1, 256, (1 + item % 3, 8), np.uint8) for item in range(20)}
    for turn in range(60):
        items = random.permutation(20)[: random.integers(1, 20)]
        lengths, file = 1 + items % 3, RowFile.at(stem) or RowFile(stem)
        file.add(items, lengths, lambda places, items=items: (rows[item] for item in items[places]))
        file.strike_out_all_but(items, str(turn))
        file.erase()
        wanted, file = np.concatenate([rows[item] for item in items]), RowFile.at(stem)
        stored = np.fromfile(file.rows, np.uint8).reshape(-1, 8)
        assert sorted(stored[stored.any(axis=1)].tolist()) == sorted(wanted.tolist())
        held.append((file.matrix(items, lengths, Lease()), wanted))
        assert (file.are_rows_sound(), all(np.array_equal(*pair) for pair in held)) == (True, True)
        held = held[: random.integers(2)]
