import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from domain_cbir import Picture
from domain_cbir.domains.cotton import light, lint_kernels
from domain_cbir.domains.cotton.greys import Greys, by_area, greys_of, half_frame_of
from domain_cbir.domains.cotton.rigs import Correction
from domain_cbir.domains.cotton.trash import find_trash

RGB = np.random.default_rng(0).integers(256, size=(45, 70, 3), dtype=np.uint8)
GREY = RGB[..., 0].copy()


@pytest.mark.parametrize("window", [1, 3, 15])
@pytest.mark.parametrize("levels", [GREY, GREY // 128 * 255, GREY * 0, GREY | 255])
def test_window_medians_match_their_twin(levels, window):
    expected = np.median(sliding_window_view(levels, (window, window)), axis=(2, 3))
    assert_array_equal(lint_kernels.window_medians(levels, window), expected)


@pytest.mark.parametrize("shape", [(1400, 2), (38, 1400), (37, 1400), (45, 70)])
def test_the_greys_of_a_picture_are_those_of_opencv(shape):
    picture = Picture(np.random.default_rng(2).integers(256, size=(*shape, 3), dtype=np.uint8))
    grey, half = cv2.cvtColor(picture.rgb, cv2.COLOR_RGB2GRAY), (shape[1] // 2, shape[0] // 2)
    assert_array_equal(greys_of(picture).full, grey)
    assert_array_equal(greys_of(picture).resized(*half), cv2.resize(grey, half, interpolation=cv2.INTER_AREA))
    assert_array_equal(half_frame_of(picture), cv2.cvtColor(picture.resized(700).rgb, cv2.COLOR_RGB2GRAY))


@given(st.integers(1, 80), st.integers(1, 50))
@example(25, 18)  # some means lie halfway between two levels
def test_resizing_by_area_is_that_of_opencv(columns, rows):
    expected = cv2.resize(GREY, (columns, rows), interpolation=cv2.INTER_AREA)
    assert_array_equal(by_area(GREY, columns, rows), expected)


@pytest.mark.parametrize("twentieths", [0, 2, 9])
def test_the_count_of_darker_pixels_matches_its_twin(twentieths):
    around = RGB[..., 1].astype(int)
    expected = np.count_nonzero(20 * (around - GREY) > twentieths * around)
    assert lint_kernels.count_darker(GREY, around.astype(np.uint8), twentieths) == expected


@pytest.mark.parametrize(("across", "step"), [(1, 1), (22, 1), (60, 1), (7, 4)])
def test_block_light_matches_its_twin(across, step):
    counted, (down, right) = GREY[::step] > 80, np.indices(GREY[::step].shape)
    blocks = (down * across // len(counted) * across + right * across // 70)[counted]
    sums, counts = light.block_light(RGB, counted, step, across)
    assert_array_equal(counts, np.bincount(blocks, minlength=across**2))
    assert_allclose(
        sums.T, [np.bincount(blocks, one, across**2) for one in light.linear(RGB)[::step][counted].T], 1e-5
    )


@pytest.mark.parametrize("taps", [1, 4, 7])
def test_mixed_rows_match_their_twin(taps):
    firsts = np.arange(-9, 50, 5)
    weights = np.random.default_rng(3).random((len(firsts), taps), np.float32)
    expected = sum(weights[:, [tap]] * GREY.take(firsts + tap, axis=0, mode="clip") for tap in range(taps))
    assert_array_equal(lint_kernels.mixed_rows(GREY, firsts, weights), expected)


@pytest.mark.parametrize("cells", [1, 7])
@pytest.mark.parametrize("power", [1, 1.1])
def test_a_corrected_photo_matches_its_twin(cells, power):
    gain = np.random.default_rng(1).uniform(1, 1.2, (cells, cells, 3)).astype(np.float32)
    matrix = np.array([[1.1, -0.2, 0], [0.05, 0.9, 0], [0, -0.1, 1.2]])
    expected = light.encoded((light.linear(RGB) * cv2.resize(gain, (70, 45))) ** power @ matrix.T)
    gaps = light.corrected(RGB, Correction(b"", power, tuple(matrix.flat)), gain) - expected.astype(int)
    assert (np.abs(gaps).max() <= 1, np.abs(gaps).mean() < 0.02) == (True, True)


def test_more_spots_than_sixteen_bits_can_number():
    grey = np.full((1600, 1600), 200, np.uint8)
    grey[np.ix_(*[np.flatnonzero(np.arange(1600) % 6 < 2)] * 2)] = 60
    assert len(find_trash(Greys(grey)).depths) == 267**2
