import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage.color import rgb2hsv
from skimage.feature import graycomatrix

RED = (255, 0, 0)
DARK_COLOURS = np.indices((32, 32, 32)).reshape(3, 128, 256).transpose(1, 2, 0).astype(np.uint8)


def hsv_oracle(rgb, *widths):
    edges = [np.cumsum([0, *channel]) / sum(channel) for channel in widths]
    hsv = np.minimum(rgb2hsv(rgb).reshape(-1, 3) + 1e-9, 1)  # an edge belongs to the bin above it
    return np.histogramdd(hsv, edges)[0].ravel() / len(hsv)


@pytest.mark.parametrize(
    ("settings", "widths"),
    [
        ("", ([1] * 8, [1] * 4, [1] * 4)),
        (":hue=1/2/5:saturation=3/0/1:value=0.2/0.8", ([1, 2, 5], [3, 0, 1], [1, 4])),
        (":hue=0/0/0:saturation=1:value=0/0", ([1, 1, 1], [1], [1, 1])),
    ],
    ids=["equal", "uneven", "all zero means equal"],
)
def test_hsv_histogram_matches_scikit_image(extract, photo, settings, widths):
    for rgb in photo, DARK_COLOURS:
        assert_allclose(extract(f"hsv_histogram{settings}", rgb), hsv_oracle(rgb, *widths), atol=1e-7)


@pytest.mark.parametrize("levels", [2, 4, 7, 10])
def test_rgb_histogram_matches_numpy(extract, photo, levels):
    counts = np.histogramdd(photo.reshape(-1, 3), levels, [(0, 256)] * 3)[0].ravel()
    assert_allclose(extract(f"rgb_histogram:levels={levels}", photo), counts / counts.sum(), atol=1e-7)


@pytest.mark.parametrize("offset", [1, 5])
def test_correlogram_matches_scikit_image(extract, photo, offset):
    colours = (photo // 64 @ [16, 4, 1]).astype(np.uint8)
    straight = graycomatrix(colours, [offset], np.radians([0, 90, 180, 270]), 64)
    diagonal = graycomatrix(colours, [offset * 2**0.5], np.radians([45, 135, 225, 315]), 64)
    pairs = (straight + diagonal).sum(axis=(2, 3))
    expected = pairs.diagonal() / np.maximum(pairs.sum(axis=1), 1)
    assert_allclose(extract(f"correlogram:offset={offset}", photo), expected, atol=1e-6)


def test_colour_moments_by_eye(extract):
    assert_allclose(
        extract("colour_moments", [[RED, RED], [RED, (255, 255, 0)]]), [1, 0.25, 0, 0, 3**0.5 / 4, 0]
    )


def test_block_truncation_entropies_by_eye(extract):
    red = [  # upper means 9, 9, 9, 9; lower means 1, 2, 3, 4
        [9, 1, 9, 2],
        [9, 1, 9, 2],
        [9, 3, 9, 4],
        [9, 3, 9, 4],
    ]
    green = [  # flat blocks, so both means are 5, 5, 7, 7
        [5, 5, 5, 5],
        [5, 5, 5, 5],
        [7, 7, 7, 7],
        [7, 7, 7, 7],
    ]
    blue = [  # the 4s equal their block's mean and count as upper: 5, 5, 6, 8; lower means all 1
        [1, 4, 1, 5],
        [4, 7, 1, 5],
        [1, 6, 1, 8],
        [1, 6, 1, 8],
    ]
    values = extract("block_truncation_entropies:side=2", np.dstack([red, green, blue]))
    assert_allclose(values, [0, 1, 1.5, 2, 1, 0])


def test_block_truncation_completes_a_partial_block_with_its_edge(extract):
    assert_array_equal(extract("block_truncation_entropies", [[9, 9, 9, 9, 9]]), [0] * 6)
    assert_array_equal(extract("block_truncation_entropies", [[9, 9, 9, 9, 200]]), [1] * 6)


@pytest.mark.parametrize("name", ["hsv_histogram", "rgb_histogram", "correlogram", "colour_moments"])
def test_transparent_pixels_count_as_if_cropped_away(extract, photo, name):
    visible = np.indices(photo.shape[:2])[1] < 50
    assert_allclose(extract(name, photo, visible), extract(name, photo[:, :50]), atol=1e-7)
