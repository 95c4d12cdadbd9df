import io
import json
import os
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from skimage import filters

from domain_cbir import CbirError, Collection, Profile
from domain_cbir.domains.medical.lesions import appearance
from domain_cbir.domains.medical.lesions.features import FEATURES, default_features
from domain_cbir.domains.medical.lesions.pictures import described_frames, lesion_pictures
from domain_cbir.domains.medical.lesions.records import Outline
from domain_cbir.errors import UnusableFile
from tests.builders import slices

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
TERMS = Profile.parse("lesion").terms
ROWS, COLUMNS = np.indices((64, 64))
BOX = 20, 26, 15, 11
NOISE = filters.gaussian(np.random.default_rng(0).random((48, 48)), 1).astype(np.float32)


def scan(anatomy="ct_abdomen", change=lambda pixels: pixels, **attributes):
    """A phantom's slice with a bright, speckled oval in `BOX`."""
    (dataset,) = slices("p", anatomy, count=1, **{"PixelSpacing": [2, 1.5]} | attributes)
    oval = np.hypot((COLUMNS - 27) / 7.5, (ROWS - 31) / 5.5) < 1
    pixels = dataset.pixel_array + oval * np.random.default_rng(0).integers(80, 160, (64, 64))
    dataset.PixelData = change(pixels).astype(dataset.pixel_array.dtype).tobytes()
    return dataset


def picture_of(dataset, box=BOX):
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return lesion_pictures(file.getvalue(), [(0, box)])[0]


def vectors(dataset, box=BOX):
    picture = picture_of(dataset, box)
    return {term.name: term.extract(picture) for term in TERMS}


def assert_same(ours, theirs):
    for name in ours:
        assert_allclose(ours[name], theirs[name], atol=2e-3, err_msg=name)


@pytest.mark.parametrize("anatomy", ["ct_abdomen", "mr_brain"])
@pytest.mark.parametrize(
    ("change", "box", "orientation", "spacing"),
    [
        (np.fliplr, (29, 26, 15, 11), [-1, 0, 0, 0, 1, 0], [2, 1.5]),
        (np.flipud, (20, 27, 15, 11), [1, 0, 0, 0, -1, 0], [2, 1.5]),
        (np.transpose, (26, 20, 11, 15), [0, 1, 0, 1, 0, 0], [1.5, 2]),
    ],
)
def test_the_way_a_slice_is_stored_does_not_count(anatomy, change, box, orientation, spacing):
    turned = scan(anatomy, change, ImageOrientationPatient=orientation, PixelSpacing=spacing)
    assert_same(vectors(turned, box), vectors(scan(anatomy)))


def test_neither_the_rescale_of_ct_nor_the_gain_of_mr_counts():
    halves = scan(change=lambda pixels: 2 * pixels + 100, RescaleSlope=0.5)
    halves.RescaleIntercept -= 50
    assert_same(vectors(halves), vectors(scan()))
    assert_same(vectors(scan("mr_brain", lambda pixels: 3 * pixels)), vectors(scan("mr_brain")))


def test_a_lesion_on_the_other_side_differs_only_in_its_place():
    ours, theirs = vectors(scan()), vectors(scan(change=np.fliplr), (29, 26, 15, 11))
    assert ours["lesion_place"][0] < -0.1
    theirs["lesion_place"][0] *= -1
    assert_same(ours, theirs)


def test_sizes_are_in_millimetres_and_values_in_hounsfield_units():
    dataset = scan()
    assert np.exp(vectors(dataset)["lesion_size"]) == pytest.approx([(22.5 * 22) ** 0.5, 22.5, 22])
    units = dataset.pixel_array[26:37, 20:35] + float(dataset.RescaleIntercept)
    picture = picture_of(dataset).even
    assert 1500 * picture.crop(picture.sides_mm, 165).mean() == pytest.approx(units.mean(), abs=2)


@settings(max_examples=30)
@given(
    corner=st.tuples(st.integers(0, 61), st.integers(0, 61)),
    sides=st.tuples(st.integers(1, 64), st.integers(3, 64)),
    spacing=st.sampled_from([None, [0.05, 0.05], [0.3, 9], [7, 7]]),
    anatomy=st.sampled_from(["ct_chest", "mr_brain"]),
    is_flat=st.booleans(),
)
def test_any_box_gives_finite_vectors_of_the_stated_length(corner, sides, spacing, anatomy, is_flat):
    dataset = scan(anatomy, lambda pixels: pixels.clip(*[pixels[32, 32]] * 2) if is_flat else pixels)
    dataset.PixelSpacing = spacing
    found = vectors(dataset, (*corner, *np.minimum(sides, np.subtract(64, corner)).tolist()))
    assert [np.isfinite(found[term.name]).sum() for term in TERMS] == [term.size for term in TERMS]


def test_values_are_percentiles_in_rings():
    radii = np.hypot(*(np.indices((48, 48)) - 23.5)) / 12
    rings = (NOISE[(radii >= inner) & (radii < outer)] for inner, outer in [(0, 0.4), (1.6, 2)])
    expected = [np.percentile(ring, [5, 25, 50, 75, 95]) for ring in rings]
    assert_allclose(appearance.lesion_values(NOISE).reshape(6, 5)[[0, 5]], expected, atol=0.01)


def lobed(lobes, depth=0.2, softness=0.5):
    offsets = (np.indices((48, 48)) - 23.5).T @ [1j, 1]
    edge = 12 * (1 + depth * np.cos(lobes * np.angle(offsets)))
    return (1 / (1 + np.exp((np.abs(offsets) - edge) / softness))).astype(np.float32)


@pytest.mark.parametrize("lobes", [2, 3, 4])
def test_shape_finds_the_radius_and_the_lobes(lobes):
    shape = appearance.lesion_shape(np.array([10, 20]), appearance.rays_of(lobed(lobes)))
    assert shape == pytest.approx([np.log(2), 1, *(0.1 * (np.arange(2, 6) == lobes))], abs=0.02)


@pytest.mark.parametrize("contrast", [300, -100])
def test_a_rough_box_is_fitted_to_its_lesion(contrast):
    disc = np.hypot(COLUMNS - 29.5, ROWS - 33.5) < 10
    dataset = scan(change=lambda _: 40 + contrast * disc, PixelSpacing=[1, 1])
    fitted = picture_of(dataset, (21, 20, 23, 23)).fitted
    assert (*fitted.centre_mm, *fitted.sides_mm) == pytest.approx((30, 34, 20, 20), abs=1)
    flat = picture_of(scan(change=np.zeros_like)).fitted
    assert (*flat.shift, flat.scale) == pytest.approx((0, 0, 1))


def test_the_margin_has_the_slope_of_a_cone():
    cone = (np.hypot(*(np.indices((48, 48)) - 23.5)) * -0.04).astype(np.float32)
    margin = appearance.lesion_margin(cone)
    assert margin[3:15] == pytest.approx(-0.2, abs=0.005)  # the root of 0.04, falling outwards
    assert margin[19:23] == pytest.approx(1, abs=0.01)


def test_structure_tells_a_bright_line_from_a_dark_spot():
    rows, columns = np.indices((48, 48), np.float32) - 23.5
    line, spot = np.exp(-(rows**2) / 8), -np.exp(-(rows**2 + columns**2) / 8)
    inside = [appearance.lesion_structure(one).reshape(3, 5, 3)[1, :, 0] for one in (line, spot, -spot)]
    assert inside[0][2:4] == pytest.approx(np.log(1e-3), abs=0.01)  # a line has no spots
    assert inside[1][2] > inside[1][3] + 3
    assert inside[1] == pytest.approx(inside[2][[1, 0, 3, 2, 4]], abs=1e-4)


def test_texture_is_the_strength_of_differences_of_gaussians():
    fine = np.random.default_rng(0).normal(size=(96, 96)).astype(np.float32)
    strength, sparseness, skew = appearance.lesion_texture(fine, np.array([48, 48]))[:, 1, 2]
    band = filters.gaussian(fine, 0.7) - filters.gaussian(fine, 1.4)
    assert np.exp(strength) == pytest.approx(np.abs(band).mean(), rel=0.05)
    assert (sparseness, skew) == pytest.approx(
        ((np.pi / 2) ** 0.5, 0), abs=0.1
    )  # as of a normal distribution


def test_edges_are_tallied_by_the_way_they_face():
    edges = appearance.lesion_slice(np.indices((48, 48), np.float32)[0]).reshape(4, 2, 8)
    assert 2 * np.square(edges).sum(axis=(0, 1)) == pytest.approx(np.eye(8)[2], abs=0.001)


def test_the_largest_slice_stands_for_a_lesion():
    small, large = Outline((0, 0, 9, 9), np.eye(9, dtype=bool)), Outline((0, 0, 4, 4))
    assert described_frames({3: small, 4: large, 5: large, 6: large, 7: small}) == [5]


def test_a_frame_that_the_file_lacks_is_refused():
    scan().save_as(file := io.BytesIO(), enforce_file_format=True)
    with pytest.raises(UnusableFile, match="no frame 3"):
        lesion_pictures(file.getvalue(), [(2, BOX)])


def test_features_of_lesions_and_of_whole_pictures_do_not_mix(tmp_path):
    with pytest.raises(CbirError, match=r"lesion_size describes a lesion.*Choose from: hsv_histogram"):
        Collection.create(tmp_path / "scans.db", "medical", features="lesion")
    with pytest.raises(CbirError, match=r"lbp describes a whole picture.*Choose from: lesion_size"):
        Profile.parse("default,lbp", default="lesion")


def test_the_docs_list_every_feature_with_its_size():
    page = (Path(__file__).parents[2] / "docs/reference/lesion-features.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]+)( †)? \| (\d+) \|", page, re.MULTILINE)
    assert rows == [
        (one.function.__name__, f"{one.size:,}", " †" * one.standardised, f"{one.weight:g}")
        for one in FEATURES
    ]


@pytest.fixture
def transformers():
    if not (find_spec("torch") and find_spec("transformers")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the extra `deep`: run `make deep`")
    import transformers

    return transformers


@pytest.mark.parametrize(("digest", "error"), [("25d6758d37475b3b", 1e-4), ("51dd48a47379c02e", 0.1)])
def test_the_embedding_pools_the_middle_layer_of_the_default_model(transformers, digest, error):
    import torch

    of_items = Profile.parse(f"thumbnail,embedding:digest={digest}:size=768")  # in full, and in 8 bits
    term, picture = default_features(of_items).terms[-1], picture_of(scan())
    (crops,), model = (
        term.feature.view(picture),
        transformers.AutoModel.from_pretrained("facebook/dinov2-small"),
    )
    pixels = (crops[..., None] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    with torch.no_grad():
        states = model(torch.tensor(pixels).float().permute(0, 3, 1, 2), output_hidden_states=True)
        near, wide = model.layernorm(states.hidden_states[6])[:, 1:].numpy()
    bell = np.exp(-np.square((np.indices((8, 8)) - 3.5) / 1.6).sum(axis=0)).ravel()
    expected = np.concatenate(
        [one / np.linalg.norm(one) for one in (bell @ near, bell @ wide, wide.sum(axis=0))]
    )
    assert np.linalg.norm(term.extract(picture) - expected) < error
    other = term.feature.view(picture_of(scan(), (0, 0, 3, 3)))
    assert_allclose(term.extract_all([other] * 9 + [(crops,)])[-1], term.extract(picture), atol=1e-5)


@pytest.mark.parametrize("kind", ["ViT", "ResNet"])
def test_another_model_gives_a_vector_of_the_same_length(transformers, tmp_path, kind):
    options = {
        "ViT": {
            "hidden_size": 400,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "intermediate_size": 8,
            "image_size": 32,
        },
        "ResNet": {"embedding_size": 8, "hidden_sizes": [8, 8], "depths": [1, 1]},
    }[kind]
    getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**options)).save_pretrained(
        tmp_path
    )
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    term = default_features(Profile.parse(f"embedding:model={tmp_path}")).terms[-1]
    assert np.linalg.norm(term.extract(picture_of(scan())).reshape(3, 384), axis=1) == pytest.approx(1)
