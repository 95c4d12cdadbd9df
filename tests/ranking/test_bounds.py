"""Sketches and byte codes never exceed a distance, so the searches that they shorten stay exact."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from domain_cbir import Measure, Profile, Ranker
from domain_cbir.ranking import batches, bounds, kernels, sketches
from domain_cbir.ranking.matrices import frozen, rearranged
from tests.ranking.test_kernels import vector_twin

few = settings(max_examples=12)
generators = st.integers(0, 2**32).map(np.random.default_rng)
MIXED = "thumbnail:side=4,rgb_histogram,method5,colour_moments:distance=chi_square:weight=0.05"


def clustered(random, count, width):
    """Values that follow a few hidden ones, as real features do, with a constant and some wild rows."""
    values = random.normal(size=(count, 3)) @ random.normal(size=(3, width))
    values += 0.05 * random.normal(size=values.shape) + 5
    values[:, 0], values[random.integers(count, size=3)] = 7, random.normal(size=(3, width)) * 1e4
    return values.astype(np.float32)


def vectors_of(profile, random, count):
    widths = {"thumbnail": 48, "rgb_histogram": 64, "btc_wavelet_zernike": 68, "colour_moments": 6}
    values = clustered(random, count, 200)
    values[40:60] = values[5]  # ties
    return {key: values[:, -widths[term.name] :].copy() for key, term in profile.extractors.items()}


def plain_distances(ranker, query):
    """(frames, query frames), by the kernels' twin."""
    return sum(
        vector_twin(
            measure.distance.upper(),
            np.float64(np.asarray(ranker.vectors[term.key])[:, None]),
            query[term.key],
            measure.weights,
            measure.low,
            measure.span,
        )
        for term, measure in ranker.weighted
    )


@few
@given(
    random=generators, lengths=st.lists(st.integers(1, 1500), min_size=1, max_size=4), squared=st.booleans()
)
def test_scan_sketches_matches_its_twin(random, lengths, squared):
    codes = frozen(random.choice(np.uint8([0, 1, 128, 254, 255]), (max(*lengths, 8) + 2, 16)))
    firsts, starts = (
        len(codes) - np.array(lengths) - random.integers(3, size=len(lengths)),
        np.cumsum([0, *lengths]),
    )
    steps = random.choice([0, 1, 45], 16, p=[0.05, 0.05, 0.9])
    query = np.int16([steps, steps * random.choice([0, 255]), random.integers(24, size=16)])
    out, (first, last) = np.ones(starts[-1], np.float32), np.sort(random.integers(starts[-1] + 1, size=2))
    sketches.scan_sketches(out, first, last, codes, starts, firsts, query, np.float32(0.5), squared)
    rows = np.concatenate([codes[at : at + length] for at, length in zip(firsts, lengths, strict=True)])
    gaps = np.maximum(abs(rows * steps - query[1]) - query[2], 0)
    expected = np.ones(starts[-1])
    expected[first:last] += 0.5 * np.linalg.norm(gaps, 1 + squared, axis=1)[first:last]
    assert_allclose(out, expected, rtol=1e-6)


@few
@given(random=generators, count=st.integers(1, 120), chunks=st.integers(1, 3))
def test_scan_codes_matches_its_twin(random, count, chunks):
    codes, errors = (
        random.integers(256, size=(count, 128 * chunks), dtype=np.uint8),
        random.random(count, np.float32),
    )
    queries, out = random.integers(count, size=5), np.empty((5, count), np.float32)
    batches.scan_codes(out, codes, errors, queries, np.float32(0.5))
    gaps = abs(codes[queries, None].astype(int) - codes).sum(axis=2)
    assert_allclose(out, 0.5 * (gaps - errors - errors[queries, None]), rtol=1e-6, atol=1e-6)


@few
@given(random=generators, lengths=st.lists(st.integers(0, 80), min_size=1, max_size=4))
def test_scan_lists_matches_its_twin(random, lengths):
    matrix, queries = (frozen(random.normal(size=(count, 20)).astype("f4")) for count in (9, len(lengths)))
    rows, weights = random.integers(9, size=sum(lengths)), random.random(20, np.float32)
    out, starts = np.ones((len(rows), 1), np.float32), np.cumsum([0, *lengths])
    kernels.scan_lists(
        out, matrix, rows, starts, frozen(queries[:, None]), kernels.ROOT, weights, weights, weights
    )
    expected = vector_twin("ROOT", matrix[rows], queries.repeat(lengths, axis=0), weights, weights, weights)
    assert_allclose(out[:, 0], 1 + expected, rtol=1e-5)


@pytest.mark.parametrize("distance", sketches.DISTANCES)
@few
@given(
    random=generators, width=st.integers(5, 90), change=st.sampled_from(["none", "weights", "zero", "frames"])
)
def test_a_sketch_bounds_the_distance_whatever_it_was_fitted_to(distance, random, width, change):
    frames, weights = clustered(random, 200, width), random.uniform(0.5, 2, width).astype(np.float32)
    fitted_to = np.zeros_like(frames) if change == "frames" else frames[abs(frames).max(axis=1) < 100]
    grid = sketches.fitted_grid(Measure(distance, weights, weights, weights), fitted_to)
    if change in ("weights", "zero"):
        weights = weights * random.choice(np.float32([0.3 * (change == "weights"), 1, 3]), width)
    measure = Measure(distance, weights, weights, weights)
    add_bounds = sketches.bounder(grid, measure, sketches.codes_of(grid, measure, frames))
    for query in (frames[:1], frames[1:2] + 0.01, frames[2:3] * -1000):
        add_bounds(found := np.zeros(200, np.float32), query)
        distances = vector_twin(distance.upper(), np.float64(frames), query, weights, 0, 1)
        assert (found <= distances * (1 + 2e-6)).all()


@settings(max_examples=20)
@given(
    random=generators, k=st.integers(1, 20), longest=st.sampled_from([1, 6]), frames=st.sampled_from([1, 3])
)
def test_a_search_by_sketches_finds_what_a_plain_one_does(random, k, longest, frames):
    profile, lengths = Profile.parse(MIXED), random.integers(1, longest + 1, size=600)
    starts, turned = np.cumsum([0, *lengths]), np.roll(np.arange(600), 250)
    vectors = vectors_of(profile, random, starts[-1])
    stored = {key: rearranged(rows, starts[turned], lengths[turned]) for key, rows in vectors.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bounds, "FEWEST_TO_SKETCH", 100)
        ranker = Ranker(profile, stored, np.cumsum([0, *lengths[turned]]))
        query, among = {key: rows[5 : 5 + frames] for key, rows in vectors.items()}, np.arange(20, 600)
        plain, _, bounded = (ranker.nearest(query, k, among=among) for _ in range(3))
    assert ranker._searches == 3  # so the last one went by bounds
    assert_array_equal(bounded, plain)
    expected = np.minimum.reduceat(plain_distances(ranker, query), ranker.starts[:-1]).mean(axis=1)
    assert_allclose(bounded[1], np.sort(expected[among])[:k], rtol=1e-4, atol=1e-6)


def test_sketches_rule_out_most_of_a_large_collection():
    profile, random = Profile.parse(MIXED), np.random.default_rng(0)
    vectors = vectors_of(profile, random, bounds.FEWEST_TO_SKETCH + 1)
    tame = np.abs(next(iter(vectors.values()))).max(axis=1) < 100
    vectors = {key: np.where(tame[:, None], rows, 5) for key, rows in vectors.items()}
    ranker = Ranker(profile, {key: rows[1:] for key, rows in vectors.items()})
    assert len(ranker._not_ruled_out({key: rows[:1] for key, rows in vectors.items()}, 10, None)[0]) < 400


@pytest.mark.parametrize("features", [MIXED, "thumbnail:side=4", "method5"])
@settings(max_examples=5)
@given(random=generators, k=st.sampled_from([1, 10, 300]))
def test_a_batch_gives_what_a_search_of_each_gives(features, random, k):
    profile = Profile.parse(features)
    ranker = Ranker(profile, vectors_of(profile, random, 150))
    among = np.flatnonzero(random.random(150) < 0.9)

    def barred(query):
        return np.arange(150) if query == among[0] else np.array([query, (query * 7) % 150])

    queries = random.permutation(among)
    found = batches.nearest_to_each(ranker, queries, among, barred, k)
    for query, (items, distances) in zip(queries, found, strict=True):
        others = np.setdiff1d(among, barred(query))
        each = ranker.distances(ranker.frames_of(query), others)
        best = each.argsort(stable=True)[:k]
        assert (items.tolist(), distances.tolist()) == (others[best].tolist(), each[best].tolist())
