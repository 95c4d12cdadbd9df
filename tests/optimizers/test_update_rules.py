"""One step of each published rule, with scripted random numbers, against arithmetic written out."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from domain_cbir.optimizers.base import Space
from domain_cbir.optimizers.catalogue import optimizer_named, settings_for


class Script:
    """Stands in for the generator: each call takes the next of the given draws."""

    def __init__(self, draws):
        self.draws = iter(draws)

    def random(self, size, dtype=float):
        return np.broadcast_to(next(self.draws), size).astype(dtype)

    standard_normal = random

    def integers(self, *_, size):
        return self.random(size, int)


def published(name, draws, *, dimensions=1, bits=7, **changes):
    settings = settings_for(name, "published", {"population": len(draws[0]), **changes})
    return optimizer_named(name)(Space(dimensions, bits), settings, Script(draws))


def after(optimizer, fitness, elapsed=0.5):
    optimizer.tell(np.array(fitness, dtype=float), elapsed)
    return optimizer.ask().squeeze()


def column(*values):
    return np.array(values)[:, None]


def drawing(*strings):
    """The draws that make these bit strings: a draw under one half sets a bit."""
    return [[0.1 if bit == "1" else 0.9 for bit in string] for string in strings]


# Unit vectors: 0 to 1 is (0.6, 0.8), 0 to 2 is (0, 1), 1 to 2 is (-0.6, 0.8).
AGENTS = np.array([[0.1, 0.1], [0.4, 0.5], [0.1, 0.9]])


def test_gravitational_search():
    gsa = published("gsa", [AGENTS, 0.5, 0.25, 0.5, 0.25], dimensions=2)
    # Fitnesses 1, 4, 2 give masses 0, 3/4, 1/4. At t/T = 0.1, G = exp(-2) and all three attract.
    pulls = np.array([[0.75 * 0.6, 0.75 * 0.8 + 0.25], [0.25 * -0.6, 0.25 * 0.8], [0.75 * 0.6, 0.75 * -0.8]])
    velocities = math.exp(-2) * 0.5 * pulls
    assert_allclose(after(gsa, [1, 4, 2], 0.1), AGENTS + velocities, atol=1e-6)
    # At the end G = exp(-20), and only a random share (0.25) of the velocity is left.
    assert_allclose(after(gsa, [1, 4, 2], 1), AGENTS + 1.25 * velocities, atol=1e-6)


def test_late_in_a_gravitational_search_only_the_best_attracts():
    gsa = published("gsa", [AGENTS, 0.5, 0.25], dimensions=2, decay=0)
    directions = np.array([[0.6, 0.8], [0, 0], [0.6, -0.8]])
    assert_allclose(after(gsa, [1, 4, 2], 0.9), AGENTS + 0.5 * 0.75 * directions, atol=1e-5)


def test_particle_swarm():
    pso = published("pso", [column(0.2, 0.6), 0.25, [[[0.5]], [[0.2]]], 1])
    # t/T = 0.25: c2 = 1, so v = 0.25 (0.6 - 0.2) = 0.1.
    assert_allclose(after(pso, [0, 1], 0.25), [0.3, 0.6])
    # t/T = 0.5: w = 0.7 and c1 = c2 = 1.5. The move was for the worse, so its own best is still 0.2.
    velocity = 0.7 * 0.1 + 1.5 * 0.5 * (0.2 - 0.3) + 1.5 * 0.2 * (0.6 - 0.3)
    assert_allclose(after(pso, [-1, 1], 0.5), [0.3 + velocity, 0.6])
    # t/T = 1: v = 2.5 (0.6 - 0.385), clamped to 0.2.
    assert_allclose(after(pso, [0.5, 1], 1), [0.585, 0.6])


def test_a_ring_particle_hears_only_its_neighbours():
    ring = published("pso_ring", [column(0.1, 0.2, 0.3, 0.4, 0.5), 0.25])
    # Each goes a quarter of the way to its leader: particles 0, 0, 3, 3 and, round the ring, 0.
    assert_allclose(after(ring, [5, 1, 2, 3, 0], 0.25), [0.1, 0.175, 0.325, 0.4, 0.4])


def test_genetic_algorithm():
    spins = [0.05, 0.5, 0.2, 0.9]  # the wheel ends at 0.1, 0.3, 0.6, 1: pairs 0000 x 1111 and 1010 x 0011
    crossing, cuts = column(0.69, 0.71), column(1, 2)  # only the first pair crosses: 0|111 and 1|000
    mutations = np.full((4, 4), 0.051)
    mutations[2, 3] = 0.049  # 1000 becomes 1001
    ga = published("ga", [drawing("0000", "1111", "1010", "0011"), spins, crossing, cuts, mutations], bits=4)
    assert_allclose(after(ga, [1, 2, 3, 4]) * 15, [0b0111, 0b1010, 0b1001, 0b0011])


def test_an_elite_wins_a_tournament_in_a_later_generation():
    unchanged = [0.9, 1, 0.9]  # no crossover, an unused cut, no mutation
    draws = [drawing("01", "10"), [[0, 0], [0, 0]], *unchanged, [[0, 2], [0, 1]], *unchanged]
    ga = published("ga", draws, bits=2, tournament=2, elites=1)
    assert_allclose(after(ga, [1, 2]) * 3, [0b01, 0b01])
    assert_allclose(after(ga, [1, 1]) * 3, [0b10, 0b01])


def test_cuckoo_search():
    # Mantegna's sigma is 0.6966 at exponent 1.5, so the steps are 0.6966 / 1 and -0.6966 / 8^(2/3).
    # Their sigmoids are 0.667 and 0.457.
    normals = [[[1, -1]], [[1, 8]]]
    bits = [[0.66, 0.45], [0.67, 0.46], [0.66, 0.46], [0.67, 0.45]]
    cuckoo = published("cuckoo", [drawing("00", "01", "10", "11"), normals, 0.5, bits, drawing("00")], bits=2)
    assert_allclose(after(cuckoo, [1, 2, 3, 4]) * 3, [0b11, 0b00, 0b10, 0b01])
    # Eggs 0 and 3 are no worse, and replace their nests. A quarter is rebuilt: nest 1, now the worst.
    assert after(cuckoo, [5, 0, 0, 4]) == 0b00
    assert cuckoo.nests.tolist() == [[1, 1], [0, 0], [1, 0], [0, 1]]


def test_a_cuckoo_with_memory_leans_towards_its_origin():
    # No step, and a lean of ln 3: a bit is set with chance 3/4 if its origin is, else 1/4.
    # Nest 0 takes its first bit from the best nest, so the origins are 10 and 11.
    draws = [drawing("00", "11"), 0, [0.4, 0.6], [[0.74, 0.26], [0.76, 0.74]]]
    cuckoo = published("cuckoo", draws, bits=2, memory=1, pull=0.5)
    assert_allclose(after(cuckoo, [1, 2]) * 3, [0b10, 0b01])


FISH = column(0.1, 0.2, 0.4, 0.9)


@pytest.mark.parametrize("name", ["fish", "fish_plain"])
def test_fish_swarm(name):
    probes = [column(0.6, 1), column(0, 0.3), column(0, 0.4)]
    fish = published(name, [FISH, probes, column(0.5, 1, 0.2, 1)], tries=2)
    # At t/T = 1/3 sight is 0.5 - 0.45 / 3 = 0.35, as the plain swarm's always is.
    # The first three see each other, and probe their centres.
    assert_allclose(after(fish, [1, 2, 3, 0], 1 / 3), [0.3, 0.25, 0.15])
    # Fish 0 follows fish 2, fish 1 swarms, and the others prey: 0.4 + 0.2 * 0.35, and 0.9 + 0.35 clipped.
    assert_allclose(after(fish, [0, 5, 0]), [0.47, 1])
    assert_allclose(after(fish, [4, -1]), 0.9 - 0.4 * 0.35)
    # Fish 3 found nothing, and heads for 0.9 - 0.2 * 0.35. Strides are 0.05, 0.1, 0.02, 0.1, up to the goal.
    assert_allclose(after(fish, [-1]), [0.15, 0.25, 0.42, 0.83])


def test_crowded_fish_prey():
    fish = published("fish", [FISH, 0.6], crowding=0.5)
    assert_allclose(after(fish, [1, 2, 3, 0], 1 / 3), FISH[:, 0] + 0.2 * 0.35)


def test_random_search_ignores_fitness():
    search = published("random", [column(0.1, 0.2), column(0.7, 0.4)])
    assert_allclose(after(search, [1, 2]), [0.7, 0.4])
