"""The method `extraction`, which tunes where a histogram's bins lie and which wavelet is used.

Each picture is read once, into a summary from which its vectors under any settings follow quickly.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np

from domain_cbir.evaluation import splits
from domain_cbir.evaluation.labelled import Labelled
from domain_cbir.features.blocks import FULL_BLOCK
from domain_cbir.features.picture import BLOCK_FRAME, Picture
from domain_cbir.features.profile import Profile, Term
from domain_cbir.features.wavelets import six_tap_filter
from domain_cbir.ranking.matrices import runs_of
from domain_cbir.ranking.measure import Measure, evenly_spaced
from domain_cbir.ranking.parts import or_equal
from domain_cbir.results import Progress
from domain_cbir.threads import shared_out
from domain_cbir.tuning.dataset import Dataset
from domain_cbir.tuning.fitness import TrainingQueries
from domain_cbir.tuning.methods import extraction_kernels
from domain_cbir.tuning.methods.base import Learned, Method, Trainer
from domain_cbir.tuning.optimization import Optimization, Recipe

MOST_FRAMES, FRAMES_OF_AN_EXAMPLE = 400, 3
_MEMBERS_AT_ONCE = 16  # each holds every training frame's vectors
BLOCKS_SAMPLED_ACROSS = 4
_Packed = tuple[np.ndarray, np.ndarray, np.ndarray]  # a kernel's first arguments
_STEPS_A_VALUE = 16  # of either kernel, roughly


@dataclass(frozen=True)
class TunableFeature(ABC):
    """A term whose settings can be tuned, and the `Extractor` of its summary.

    A point encodes the settings as coordinates in 0..1.
    """

    term: Term

    @property
    def key(self) -> str:
        return f"{self.term.name} {self.term.options.get('block_size')}"

    @property
    def stand_in(self) -> Term:
        """The term that `vectors` are of. It may have fewer blocks."""
        if self.term.distance != "blocks":
            return replace(self.term, parts=())
        parts = np.take(self.term.parts, self._sampled_blocks()) if self.term.parts else np.zeros(0)
        fewer = self.term.with_settings(block_size=BLOCK_FRAME // BLOCKS_SAMPLED_ACROSS)
        return replace(fewer, parts=tuple(parts) if parts.any() else ())

    def tuned(self, point: np.ndarray) -> Term:
        """Return the term with the settings of a point."""
        # A value's weight means nothing once its bin has moved, but a block's place is what it was.
        parts = self.term.parts if self.term.distance == "blocks" else ()
        return replace(self.term.with_settings(**self.settings(point)), parts=parts)

    def _sampled_blocks(self) -> np.ndarray:
        across = round(self.term.part_count**0.5)
        lines = evenly_spaced(across - 1, BLOCKS_SAMPLED_ACROSS)  # the last line may be partial
        return (lines[:, None] * across + lines).ravel()

    def _fine(self, picture: Picture, **axes: tuple[float, ...]) -> np.ndarray:
        """The feature with these finer bins, as (blocks, bins of each axis...)."""
        shape = [len(axis) for axis in axes.values()]
        values = self.term.with_settings(**axes).extract(picture).reshape(-1, *shape)
        return values[self._sampled_blocks()] if self.term.distance == "blocks" else values

    @abstractmethod
    def start(self) -> np.ndarray:
        """Return the point nearest to the term's present settings."""

    @abstractmethod
    def settings(self, point: np.ndarray) -> dict[str, Any]:
        """Return the settings that a point stands for."""

    @abstractmethod
    def extract(self, picture: Picture) -> np.ndarray:
        """Return a picture's summary."""

    @abstractmethod
    def gather(self, summaries: Sequence[np.ndarray]) -> Any:
        """Put the summaries of all training frames in the layout that `vectors` reads fastest."""

    @abstractmethod
    def vectors(self, gathered: Any, points: np.ndarray) -> list[np.ndarray]:
        """Return, for each point, the (frames, values) that extraction with its settings would give."""


class HsvWidths(TunableFeature):
    """Bin edges move on a fine grid, so that any histogram is a look-up in a cumulative one."""

    @property
    def _cells(self) -> dict[str, int]:
        cells = (48, 16, 16) if self.term.distance == "blocks" else (72, 32, 32)
        wanted = zip(("hue", "saturation", "value"), cells, strict=True)
        return {name: max(count, len(self.term.options[name])) for name, count in wanted}

    @property
    def key(self) -> str:
        return f"{super().key} {self._cells}"

    def start(self) -> np.ndarray:
        pieces = []
        for name, count in self._cells.items():
            spare = np.maximum(_shared_out(count, np.array(self.term.options[name])) - 1, 0)
            pieces.append(spare / max(spare.max(), 1) / 2)  # halfway, so that any bin can grow
        return np.concatenate(pieces)

    def settings(self, point: np.ndarray) -> dict[str, Any]:
        """Each bin has one cell of the grid, and its coordinate's share of the spare ones."""
        pieces = _pieces(point, [len(self.term.options[name]) for name in self._cells])
        return {
            name: tuple(map(float, _shared_out(count - len(piece), piece) + 1))
            for (name, count), piece in zip(self._cells.items(), pieces, strict=True)
        }

    def extract(self, picture: Picture) -> np.ndarray:
        fine = self._fine(picture, **{name: (1.0,) * count for name, count in self._cells.items()})
        cumulative = fine.cumsum(1, float).cumsum(2).cumsum(3).astype(np.float32)
        return np.pad(cumulative, ((0, 0), (1, 0), (1, 0), (1, 0)))

    def gather(self, summaries: Sequence[np.ndarray]) -> np.ndarray:
        """As (hue, saturation, value, frames, blocks), so that a corner's values lie together."""
        return np.stack([np.moveaxis(one, 0, -1) for one in summaries], axis=-2)

    def vectors(self, gathered: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
        found = []
        for point in points:
            edges = [np.cumsum([0, *widths]).astype(int) for widths in self.settings(point).values()]
            bins = np.diff(np.diff(np.diff(gathered[np.ix_(*edges)], axis=0), axis=1), axis=2)
            values = np.moveaxis(bins, (3, 4), (0, 1)).reshape(bins.shape[3], -1)
            found.append(np.where(values > 1e-6, values, 0).astype(self.term.dtype))  # less is rounding
        return found


class LabCentres(TunableFeature):
    """Bin centres move on a fine grid. Sharing a pixel among fine bins, then coarse ones, loses nothing."""

    _NODES = (("lightness", 15, 100, 5), ("redness", -12, 12, 4), ("yellowness", -8, 40, 1))

    @property
    def _nodes(self) -> dict[str, np.ndarray]:
        return {
            name: np.linspace(low, high, max((high - low) // step + 1, len(self.term.options[name])))
            for name, low, high, step in self._NODES
        }

    @property
    def key(self) -> str:
        return f"{super().key} {[len(nodes) for nodes in self._nodes.values()]}"

    def start(self) -> np.ndarray:
        pieces = []
        for name, nodes in self._nodes.items():
            at = np.abs(nodes[:, None] - self.term.options[name]).argmin(axis=0)
            spare = np.maximum(np.diff([-1, *at, len(nodes)]) - 1, 0)
            pieces.append(spare / max(spare.max(), 1))
        return np.concatenate(pieces)

    def settings(self, point: np.ndarray) -> dict[str, Any]:
        """An axis of n centres has n + 1 coordinates: the room before, between and after them."""
        pieces = _pieces(point, [len(self.term.options[name]) + 1 for name in self._nodes])
        centres = {}
        for (name, nodes), room in zip(self._nodes.items(), pieces, strict=True):
            skipped = _shared_out(len(nodes) - len(self.term.options[name]), room)
            centres[name] = tuple(nodes[np.cumsum(skipped[:-1] + 1) - 1].tolist())
        return centres

    def extract(self, picture: Picture) -> np.ndarray:
        return self._fine(picture, **{name: tuple(nodes) for name, nodes in self._nodes.items()})

    def gather(self, summaries: Sequence[np.ndarray]) -> _Packed:
        """A picture of nearly one colour fills few of the fine bins, so only those are kept."""
        blocks = np.concatenate(summaries).reshape(len(summaries) * len(summaries[0]), -1)
        owners, filled = np.nonzero(blocks)
        where = np.column_stack(np.unravel_index(filled, summaries[0].shape[1:])).astype(np.uint16)
        return np.searchsorted(owners, np.arange(len(blocks) + 1)), where, blocks[owners, filled]

    def vectors(self, gathered: _Packed, points: np.ndarray) -> list[np.ndarray]:
        def vectors_at(point: np.ndarray) -> np.ndarray:
            axes = zip(self._nodes.values(), self.settings(point).values(), strict=True)
            places = [np.interp(nodes, centres, np.arange(len(centres))) for nodes, centres in axes]
            shape = tuple(int(one.max()) + 1 for one in places)
            blocks = extraction_kernels.coarsened(*gathered, *places, shape)
            counts = np.rint(blocks).clip(0, FULL_BLOCK).astype(np.uint16)
            return counts.reshape(len(blocks) // BLOCKS_SAMPLED_ACROSS**2, -1)

        steps = _STEPS_A_VALUE * len(gathered[2])
        return list(chain(*shared_out(lambda some: list(map(vectors_at, points[some])), len(points), steps)))


class WaveletAngles(TunableFeature):
    """No summary can stand for the picture here, so a kernel filters it for a whole population at once."""

    def start(self) -> np.ndarray:
        angles = np.concatenate([self.term.options["column_angles"], self.term.options["row_angles"]])
        return (angles / (2 * np.pi) + 0.5) % 1

    def settings(self, point: np.ndarray) -> dict[str, Any]:
        angles = ((point - 0.5) * 2 * np.pi).round(4).tolist()
        return {"column_angles": tuple(angles[:2]), "row_angles": tuple(angles[2:])}

    def extract(self, picture: Picture) -> np.ndarray:
        return extraction_kernels.laid_out(picture.grey_levels)

    def gather(self, summaries: Sequence[np.ndarray]) -> _Packed:
        starts = np.cumsum([0, *(one.size for one in summaries)])
        heights = np.array([len(one) for one in summaries])
        return np.concatenate([one.ravel() for one in summaries]), starts, heights

    def vectors(self, gathered: _Packed, points: np.ndarray) -> list[np.ndarray]:
        filters = [[six_tap_filter(*angles) for angles in self.settings(point).values()] for point in points]
        (pixels, starts, heights), taps = gathered, np.array(filters, np.float32)
        pieces = shared_out(
            lambda some: extraction_kernels.subband_statistics(
                pixels, starts[some.start :], heights[some], taps
            ),
            len(heights),
            _STEPS_A_VALUE * len(points) * len(pixels) // len(heights),
        )
        return list(np.concatenate(pieces, axis=1))


TUNABLE_FEATURES: dict[str, type[TunableFeature]] = {
    "hsv_histogram": HsvWidths,
    "hsv_blocks": HsvWidths,
    "lab_blocks": LabCentres,
    "parametric_wavelet": WaveletAngles,
}


class Extraction(Method):
    """Learns the settings of all the tunable features of a profile together."""

    budget = 1000
    reads_pictures = True

    def __init__(self, dataset: Dataset, recipe: Recipe, progress: Progress) -> None:
        super().__init__(dataset, recipe, progress)
        self._summaries: dict[str, dict[int, np.ndarray]] = {}

    @staticmethod
    def lacks(start: Profile, recipe: Recipe) -> str | None:
        if _tunable(start):
            return None
        return f"one of {', '.join(TUNABLE_FEATURES)}. Add some with `index --features default,method1`"

    @cached_property
    def _small(self) -> Dataset:
        """The examples whose summaries are kept. Every fold trains on those of them that are its own."""
        frames = np.minimum(np.diff(self.dataset.starts), FRAMES_OF_AN_EXAMPLE).mean()
        places = splits.sample(self.dataset.examples, int(MOST_FRAMES / frames), self.recipe.seed)
        return self.dataset.subset(places, FRAMES_OF_AN_EXAMPLE)

    def trainer(self, training: Labelled, start: Profile) -> Trainer:
        small, features = self._small, _tunable(start)
        ours = small.examples.at(np.isin(small.ids, self.dataset.ids[training.numbers]))
        queries = TrainingQueries.of(ours, 1, self.recipe.queries, self.recipe.seed)
        if not len(queries.places):
            return lambda optimization: Learned(start)
        pairs = _Pairs(small, queries)
        gathered = [
            feature.gather([self._summaries_of(feature, features)[row] for row in pairs.rows])
            for feature in features
        ]
        fixed = np.zeros((len(pairs.rows), len(pairs.asking)), np.float32)
        for term, measure in zip(start.terms, small.ranker(start).measures, strict=True):
            if term.weight and term.name not in TUNABLE_FEATURES:
                pairs.add(fixed, term, measure, small.vectors[term.key][pairs.rows])
        stand_ins = [feature.stand_in for feature in features]
        cuts = np.cumsum([len(feature.start()) for feature in features])[:-1]

        def objective(points: np.ndarray) -> np.ndarray:
            fitness = []
            for batch in np.split(points, range(_MEMBERS_AT_ONCE, len(points), _MEMBERS_AT_ONCE)):
                asked = zip(features, gathered, np.split(batch, cuts, axis=1), strict=True)
                for vectors in zip(*(feature.vectors(*given) for feature, *given in asked), strict=True):
                    distances = fixed.copy()
                    for term, matrix in zip(stand_ins, vectors, strict=True):
                        pairs.add(distances, term, Measure.fit(term, matrix), matrix)
                    fitness.append(
                        queries.score(self.recipe.measure, np.ones((1, 1)), pairs.by_example(distances))[0]
                    )
            return np.array(fitness)

        def learn(optimization: Optimization) -> Learned:
            best = optimization.run(objective, np.concatenate([one.start() for one in features]))
            points = zip(features, np.split(best, cuts), strict=True)
            tuned = {feature.term: feature.tuned(point) for feature, point in points}
            return Learned(Profile(tuple(tuned.get(term, term) for term in start.terms)))

        return learn

    def _summaries_of(self, feature: TunableFeature, together: list[TunableFeature]) -> dict[int, np.ndarray]:
        if feature.key not in self._summaries:
            found = dict(self._small.extract(together, self.progress))
            self._summaries |= {
                one.key: {row: values[one.key] for row, values in found.items()} for one in together
            }
        return self._summaries[feature.key]


class _Pairs:
    """The frames of the training examples (`rows` of the dataset), and those among them of the queries."""

    def __init__(self, dataset: Dataset, queries: TrainingQueries) -> None:
        numbers, self._order = queries.examples.numbers, queries.order
        lengths = np.diff(dataset.starts)[numbers]
        owners = np.repeat(np.arange(len(numbers)), lengths)
        self._firsts, self._asked = np.cumsum(lengths) - lengths, lengths[queries.places]
        self.rows = runs_of(dataset.starts[numbers], lengths)
        self.asking = np.flatnonzero(np.isin(owners, queries.places))

    def add(self, distances: np.ndarray, term: Term, measure: Measure, matrix: np.ndarray) -> None:
        weighted = measure.with_parts(term.parts).times(term.weight)
        weighted.add_to(distances, matrix, np.arange(len(matrix)), matrix[self.asking])

    def by_example(self, distances: np.ndarray) -> np.ndarray:
        """From (frames, query frames) to the one part that `TrainingQueries.score` takes."""
        if len(distances) > len(self._firsts):
            nearest = np.minimum.reduceat(distances, self._firsts)
            distances = np.add.reduceat(nearest, np.cumsum(self._asked) - self._asked, axis=1)
        return np.ascontiguousarray(np.take_along_axis(distances.T, self._order, axis=1))[:, None]


def _tunable(profile: Profile) -> list[TunableFeature]:
    return [
        TUNABLE_FEATURES[term.name](term)
        for term in profile.terms
        if term.name in TUNABLE_FEATURES and term.weight
    ]


def _pieces(point: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    return [point[start:end] for start, end in pairwise(np.cumsum([0, *sizes]))]


def _shared_out(total: int, weights: np.ndarray) -> np.ndarray:
    """Whole numbers in the ratios of `weights`, as near as may be, that add up to `total`."""
    ends = np.cumsum(or_equal(weights))
    return np.diff(np.rint(ends * (total / ends[-1])), prepend=0).astype(int)
