"""What holds without torch: a model's name and identity in a profile, and the error without the extra."""

import sys

import pytest

from domain_cbir import Collection
from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Profile
from tests.builders import write_album

KNOWN = "embedding:digest=0123456789abcdef:size=3"


@pytest.fixture(autouse=True)
def without_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)


@pytest.mark.parametrize(
    ("typed", "model"),
    [
        ("Some-Lab/ViT_v1.5", "Some-Lab/ViT_v1.5"),
        (" /My Models/a,b:c%20é ", "/My Models/a,b:c%20é"),
        (r"C:\new\Model", r"C:\new\Model"),
        ('"/a,lbp:weight=2/""x"":model=y "', '/a,lbp:weight=2/"x":model=y '),
    ],
)
@pytest.mark.parametrize(("rest", "weights"), [("", [10]), (", LBP", [10, 1]), (":Weight=1,lbp", [1, 1])])
def test_a_models_name_survives_the_profiles_syntax(typed, model, rest, weights):
    profile = Profile.parse(f"{KNOWN}:Model={typed}{rest}")
    assert profile.terms[0].options["model"] == model
    assert [term.weight for term in profile.terms] == weights
    assert Profile.parse(str(profile)) == Profile.from_data(profile.as_data()) == profile


def test_vectors_are_stored_by_digest_and_shown_by_name():
    (here,), (there,) = (Profile.parse(f"{KNOWN}:model={name}").terms for name in ("/here", "/there"))
    assert here.key == there.key == "embedding@1:digest=0123456789abcdef:size=3"
    assert (here.title, here.part_count) == ("embedding:model=/here", 3)


def test_a_bare_name_means_the_collections_model():
    assert str(Profile.parse("embedding:parts=1/2/3", default=KNOWN)) == f"{KNOWN}:weight=10:parts=1/2/3"


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("embedding:model=", "give a folder, or a hub id"),
        ("embedding:model=a/b,lpb", "'a/b,lpb' is neither a folder nor a hub id"),
        ("embedding:size=3", "both, or neither"),
        ("embedding:digest=12", "leave it out"),
        ("lbp:model=A/b", "cannot take model=A/b"),
    ],
)
def test_a_mistake_is_explained(typed, message):
    with pytest.raises(CbirError, match=message):
        Profile.parse(typed)


def test_without_the_extra_the_error_gives_the_command_and_nothing_is_created(tmp_path):
    write_album(tmp_path / "album", each=1)
    with pytest.raises(CbirError, match=r"pip install 'domain-cbir\[deep\]'"):
        Collection.at(tmp_path / "new.db", "photo").index(tmp_path / "album", features="default,embedding")
    assert not list(tmp_path.glob("new.db*"))
