import mahotas
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import measure
from skimage.feature import graycomatrix, graycoprops
from skimage.transform import downscale_local_mean

from domain_cbir.features.shape import corner_map

BOXES = [(10, 10, 30, 50), (45, 20, 60, 35), (40, 60, 70, 85)]  # top, left, bottom, right


@pytest.fixture
def boxes():
    """Three bright boxes, and a mark on each corner pixel."""
    levels, corners = np.zeros((2, 80, 100), np.uint8)
    for (top, left, bottom, right), level in zip(BOXES, (255, 200, 150), strict=True):
        levels[top : bottom + 1, left : right + 1] = level
        corners[np.ix_([top, bottom], [left, right])] = 1
    return levels, corners


def test_zernike_matches_mahotas(extract, grey):
    expected = mahotas.features.zernike_moments(grey, radius=48, degree=10, cm=(47.5, 63.5))
    assert_allclose(extract("zernike", grey), expected, atol=1e-5)


def test_corners_lie_at_the_corners_of_boxes(boxes):
    levels, corners = boxes
    assert_array_equal(corner_map(levels / np.float32(255)), corners)


def test_corner_hu_matches_scikit_image(extract, boxes):
    levels, corners = boxes
    # scikit-image takes rows as x. That is a mirror image, which turns the seventh moment's sign.
    hu = measure.moments_hu(measure.moments_normalized(measure.moments_central(corners.T)))
    assert_allclose(extract("corner_hu", levels), np.sign(hu) * np.log1p(np.abs(hu)), rtol=1e-5)


def test_corner_glcm_matches_scikit_image(extract, boxes):
    levels, corners = boxes
    patches = [levels[y - 4 : y + 5, x - 4 : x + 5] // 16 for y, x in np.argwhere(corners)]
    angles = np.radians([0, 45, 90, 135])
    matrix = sum(graycomatrix(patch, [1], angles, 16, symmetric=True) for patch in patches)
    each = [graycoprops(matrix, name)[0] for name in ("contrast", "correlation", "energy", "homogeneity")]
    assert_allclose(extract("corner_glcm", levels), [*np.mean(each, 1), *np.ptp(each, 1)], rtol=1e-5)


@pytest.mark.parametrize("name", ["zernike", "corner_hu"])
def test_black_gives_zeros(extract, name):
    assert not extract(name, np.zeros((20, 30))).any()


@pytest.mark.parametrize("side", [2, 8])
def test_thumbnail_matches_scikit_image(extract, photo, side):
    expected = downscale_local_mean(photo / 255, (96 // side, 128 // side, 1))
    assert_allclose(extract(f"thumbnail:side={side}", photo), expected.ravel(), atol=1e-5)
