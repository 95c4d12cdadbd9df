import json
import sqlite3
from contextlib import closing

import pytest

from domain_cbir import CbirError, Collection
from domain_cbir.features.profile import Profile
from domain_cbir.spanning.agreement import _difference


def imported(collection, profile, folder):
    (folder / "profile.json").write_text(json.dumps(profile))
    return collection.activate(collection.import_profile(folder / "profile.json").name)


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        ("missing.db", [], "There is no collection at"),
        ("link.db", [], "south.db is named twice"),
        ("photos.db", [], "photos.db is a photo collection, and"),
        ("lbp.db", [], "its profile default has lbp and lacks thumbnail"),
        ("lbp.db", ["--profile", "thumbnail"], "lbp.db cannot be searched with the others"),
        ("east.db", ["--relevant", 1], "feedback cannot refine a search of several"),
        ("east.db", ["-i"], "feedback cannot refine a search of several"),
    ],
)
def test_what_cannot_span_is_refused_by_name(hospital, cli, tmp_path, other, options, message):
    north, south, east = hospital.paths
    (tmp_path / "link.db").symlink_to(south)
    (tmp_path / "east.db").symlink_to(east)
    Collection.create(tmp_path / "photos.db", "photo")
    if other == "lbp.db":
        Collection.create(tmp_path / other, "medical", features="lbp").index(
            hospital.folder / "new", workers=1
        )
    outcome = cli(
        "query", north, hospital.folder / "new", "--also", south, "--also", tmp_path / other, *options
    )
    assert (outcome.code, outcome.out) == (1, "")
    assert message in " ".join(outcome.err.split())


def test_another_model_or_weight_is_a_difference():
    model = "embedding:digest={}:size=384"
    ours, theirs = (Profile.parse(model.format(digit * 16)) for digit in "ab")
    assert _difference(theirs, ours) == "has embedding from another model, or from another form of it"
    assert (
        _difference(Profile.parse("lbp:weight=2,glcm"), Profile.parse("lbp,glcm")) == "weighs lbp otherwise"
    )
    assert _difference(Profile.parse("glcm,lbp"), Profile.parse("lbp,glcm")) is None


def test_features_of_another_extractor_are_refused(copy):
    with closing(sqlite3.connect(copy.paths[1])) as db, db:
        db.execute("UPDATE features SET key = replace(key, 'thumbnail@', 'thumbnail@9')")
    with pytest.raises(
        CbirError, match=r"south.db cannot be searched .* another release's extractor.* `index`"
    ):
        copy.span().search(copy.folder / "new")


def test_a_projection_that_one_collection_learned_ranks_them_all(copy, tmp_path):
    tuned, query = copy.parts[1], copy.folder / "new"
    tuned.tune("projection", name="learned", activate=False)
    tuned.activate("learned")
    with pytest.raises(
        CbirError, match=r"was tuned otherwise. Search with --profile default or --profile learned"
    ):
        copy.span().search(query)
    imported(copy.whole, tuned.export_profile("learned"), tmp_path)
    (ours,), (theirs,) = copy.span().search(query, 99, profile="learned"), copy.whole.search(query, 99)
    assert [hit.paths for hit in ours.hits] == [hit.paths for hit in theirs.hits]
    assert [hit.distance for hit in ours.hits] == pytest.approx(
        [hit.distance for hit in theirs.hits], abs=1e-4
    )
    assert "projection" in ours.hits[0].contributions
    # It has learned from the query's patient, though in another collection than the first.
    assert ours.vote.untuned
    assert ours.vote.confidence == theirs.vote.confidence


def test_a_graph_is_refused(copy, tmp_path):
    for part in copy.parts:
        imported(part, part.export_profile("default") | {"name": "near", "graph": {"share": 0.5}}, tmp_path)
    with pytest.raises(CbirError, match=r"near has a graph.* --profile default"):
        copy.span().search(copy.folder / "new")
    assert copy.span().search(copy.folder / "new", profile="default")[0].hits


def test_a_collection_that_is_named_as_a_path_is_pointed_out(hospital, cli):
    assert "put --also before each" in " ".join(
        cli("query", *hospital.paths, hospital.folder / "new").err.split()
    )
