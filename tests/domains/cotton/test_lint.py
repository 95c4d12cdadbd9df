from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage import color

from domain_cbir import Picture, Profile
from domain_cbir.domains.cotton import light
from domain_cbir.domains.cotton.features import matched_blocks
from domain_cbir.domains.cotton.greys import Greys
from domain_cbir.domains.cotton.lint import FOREIGN, Lint, colours_of, foreign_scores, lint_of
from domain_cbir.domains.cotton.trash import find_trash


def test_rd_and_plus_b_of_the_published_example():
    relative = np.array([20.654008 / 95.02, 12.197225 / 100, 5.136952 / 108.82])
    linear = np.linalg.solve(light.TO_RELATIVE_XYZ, relative)
    assert light.rd_and_plus_b(linear) == pytest.approx([12.197225, 17.46241], abs=1e-4)


def test_cielab_is_that_of_scikit_image_and_levels_survive_light():
    rgb = np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8)
    assert light.cielab(light.linear(rgb)) == pytest.approx(color.rgb2lab(rgb), abs=0.02)
    assert (light.encoded(light.linear(rgb)) == rgb).all()


@settings(max_examples=30)
@given(st.integers(60, 250), st.floats(0.1, 0.65), st.integers(1, 5), st.integers(0, 6))
def test_trash_is_found_relative_to_the_lint_and_a_fold_is_not(level, darkness, radius, count):
    fold = 1 - 0.45 * np.exp(-(((np.arange(400) - 330) / 9) ** 2) / 2)
    truth = np.zeros((300, 400), np.uint8)
    for number in range(count):
        cv2.circle(truth, (30 + 40 * number, 40 + 35 * number), radius, 1, -1)
    trash = find_trash(Greys(np.rint(level * fold * np.where(truth, darkness, 1)).astype(np.uint8)))
    assert (len(trash.depths), (trash.mask == truth).all()) == (count, True)


def test_colour_leaves_out_trash_and_what_is_transparent():
    rgb, visible = np.full((220, 220, 3), (200, 195, 180), np.uint8), np.ones((220, 220), bool)
    rgb[50:54, 50:54], rgb[200:], visible[200:] = (70, 40, 20), 255, False
    lint = Lint.of(Picture(rgb, visible))
    assert colours_of(lint.mean)[2:] == pytest.approx(color.rgb2lab(rgb[0, 0]), abs=0.02)
    assert (lint.trash_area_percent, lint.spreads.max()) == pytest.approx((1600 / (200 * 220), 0), abs=1e-3)


def patchwork(seed):
    random = np.random.default_rng(seed)
    return (random.normal(180, 4, (22, 22, 1)) + random.normal((0, -4, -14), 0.8, (22, 22, 3))).astype(
        np.uint8
    )


def test_matched_blocks_compare_every_pair_of_blocks_wherever_they_lie():
    first, second = Lint.of(Picture(patchwork(1))), Lint.of(Picture(patchwork(2)))
    ours, theirs = (colours_of(one.blocks)[:, [2, 3, 1]] / (5, 0.4, 0.4) for one in (first, second))
    likeness = np.exp(-np.square(ours[:, None] - theirs).sum(axis=2) / 2).mean()
    assert matched_blocks(first) @ matched_blocks(second) == pytest.approx(likeness, abs=0.02)
    shuffled = np.random.default_rng(0).permutation(patchwork(1).reshape(-1, 3)).reshape(22, 22, 3)
    assert matched_blocks(Lint.of(Picture(shuffled))) == pytest.approx(matched_blocks(first), abs=1e-6)


def test_a_thread_is_foreign_and_a_shadow_or_a_leaf_is_not():
    rgb = np.full((352, 352, 3), (215, 208, 190), np.uint8)
    rgb[200:260] //= 2
    rgb[100:108, 100:108], rgb[40, 32:64] = (110, 85, 55), (40, 160, 90)
    assert np.argwhere(foreign_scores(rgb) > FOREIGN).tolist() == [[2, 2], [2, 3]]


def test_dark_specks_counts_specks_by_depth_and_ignores_folds():
    lint = np.full((700, 700, 3), 200, np.uint8)
    for place, level in enumerate([190, 170, 150, 130, 100], 1):  # 5, 15, 25, 35 and 50% darker
        lint[100:107, 100 * place : 100 * place + 7] = level
    lint[300:320] = 60
    (term,) = Profile.parse("dark_specks").terms
    assert term.extract(Picture(lint)) == pytest.approx(np.sqrt([4, 3, 2, 1]) * 7 / 700)


def test_the_lint_of_a_picture_is_measured_once(monkeypatch):
    monkeypatch.setattr(Lint, "of", measure := Mock(wraps=Lint.of))
    picture = Picture(np.full((50, 50, 3), 200, np.uint8))
    for term in Profile.parse("measurements,matched_blocks").terms:
        term.extract(picture)
    assert (lint_of(picture).trash_area_percent, measure.call_count) == (0, 1)
