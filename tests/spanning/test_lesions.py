import pytest

from domain_cbir import Collection, Span, query_page
from domain_cbir.domains.medical.lesions.records import LesionSource
from domain_cbir.store import database
from tests.builders import write_labels
from tests.lesions.library import KINDS, write_case
from tests.spanning.hospital import anonymous

HEADER = "path,x,y,width,height,label"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Patient 0 is in both of two collections, and a third has no lesion."""
    folder, rows = tmp_path_factory.mktemp("lesions"), []
    for number in range(18):
        kind = list(KINDS)[number % 3]
        (file,), (box,) = write_case(folder / "ab"[number % 2], f"P{number}", [kind])
        rows.append((file, *box, kind))
    write_case(folder / "c", "unmarked", ["ring"])
    sheet = write_labels(folder / "lesions.csv", HEADER, rows)
    for name, roots in {"whole": "abc", "c": "c", "a": "a", "b": ["b", "a/P0"]}.items():
        Collection.at(folder / f"{name}.db", "medical").index(
            [folder / one for one in roots], labels=sheet, workers=1
        )
    return folder, rows, Collection.open(folder / "whole.db"), Span(folder / f"{name}.db" for name in "cab")


def test_a_box_finds_the_lesions_and_the_vote_of_one_collection(library):
    folder, _, whole, span = library
    (_, query), (box,) = write_case(folder / "new", "P4", ["cyst"], count=2)
    results = span.search(query, 99, box=box, cases=True)
    assert (results[0].corpus, len(results[0].hits), results[0].vote.label) == ("lesions", 17, "cyst")
    assert anonymous(results) == anonymous(whole.search(query, 99, box=box, cases=True))
    assert f"lesion {results[0].hits[0].lesion} in" in query_page(span, results)


def test_a_stored_lesion_and_a_sheet_search_every_collection(library, cli):
    folder, rows, whole, span = library
    sheet = write_labels(folder / "asked.csv", HEADER, [*rows[:2], ("nowhere.dcm", 1, 1, 9, 9, "")])
    results = span.search(lesions=sheet)
    assert anonymous(results) == anonymous(whole.search(lesions=sheet))
    assert [result.lesion and result.lesion.name for result in results] == ["a", "b", None]
    (stored,) = span.search(lesion=results[1].lesion)
    assert [hit.lesion for hit in stored.hits] == [hit.lesion for hit in results[1].hits]
    options = "--also", folder / "a.db", "--also", folder / "b.db", "--json", "--lesion", stored.lesion
    assert cli("query", folder / "c.db", *options).json[0]["hits"][0]["lesion"] == str(stored.hits[0].lesion)


def test_a_sheets_row_may_name_a_scan_of_any_collection_but_not_of_several(library):
    folder, rows, whole, span = library
    item = next(one for one in whole.items() if one.paths == [str(rows[1][0])])
    by_uid = write_labels(
        folder / "uid.csv", "series_uid" + HEADER[4:], [(item.meta["series_uid"], *rows[1][1:])]
    )
    assert span.search(lesions=by_uid)[0].query.collection == span.names["b"]
    by_id = write_labels(folder / "id.csv", "item id" + HEADER[4:], [(2, *rows[1][1:])])
    assert "fits scans in several collections" in span.search(lesions=by_id)[0].problem


def test_proposals_are_found_but_change_no_scale(library, tmp_path):
    folder, rows, whole, _ = library
    copies = [
        Collection.open(Collection.open(folder / name).backup(tmp_path / name))
        for name in ("whole.db", "a.db", "b.db")
    ]
    for collection in copies[:2]:
        proposed = [one.id for one in collection.lesions() if one.place.path == str(rows[2][0])]
        with database.opened(collection.path) as store, store.writing():
            store.lesions.set_source(proposed[0], LesionSource.PROPOSED, None, None)
    asked = {"paths": rows[1][0], "k": 99, "box": rows[1][1:5]}
    results = Span(one.path for one in copies[1:]).search(**asked)
    assert sum(hit.proposed for hit in results[0].hits) == 1
    assert anonymous(whole.search(**asked))[0]["hits"][0] != anonymous(results)[0]["hits"][0]
    assert anonymous(results) == anonymous(copies[0].search(**asked))
