import csv
import json
import math
import resource
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from domain_cbir import CbirError, Collection, Picture, Profile
from domain_cbir.features.picture import WORKING_SIDE
from domain_cbir.ranking import batches
from domain_cbir.tables import arrays as tables
from tests.builders import write_labels, write_photo, write_scan
from tests.tuning.samples import swatches


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def picture_in(path):
    return Picture(np.asarray(Image.open(path))).resized(WORKING_SIDE)


@pytest.fixture
def scans(tmp_path):
    for patient, series, count in ("A", "1", 2), ("A", "2", 3), ("B", "1", 4):
        write_scan(
            tmp_path / "scans" / patient / series, patient, series=series, count=count, AccessionNumber="77"
        )
    labels = write_labels(
        tmp_path / "l.csv", "path,label,remark", [("scans/A", "=1+1", "x"), ("scans/B", "031", "")]
    )
    collection = Collection.at(tmp_path / "scans.db", "medical")
    collection.index(tmp_path / "scans", labels=labels, keep="remark")
    return collection


def test_features_are_those_of_each_items_picture_in_both_forms(album, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(tables, "_BYTES_AT_ONCE", 2000)
    album.index(write_photo(tmp_path / "album/late.png", 7))  # so that the cache is in another order
    paths = cli("export", album.path, tmp_path / "out", "--json").json
    assert [Path(path).name for path in paths] == [
        f"{name}.{suffix}" for name in ("labels", "features", "rankings") for suffix in ("csv", "npz")
    ]
    arrays, rows = np.load(tmp_path / "out/features.npz"), rows_of(tmp_path / "out/features.csv")
    assert arrays["id"].tolist() == [int(row["id"]) for row in rows] == list(range(1, 11))
    for term in Profile.parse("hsv_histogram,lbp").terms:
        expected = np.stack([term.extract(picture_in(one.paths[0])) for one in album.items()])
        written = np.float32([[row[f"{term.name}_{at}"] for at in range(expected.shape[1])] for row in rows])
        assert np.array_equal(arrays[term.name], expected)
        assert np.array_equal(written, expected)


def test_rankings_are_what_a_search_gives_without_the_same_patient(scans, tmp_path):
    scans.export(tmp_path / "out", k=5)
    arrays = np.load(tmp_path / "out/rankings.npz")
    found = [
        (item, hit.rank, hit.id, hit.distance) for item in (1, 2, 3) for hit in scans.search(item)[0].hits
    ]
    assert [row[:2] for row in found] == [(1, 1), (2, 1), (3, 1), (3, 2)]
    assert (
        list(zip(*(arrays[name].tolist() for name in ("query", "rank", "id", "distance")), strict=True))
        == found
    )
    assert [np.float32(row["distance"]) for row in rows_of(tmp_path / "out/rankings.csv")] == [
        r[3] for r in found
    ]
    features = np.load(tmp_path / "out/features.npz")
    assert features["id"].tolist() == [1, 1, 2, 2, 2, 3, 3, 3, 3]
    assert features["frame"].tolist() == [0, 1, 0, 1, 2, 0, 1, 2, 3]


@pytest.mark.parametrize(("layer", "where"), [({}, None), ({"graph": {"share": 0.5}}, {"label": "lime"})])
def test_photos_share_passes_over_the_collection_and_rank_as_alone(tmp_path, monkeypatch, layer, where):
    photos = swatches(tmp_path, groups=3)
    for number in range(4):  # they tie, and put the cache in another order
        photos.search(1)
        Image.new("RGB", (40 + number, 40), "teal").save(tmp_path / f"{number}.png")
        photos.index(tmp_path / f"{number}.png")
    (file := tmp_path / "p.json").write_text(json.dumps({"features": [photos.info().features], **layer}))
    photos.activate(photos.import_profile(file).name)
    items = photos.items(where=where)
    alone = [
        (item.id, hit.rank, hit.id, pytest.approx(hit.distance, abs=1e-5))
        for item in items
        for hit in photos.search(item.id, k=2, where=where)[0].hits
    ]
    passes, scan = [], batches.scan_codes
    monkeypatch.setattr(batches, "scan_codes", lambda *given: passes.append(1) or scan(*given))
    monkeypatch.setattr(batches, "_QUERIES_AT_ONCE", 4)
    arrays = np.load(*photos.export(tmp_path / "out", "rankings", "npz", k=2, where=where))
    assert list(zip(*(column.tolist() for column in arrays.values()), strict=True)) == alone
    assert len(passes) == math.ceil(len(items) / 4)


def test_progress_is_told_within_the_long_stages(album, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_BYTES_AT_ONCE", 1)
    steps = []
    album.export(tmp_path / "out", progress=lambda *step: steps.append(step))
    assert [step[1:] for step in steps if step[0] == "Ranking"] == [(done + 1, 9) for done in range(9)]
    assert [step[1:] for step in steps if step[0] == "Writing features.csv"] == [(n, 9) for n in range(9)]


def test_labels_stay_text_and_lead_to_no_patient_unless_asked(scans, tmp_path):
    scans.export(tmp_path / "shared", "labels")
    rows = rows_of(tmp_path / "shared/labels.csv")
    assert list(rows[0]) == [
        *("id", "label", "group", "frames"),
        "modality",
        "body_part",
        "series_description",
        "plane",
    ]
    assert [row["label"] for row in rows] == ["'=1+1", "'=1+1", "031"]
    assert np.load(tmp_path / "shared/labels.npz")["label"].tolist() == ["=1+1", "=1+1", "031"]
    scans.export(tmp_path / "own", "labels", "csv", identifiers=True)
    row = rows_of(tmp_path / "own/labels.csv")[0]
    assert (row["path"], row["accession_number"], row["remark"]) == (scans.item(1).paths[0], "77", "x")


def test_where_narrows_queries_and_hits_even_to_none(scans, tmp_path):
    scans.export(tmp_path / "out", where={"label": "031"})
    assert rows_of(tmp_path / "out/rankings.csv") == []
    assert np.load(tmp_path / "out/rankings.npz")["id"].shape == (0,)
    assert np.load(tmp_path / "out/features.npz")["id"].tolist() == [3] * 4


def test_a_users_column_does_not_replace_ours(album, tmp_path):
    album.label(write_labels(tmp_path / "l.csv", "path,label,frames,a/b", [("album/blue", "x", "oak", "1")]))
    album.export(tmp_path / "out", "labels", "npz")
    arrays = np.load(tmp_path / "out/labels.npz")
    assert [arrays[name][0] for name in ("frames", "frames_", "a_b", "file")] == [1, "oak", "1", "0.png"]


def test_an_export_overwrites_nothing_and_leaves_no_part_of_itself(album, tmp_path):
    mine = write_labels(tmp_path / "labels.csv", "path,label", [])
    with pytest.raises(CbirError, match=r"labels\.csv exists, and was left alone"):
        album.export(tmp_path)
    assert mine.read_text() == "path,label"
    with pytest.raises(CbirError, match=r"no format 'xlsx' to export. Choose from: csv, npz"):
        album.export(tmp_path / "out", formats="CSV, xlsx")

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(CbirError, match="a disk with room"):
            album.export(
                tmp_path / "out",
                progress=lambda *step: (
                    step[0] == "Writing features.csv"
                    and resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
                ),
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list((tmp_path / "out").iterdir()) == []


def test_one_long_cell_does_not_make_every_cell_long(album, tmp_path):
    album.label(
        write_labels(tmp_path / "l.csv", "path,label,remark", [("album/red/0.png", "x", "é" * 50_000)])
    )
    (path,) = album.export(tmp_path / "out", "labels", "npz")
    assert (max(map(len, np.load(path)["remark"])), Path(path).stat().st_size < 50_000) == (50_000, True)
