import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from domain_cbir.domains.cotton import pixel_runs

SHAPES = pytest.mark.parametrize("shape", [(1, 1), (1, 70), (70, 1), (8, 8), (5, 64), (41, 67), (30, 200)])


def runs_of(labels):
    """The runs of equal values other than zero, along each row."""
    flat = labels.ravel()
    edges = np.union1d(
        np.flatnonzero(flat[1:] != flat[:-1]) + 1, np.arange(0, flat.size + 1, labels.shape[1])
    )
    return np.column_stack([edges[:-1], edges[1:]])[flat[edges[:-1]] != 0].astype(np.int32)


def painted(shape, runs, values):
    picture = np.zeros(shape, np.uint16)
    for (start, end), value in zip(runs, values, strict=True):
        picture.flat[start:end] = value
    return picture


def scene(shape):
    """Grey levels with a dark band for long runs, their surroundings, and their depth."""
    random = np.random.default_rng(0)
    grey = random.integers(100, 256, shape, np.uint8)
    grey[2::7] //= 3
    surroundings = random.uniform(150, 250, (shape[0] // 3 + 1, shape[1])).astype(np.float32)
    return grey, surroundings, 1 - (grey + 1.0) / (cv2.resize(surroundings, shape[::-1]) + 1)


def test_the_twin_of_the_runs_by_eye():
    assert runs_of(np.uint16([[0, 3, 3, 5], [5, 0, 0, 1]])).tolist() == [[1, 3], [3, 4], [4, 5], [7, 8]]


@SHAPES
@pytest.mark.parametrize("least", [0, 0.1, 1])
def test_dim_runs_match_their_twin(shape, least):
    grey, surroundings, depth = scene(shape)
    runs, peaks, packed = pixel_runs.dim_runs(grey, surroundings, np.float32(least))
    assert_array_equal(runs, runs_of(depth > least))
    assert_allclose(peaks, [depth.flat[start:end].max() for start, end in runs], atol=1e-5)
    assert_allclose(packed, depth[depth > least], atol=1e-5)


@SHAPES
@pytest.mark.parametrize(("share", "reach"), [(0, 2), (0.01, 6), (0.05, 2), (0.5, 2), (1, 3)])
def test_rims_match_their_twin(shape, share, reach):
    (grey, surroundings, depth), random = scene(shape), np.random.default_rng(1)
    runs = runs_of(random.random(shape) < share)
    labels = random.integers(1, 9, len(runs), np.uint16)
    inside = painted(shape, runs, labels)
    expected = cv2.dilate(inside, np.ones((2 * reach + 1,) * 2, np.uint8)) * (inside == 0)
    rims, owners, totals = pixel_runs.rims_of(grey, surroundings, runs, labels, reach)
    assert_array_equal(rims, runs_of(expected))
    assert_array_equal(owners, expected.take(rims[:, 0]))
    assert_allclose(totals, [depth.flat[start:end].sum() for start, end in rims], atol=1e-4)


@SHAPES
@pytest.mark.parametrize("step", [1, 3])
def test_painting_the_runs_gives_the_rows_back(shape, step):
    mask = np.random.default_rng(0).random(shape) < 0.4
    picture = np.zeros_like(mask[::step])
    pixel_runs.paint(picture, runs_of(mask), True, step)
    assert_array_equal(picture, mask[::step])


@SHAPES
@pytest.mark.parametrize("share", [0, 0.3, 0.45, 0.7, 1])
def test_spots_are_the_components_of_opencv(shape, share):
    mask = np.random.default_rng(1).random(shape) < share
    found = runs_of(mask)
    spots, count = pixel_runs.spots_of(found, shape[1])
    labels, expected = cv2.connectedComponents(mask.view(np.uint8))
    pairs = set(zip(painted(shape, found, spots + 1)[mask], expected[mask], strict=True))
    assert len(pairs) == count == spots.max(initial=-1) + 1 == labels - 1


@SHAPES
def test_parts_and_summaries_match_their_twins(shape):
    random = np.random.default_rng(2)
    values, mask = random.random(shape, np.float32), random.random(shape) < 0.8
    found, floors = runs_of(mask), np.float32([0.2, 0.5, 1, 0])
    spots = random.integers(3, size=len(found))
    labels = painted(shape, found, spots + 1).astype(int) - 1
    parts, in_packed = pixel_runs.parts_above(values[mask], found, floors[spots])
    assert_array_equal(parts, runs_of(mask & (values > floors[labels])))
    assert_array_equal(np.flatnonzero(mask)[in_packed - (0, 1)], parts - (0, 1))
    each = [values[labels == spot] for spot in range(4)]
    expected = [(one.size, one.sum() / max(one.size, 1), one.max(initial=0)) for one in each]
    assert_allclose(np.transpose(pixel_runs.summarised(values.ravel(), found, spots, 4)), expected, rtol=1e-5)
    firsts = values.take(found[:, 0])
    greatest = [firsts[spots == spot].max(initial=0) for spot in range(4)]
    assert_array_equal(pixel_runs.greatest_by_spot(firsts, spots, 4), greatest)
