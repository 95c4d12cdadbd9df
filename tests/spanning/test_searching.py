import csv
import io
import pickle
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from domain_cbir import CbirError, Collection, Span
from domain_cbir.ranking import ranker
from domain_cbir.store import database
from domain_cbir.store.side_folders import side_folder
from tests.builders import write_album, write_labels, write_scan
from tests.spanning.hospital import PATIENTS, anonymous


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"k": 99},
        {"k": 99, "same_group": True},
        {"k": 3, "exact": True},
        {"k": 99, "cases": True},
        {"slices": (2, 3)},
        {"where": {"label": "ct_chest"}},
        {"where": ["label!=ct_head", "group!=P3"], "k": 99},
        {"text": "finding1"},
        {"group": "P7", "k": 99},
        {"profile": "rgb_histogram,thumbnail:weight=3"},
        {"slices": (2, 2), "box": (20, 20, 24, 24), "k": 3, "where": {"label": "ct_head"}},
    ],
    ids=str,
)
def test_all_that_a_result_says_is_as_in_one_collection(hospital, span, options):
    query = hospital.folder / "new"
    assert anonymous(span.search(query, **options)) == anonymous(hospital.whole.search(query, **options))


def test_each_indexed_scan_finds_what_it_does_in_one_collection_with_the_same_vote(hospital, span):
    folder = hospital.folder / "south"
    results = span.search(folder)
    assert anonymous(results) == anonymous(hospital.whole.search(folder))
    assert all(result.vote and result.query.collection == str(hospital.paths[1]) for result in results)
    assert anonymous(span.search([result.query.id for result in results])) == anonymous(results)
    assert anonymous(span.search(span.read(results[0].query.paths))) == anonymous(results[:1])


def test_the_collections_own_distances_would_not_do(hospital, span):
    query = hospital.folder / "new"
    alone = {hit.paths[0]: hit.distance for hit in hospital.parts[2].search(query, 99)[0].hits}
    together = {hit.paths[0]: hit.distance for hit in span.search(query, 99)[0].hits}
    assert all(together[path] != distance for path, distance in alone.items())


def test_a_shortlist_keeps_the_same_items(hospital, span, monkeypatch):
    query = hospital.folder / "new"
    exact = anonymous(span.search(query, 20))
    for name, value in {
        "LONGEST_EXACT": 1,
        "EXHAUSTIVE_PAIRS": 0,
        "ROUNDS": ((1, 1, 12, 0), (2, None, 5, 0)),
    }.items():
        monkeypatch.setattr(ranker, name, value)
    short = span.search(query, 20)
    assert len(short[0].hits) == 5
    assert anonymous(short) == anonymous(hospital.whole.search(query, 20))
    assert anonymous(span.search(query, 20, exact=True)) == exact


def test_a_study_is_compared_with_each_case(hospital, span, tmp_path):
    for series, anatomy in ("a", "ct_chest"), ("b", "ct_head"):
        write_scan(tmp_path / series, "P2", anatomy, series, StudyInstanceUID="1.2.3")
    results = span.search(tmp_path, 99, cases=True)
    assert [(len(result.series), len(result.cases)) for result in results] == [(2, PATIENTS - 1)]
    assert anonymous(results) == anonymous(hospital.whole.search(tmp_path, 99, cases=True))


def test_a_scan_in_two_collections_is_shown_once_from_the_one_that_serves_best(copy):
    def copies(**options):
        hits = copy.span().search(copy.folder / "new", 99, **options)[0].hits
        return [(hit.id.name, hit.label) for hit in hits if "P5-" in hit.paths[0]]

    north, east = (next(item.id for item in one.items() if "P5-" in item.paths[0]) for one in copy.parts[::2])
    assert copies() == [("north", "ct_abdomen")]
    copy.parts[2].label_item(east, "rare")
    assert copies(where={"label": "rare"}) == [("east", "rare")]
    copy.parts[0].label_item(north, None)
    assert copies() == [("east", "rare")]


def test_a_filter_may_name_a_column_that_only_one_collection_has(copy, tmp_path):
    item = copy.parts[1].items()[-1]
    sheet = write_labels(tmp_path / "sheet.csv", "path,proof", [(item.paths[0], "biopsy")])
    for collection in copy.parts[1], copy.whole:
        collection.label(sheet, keep="proof")
    for where, count in ("proof=biopsy", 1), ("proof!=biopsy", PATIENTS + 4 - 3):
        results = copy.span().search(copy.folder / "new", 99, where=where)
        assert len(results[0].hits) == count
        assert anonymous(results) == anonymous(copy.whole.search(copy.folder / "new", 99, where=where))
    with pytest.raises(CbirError, match=r"No item has the key 'prof'.*proof"):
        copy.span().search(copy.folder / "new", where="prof=biopsy")


@pytest.mark.parametrize(("stored", "elsewhere"), [("3+", "0"), ("60-69", "50-59"), ("1-2", "2")])
def test_a_value_that_one_collection_stores_means_itself_in_all(copy, tmp_path, stored, elsewhere):
    paths = [part.items()[0].paths[0] for part in copy.parts[:2]]
    sheet = write_labels(tmp_path / "sheet.csv", "path,score", zip(paths, (elsewhere, stored), strict=True))
    for part in copy.parts[:2]:
        part.label(sheet, keep="score")
    (result,) = copy.span().search(copy.folder / "new", where=f"score={stored}", same_group=True)
    assert [hit.paths[0] for hit in result.hits] == paths[1:]


def test_a_label_is_one_however_each_collection_spells_it(copy, span):
    south, query = copy.parts[1], copy.folder / "new"
    for label in None, "CT_Head":
        for item in span.collections[1].items(where={"label": "ct_head"}):
            south.label_item(item.id, label)
    assert "CT_Head" in south.tally()
    (ours,), (alike,) = copy.span().search(query), span.search(query)
    assert list(ours.vote.shares.values()) == list(alike.vote.shares.values())
    assert ours.vote.confidence == pytest.approx(alike.vote.confidence)


def test_an_open_span_follows_what_is_added_and_forgotten(copy, tmp_path):
    span, query = copy.span(), copy.folder / "new"
    before = anonymous(span.search(query, 99))
    write_scan(tmp_path / "arrival", "P99", "ct_head")
    for collection in copy.parts[2], copy.whole:
        collection.index(tmp_path / "arrival", workers=1)
        collection.forget("P20")
    assert before != anonymous(span.search(query, 99)) == anonymous(copy.whole.search(query, 99))


def test_the_first_cache_cannot_be_read_for_what_another_collection_forgets(copy):
    query = copy.folder / "new"
    results = copy.span().search(query)
    assert copy.span().search(query) == results  # from what was kept
    (kept,) = side_folder(copy.paths[0]).glob("*.span_regression.npy")
    # In the clear, it begins with a symmetric matrix that gives the distances between the labelled slices.
    square = (matrix := np.load(kept))[:, : len(matrix)]
    assert np.isclose(square, square.T, rtol=1e-3, atol=0).mean() < 0.1
    with database.opened(copy.paths[2]) as store:
        key = store.settings["revision"]
    copy.parts[2].forget("P20")
    files = [file for file in copy.paths[0].parent.rglob("*") if file.is_file()]
    assert not [file for file in files if key in file.name or key.encode() in file.read_bytes()]


def test_an_empty_collection_adds_nothing_wherever_it_stands(hospital, span, tmp_path):
    empty, query = (
        Collection.create(tmp_path / "empty.db", "medical", features="lbp"),
        hospital.folder / "new",
    )
    for paths in [empty.path, *hospital.paths], [*hospital.paths, empty.path]:
        assert Span(paths).search(query)[0].hits == span.search(query)[0].hits
    with pytest.raises(CbirError, match=r"None of the 2 collections has items. Add some"):
        Span([empty.path, empty.backup(tmp_path / "other.db")]).search(query)


@pytest.fixture(scope="module")
def album(tmp_path_factory):
    """Copies of one picture in other bytes lie at the same distance from any query."""
    folder = tmp_path_factory.mktemp("album")
    photos = write_album(folder / "photos", each=2)
    for number in range(3):
        photos.append(folder / "photos" / f"copy{number}.png")
        photos[-1].write_bytes(photos[0].read_bytes() + b"\0" * (number + 1))
    whole = Collection.create(folder / "whole.db", "photo", features="rgb_histogram,colour_moments")
    whole.index(photos, workers=1)
    return whole, photos


@settings(max_examples=3)
@given(st.lists(st.sets(st.integers(0, 2), min_size=1), min_size=9, max_size=9))
def test_however_photos_are_divided_ties_break_as_in_one_collection(album, tmp_path_factory, places):
    (whole, photos), folder = album, tmp_path_factory.mktemp("parts")
    for place in range(3):
        part = Collection.create(folder / f"{place}.db", "photo", features="rgb_histogram,colour_moments")
        if own := [photo for photo, holders in zip(photos, places, strict=True) if place in holders]:
            part.index(own, workers=1)
    results = Span(sorted(folder.glob("*.db"))).search(photos[1], 99)
    assert len({hit.distance for hit in results[0].hits}) == len(results[0].hits) - 3
    assert anonymous(results) == anonymous(whole.search(photos[1], 99))


def test_an_id_is_its_collections_own_number_and_equals_no_other(hospital, span):
    hits = span.search(hospital.folder / "new", 99)[0].hits
    assert len({int(hit.id) for hit in hits}) < len({hit.id for hit in hits}) == len(hits)
    for hit in hits[:5]:
        assert Collection.open(hit.collection).item(hit.id).paths == hit.paths
        assert span.id(str(hit.id)) == hit.id == pickle.loads(pickle.dumps(hit.id)) != int(hit.id)
    assert span.search(2)[0].query.id == span.id("north#2")
    with pytest.raises(CbirError, match="Write NAME#NUMBER, where the name is one of: north, south, east"):
        span.id("west#2")
    with pytest.raises(CbirError, match=r"south#2 is of .*south.db, which is not among"):
        Span(hospital.paths[::2]).search(span.id("south#2"))


def test_collections_of_one_file_name_get_names_of_their_own(tmp_path):
    def names(*paths):
        return list(Span(Collection.create(tmp_path / path, "photo").path for path in paths).names)

    assert names("=a,b.db", "-c.db") == ["_a_b", "_c"]
    assert names("2024/scans.db", "2025/scans.db") == ["2024/scans", "2025/scans"]
    assert names("x/a.db", "x/a.sqlite") == ["x/a-1", "x/a-2"]


def test_every_output_says_which_collection_a_hit_is_from(hospital, span, cli, tmp_path):
    north, south, east = hospital.paths
    command = "query", north, hospital.folder / "new", "--also", south, "--also", east, "--no-cases"
    (result,) = span.search(hospital.folder / "new")
    expected = [(f"{hit.id.name}#{int(hit.id)}", hit.collection) for hit in result.hits]
    assert {path for _, path in expected} == set(map(str, hospital.paths))
    (printed,) = cli(*command, "--json").json
    assert [(hit["id"], hit["collection"]) for hit in printed["hits"]] == expected
    assert set(printed["vote"]["voter_ids"]) <= set(dict(expected))
    rows = csv.DictReader(io.StringIO(cli(*command, "--csv").out))
    assert [(row["id"], row["collection"]) for row in rows] == expected
    table = cli(*command, "--html", tmp_path / "page.html").out
    assert re.findall(r"\d\.\d{3} +(\S+)", table) == list(dict(expected))
    page = (tmp_path / "page.html").read_text()
    assert re.findall(r"item (\w+#\d+)", page) == list(dict(expected))
    assert str(hospital.folder) not in page
    alone = cli("query", north, hospital.folder / "new", "--json").json[0]["hits"][0]
    assert (type(alone["id"]), "collection" in alone) == (int, False)
