import os
import shutil
from pathlib import Path

import pytest

from domain_cbir import Collection
from domain_cbir.store import database
from domain_cbir.store.scan_cache import ScanCache
from tests.builders import write_album, write_photo, write_scan
from tests.domains.cotton.lab import flat, lint, save
from tests.tuning.samples import swatches


def ranking(collection, query):
    return [(hit.paths, hit.distance) for hit in Collection.open(collection.path).search(query, 99)[0].hits]


def afresh(collection, query):
    shutil.rmtree(f"{collection.path}-cache")
    return ranking(collection, query)


def test_only_new_and_changed_items_are_read_and_the_ranking_is_that_of_a_new_cache(tmp_path, rows_read):
    scans = Collection.create(tmp_path / "scans.db", "medical", features="thumbnail")
    for patient in "ABCD":
        write_scan(tmp_path / "scans" / patient, patient)
    late = shutil.move(sorted((tmp_path / "scans/B").iterdir())[-1], tmp_path / "late.dcm")
    scans.index(tmp_path / "scans")
    ranking(scans, tmp_path / "scans/A")
    write_scan(tmp_path / "scans/E", "E")
    scans.index([tmp_path / "scans", late])
    grown = ranking(scans, tmp_path / "scans/A")
    assert (rows_read, len(grown)) == ([4, 2], 4)
    assert grown == afresh(scans, tmp_path / "scans/A")


@pytest.mark.parametrize("method", ["projection", "graph"])
def test_layers_follow_a_growing_collection(tmp_path, method):
    collection = swatches(tmp_path)
    collection.activate(collection.tune(method, budget=20, activate=False).profile)
    query = collection.items()[0].paths
    ranking(collection, query)
    collection.index([write_photo(tmp_path / f"new/{number}.png", number) for number in range(3)])
    grown, anew = ({paths[0]: gap for paths, gap in read(collection, query)} for read in (ranking, afresh))
    assert grown == pytest.approx(anew, abs=1e-4)


@pytest.mark.parametrize("harm", ["deleted", "cut short", "added to"])
def test_a_file_of_rows_may_be_lost_or_left_half_written(tmp_path, harm):
    photos, album = (
        Collection.create(tmp_path / "photos.db", "photo", features="lbp"),
        write_album(tmp_path / "a"),
    )
    photos.index(album[:6])
    ranking(photos, album[0])
    (rows,) = tmp_path.glob("photos.db-cache/*.rows")
    kept = rows.read_bytes()
    rows.unlink() if harm == "deleted" else rows.write_bytes(
        kept[:-4] if harm == "cut short" else kept + b"?" * 7
    )
    photos.index(album[6:])
    assert ranking(photos, album[0]) == afresh(photos, album[0])


def test_a_restored_copy_does_not_take_rows_of_another_calibration(tmp_path):
    lab = Collection.at(tmp_path / "lab.db", "cotton")
    lab.calibrate(white := save(flat(85, 0), tmp_path / "white.png"), white_rd=85)
    lab.index(first := [save(lint(rd, 8, rd), tmp_path / f"{rd}.png") for rd in (60, 65)])
    backup, last = shutil.copy(lab.path, tmp_path / "backup"), save(lint(70, 8, 1), tmp_path / "70.png")
    for white_rd in 60, 90:
        shutil.copy(backup, lab.path)
        lab.calibrate(white, white_rd=white_rd)
        lab.index(last)
        found = ranking(lab, first[0])
    assert found == afresh(lab, first[0])


def test_files_are_found_under_their_roots_and_not_under_a_namesake(tmp_path):
    names = ["a/1.png", "a/b/2.png", "a.png", "a-b/3.png", "a0/4.png", os.fsdecode(b"a/\xff.png"), "z/5.png"]
    paths = [write_photo(tmp_path / "all" / name, number) for number, name in enumerate(names)]
    shutil.make_archive(tmp_path / "all/pack", "zip", write_photo(tmp_path / "in/x/6.png", 9).parents[1])
    photos = Collection.at(tmp_path / "photos.db", "photo")
    photos.index(tmp_path / "all")
    roots = [str(tmp_path / "all" / name) for name in ("a", "a/b", "z/5.png", "pack.zip/x")]
    with database.opened(photos.path) as store:
        found = sorted(one.source.path for one in store.files.below(roots))
        assert len(list(store.files.below(["/"]))) == 8
    assert found == sorted([*(str(paths[at]) for at in (0, 1, 5, 6)), f"{roots[-1]}/6.png"])


def cached_bytes(collection):
    return b"".join(path.read_bytes() for path in Path(f"{collection.path}-cache").iterdir())


def test_the_cache_keeps_nothing_of_a_pruned_slice_even_for_a_reader_that_began_before(tmp_path):
    scans = Collection.create(tmp_path / "scans.db", "medical", features="thumbnail")
    write_scan(tmp_path / "scans/A", "A")
    scans.index(tmp_path / "scans")
    (vectors,) = scans.ranker()[1].vectors.values()
    first = vectors[0].tobytes()
    assert first in cached_bytes(scans)
    with database.opened(scans.path) as store, store.reading():
        earlier = ScanCache(store)
        os.unlink(scans.items()[0].paths[0])
        scans.index(tmp_path / "scans", prune=True)
        scans.ranker()
        after = cached_bytes(scans)
        assert earlier.scan_of_all_features().ranker.starts[-1] == 4
    assert (first in after, cached_bytes(scans)) == (False, after)


def test_a_write_that_fails_gives_its_space_back(tmp_path, monkeypatch):
    photos = Collection.create(tmp_path / "photos.db", "photo", features="lbp")
    photos.index(write_album(tmp_path / "a"))
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    assert (len(photos.ranker()[1]), cached_bytes(photos)) == (9, b"")
