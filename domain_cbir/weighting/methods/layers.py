"""`projection` and `graph`: the methods that put a layer on top of the features."""

from functools import cached_property

import numpy as np

from domain_cbir.evaluation import splits
from domain_cbir.evaluation.labelled import Labelled
from domain_cbir.features.profile import Profile
from domain_cbir.ranking import projection
from domain_cbir.ranking.graph import Graph
from domain_cbir.ranking.layers import LayeredProfile, unit
from domain_cbir.ranking.measure import evenly_spaced
from domain_cbir.ranking.ranker import Ranker
from domain_cbir.weighting.cases import Cases
from domain_cbir.weighting.methods.base import Learned, Lesson, Method
from domain_cbir.weighting.recipe import Recipe
from domain_cbir.weighting.search import Search

MOST_FRAMES, MOST_TO_SEARCH_ON, FRAMES_OF_A_SERIES = 3000, 400, 4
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
            return cases.score(
                self.recipe.measure, np.hstack([1 - MOST_SHARE * points, MOST_SHARE * points]), parts
            )

        def learn(search: Search) -> Learned:
            (best,) = search.run(objective, np.array([0.5]))
            return Learned(LayeredProfile(start.terms, Graph(), round(MOST_SHARE * best, 3)))

        return learn


class Project(Method):
    """Kernel ridge regression to the labels. The optimizer sets its ridge, its sharpness and its share."""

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
        machine, cases = _Machine(ranker, train), Cases.of(few, 2, self.recipe.queries, seed)
        trial, parts = _Machine(ranker, cases.items), cases.empty_parts(2)
        parts[:, 0] = cases.distances(ranker)

        def objective(points: np.ndarray) -> np.ndarray:
            fitness = []
            for ridge, sharpness, share in map(_settings, points):
                places = unit(
                    np.add.reduceat(
                        unit(projection.relative_chances(sharpness * trial.left_out(ridge))), trial.firsts
                    )
                )
                cosines = np.take_along_axis(places[cases.queries] @ places.T, cases.order, axis=1)
                parts[:, 1] = np.sqrt(np.maximum(1 - cosines, 0))
                fitness.append(cases.score(self.recipe.measure, np.array([[1 - share, share]]), parts)[0])
            return np.array(fitness)

        def learn(search: Search) -> Learned:
            middle = np.array([0.5, 0.5, 0.9])
            ridge, sharpness, share = _settings(
                search.run(objective, middle) if len(cases.queries) else middle
            )
            return Learned(LayeredProfile(start.terms, machine.solved(ridge, sharpness), round(share, 3)))

        return learn


class _Machine:
    """The kernel of some items' frames, each of which takes its item's label."""

    def __init__(self, ranker: Ranker, items: Labelled) -> None:
        starts = ranker.starts
        rows = [
            starts[item] + evenly_spaced(starts[item + 1] - starts[item], FRAMES_OF_A_SERIES)
            for item in items.numbers
        ]
        owners = np.repeat(np.arange(len(items)), list(map(len, rows)))
        self.firsts = np.searchsorted(owners, np.arange(len(items)))
        frames = {key: matrix[np.concatenate(rows)] for key, matrix in ranker.vectors.items()}
        inputs = projection.inputs_of(ranker.profile, frames)
        shares = ranker.profile.shares
        self._centre = np.concatenate([values.mean(axis=0) for _, values in inputs])
        self._scale = np.concatenate(
            [_scale(values, term.feature.standardised) * shares[term.title] ** 0.5 for term, values in inputs]
        )
        self._waves = projection.waves(
            (np.hstack([values for _, values in inputs]) - self._centre) * self._scale
        )
        # Past the limit, the rarest labels have no column: they are learned as "none of these".
        commonest = np.argsort(-np.bincount(items.labels), stable=True)[
            : np.clip(len(np.unique(items.labels)), 2, projection.MOST_LABELS)
        ]
        self._targets = (items.labels[owners, None] == commonest).astype(float)
        self._groups = items.groups[owners]

    def solved(self, ridge: float, sharpness: float) -> projection.Projection:
        offsets = self._targets.mean(axis=0)
        kernel = (self._waves @ self._waves.T).astype(float) + ridge * np.eye(len(self._waves))
        matrix = self._waves.T @ np.linalg.solve(kernel, self._targets - offsets).astype(np.float32)
        return projection.Projection.of(self._centre, self._scale, sharpness * np.vstack([matrix, offsets]))

    def left_out(self, ridge: float) -> np.ndarray:
        """Each frame's scores from a machine that never saw its group."""
        scores = np.zeros_like(self._targets)
        for held, strengths, to_held, from_targets, offsets in self._folds:
            scores[held] = (to_held / (strengths + ridge)) @ from_targets + offsets
        return scores

    @cached_property
    def _folds(self) -> list[tuple[np.ndarray, ...]]:
        """Each inner fold's kernel is diagonalised once, after which any ridge costs one product."""
        kernel = (self._waves @ self._waves.T).astype(float)
        order = np.lexsort((self._groups, self._targets.argmax(axis=1)))
        turn = {group: at % splits.FOLDS for at, group in enumerate(dict.fromkeys(self._groups[order]))}
        inner = np.array([turn[group] for group in self._groups])
        folds: list[tuple[np.ndarray, ...]] = []
        for held in (inner == fold for fold in np.unique(inner) if (inner != fold).any()):
            strengths, modes = np.linalg.eigh(kernel[np.ix_(~held, ~held)])
            offsets = self._targets[~held].mean(axis=0)
            folds.append(
                (
                    held,
                    strengths,
                    kernel[np.ix_(held, ~held)] @ modes,
                    modes.T @ (self._targets[~held] - offsets),
                    offsets,
                )
            )
        return folds


def _settings(point: np.ndarray) -> tuple[float, float, float]:
    """A ridge of 0.005 to 0.5, a sharpness of 4 to 16, and the projection's share."""
    return 0.005 * 100 ** point[0], 4 * 4 ** point[1], float(MOST_SHARE * point[2])


def _scale(values: np.ndarray, standardised: bool) -> np.ndarray:
    """Factors after which a feature's values lie, on average, 1 from their mean."""
    spread = values.std(axis=0, dtype=float)
    each = 1 / (spread + 0.01 * np.abs(values).mean(axis=0) + 1e-7) if standardised else np.ones(len(spread))
    size = np.linalg.norm(each * spread)
    return each / size if size > 1e-6 else 0 * each
