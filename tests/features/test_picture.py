import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage.transform import downscale_local_mean

from domain_cbir.features.picture import Picture


@pytest.mark.parametrize(
    ("shape", "working"), [((100, 256), (100, 256)), ((1024, 512), (256, 128)), ((1, 3000), (1, 256))]
)
def test_the_working_picture_is_at_most_256_a_side(shape, working):
    assert Picture(np.zeros((*shape, 3), np.uint8)).working.rgb.shape == (*working, 3)


def test_reducing_averages(photo):
    assert_allclose(Picture(photo).resized(32).rgb, downscale_local_mean(photo, (4, 4, 1)), atol=0.5)


def test_grey_is_luma():
    picture = Picture(np.uint8([[(255, 0, 0), (0, 255, 0), (0, 0, 255)]]))
    assert_allclose(picture.grey, [[0.299, 0.587, 0.114]], atol=0.5 / 255)


def test_one_visible_pixel_survives_reduction():
    visible = np.zeros((1024, 1024), bool)
    visible[8, 40] = True
    working = Picture(np.zeros((1024, 1024, 3), np.uint8), visible).working
    assert_array_equal(np.argwhere(working.visible), [[2, 10]])


@pytest.mark.parametrize("side", [4, 300])
def test_a_wholly_transparent_picture_counts_as_opaque(side):
    picture = Picture(np.zeros((side, side, 3), np.uint8), np.zeros((side, side), bool))
    assert len(picture.pixels) == min(side, 256) ** 2
