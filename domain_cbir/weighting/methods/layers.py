"""`projection` and `graph`: the methods that put a layer on top of the features."""

import numpy as np

from domain_cbir.evaluation import splits
from domain_cbir.evaluation.labelled import Labelled
from domain_cbir.features.profile import Profile
from domain_cbir.ranking.graph import Graph
from domain_cbir.ranking.layers import LayeredProfile
from domain_cbir.weighting.cases import Cases
from domain_cbir.weighting.methods.base import Learned, Lesson, Method
from domain_cbir.weighting.methods.kernel_machine import FRAMES_OF_A_SERIES, KernelMachine
from domain_cbir.weighting.recipe import Recipe
from domain_cbir.weighting.search import Search

MOST_FRAMES, MOST_TO_SEARCH_ON = 3000, 400
# The features always keep a say, so that hits of one label still come in order of likeness.
MOST_SHARE = 0.9


class Diffusion(Method):
    budget = 100

    @staticmethod
    def lacks(start: Profile, recipe: Recipe) -> str | None:
        return None

    def lesson(self, train: Labelled, start: Profile) -> Lesson:
        cases = Cases.of(train, 2, self.recipe.queries, self.recipe.seed)
        parts = cases.empty_parts(2)
        for part, profile in enumerate((start, LayeredProfile(start.terms, Graph(), 1.0))):
            parts[:, part] = cases.distances(self.bench.ranker(profile))

        def objective(points: np.ndarray) -> np.ndarray:
            shares = MOST_SHARE * points
            return cases.score(self.recipe.measure, np.hstack([1 - shares, shares]), parts)

        def learn(search: Search) -> Learned:
            (best,) = search.run(objective, np.array([0.5]))
            return Learned(LayeredProfile(start.terms, Graph(), round(MOST_SHARE * best, 3)))

        return learn


class Project(Method):
    """The optimizer sets the kernel machine's ridge and sharpness, and the layer's share."""

    budget = 150
    supervised = True

    @staticmethod
    def lacks(start: Profile, recipe: Recipe) -> str | None:
        return None

    def lesson(self, train: Labelled, start: Profile) -> Lesson:
        ranker, seed = self.bench.ranker(start), self.recipe.seed
        frames_each = np.minimum(np.diff(ranker.starts)[train.numbers], FRAMES_OF_A_SERIES).mean()
        train = train.at(splits.sample(train, int(MOST_FRAMES / frames_each), seed))
        few = train.at(splits.sample(train, int(MOST_TO_SEARCH_ON / frames_each), seed))
        machine, cases = KernelMachine(ranker, train), Cases.of(few, 2, self.recipe.queries, seed)
        trial, parts = KernelMachine(ranker, cases.items), cases.empty_parts(2)
        parts[:, 0] = cases.distances(ranker)

        def objective(points: np.ndarray) -> np.ndarray:
            fitness = []
            for ridge, sharpness, share in map(_settings, points):
                places = trial.held_out_places(ridge, sharpness)
                cosines = np.take_along_axis(places[cases.queries] @ places.T, cases.order, axis=1)
                parts[:, 1] = np.sqrt(np.maximum(1 - cosines, 0))
                fitness.append(cases.score(self.recipe.measure, np.array([[1 - share, share]]), parts)[0])
            return np.array(fitness)

        def learn(search: Search) -> Learned:
            middle = np.array([0.5, 0.5, 0.9])
            best = search.run(objective, middle) if len(cases.queries) else middle
            ridge, sharpness, share = _settings(best)
            return Learned(LayeredProfile(start.terms, machine.solved(ridge, sharpness), round(share, 3)))

        return learn


def _settings(point: np.ndarray) -> tuple[float, float, float]:
    """A ridge of 0.005 to 0.5, a sharpness of 4 to 16, and the projection's share."""
    return 0.005 * 100 ** point[0], 4 * 4 ** point[1], float(MOST_SHARE * point[2])
