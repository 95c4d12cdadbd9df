import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from domain_cbir.ranking import kernels

seeded = settings(derandomize=True, deadline=None, max_examples=30)
generators = st.integers(0, 2**32).map(np.random.default_rng)


def frozen(array, dtype):
    """As a search passes it, so that no second kernel is compiled."""
    array = np.array(array, dtype)
    array.flags.writeable = False
    return array


def vector_twin(distance, x, y, weights, low, span):
    if distance == "EUCLIDEAN":
        return np.sqrt((x - y) ** 2 @ weights)
    unit_x, unit_y = np.maximum(x - low, 0) / span, np.maximum(y - low, 0) / span
    parts = {
        "MANHATTAN": abs(x - y),
        "ROOT": abs(np.sign(x) * abs(x) ** 0.5 - np.sign(y) * abs(y) ** 0.5),
        "CHI_SQUARE": (x - y) ** 2 / np.where(x == y, 1, abs(x) + abs(y)),
        "RELATIVE": abs(x - y) / span / (1 + unit_x + unit_y),
    }
    return parts[distance] @ weights


@pytest.mark.parametrize("distance", ["MANHATTAN", "EUCLIDEAN", "ROOT", "CHI_SQUARE", "RELATIVE"])
@seeded
@given(random=generators, width=st.integers(1, 140), count=st.integers(0, 30))
def test_scan_vectors_adds_what_its_twin_gives(distance, random, width, count):
    values = frozen(random.normal(size=(12, width)) * (random.random((12, width)) < 0.6), np.float32)
    matrix, queries, rows = values[:9], values[9:], random.integers(9, size=count)
    weights, low, span = np.float32(random.uniform([[0], [-2], [0.1]], 2, (3, width)))
    out = np.ones((count, 3), np.float32)
    kernels.scan_vectors(out, matrix, rows, queries, getattr(kernels, distance), weights, low, span)
    expected = vector_twin(distance, np.float64(matrix[rows, None]), queries, weights, low, span)
    assert_allclose(out, 1 + expected, rtol=1e-5)


@pytest.mark.parametrize("distance", ["MANHATTAN", "EUCLIDEAN", "ROOT", "CHI_SQUARE", "RELATIVE"])
@seeded
@given(random=generators, width=st.integers(1, 40))
def test_value_gaps_are_the_twin_with_one_value_weighed_at_a_time(distance, random, width):
    values = frozen(random.normal(size=(9, width)) * (random.random((9, width)) < 0.6), np.float32)
    rows, (low, span) = random.integers(9, size=12), np.float32(random.uniform([[-2], [0.1]], 2, (2, width)))
    gaps = kernels.value_gaps(values, rows, values[0], getattr(kernels, distance), low, span)
    expected = vector_twin(distance, np.float64(values[rows]), values[0], np.eye(width), low, span)
    assert_allclose(gaps, expected ** (2 if distance == "EUCLIDEAN" else 1), rtol=1e-5, atol=1e-6)


@seeded
@given(random=generators, blocks=st.integers(1, 9), bins=st.integers(1, 1024))
def test_scan_blocks_and_block_gaps_match_their_twin(random, blocks, bins):
    values = frozen(random.multinomial(16384, random.dirichlet([0.1] * bins, (8, blocks))), np.uint16)
    matrix, queries, rows = values[:6], values[6:], random.integers(6, size=10)
    weights, out = random.random(blocks, np.float32), np.ones((10, 2), np.float32)
    kernels.scan_blocks(out, matrix, rows, queries, weights)
    gaps = abs(matrix[rows, None].astype(int) - queries).sum(axis=3)
    assert_allclose(out, 1 + gaps @ weights, rtol=1e-6)
    assert_array_equal(kernels.block_gaps(matrix, rows, queries[0]), gaps[:, 0])


def test_the_most_distant_blocks_do_not_overflow():
    heaviest = 16384 + 512  # each of 1024 bins rounded up by a half
    blocks, out = frozen(heaviest * np.eye(2, 1024)[:, None], np.uint16), np.zeros((2, 2), np.float32)
    kernels.scan_blocks(out, blocks, np.arange(2), blocks, np.ones(1, np.float32))
    assert_array_equal(out, [[0, 2 * heaviest], [2 * heaviest, 0]])


@seeded
@given(random=generators, lengths=st.lists(st.integers(1, 9), max_size=12), queries=st.integers(1, 9))
def test_mean_of_best_matches_its_twin(random, lengths, queries):
    starts = np.cumsum([0, *lengths])
    distances = random.random((starts[-1], queries), np.float32)
    expected = [run.min(axis=0).mean() for run in np.split(distances, starts)[1:-1]]
    assert_allclose(kernels.mean_of_best(distances, starts), expected, rtol=1e-6)
