"""Indexing again, after the files have changed."""

import io
import os
import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from domain_cbir import CbirError, Collection, Picture
from domain_cbir.domains.medical import pictures
from domain_cbir.domains.medical.demo import write_series
from domain_cbir.domains.photo.perceptual_hash import look_alike, look_of
from domain_cbir.errors import UnusableFile
from domain_cbir.indexing import run
from domain_cbir.results import Skipped
from domain_cbir.workers.base import ThisProcess
from domain_cbir.workers.processes import Processes
from tests.builders import (
    COLOURS,
    counts,
    retouch,
    slices,
    write_album,
    write_labels,
    write_photo,
    write_scan,
)


@pytest.fixture
def album(tmp_path):
    write_album(tmp_path / "album")
    return tmp_path / "album"


@pytest.fixture
def photos(tmp_path, album):
    collection = Collection.create(tmp_path / "photos.db", "photo")
    assert counts(collection.index(album, label_from_folder=True)) == {"added": 9}
    return collection


@pytest.fixture
def scans(tmp_path):
    write_scan(tmp_path / "scans/a", "A")
    write_scan(tmp_path / "scans/b", "B")
    collection = Collection.create(tmp_path / "scans.db", "medical")
    collection.index(tmp_path / "scans", label_from_folder=True)
    return collection


@pytest.fixture
def forbid_decoding(monkeypatch):
    return lambda: monkeypatch.setattr(Processes, "submit", lambda *_: pytest.fail("a file was decoded"))


def labels_by_id(collection):
    return {item.id: item.label for item in collection.items()}


def item_at(collection, path):
    (item,) = (item for item in collection.items() if str(path) in item.paths)
    return item


def test_nothing_is_decoded_again_not_even_a_broken_or_touched_file(photos, album, forbid_decoding):
    (album / "cut.png").write_bytes((album / "red/0.png").read_bytes()[:500])
    first = photos.index(album)
    os.utime(album / "red/1.png")
    forbid_decoding()
    second = photos.index(album)
    assert counts(second) == {"unchanged": 9}
    assert (first.decoded, second.decoded) == (1, 0)
    assert [one.path for one in second.skipped] == [str(album / "cut.png")]


def test_a_broken_file_is_tried_again_by_other_decoders(photos, album, monkeypatch):
    (album / "cut.png").write_bytes((album / "red/0.png").read_bytes()[:500])
    photos.index(album)
    monkeypatch.setattr(photos.domain, "decoders", "newer")
    assert photos.index(album).decoded == 1


def test_a_moved_folder_keeps_ids_and_labels(photos, album, forbid_decoding):
    before = labels_by_id(photos)
    moved = album.rename(album.with_name("elsewhere"))
    forbid_decoding()
    assert counts(photos.index(moved)) == {"moved": 9}
    assert labels_by_id(photos) == before
    assert all(item.paths[0].startswith(str(moved)) for item in photos.items())
    assert b"/album/" not in photos.path.read_bytes()


def test_swapped_names_follow_the_content(photos, album):
    red, blue = album / "red/0.png", album / "blue/0.png"
    red.rename(album / "spare")
    blue.rename(red)
    (album / "spare").rename(blue)
    assert counts(photos.index(album, prune=True)) == {"moved": 2, "unchanged": 7}
    assert item_at(photos, blue).label == "red"


def test_a_series_that_is_zipped_and_encoded_anew_is_known_by_its_uids(scans, tmp_path):
    before = labels_by_id(scans)
    shutil.rmtree(tmp_path / "scans/a")
    with zipfile.ZipFile(tmp_path / "scans/a.zip", "w") as archive:
        for path in write_scan(tmp_path / "again", "A", InstitutionName="elsewhere"):
            archive.write(path, f"study/{path.stem}")
    report = scans.index(tmp_path / "scans")
    assert (counts(report), report.missing) == ({"moved": 1, "unchanged": 1}, [])
    assert labels_by_id(scans) == before


def test_slices_added_to_a_series_refresh_its_item(tmp_path):
    datasets = slices("A", count=6)
    collection = Collection.create(tmp_path / "scans.db", "medical")
    even = write_series(datasets[::2], tmp_path / "even")
    collection.index(tmp_path / "even", label_from_folder=True)
    odd = write_series(datasets[1::2], tmp_path / "odd")
    report = collection.index(tmp_path / "odd")
    (item,) = collection.items()
    assert (counts(report), report.decoded, item.id, item.label) == ({"updated": 1}, 3, 1, "even")
    assert item.paths == [str(path) for pair in zip(even, odd, strict=True) for path in pair]


def test_an_edited_photo_keeps_its_id_and_ranks_by_its_new_pixels(photos, album, tmp_path):
    before, path = labels_by_id(photos), album / "red/0.png"
    status = path.stat()
    retouch(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    report = photos.index(album)
    assert (counts(report), report.overwritten) == ({"updated": 1, "unchanged": 8}, [])
    assert labels_by_id(photos) == before
    Image.open(path).save(twin := tmp_path / "twin.bmp")
    (hit,) = photos.search(twin, 1)[0].hits
    assert (hit.paths, hit.distance) == ([str(path)], 0)


@pytest.mark.parametrize("prune", [False, True])
def test_a_photo_overwritten_by_another_of_its_kind_inherits_nothing(photos, album, tmp_path, prune):
    path = album / "red/0.png"
    photos.label(write_labels(tmp_path / "l.csv", "path,label,group,rd", [(path, "41", "6001", "71.2")]))
    write_photo(path, 99, COLOURS["red"])
    assert photos.search(path)[0].query.id is None
    report = photos.index(album, prune=prune)
    newest = photos.items()[-1]
    assert (report.added, report.removed, report.overwritten) == (1, prune, [str(path)])
    assert (newest.paths, newest.label, newest.group, newest.meta) == ([str(path)], None, None, {})


def test_real_lint_is_known_again_as_a_small_jpeg_and_never_as_another_photo(real_data):
    def look(image):
        return look_of(np.asarray(image.convert("RGB")))

    def shrunk(image):
        image.resize((image.width // 2, image.height // 2)).save(file := io.BytesIO(), "JPEG", quality=70)
        return Image.open(file)

    images = [Image.open(path) for path in sorted((real_data / "cotton_linter").rglob("*.jpg"))[::5]]
    originals, copies = list(map(look, images)), [look(shrunk(image)) for image in images]
    assert [[look_alike(one, other) for other in copies] for one in originals] == np.eye(25).tolist()


def test_reading_again_keeps_ids_and_labels_and_takes_the_new_decoding(scans, tmp_path, monkeypatch):
    shutil.copy(tmp_path / "scans/a/001.dcm", tmp_path / "scans/copy.dcm")
    scans.index(tmp_path / "scans")
    before, distance = labels_by_id(scans), scans.search(1)[0].hits[0].distance
    decode = pictures.for_features
    monkeypatch.setattr(pictures, "for_features", lambda *given: Picture(decode(*given).rgb[::-1].copy()))
    monkeypatch.setattr("domain_cbir.indexing.pool.StandingProcesses", lambda count: ThisProcess())
    report = scans.index(tmp_path / "scans/a", reread=True)
    assert (counts(report), report.decoded, labels_by_id(scans)) == ({"updated": 1}, 4, before)
    assert scans.search(1)[0].hits[0].distance != distance
    assert (scans.check(reread=True).ok, scans.index(tmp_path / "scans").decoded) == (True, 0)


@pytest.mark.parametrize("is_known", [True, False])
def test_a_new_reading_keeps_both_a_file_and_its_copy(tmp_path, monkeypatch, is_known):
    monkeypatch.setattr("domain_cbir.indexing.pool.StandingProcesses", lambda count: ThisProcess())
    album, photos = tmp_path / "album", Collection.create(tmp_path / "photos.db", "photo")
    first, copy = write_photo(album / "a.png", 0), write_photo(album / "b.png", 0)
    if is_known:
        photos.index(album)
    report = photos.index(album, reread=True)
    assert counts(report) == {"unchanged" if is_known else "added": 1}
    assert [(one.path, one.kind) for one in report.skipped] == [(str(copy), "copy")]
    assert [item.paths for item in photos.items()] == [[str(first)]]


def test_what_a_new_reading_refuses_stays_until_it_is_pruned(scans, tmp_path, monkeypatch):
    def refuse(*_):
        raise UnusableFile("a map")

    monkeypatch.setattr(pictures, "for_features", refuse)
    monkeypatch.setattr("domain_cbir.indexing.pool.StandingProcesses", lambda count: ThisProcess())
    report = scans.index(tmp_path / "scans/a", reread=True)
    assert ([one.reason for one in report.skipped], labels_by_id(scans)) == (["a map"] * 4, {1: "a", 2: "b"})
    assert scans.index(tmp_path / "scans", prune=True).removed == 1


def test_an_edited_slice_refreshes_its_series(scans, tmp_path):
    edited = slices("A")
    edited[1].PixelData = slices("C")[1].PixelData
    write_series(edited, tmp_path / "scans/a")
    report = scans.index(tmp_path / "scans")
    assert (counts(report), report.decoded, report.missing) == ({"updated": 1, "unchanged": 1}, 1, [])


def test_another_patient_under_the_same_file_names_inherits_nothing(scans, tmp_path):
    paths = write_scan(tmp_path / "scans/a", "C")
    report = scans.index(tmp_path / "scans")
    assert (counts(report), report.missing) == ({"added": 1, "unchanged": 1}, list(map(str, paths)))
    assert labels_by_id(scans) == {1: "a", 2: "b", 3: None}
    scans.label(write_labels(tmp_path / "next.csv", "path,label", [("scans/a", "c")]))
    assert labels_by_id(scans) == {1: "a", 2: "b", 3: "c"}
    assert scans.index(tmp_path / "scans", prune=True).removed == 1
    assert labels_by_id(scans) == {2: "b", 3: "c"}


def test_a_photo_caught_half_written_keeps_its_label(photos, album):
    before, path = labels_by_id(photos), album / "red/0.png"
    whole = retouch(path).read_bytes()
    path.write_bytes(whole[:500])
    assert photos.index(album).missing == [str(path)]
    path.write_bytes(whole)
    assert counts(photos.index(album)) == {"updated": 1, "unchanged": 8}
    assert labels_by_id(photos) == before


def test_a_deleted_file_is_reported_and_removed_only_by_prune_of_its_folder(photos, album):
    path = album / "red/0.png"
    data, lost = path.read_bytes(), item_at(photos, path).id
    path.unlink()
    assert photos.index(album / "blue", prune=True).removed == 0
    report = photos.index(album)
    assert (counts(report), report.missing, photos.info().missing_files) == ({"unchanged": 8}, [str(path)], 1)
    report = photos.index(album, prune=True)
    assert (counts(report), report.missing) == ({"removed": 1, "unchanged": 8}, [])
    path.write_bytes(data)
    photos.index(album)
    assert item_at(photos, path).id not in (lost, *range(10))


def test_a_file_that_comes_back_is_no_longer_missing(photos, album, tmp_path):
    (album / "red").rename(tmp_path / "away")
    assert len(photos.index(album).missing) == 3
    (tmp_path / "away").rename(album / "red")
    report = photos.index(album, prune=True)
    assert (counts(report), report.missing) == ({"unchanged": 9}, [])


def test_pruning_a_slice_keeps_the_rest_of_its_series(scans, tmp_path):
    (tmp_path / "scans/a/002.dcm").unlink()
    assert counts(scans.index(tmp_path / "scans", prune=True)) == {"updated": 1, "unchanged": 1}
    assert [(item.label, item.frames) for item in scans.items()] == [("a", 3), ("b", 4)]


def test_a_copy_counts_once_and_stands_in_when_the_original_goes(photos, album):
    original = album / "red/0.png"
    copy = shutil.copy(original, album / "red/copy.png")
    assert [one.path for one in photos.index(album).skipped] == [str(copy)]
    original.unlink()
    assert counts(photos.index(album, prune=True)) == {"moved": 1, "unchanged": 8}
    assert item_at(photos, copy).label == "red"


def test_a_copy_under_another_label_is_reported(photos, album):
    shutil.copy(album / "red/0.png", album / "blue/copy.png")
    fresh = Collection.create(photos.path.with_name("fresh.db"), "photo")
    torn = fresh.index(album, label_from_folder=True).in_several_folders
    assert torn == [item.id for item in fresh.items() if not item.label] != []


def test_folder_labels_follow_a_move_but_spare_a_correction(photos, album, tmp_path):
    photos.label(write_labels(tmp_path / "fix.csv", "path,label", [("album/red/0.png", "pink")]))
    (album / "red/1.png").rename(album / "blue/new.png")
    album = album.rename(tmp_path / "elsewhere")
    photos.index(album, label_from_folder=True)
    assert [item_at(photos, album / name).label for name in ("red/0.png", "blue/new.png")] == ["pink", "blue"]


def test_none_removes_a_value(photos, album, tmp_path):
    for row in (("album/red", "x", "g", "7"), ("album/red", "(none)", "(None)", "(none)")):
        photos.label(write_labels(tmp_path / "fix.csv", "path,label,group,lot", [row]))
    item = item_at(photos, album / "red/0.png")
    assert (item.label, item.group, item.meta) == (None, None, {})


def test_the_next_camera_card_inherits_nothing_but_an_edit_does(tmp_path):
    def shoot(shade, time):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
        Image.new("L", (8, 8), shade).save(tmp_path / "IMG_0001.jpg", exif=exif)
        return collection.index(tmp_path / "IMG_0001.jpg")

    collection = Collection.create(tmp_path / "lots.db", "photo")
    shoot(100, "2024:03:04 09:00:00")
    collection.label(write_labels(tmp_path / "grades.csv", "path,label", [("IMG_0001.jpg", "31")]))
    assert counts(shoot(110, "2024:03:04 09:00:00")) == {"updated": 1}
    assert counts(shoot(200, "2024:03:05 14:30:00")) == {"added": 1}
    assert labels_by_id(collection) == {1: "31", 2: None}


def test_a_series_de_identified_in_place_keeps_its_label(scans, tmp_path):
    write_scan(tmp_path / "scans/a", "A", PatientID="subject-7", SeriesDescription="")
    assert counts(scans.index(tmp_path / "scans")) == {"updated": 1, "unchanged": 1}
    assert labels_by_id(scans) == {1: "a", 2: "b"}


def test_folders_in_a_zip_with_backslashes_label_and_can_be_queried(tmp_path, album):
    with zipfile.ZipFile(tmp_path / "refs.zip", "w") as archive:
        for path in album.glob("*/0.png"):
            archive.write(path, f"refs\\{path.parent.name}\\0.png")
    collection = Collection.create(tmp_path / "zipped.db", "photo")
    collection.index(tmp_path / "refs.zip", label_from_folder=True)
    assert [result.query.label for result in collection.search(tmp_path / "refs.zip/refs/green")] == ["green"]


def test_other_features_keep_the_block_size(tmp_path, album):
    collection = Collection.create(tmp_path / "lots.db", "cotton", block_size=128)
    collection.index(album / "red", features="default,lbp")
    assert (
        collection.info().features
        == collection.domain.default_features.replace("lab_blocks", "lab_blocks:block_size=128") + ",lbp"
    )


@pytest.mark.parametrize("leaves", ["nothing", "an empty mount point"])
def test_an_unplugged_drive_is_no_deletion(photos, album, leaves):
    shutil.rmtree(album)
    if leaves != "nothing":
        album.mkdir()
    with pytest.raises(CbirError, match=r"drive"):
        photos.index(album, prune=True)
    assert len(photos.items()) == 9


def test_a_drive_mounted_or_linked_under_the_folder_is_no_deletion_either(tmp_path, album, monkeypatch):
    mounted, linked = album / "red", (album / "blue").rename(tmp_path / "drive")
    (album / "blue").symlink_to(linked)
    collection = Collection.create(tmp_path / "photos.db", "photo")
    with monkeypatch.context() as patch:
        real = run.volume_of
        patch.setattr(run, "volume_of", lambda folder: folder if folder == str(mounted) else real(folder))
        collection.index(album)
    shutil.rmtree(linked)
    for path in mounted.iterdir():
        path.unlink()
    report = collection.index(album, prune=True)
    assert (report.removed, len(report.missing), len(collection.items())) == (0, 6, 9)


def test_other_features_are_extracted_for_all_items_and_labels_stay(photos, album):
    before = labels_by_id(photos)
    report = photos.index(album / "red", features="rgb_histogram,glcm")
    assert (report.decoded, labels_by_id(photos)) == (9, before)
    assert list(photos.search(album / "blue/0.png")[0].hits[0].contributions) == ["rgb_histogram", "glcm"]
    assert photos.index(album).decoded == 0
    assert photos.info().features == "rgb_histogram,glcm"


def test_features_stay_as_they_were_if_a_file_cannot_be_read_for_them(photos, album):
    features = photos.info().features
    (album / "blue/0.png").unlink()
    with pytest.raises(CbirError, match=r"old features.*blue/0.png"):
        photos.index(album / "red", features="glcm")
    assert photos.info().features == features
    assert len(photos.search(album / "red/0.png")[0].hits) == 8


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(order=st.permutations(range(16)), cut=st.integers(1, 15))
def test_order_and_batches_do_not_change_a_ranking(tmp_path_factory, tmp_path, order, cut):
    files = [path for name in "ABC" for path in write_scan(tmp_path / "scans" / name, name)]
    twin = slices("D")  # the pixels of A, so that two items tie
    for ours, theirs in zip(twin, slices("A"), strict=True):
        ours.PixelData = theirs.PixelData
    files += write_series(twin, tmp_path / "scans/D")
    work = tmp_path_factory.mktemp("work")
    whole, pieces = (Collection.create(work / name, "medical") for name in ("whole.db", "pieces.db"))
    whole.index(tmp_path / "scans")
    for batch in (order[:cut], order[cut:]):
        pieces.index([files[number] for number in batch])
    first, second = (
        [(hit.paths, hit.distance) for hit in one.search(files[4])[0].hits] for one in (whole, pieces)
    )
    assert len(first) == 3
    assert first == second


def test_a_feature_that_cannot_be_extracted_is_not_put_down_to_a_missing_file(tmp_path, monkeypatch):
    write_photo(tmp_path / "album/a.png", 0)
    collection = Collection.create(tmp_path / "a.db", "photo", features="lbp")
    collection.index(tmp_path / "album")
    monkeypatch.setattr(
        "domain_cbir.indexing.backfill.read_all",
        lambda reader, sources, workers: (
            (one, Skipped(one.path, "too large for the memory")) for one in sources
        ),
    )
    with pytest.raises(CbirError, match=r"a\.png: too large for the memory\. Then run this again"):
        collection.index(tmp_path / "album", features="glcm")
