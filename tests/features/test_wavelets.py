import numpy as np
import pytest
import pywt
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from domain_cbir.features.wavelets import DB3_ANGLES, six_tap_filter

HAAR = f"{np.pi / 4}/{np.pi / 4}"  # equal angles leave two taps


def test_the_default_angles_give_db3():
    assert_allclose(six_tap_filter(*DB3_ANGLES), pywt.Wavelet("db3").rec_lo, atol=1e-11)


@settings(derandomize=True, deadline=None)
@given(st.floats(-np.pi, np.pi), st.floats(-np.pi, np.pi))
def test_any_angles_give_an_orthogonal_low_pass_filter(a, b):
    taps = six_tap_filter(a, b)
    assert_allclose([taps @ taps, taps[2:] @ taps[:-2], taps[4:] @ taps[:-4]], [1, 0, 0], atol=1e-12)
    assert taps.sum() == pytest.approx(2**0.5)


@pytest.mark.parametrize(
    ("angles", "wavelets"),
    [("", "db3"), (f":column_angles={HAAR}", ("haar", "db3")), (f":row_angles={HAAR}", ("db3", "haar"))],
    ids=["db3", "haar down the columns", "haar along the rows"],
)
def test_parametric_wavelet_matches_pywavelets(extract, grey, angles, wavelets):
    approximation, details = pywt.dwt2(grey / 255, wavelets, "periodization")
    expected = []
    for band in np.abs([approximation, *details]):
        spread = band[band > 0] ** 2 / np.sum(band**2)
        expected += [band.mean(), band.std(), np.mean(band**2), -spread @ np.log(spread) / np.log(band.size)]
    assert_allclose(extract(f"parametric_wavelet{angles}", grey), expected, rtol=1e-5)


def test_a_white_picture_has_an_even_approximation_and_no_detail(extract):
    assert_allclose(extract("parametric_wavelet", np.full((4, 4), 255)), [2, 0, 4, 1] + [0] * 12, atol=1e-7)


def test_wavelet_statistics_match_pywavelets(extract, grey):
    approximation, *details = pywt.wavedec2(grey / 255, "db2", "periodization", level=4)
    bands = [band for level in reversed(details) for band in level] + [approximation]
    expected = [(np.abs(band).mean(), np.abs(band).var()) for band in bands]
    assert_allclose(extract("wavelet_statistics", grey), np.ravel(expected), rtol=1e-4)


def test_wavelet_moments_match_pywavelets(extract, grey):
    levels = [pywt.wavedec2(grey / 255, "db2", "periodization", level=level) for level in range(1, 6)]
    bands = [band for approximation, details, *_ in levels for band in (approximation, *details)]
    expected = [(np.abs(band).mean(), np.abs(band).std()) for band in bands]
    assert_allclose(extract("wavelet_moments", grey), np.ravel(expected), rtol=1e-4)
