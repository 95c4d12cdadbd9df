import faiss
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Profile
from domain_cbir.ranking import ranker as ranker_module
from domain_cbir.ranking.measure import Measure
from domain_cbir.ranking.ranker import Ranker

seeded = settings(derandomize=True, deadline=None, max_examples=40)
PLAIN = Profile.parse("thumbnail")
KEY = PLAIN.terms[0].key
UNSCALED = Measure("manhattan", *np.ones((3, 1), np.float32))
series = st.lists(st.integers(0, 9), min_size=1, max_size=4)


def frames(*points):
    return {KEY: np.float32(points).reshape(-1, 1)}


def on_a_line(*items):
    """Each frame is one number, and the distance of two frames is their difference."""
    starts = np.cumsum([0, *map(np.size, items)])
    return Ranker(PLAIN, frames(*np.hstack(items)), starts, [UNSCALED])


def histograms(random, count):
    return random.multinomial(16384, random.dirichlet([1] * 8, (count, 36))).reshape(count, -1).astype("u2")


def test_each_query_frame_takes_its_best_match_in_a_series():
    ranker = on_a_line([50], [12, 99, 1], [0, 10], [4, 5])
    assert_array_equal(ranker.nearest(frames(0, 10)), [[2, 1, 3, 0], [0, 1.5, 4.5, 45]])
    explanation = ranker.explain(frames(0, 10), 1)
    assert_array_equal([explanation.frames, explanation.distances], [[2, 0], [1, 2]])
    assert_array_equal(ranker.frames_of(1)[KEY], [[12], [99], [1]])


def test_a_part_is_near_its_whole_but_not_the_reverse():
    ranker = on_a_line([0], [0, 10])
    assert_array_equal([ranker.distances(ranker.frames_of(item)) for item in (0, 1)], [[0, 0], [5, 0]])


@seeded
@given(items=st.lists(series, min_size=1, max_size=12), query=series, k=st.integers(1, 15), data=st.data())
def test_nearest_matches_a_plain_search(items, query, k, data):
    subset = data.draw(st.none() | st.sets(st.sampled_from(range(len(items)))))
    among = None if subset is None else np.array(sorted(subset), int)
    plain = [np.abs(np.subtract.outer(query, item)).min(axis=1).mean() for item in items]
    best = sorted(range(len(items)) if subset is None else among, key=lambda item: (plain[item], item))[:k]
    found, distances = on_a_line(*items).nearest(frames(*query), k, among=among)
    assert found.tolist() == best
    assert_allclose(distances, [plain[item] for item in best], rtol=1e-6)


@pytest.mark.parametrize("items", [(7, 3, 5), ([7, 8], 3, 5)], ids=["photos", "series"])
@pytest.mark.parametrize(
    ("k", "among", "expected"),
    [(100, None, [1, 2, 0]), (1, [0, 2], [2]), (5, [], []), (5, np.array([]), []), (5, np.uint8([0]), [0])],
)
def test_k_and_among(items, k, among, expected):
    found, distances = on_a_line(*items).nearest(frames(0), k, among=among)
    assert found.tolist() == expected
    assert distances.tolist() == [(7, 3, 5)[item] for item in expected]


@pytest.mark.parametrize("k", [1, 3, 50])
def test_ties_go_to_the_earlier_item_in_a_large_collection(k):
    random = np.random.default_rng(0)
    distinct, kinds = random.random((500, 37), np.float32), random.integers(500, size=30_000)
    query = random.random((1, 37), np.float32)
    expected = np.argsort(np.abs(distinct - query).sum(axis=1)[kinds], kind="stable")[:k]
    assert_array_equal(Ranker(PLAIN, {KEY: distinct[kinds]}).nearest({KEY: query}, k)[0], expected)


def test_series_scanned_in_batches_keep_their_distances(monkeypatch):
    monkeypatch.setattr(ranker_module, "_PAIRS_AT_ONCE", 4)
    ranker = on_a_line([50], [12, 99, 1, 98, 97], [0, 10], [4], [5])
    assert_array_equal(ranker.distances(frames(0, 10)), [45, 1.5, 0, 5, 5])


@pytest.mark.parametrize(("first", "second"), [(1, 1), (3, 1), (30, 10), (0, 2)])
def test_the_distance_is_the_weighted_mean_of_scaled_distances(first, second):
    profile = Profile.parse(f"thumbnail:weight={first},lbp:distance=euclidean:weight={second}")
    vectors = dict(zip(profile.extractors, np.float32([[[0], [1], [3]], [[0], [600], [0]]]), strict=True))
    scaled = np.array([[0, 1, 3], [0, 600, 0]]) / [[2], [400]]  # the mean distance of each feature
    ranker = Ranker(profile, vectors)
    assert_allclose(ranker.distances(ranker.frames_of(0)), np.average(scaled, 0, [first, second]), rtol=1e-6)


@seeded
@given(seed=st.integers(0, 2**32), count=st.integers(1, 4), item=st.integers(0, 2))
def test_an_explanation_adds_up_to_the_distance(seed, count, item):
    random = np.random.default_rng(seed)
    profile = Profile.parse("lab_blocks:block_size=256:weight=3,glcm:distance=euclidean,lbp")
    matrices = [histograms(random, 12), *random.random((2, 12, 5), np.float32)]
    vectors = dict(zip(profile.extractors, matrices, strict=True))
    ranker = Ranker(profile, {key: rows[:8] for key, rows in vectors.items()}, np.array([0, 1, 5, 8]))
    query = {key: rows[8 : 8 + count] for key, rows in vectors.items()}
    explanation, distance = ranker.explain(query, item), ranker.distances(query)[item]
    assert list(explanation.by_feature) == ["lab_blocks:block_size=256", "glcm:distance=euclidean", "lbp"]
    assert_allclose([sum(explanation.by_feature.values()), explanation.distances.mean()], distance, rtol=1e-5)
    ((title, by_block),) = explanation.by_block.items()
    assert by_block.sum() == pytest.approx(explanation.by_feature[title], rel=1e-5)


def test_an_explanation_points_at_the_block_that_differs():
    profile, matrix = Profile.parse("hsv_blocks:block_size=256"), np.tile(np.uint16([16384, 0]), (2, 36))
    matrix[1, 14:16] = 0, 16384
    ranker = Ranker(profile, {profile.terms[0].key: matrix})
    (by_block,) = ranker.explain(ranker.frames_of(0), 1).by_block.values()
    assert_allclose(by_block, np.eye(36)[7], rtol=1e-6)


def test_blocks_rank_as_a_flat_faiss_l1_index():
    profile, matrix = Profile.parse("hsv_blocks:block_size=256"), histograms(np.random.default_rng(0), 305)
    index = faiss.IndexFlat(matrix.shape[1], faiss.METRIC_L1)
    index.add(np.float32(matrix[5:]))
    ranker = Ranker(profile, {profile.terms[0].key: matrix[5:]})
    for query, gaps, expected in zip(matrix, *index.search(np.float32(matrix[:5]), 20), strict=False):
        found, distances = ranker.nearest({profile.terms[0].key: query[None]}, 20)
        assert_array_equal(found, expected)
        assert_allclose(distances / distances[0], gaps / gaps[0], rtol=1e-6)


@pytest.mark.parametrize("among", [None, np.arange(1, 2000, 2)], ids=["all", "among"])
def test_a_shortlist_agrees_with_the_exact_search_on_smooth_series(among):
    random = np.random.default_rng(0)
    walks = np.float32(random.normal(size=(2001, 1, 8)) + random.normal(0, 0.1, (2001, 80, 8)).cumsum(axis=1))
    ranker, query = Ranker(PLAIN, {KEY: walks[1:].reshape(-1, 8)}, np.arange(2001) * 80), {KEY: walks[0]}
    assert_array_equal(ranker.nearest(query, among=among), ranker.nearest(query, among=among, exact=True))


def test_only_an_exact_search_finds_a_series_that_the_probes_miss(monkeypatch):
    query = frames(*[0, 100, 0] * 8)  # the 8 probes all land on 100
    ranker = on_a_line(*[100] * 900, 0)
    assert ranker.nearest(query, 1)[0] == [900]  # too small to be shortlisted
    monkeypatch.setattr(ranker_module, "EXHAUSTIVE_PAIRS", 1000)
    assert ranker.nearest(query, 1)[0] == [0]
    assert ranker.nearest(query, 1, exact=True)[0] == [900]


@pytest.mark.parametrize("method", ["nearest", "explain"])
@pytest.mark.parametrize(
    "query",
    [
        {KEY: np.zeros((1, 2), np.float32)},
        {KEY: np.zeros((0, 1), np.float32)},
        {KEY: np.zeros(1, np.float32)},
        {KEY: np.zeros((1, 1), np.float64)},
        {"other": np.zeros((1, 1), np.float32)},
        {},
    ],
    ids=["too wide", "no frames", "flat", "float64", "another feature", "no features"],
)
def test_a_wrong_query_is_refused(method, query):
    with pytest.raises(CbirError, match="vectors of thumbnail"):
        getattr(on_a_line(1, 2), method)(query, 1)


@pytest.mark.parametrize("lbp", [{"lbp@1": np.zeros((1, 1), np.float32)}, {}], ids=["too short", "missing"])
def test_every_feature_needs_a_row_for_each_frame(lbp):
    with pytest.raises(CbirError, match="vectors of lbp"):
        Ranker(Profile.parse("thumbnail,lbp"), frames(1, 2) | lbp)


@pytest.mark.parametrize("starts", [[0, 2, 9], [0, 2], [1, 3], [0, 0, 3], [0, 2, 1, 3], [0, 1.5, 3], []])
def test_starts_must_cut_the_frames_into_runs(starts):
    with pytest.raises(CbirError, match="rise from 0 to 3"):
        Ranker(PLAIN, frames(1, 2, 3), np.array(starts))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ranker: ranker.nearest(frames(0), 0), "at least 1"),
        (lambda ranker: ranker.nearest(frames(0), -1), "at least 1"),
        (lambda ranker: ranker.nearest(frames(0), among=np.array([0, 2])), "from 0 to 1"),
        (lambda ranker: ranker.nearest(frames(0), among=np.array([True, False])), "from 0 to 1"),
        (lambda ranker: ranker.distances(frames(0), np.array([-1])), "from 0 to 1"),
        (lambda ranker: ranker.explain(frames(0), 2), "from 0 to 1"),
    ],
)
def test_a_request_out_of_range_is_refused(call, message):
    with pytest.raises(CbirError, match=message):
        call(on_a_line(1, 2))
