import pytest

from domain_cbir.errors import CbirError
from domain_cbir.features.catalogue import PRESETS
from domain_cbir.features.profile import Profile


@pytest.mark.parametrize(
    ("typed", "spelled"),
    [
        (" LBP : Radius = 2 ,, glcm, ", "lbp:radius=2,glcm"),
        (["lbp", "glcm,zernike"], "lbp,glcm,zernike"),
        ("lbp:radius=1:distance=root:weight=1.0", "lbp"),
        ("lbp:weight=.5:distance=euclidean:radius=3", "lbp:radius=3:distance=euclidean:weight=0.5"),
        ("hsv_histogram:value=1.0/2.5:hue=1e-5/10", "hsv_histogram:hue=1e-05/10:value=1/2.5"),
        ("default,zernike", "lbp:weight=2,glcm,zernike"),
        ("default,lbp:weight=0", "lbp:weight=0,glcm"),
        ("lbp,lbp:radius=2", "lbp,lbp:radius=2"),
        ("method2,glcm", "hsv_blocks,glcm"),
    ],
)
def test_a_profile_has_one_spelling_that_reads_back(typed, spelled):
    profile = Profile.parse(typed, default="lbp:weight=2,glcm")
    assert str(profile) == spelled
    assert Profile.parse(spelled) == profile


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_read_back(preset):
    assert Profile.parse(str(Profile.parse(preset))) == Profile.parse(preset)


def test_only_settings_tell_stored_vectors_apart():
    profile = Profile.parse("lbp,lbp:distance=euclidean:weight=3,lbp:radius=2")
    assert list(profile.extractors) == ["lbp@1", "lbp@1:radius=2"]


@pytest.mark.parametrize(
    ("size", "spelled"),
    [
        (32, "lab_blocks:block_size=32:weight=5,hsv_blocks:block_size=32,lbp"),
        (64, "lab_blocks:weight=5,hsv_blocks,lbp"),
    ],
)
def test_a_block_size_applies_to_every_block_feature(size, spelled):
    assert str(Profile.parse("lab_blocks:weight=5,hsv_blocks:block_size=8,lbp", block_size=size)) == spelled


@pytest.mark.parametrize(
    ("typed", "size", "message"), [("lbp", 32, "needs a block feature"), ("method2", 0, "from 8 to 256")]
)
def test_a_block_size_that_cannot_apply_is_refused(typed, size, message):
    with pytest.raises(CbirError, match=message):
        Profile.parse(typed, block_size=size)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("", "No feature with a weight"),
        ("lbp:weight=0", "No feature with a weight"),
        ("lbp,lbp:weight=0", "No feature with a weight"),
        ("color_moments", "Did you mean colour_moments"),
        ("xyz", "no feature 'xyz'. The names are: default, method1"),
        ("method2:block_size=32", "method2 takes no settings.*hsv_blocks"),
        ("default:weight=2", "default takes no settings.*glcm"),
        ("lbp:size=2", "its settings are radius, distance, weight"),
        ("lbp:radius", "whole number from 1 to 32"),
        ("lbp:radius=1.5", "whole number from 1 to 32"),
        ("lbp:radius=33", "whole number from 1 to 32"),
        ("lbp:weight=-1", "zero or more"),
        ("lbp:weight=1/2", "one number"),
        ("lbp:weight=nan", "ordinary numbers"),
        ("lbp:weight=inf", "ordinary numbers"),
        ("lbp:distance=blocks", "choose from manhattan, euclidean"),
        ("lab_blocks:distance=root", "choose from blocks"),
        ("hsv_histogram:hue=1/-1", "each bin's width"),
        ("hsv_histogram:hue=1//1", "ordinary numbers"),
        ("hsv_histogram:hue=" + "/".join("1" * 65), "more than 1024 bins"),
        ("lab_blocks:lightness=50", "two or more rising"),
        ("lab_blocks:lightness=50/50", "two or more rising"),
        ("lab_blocks:lightness=100000000/100000001", "from -200 to 200"),  # equal as float32
        ("parametric_wavelet:row_angles=1", "two angles"),
    ],
)
def test_a_mistake_is_explained(typed, message):
    with pytest.raises(CbirError, match=message):
        Profile.parse(typed, default="glcm")
