import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from domain_cbir.errors import CbirError
from domain_cbir.features.profile import DISTANCES, Profile
from domain_cbir.ranking.measure import Measure, evenly_spaced

VALUES = np.random.default_rng(0).random((20, 6), np.float32)
BLOCKS = np.random.default_rng(0).multinomial(16384, [0.25] * 4, (20, 36)).reshape(20, -1).astype(np.uint16)
CASES = [
    *((f"{name}:distance={distance}", VALUES) for name in ("lbp", "glcm") for distance in DISTANCES),
    ("lab_blocks:block_size=256", BLOCKS),
]
every_measure = pytest.mark.parametrize(("term", "matrix"), CASES, ids=[term for term, _ in CASES])


def fit(term, matrix):
    return Measure.fit(Profile.parse(term).terms[0], matrix)


def all_pairs(term, matrix):
    return fit(term, matrix).between(matrix, matrix)


@pytest.mark.parametrize(
    ("distance", "raw"),
    [  # first to second, first to third, second to third
        ("manhattan", [7, 4, 3]),
        ("euclidean", [5, 4, 3]),
        ("root", [3**0.5 + 2, 2, 3**0.5]),
        ("chi_square", [9 / 3 + 16 / 4, 16 / 4, 9 / 3]),
        ("relative", [1 / 2 + 1 / 2, 1 / 2, 1 / 2]),
    ],
)
def test_distances_by_eye(distance, raw):
    pairs = all_pairs(f"lbp:distance={distance}", np.float32([[0, 0], [3, 4], [0, 4]]))
    assert_allclose(pairs[np.triu_indices(3, 1)], raw / np.mean(raw), rtol=2e-3)


@every_measure
def test_different_frames_lie_1_apart_on_average(term, matrix):
    pairs = all_pairs(term, matrix)
    assert pairs.sum() / (20 * 19) == pytest.approx(1, rel=1e-5)
    assert not pairs.diagonal().any()
    assert_allclose(pairs, pairs.T, rtol=1e-6)


def test_the_scale_of_a_large_collection_comes_close_from_a_sample():
    matrix = np.sort(np.random.default_rng(0).random((5000, 1), np.float32), axis=0)
    one_apart = fit("thumbnail", matrix).between(np.float32([[0]]), np.float32([[1 / 3]]))  # E|x - y| = 1/3
    assert one_apart.item() == pytest.approx(1, rel=0.03)


@every_measure
def test_times_multiplies_distances(term, matrix):
    assert_allclose(
        fit(term, matrix).times(3).between(matrix, matrix), 3 * all_pairs(term, matrix), rtol=1e-5
    )


@every_measure
def test_weighted_parts_add_up_to_the_distance(term, matrix):
    measure, rows = fit(term, matrix), np.array([7, 0, 7, 3])
    parts, power = measure.by_part(matrix, rows, matrix[3]), 2 if "euclidean" in term else 1
    ratios = np.arange(parts.shape[1]) % 3  # 1 on average
    for given, weights in ((), np.ones(len(ratios))), (50 * ratios, ratios):
        distances = measure.with_parts(given).between(matrix[rows], matrix[3:4]).ravel()
        assert_allclose(distances**power, parts @ weights, rtol=1e-5)


@pytest.mark.parametrize("distance", DISTANCES)
def test_units_do_not_matter_to_a_standardised_feature(distance):
    term, units = f"glcm:distance={distance}", np.float32([1000, 1, 0.1, 1, 50, 1])
    assert_allclose(all_pairs(term, VALUES * units), all_pairs(term, VALUES), rtol=1e-4)


@pytest.mark.parametrize("distance", ["manhattan", "euclidean", "relative"])
def test_rounding_noise_in_a_constant_value_is_not_magnified(distance):
    term, noisy = f"zernike:distance={distance}", np.hstack([VALUES, 0.3 + 1e-7 * VALUES[:, :1]])
    assert_allclose(all_pairs(term, noisy), all_pairs(term, VALUES), atol=1e-4)


@every_measure
@pytest.mark.parametrize("count", [1, 3])
def test_identical_frames_still_give_a_usable_measure(term, matrix, count):
    same, other = fit(term, matrix[[0] * count]).between(matrix[:2], matrix[:1]).ravel()
    assert same == 0 < other < np.inf


@pytest.mark.parametrize("distance", DISTANCES)
def test_frames_that_differ_only_by_noise_give_finite_distances(distance):
    measure = fit(f"gabor_energy:distance={distance}", VALUES * np.float32(1e-21))
    assert np.isfinite(measure.between(VALUES, VALUES)).all()


@pytest.mark.parametrize(("term", "matrix"), [CASES[0], CASES[-1]], ids=["vectors", "blocks"])
def test_a_wrong_width_never_reaches_a_kernel(term, matrix):
    for frames, queries in (matrix, matrix[:, 1:]), (matrix[:, 1:], matrix[:, 1:]):
        with pytest.raises(CbirError, match="do not fit"):
            fit(term, matrix).between(frames, queries)


@pytest.mark.parametrize(
    ("count", "most", "expected"), [(3, 8, [0, 1, 2]), (9, 3, [1, 4, 7]), (100, 1, [50]), (1, 1, [0])]
)
def test_evenly_spaced(count, most, expected):
    assert_array_equal(evenly_spaced(count, most), expected)
