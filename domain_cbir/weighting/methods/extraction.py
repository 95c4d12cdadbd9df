"""`extraction`: where a histogram's bins lie, and which wavelet is used. Each file is read once."""

from functools import cached_property

import numpy as np

from domain_cbir.evaluation import splits
from domain_cbir.evaluation.labelled import Labelled
from domain_cbir.features.profile import Profile, Term
from domain_cbir.ranking.measure import Measure
from domain_cbir.results import Progress
from domain_cbir.weighting.bench import Bench
from domain_cbir.weighting.cases import Cases
from domain_cbir.weighting.methods.base import Learned, Lesson, Method
from domain_cbir.weighting.methods.knobs import KNOBS, Knob
from domain_cbir.weighting.recipe import Recipe
from domain_cbir.weighting.search import Search

MOST_FRAMES, FRAMES_OF_A_SERIES = 400, 3
_MEMBERS_AT_ONCE = 16  # each holds every training frame's vectors


class Extraction(Method):
    budget = 1000
    reads_files = True

    def __init__(self, bench: Bench, recipe: Recipe, progress: Progress) -> None:
        super().__init__(bench, recipe, progress)
        self._summaries: dict[str, dict[int, np.ndarray]] = {}

    @staticmethod
    def lacks(start: Profile, recipe: Recipe) -> str | None:
        if _knobs(start):
            return None
        return f"one of {', '.join(KNOBS)}. Add some with `index --features default,method1`"

    @cached_property
    def _small(self) -> Bench:
        """The items whose summaries are kept. Every fold trains on those of them that are its own."""
        frames = np.minimum(np.diff(self.bench.starts), FRAMES_OF_A_SERIES).mean()
        places = splits.sample(self.bench.items, int(MOST_FRAMES / frames), self.recipe.seed)
        return self.bench.part(places, FRAMES_OF_A_SERIES)

    def lesson(self, train: Labelled, start: Profile) -> Lesson:
        small, knobs = self._small, _knobs(start)
        ours = small.items.at(np.isin(small.ids, self.bench.ids[train.numbers]))
        cases = Cases.of(ours, 1, self.recipe.queries, self.recipe.seed)
        if not len(cases.queries):
            return lambda search: Learned(start)
        pairs = _Pairs(small, cases)
        gathered = [
            knob.gather([self._summaries_of(knob, knobs)[row] for row in pairs.rows]) for knob in knobs
        ]
        fixed = np.zeros((len(pairs.rows), len(pairs.asking)), np.float32)
        for term, measure in zip(start.terms, small.ranker(start).measures, strict=True):
            if term.weight and term.name not in KNOBS:
                pairs.add(fixed, term, measure, small.vectors[term.key][pairs.rows])
        stand_ins = [knob.stand_in for knob in knobs]
        cuts = np.cumsum([len(knob.start()) for knob in knobs])[:-1]

        def objective(points: np.ndarray) -> np.ndarray:
            fitness = []
            for batch in np.split(points, range(_MEMBERS_AT_ONCE, len(points), _MEMBERS_AT_ONCE)):
                turned = zip(knobs, gathered, np.split(batch, cuts, axis=1), strict=True)
                for vectors in zip(*(knob.vectors(*given) for knob, *given in turned), strict=True):
                    distances = fixed.copy()
                    for term, matrix in zip(stand_ins, vectors, strict=True):
                        pairs.add(distances, term, Measure.fit(term, matrix), matrix)
                    fitness.append(
                        cases.score(self.recipe.measure, np.ones((1, 1)), pairs.of_items(distances))[0]
                    )
            return np.array(fitness)

        def learn(search: Search) -> Learned:
            best = np.split(search.run(objective, np.concatenate([knob.start() for knob in knobs])), cuts)
            tuned = {knob.term: knob.tuned(point) for knob, point in zip(knobs, best, strict=True)}
            return Learned(Profile(tuple(tuned.get(term, term) for term in start.terms)))

        return learn

    def _summaries_of(self, knob: Knob, together: list[Knob]) -> dict[int, np.ndarray]:
        if knob.key not in self._summaries:
            found = dict(self._small.reread(together, self.progress))
            self._summaries |= {
                one.key: {row: values[one.key] for row, values in found.items()} for one in together
            }
        return self._summaries[knob.key]


class _Pairs:
    """The frames of the training items (`rows` of the bench), and those among them of the queries."""

    def __init__(self, bench: Bench, cases: Cases) -> None:
        numbers, self._order = cases.items.numbers, cases.order
        lengths = np.diff(bench.starts)[numbers]
        owners = np.repeat(np.arange(len(numbers)), lengths)
        self._firsts, self._asked = np.cumsum(lengths) - lengths, lengths[cases.queries]
        self.rows = bench.starts[numbers][owners] + np.arange(len(owners)) - self._firsts[owners]
        self.asking = np.flatnonzero(np.isin(owners, cases.queries))

    def add(self, distances: np.ndarray, term: Term, measure: Measure, matrix: np.ndarray) -> None:
        weighted = measure.with_parts(term.parts).times(term.weight)
        weighted.add_to(distances, matrix, np.arange(len(matrix)), matrix[self.asking])

    def of_items(self, distances: np.ndarray) -> np.ndarray:
        """From (frames, query frames) to the one part that `Cases.score` takes."""
        if len(distances) > len(self._firsts):
            nearest = np.minimum.reduceat(distances, self._firsts)
            distances = np.add.reduceat(nearest, np.cumsum(self._asked) - self._asked, axis=1)
        return np.ascontiguousarray(np.take_along_axis(distances.T, self._order, axis=1))[:, None]


def _knobs(profile: Profile) -> list[Knob]:
    return [KNOBS[term.name](term) for term in profile.terms if term.name in KNOBS and term.weight]
