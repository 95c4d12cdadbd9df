"""The peers must do the work that they are credited with. Nothing here asserts a time."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

from domain_cbir import Picture, Profile
from workflows.inputs import perturbed
from workflows.measuring import memory
from workflows.peers import ct_features, decoding, photo_features
from workflows.speed import index_speed


@pytest.fixture(scope="module")
def photo(real_data):
    return decoding.decode_photo(real_data / "corel1000/africa/47.jpg")[:171, :256].copy()


def test_the_ct_peer_gives_our_68_values(photo):
    square = photo[:128, :128].copy()
    (term,) = Profile.parse("method5").terms
    assert_allclose(ct_features.features_of(square), term.extract(Picture(square)), rtol=1e-4, atol=1e-5)


def test_the_photo_peer_gives_our_features(photo):
    # It rounds hue to 8 bits, mirrors the edges for Gabor, and interpolates the ring of its patterns.
    slack = {"hsv_histogram": 0.1, "gabor_amplitude": 0.15, "gabor_energy": 0.3}
    for term, theirs in zip(Profile.parse("method3").terms, photo_features.features_of(photo), strict=True):
        ours = term.extract(Picture(photo))
        if term.name != "lbp":
            assert np.abs(ours - theirs).sum() <= slack.get(term.name, 1e-4) * np.abs(ours).sum(), term.name


@pytest.mark.parametrize(
    ("save", "decode", "side"),
    [(perturbed.save_ct, decoding.decode_dicom, 512), (perturbed.save_cotton, decoding.decode_photo, 1400)],
)
def test_each_file_differs(real_data, tmp_path, save, decode, side):
    save(real_data, tmp_path, 2)
    first, second = map(decode, tmp_path.iterdir())
    assert (first.shape[:2], np.array_equal(first, second)) == ((side, side), False)


def test_a_row_has_its_cells(real_data):
    row = index_speed.default_ct_row(real_data, 2)
    assert len(row) == len(index_speed.HEADERS)
    assert float(row[-2]) > float(row[-1]) > 0  # ours counts its worker too


def test_peak_memory_is_of_the_work_alone():
    little, much = (memory.with_peak_megabytes(os.urandom, size)[1] for size in (1, 20_000_000))
    assert much - little == pytest.approx(20, abs=5)
