"""What every optimizer promises, under both presets."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from domain_cbir.optimizers import OPTIMIZERS
from domain_cbir.optimizers.catalogue import optimizer_named, settings_for, sweep_ranges
from domain_cbir.optimizers.driver import optimize

SEARCHERS = [name for name in OPTIMIZERS if name != "random"]


def sphere(points):
    return -((points - np.linspace(0.15, 0.8, points.shape[1])) ** 2).sum(axis=1)


def rastrigin(points):
    offsets = 10.24 * (points - np.linspace(0.15, 0.8, points.shape[1]))
    return -(offsets**2 + 10 - 10 * np.cos(2 * np.pi * offsets)).sum(axis=1)


def terraces(points):
    return -np.floor(10 * np.sqrt(-sphere(points)))


def watched(name, objective, dimensions, *, budget=333, seed=0, **options):
    """The result, and every point that the objective was given."""
    batches = []

    def watching(points):
        assert len(points) > 0
        batches.append(points.copy())
        return objective(points)

    with np.errstate(all="raise", under="ignore"):
        result = optimize(name, watching, dimensions, budget=budget, seed=seed, **options)
    points = np.concatenate(batches)
    assert ((points >= 0) & (points <= 1)).all()
    return result, points


@pytest.fixture(params=[(n, p) for n in OPTIMIZERS for p in ("default", "published")], ids="-".join)
def run(request):
    name, preset = request.param
    return lambda *given, **options: watched(name, *given, settings=settings_for(name, preset), **options)


def test_the_seed_decides_the_run(run):
    (first, points), (again, same), (_, other) = (run(sphere, 4, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(points, same)
    assert first.history == again.history
    assert not np.array_equal(points, other)


@pytest.mark.parametrize("budget", [1, 7, 100, 333])
def test_the_budget_is_exact_and_the_best_point_is_returned(run, budget):
    result, points = run(sphere, 4, budget=budget)
    assert points.shape == (budget, 4)
    assert (result.evaluations, result.interrupted) == (budget, False)
    assert result.fitness == sphere(points).max()
    assert np.array_equal(result.point, points[sphere(points).argmax()])


@pytest.mark.parametrize("level", [0.0, 0.5, -3.0, 1e308])
def test_on_a_plateau_the_search_moves_on_and_the_start_stays_best(run, level):
    start = np.array([0, 1, 5 / 127, 100 / 127])
    result, points = run(lambda points: np.full(len(points), level), 4, start=start)
    assert np.array_equal(points[0], start)
    assert np.array_equal(result.point, start)
    assert len(np.unique(points, axis=0)) > 150


@pytest.mark.parametrize("failure", [np.nan, np.inf, -np.inf])
def test_a_failed_point_never_wins(run, failure):
    result, points = run(lambda points: np.where(points[:, 0] < 0.5, failure, sphere(points)), 3)
    assert result.fitness == sphere(points[points[:, 0] >= 0.5]).max()

    result, _ = run(lambda points: np.full(len(points), failure), 3)
    assert (result.fitness, result.evaluations) == (-np.inf, 333)


def test_the_largest_fitnesses_do_not_overflow(run):
    result, _ = run(lambda points: np.where(points[:, 0] < 0.5, -1.7e308, 1.7e308), 3)
    assert result.fitness == 1.7e308


@pytest.mark.parametrize("peak", [0, 0.3, 1])
def test_one_dimension_with_the_optimum_inside_or_at_an_end(run, peak):
    result, _ = run(lambda points: -abs(points[:, 0] - peak), 1, budget=600)
    assert result.point == pytest.approx([peak], abs=0.02)


@pytest.mark.parametrize("wanted", [[1], [1, 0, 0, 1, 1]])
def test_one_bit_a_dimension_finds_a_subset(run, wanted):
    result, _ = run(lambda points: ((points >= 0.5) == wanted).sum(axis=1), len(wanted), bits=1)
    assert list(result.point >= 0.5) == wanted


def test_ctrl_c_keeps_the_best_so_far(run):
    scored = []

    def objective(points):
        if len(scored) > 120:
            raise KeyboardInterrupt
        scored.extend(sphere(points))
        return sphere(points)

    result, _ = run(objective, 4)
    assert (result.interrupted, result.evaluations, result.fitness) == (True, len(scored), max(scored))
    assert sphere(result.point[None]) == max(scored)


@pytest.mark.parametrize("name", SEARCHERS)
def test_a_corner_is_reached(name):
    corner = np.array([1, 0, 1, 0, 0])
    result, _ = watched(name, lambda points: -abs(points - corner).sum(axis=1), 5, budget=2000)
    assert result.point == pytest.approx(corner, abs=0.01)


@pytest.mark.parametrize("name", SEARCHERS)
@pytest.mark.parametrize(("objective", "dimensions"), [(sphere, 10), (rastrigin, 20), (terraces, 40)])
def test_the_default_beats_random_search(name, objective, dimensions):
    ours, control = (
        [optimize(each, objective, dimensions, budget=1500, seed=seed).fitness for seed in range(5)]
        for each in (name, "random")
    )
    assert np.median(ours) > max(control)


@pytest.mark.parametrize("name", OPTIMIZERS)
@settings(max_examples=25)
@given(data=st.data(), dimensions=st.integers(1, 6), bits=st.sampled_from([1, 7, 32]))
def test_any_settings_that_a_sweep_draws_will_run(name, data, dimensions, bits):
    drawn = {
        key: data.draw((st.integers if span.whole else st.floats)(span.low, span.high), label=key)
        for key, span in sweep_ranges(name).items()
    }
    _, points = watched(name, terraces, dimensions, budget=250, settings=drawn, bits=bits)
    assert len(points) == 250


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("end", [0, 1])
def test_settings_at_their_limits_will_run(name, end):
    for key, setting in optimizer_named(name).SETTINGS.items():
        _, points = watched(name, sphere, 2, budget=60, settings={"population": 2, key: setting.limits[end]})
        assert len(points) == 60
