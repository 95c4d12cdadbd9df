import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage.color import rgb2lab

from domain_cbir.features.blocks import block_edges

FULL = 16384
RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
BY_HUE = "hsv_blocks:hue=1/2/3:saturation=1:value=1"  # bins for red, green and blue


def test_blocks_run_in_row_order_over_a_photo_of_any_shape(extract):
    rgb = np.full((7, 28, 3), RED)  # a block of 200 in 1400 is 1 row and 4 columns of this
    rgb[0, 4:8], rgb[1, 0] = GREEN, BLUE
    expected = np.tile([FULL, 0, 0], (7, 7, 1))
    expected[0, 1], expected[1, 0] = [0, FULL, 0], [FULL * 3 / 4, 0, FULL / 4]
    assert_array_equal(extract(f"{BY_HUE}:block_size=200", rgb), expected.ravel())


@pytest.mark.parametrize("name", ["hsv_blocks", "lab_blocks"])
@pytest.mark.parametrize(("size", "whole", "left_over"), [(64, 21, [56]), (256, 5, [120]), (200, 7, [])])
def test_a_partial_block_counts_by_its_area(extract, name, size, whole, left_over):
    sides = np.array([size] * whole + left_over)
    blocks = extract(f"{name}:block_size={size}", [[(200, 190, 170)]]).reshape(len(sides), len(sides), 128)
    assert_allclose(blocks.sum(axis=2), FULL * np.outer(sides, sides) / size**2, atol=4)  # 8 bins, rounded
    assert_allclose(block_edges(size), np.cumsum([0, *sides]) / 1400)


@pytest.mark.parametrize("colour", [(200, 190, 170), (235, 232, 228), (120, 100, 80), (180, 181, 176)])
def test_the_mean_of_a_lab_histogram_is_the_colour_by_scikit_image(extract, colour):
    block = extract("lab_blocks", [[colour]])[:128] / FULL
    centres = np.meshgrid([25, 50, 75, 100], [-8, 8], range(-4, 27, 2), indexing="ij")
    # OpenCV interpolates CIELAB from a table.
    assert_allclose(np.reshape(centres, (3, 128)) @ block, rgb2lab(np.uint8(colour)), atol=0.4)


@pytest.mark.parametrize("term", [BY_HUE, "lab_blocks:lightness=0/100:redness=-1/1:yellowness=-1/1"])
def test_a_transparent_block_takes_the_histogram_of_the_visible_photo(extract, term):
    rgb, visible = np.full((7, 14, 3), BLUE), np.zeros((7, 14), bool)
    rgb[0, :3], visible[0, :3] = [RED, RED, GREEN], True
    red, green = (extract(f"{term}:block_size=200", [[one]]).reshape(49, -1)[0] for one in (RED, GREEN))
    expected = [red, green] + [(2.0 * red + green) / 3] * 47
    assert_allclose(extract(f"{term}:block_size=200", rgb, visible), np.ravel(expected), atol=1)


def test_sorted_blocks_run_from_dark_to_light_wherever_they_lie(extract):
    greys = np.random.default_rng(0).permutation(np.arange(70, 217, 3)).reshape(7, 7)
    rgb = np.dstack([greys] * 3)
    blocks = extract("sorted_blocks:block_size=200", rgb)
    assert_array_equal(blocks, extract("sorted_blocks:block_size=200", rgb[::-1]))
    lightness = blocks.reshape(49, 4, 32).sum(axis=2) @ [25, 50, 75, 100] / FULL
    assert_allclose(lightness, np.sort(rgb2lab(np.uint8(rgb))[..., 0], axis=None), atol=0.4)


def test_a_step_counts_every_few_rows_and_columns_of_the_frame(extract):
    rgb = np.full((1400, 1400, 3), BLUE, np.uint8)
    rgb[2::5, 2::5] = 200, 190, 170
    assert_array_equal(extract("lab_blocks:step=5", rgb), extract("lab_blocks", [[(200, 190, 170)]]))
