"""Bounds that skip work, and matrices that are stored in another order, change no result."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from domain_cbir import Profile, Ranker
from domain_cbir.ranking import kernels
from domain_cbir.ranking.matrices import rearranged


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(1, 30), st.booleans(), st.booleans())
def test_bounds_rule_out_most_photos_and_none_of_the_nearest(seed, k, weighted, filtered):
    random = np.random.default_rng(seed)
    parts = random.integers(4, size=36) + np.eye(36)[0] if weighted else np.ones(36)
    profile = Profile.parse(
        f"lab_blocks:block_size=256:parts={'/'.join(map(str, parts))},colour_moments:weight=0.1"
    )
    blocks = np.array(
        [random.multinomial(4096, one, 36) for one in random.dirichlet(np.ones(4), 601)], np.uint16
    )
    blocks[300:310] = blocks[0]  # ties
    vectors = dict(
        zip(profile.extractors, (blocks.reshape(601, -1), np.zeros((601, 6), np.float32)), strict=True)
    )
    ranker = Ranker(profile, {key: rows[1:] for key, rows in vectors.items()})
    query, among = {key: rows[:1] for key, rows in vectors.items()}, np.arange(0, 600, 1 + filtered)
    gaps = np.abs(blocks[1:].astype(int) - blocks[0]).sum(axis=2) @ parts
    *_, found = (ranker.nearest(query, k, among=among if filtered else None)[0] for _ in range(3))
    assert gaps[found].tolist() == np.sort(gaps[among])[:k].tolist()
    assert found[0] == 299 + filtered
    assert len(ranker._not_ruled_out(query, k, None)[0]) < 150


def test_pools_are_weighted_sums():
    random = np.random.default_rng(0)
    blocks, weights = random.integers(16384, size=(5, 9, 7), dtype=np.uint16), random.random(9)
    assert kernels.pool_blocks(blocks, weights) == pytest.approx(weights @ blocks, rel=1e-6)


def test_rows_stored_in_another_order_rank_alike():
    random, profile = np.random.default_rng(0), Profile.parse("rgb_histogram")
    stored, (key,) = random.random((12, 64), np.float32), profile.extractors
    plain, starts = stored[[7, 8, 9, 0, 1, 3, 4, 5, 6]], np.array([0, 3, 5, 9])
    moved = rearranged(stored, np.array([7, 0, 3]), np.diff(starts))
    assert (np.array_equal(moved, plain), moved.shape, moved.nbytes) == (True, plain.shape, plain.nbytes)
    ours, theirs = (Ranker(profile, {key: matrix}, starts) for matrix in (moved, plain))
    for among in None, np.array([1]):
        assert (
            ours.distances({key: stored[10:]}, among) == theirs.distances({key: stored[10:]}, among)
        ).all()
