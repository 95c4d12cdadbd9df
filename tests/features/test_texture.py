import mahotas
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage.feature import graycomatrix, graycoprops
from skimage.filters import sobel_h, sobel_v


def smallest_rotation(bits):
    return min(int(bits[turn:] + bits[:turn], 2) for turn in range(8))


PATTERNS = sorted({smallest_rotation(f"{code:08b}") for code in range(256)})


def lbp_of(*rings):
    return np.bincount([PATTERNS.index(smallest_rotation(ring)) for ring in rings], minlength=36) / len(rings)


def test_lbp_by_eye(extract):
    levels = [
        [1, 1, 1, 1],
        [1, 9, 5, 1],
        [1, 5, 0, 1],
        [1, 1, 1, 7],
    ]
    # Around 9, 5, 5 and 0, anticlockwise from the top left.
    assert_array_equal(extract("lbp", levels), lbp_of("00000000", "01100000", "00000011", "11111111"))


def test_lbp_radius_skips_the_nearer_ring(extract):
    levels = [
        [9, 0, 0, 0, 9],
        [0, 9, 9, 9, 0],
        [0, 9, 5, 9, 0],
        [0, 9, 9, 9, 0],
        [9, 0, 0, 0, 9],
    ]
    assert_array_equal(extract("lbp:radius=2", levels), lbp_of("10101010"))


def test_lbp_has_the_bins_of_mahotas_and_ignores_quarter_turns(extract, grey):
    assert len(extract("lbp", grey)) == len(mahotas.features.lbp(grey, 1, 8))
    assert_allclose(extract("lbp", np.rot90(grey)), extract("lbp", grey), atol=1e-7)


@pytest.mark.parametrize("contrast", [1, 0], ids=["photo", "flat"])
def test_glcm_matches_scikit_image(extract, grey, contrast):
    matrix = graycomatrix(grey * contrast // 16, [1], np.radians([0, 45, 90, 135]), 16, symmetric=True)
    expected = [graycoprops(matrix, name) for name in ("contrast", "correlation", "energy", "homogeneity")]
    assert_allclose(extract("glcm", grey * contrast), np.ravel(expected), rtol=1e-6)


@pytest.mark.parametrize(("cells", "orientations"), [(4, 8), (2, 5)])
def test_oriented_gradients_match_scikit_image(extract, grey, cells, orientations):
    padded = np.pad(grey, 1, "reflect")
    gradient = (sobel_v(padded) + 1j * sobel_h(padded))[1:-1, 1:-1]
    nearest = np.rint(np.angle(gradient) / np.pi * orientations) % orientations
    expected = np.histogramdd(
        [axis.ravel() for axis in (*np.indices(grey.shape), nearest)],
        (cells, cells, orientations),
        [(0, 96), (0, 128), (0, orientations)],
        weights=np.abs(gradient).ravel(),
    )[0].ravel()
    values = extract(f"oriented_gradients:cells={cells}:orientations={orientations}", grey)
    assert np.abs(values - expected / expected.sum()).sum() < 0.01  # angles on a bin's edge go either way


@pytest.mark.parametrize("level", [0, 77, 200, 255])
def test_a_flat_picture_has_no_gradients(extract, level):
    assert not extract("oriented_gradients", np.full((37, 53), level)).any()


def test_dark_specks_counts_specks_by_depth_and_ignores_folds(extract):
    lint = np.full((700, 700), 200)
    for place, level in enumerate([190, 170, 150, 130, 100], 1):  # 5, 15, 25, 35 and 50% darker
        lint[100:107, 100 * place : 100 * place + 7] = level
    lint[300:320] = 60
    assert_allclose(extract("dark_specks", lint), np.sqrt([4, 3, 2, 1]) * 7 / 700, rtol=1e-6)
