import shutil

import pytest

from domain_cbir import CbirError, Collection, Span
from tests.builders import write_labels, write_photo, write_scan


def folders(results):
    return sorted(hit.paths[0].split("/")[-2] for result in results for hit in result.hits)


def indexed(folder, names, domain="medical", **options):
    for name in names:
        Collection.at(folder / f"{name}.db", domain).index(folder / name, workers=1, **options)
    return Span(folder / f"{name}.db" for name in names)


def test_the_querys_patient_is_left_out_of_every_collection(hospital, span):
    north, south = (next(one for one in part.items() if "P1-" in one.paths[0]) for part in hospital.parts[:2])
    assert north.group != south.group
    for query in hospital.folder / "new", north.id, span.id(f"south#{south.id}"), south.paths:
        assert not [name for name in folders(span.search(query, 99)) if name.startswith("P1-")]
    assert {"P1-first", "P1-later"} <= set(folders(span.search(hospital.folder / "new", 99, same_group=True)))


def test_a_patient_in_two_collections_is_one_case_with_one_name(hospital, span):
    (result,) = span.search(hospital.folder / "new", 99, cases=True)
    twice = [case for case in result.cases if case.others]
    assert [{case.pairs[0].hit.id.name, case.others[0].name} for case in twice] == [{"north", "south"}] * 3
    results = span.search(hospital.folder / "new", 99, where={"group": twice[0].group})
    assert {hit.id for hit in results[0].hits} == {twice[0].pairs[0].hit.id, *twice[0].others}


def test_a_changed_id_is_followed_and_a_shared_one_is_not(tmp_path):
    ann = {"PatientName": "Doe^Ann", "PatientBirthDate": "19600102"}
    write_scan(tmp_path / "a" / "query", "1", count=1, **ann)
    write_scan(
        tmp_path / "a" / "merged",
        "1",
        series="merged",
        count=1,
        StudyInstanceUID="1.2.9",
        OtherPatientIDs="2",
        **ann,
    )
    write_scan(tmp_path / "b" / "renamed", "2", count=1, **ann)
    write_scan(
        tmp_path / "b" / "namesake",
        "1",
        series="b",
        count=1,
        StudyInstanceUID="1.2.8",
        PatientName="Roe^Bob",
        PatientBirthDate="19770304",
    )
    assert folders(indexed(tmp_path, "ab").search(tmp_path / "a" / "query")) == ["namesake"]


def test_a_stored_query_whose_patient_cannot_be_told_is_refused_and_its_hits_say_so(tmp_path):
    for name, patient in ("a", "ann"), ("b", "ann"), ("b", "bob"):
        write_scan(tmp_path / name / patient, patient, series=name, count=1)
    write_scan(tmp_path / "new", "eve", count=1)
    span = indexed(tmp_path, "ab")
    shutil.rmtree(tmp_path / "a")
    with pytest.raises(CbirError, match=r"patient cannot be told .* its file .* --group"):
        span.search(1)
    assert folders(span.search(1, group="ann")) == ["bob"]
    assert folders(span.search(1, same_group=True)) == ["ann", "bob"]
    lost, sound = span.search([1, span.id("b#1")])
    assert ("--group" in lost.problem, lost.hits, sound.problem, folders([sound])) == (
        True,
        [],
        None,
        ["bob"],
    )
    (known,) = span.search(tmp_path / "new", cases=True)
    assert (len(known.cases), known.caveats) == (2, [])
    shutil.rmtree(tmp_path / "b")
    (unsure,) = Span(span.names.values()).search(tmp_path / "new", cases=True)
    assert len(unsure.cases) == 3
    assert "may count twice" in unsure.caveats[0]


def test_a_patient_that_only_label_files_know_must_be_named(tmp_path):
    scans = ("a", "1", "ann"), ("b", "2", "ann"), ("b", "3", "bob")
    rows = [(write_scan(tmp_path / name / id_, id_, count=1)[0], group) for name, id_, group in scans]
    span = indexed(tmp_path, "ab", labels=write_labels(tmp_path / "sheet.csv", "path,group", rows))
    with pytest.raises(CbirError, match="a label file named its patient"):
        span.search(tmp_path / "a")
    assert folders(span.search(tmp_path / "a", group="ann")) == ["3"]


def span_of_bales(tmp_path, photos):
    for seed, (name, folder, bale) in enumerate(photos):
        sheet = [(write_photo(tmp_path / name / folder / "1.png", seed), bale)]
        Collection.at(tmp_path / f"{name}.db", "photo").index(
            sheet[0][0], labels=write_labels(tmp_path / "sheet.csv", "path,group", sheet), workers=1
        )
    return Span([tmp_path / "a.db", tmp_path / "b.db"])


def test_a_bale_is_known_by_its_name_in_every_collection(tmp_path):
    photos = ("a", "query", "B17"), ("b", "same", "b17"), ("b", "other", "B18")
    assert folders(span_of_bales(tmp_path, photos).search(tmp_path / "a")) == ["other"]


def test_a_bale_is_one_case_however_each_collection_spells_it(tmp_path):
    photos = ("a", "1", "B17"), ("b", "2", "b17"), ("b", "3", "B18")
    span = span_of_bales(tmp_path, photos)
    (result,) = span.search(write_photo(tmp_path / "new.png", 9), cases=True)
    assert sorted((case.group, len(case.others)) for case in result.cases) == [("B17", 1), ("B18", 0)]


def test_a_label_file_may_name_a_patient_by_the_id_that_another_collection_has(tmp_path):
    (renamed,) = write_scan(tmp_path / "b" / "renamed", "trial-7", count=1)
    for name, patient in ("a", "ann"), ("a", "bob"), ("new", "eve"):
        write_scan(tmp_path / name / patient, patient, count=1)
    span = indexed(tmp_path, "ab")
    span.collections[1].label(write_labels(tmp_path / "sheet.csv", "path,group", [(renamed, "ann")]))
    by_id, by_name = span.search([tmp_path / "a" / "ann", renamed])
    assert (by_id.problem, folders([by_id])) == (None, ["bob"])
    assert ("a label file named its patient" in (by_name.problem or ""), by_name.hits) == (True, [])
    assert folders(span.search(renamed, group="ann")) == ["bob"]
    (stranger,) = span.search(tmp_path / "new", cases=True)
    assert (sorted(len(case.others) for case in stranger.cases), stranger.caveats) == ([0, 1], [])
