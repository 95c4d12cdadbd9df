"""A simulated user, who judges the 20 best unjudged hits each round by their labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from domain_cbir import Collection, Item
from workflows.common.tables import print_table
from workflows.measuring.estimates import Estimate

TOP, MOST_ROUNDS, SATISFIED, ROUNDS_SHOWN = 20, 10, 0.9, 2
NO_LEARNING = "none"  # the first ranking, with the judged items moved up or taken out


@dataclass
class Trail:
    """By round, from 0: P@20 and Perf with the judged items counted, and P@20 of the unjudged alone."""

    precision: list[float] = field(default_factory=list)
    perf: list[float] = field(default_factory=list)
    unjudged: list[float] = field(default_factory=list)
    unjudged_before: list[float] = field(default_factory=list)  # the first ranking's, less the same items
    rounds: int = MOST_ROUNDS


@dataclass(frozen=True)
class User:
    """`items` are those that `where` leaves."""

    collection: Collection
    items: list[Item]
    where: Mapping[str, str] | None
    profile: str

    @classmethod
    def of(
        cls, collection: Collection, where: Mapping[str, str] | None = None, profile: str = "default"
    ) -> "User":
        return cls(collection, collection.items(where=where), where, profile)

    def queries(self, most: int) -> list[Item]:
        return [self.items[at] for at in np.random.default_rng(0).permutation(len(self.items))[:most]]

    def candidates(self, query: Item) -> list[Item]:
        return [
            one for one in self.items if one.id != query.id and not (one.group and one.group == query.group)
        ]

    def session(self, query: Item, learner: str) -> Trail:
        """It goes on until the user is satisfied, and for at least the rounds that are shown."""
        good = {one.id or 0 for one in self.candidates(query) if one.label == query.label}
        first, judged, trail, satisfied = self._first_ranking(query), list[int](), Trail(), False
        for round_ in range(MOST_ROUNDS + 1):
            before = [item for item in first if item not in judged]
            ranking = self._ranking(query, learner, judged, good, before)
            unjudged = [item for item in ranking if item not in judged][:TOP]
            finds = len(good.intersection(ranking[:TOP]))
            trail.precision.append(finds / TOP)
            trail.perf.append(0.7 * finds / TOP + 0.3 * finds / len(good))
            trail.unjudged.append(len(good.intersection(unjudged)) / TOP)
            trail.unjudged_before.append(len(good.intersection(before[:TOP])) / TOP)
            wanted = min(TOP, len(good))
            if not satisfied and len(good.intersection(ranking[:wanted])) >= SATISFIED * wanted:
                satisfied, trail.rounds = True, round_
            if satisfied and round_ >= ROUNDS_SHOWN:
                break
            judged += unjudged
        return trail

    def _first_ranking(self, query: Item) -> list[int]:
        ids, ranker = self.collection.ranker(self.profile)
        allowed = {one.id for one in self.candidates(query)}
        distances = ranker.distances(ranker.frames_of(ids.index(query.id or 0)))
        return [ids[at] for at in distances.argsort(stable=True) if ids[at] in allowed]

    def _ranking(
        self, query: Item, learner: str, judged: list[int], good: set[int], before: list[int]
    ) -> list[int]:
        relevant = [item for item in judged if item in good]
        if learner == NO_LEARNING or not judged:
            return relevant + before
        (result,) = self.collection.search(
            query.paths,
            len(relevant) + TOP,
            profile=self.profile,
            where=self.where,
            relevant=relevant,
            irrelevant=[item for item in judged if item not in good],
            learner=learner,
        )
        return [hit.id or 0 for hit in result.hits]


Trails = Mapping[str, Sequence[Trail]]


def print_trails(title: str, trails: Trails) -> None:
    """The gain is over the first ranking with the same items taken out, after one round."""

    def by_round(sessions: Sequence[Trail], measure: str) -> str:
        means = np.mean([getattr(one, measure)[: ROUNDS_SHOWN + 1] for one in sessions], axis=0)
        return ", ".join(f"{mean:.3f}" for mean in means)

    print_table(
        (title, "rounds", "P@20 by round", "Perf by round", "unjudged P@20 by round", "unjudged gain"),
        (
            (
                name,
                Estimate.of(np.array([[one.rounds for one in sessions]])),
                *(by_round(sessions, measure) for measure in ("precision", "perf", "unjudged")),
                Estimate.of(
                    np.array([[one.unjudged[1] - one.unjudged_before[1] for one in sessions]])
                ).signed,
            )
            for name, sessions in trails.items()
        ),
    )


def print_round_claims(learner: str, rivals: Sequence[str], trails: Trails, asked: Sequence[Item]) -> None:
    groups = np.array([query.group or str(query.id) for query in asked])
    rounds = {name: np.array([[one.rounds for one in sessions]]) for name, sessions in trails.items()}
    saved = {rival: Estimate.of(rounds[rival] - rounds[learner], groups) for rival in rivals}
    print_table(
        (f"{learner} against", "rounds saved", "claim"),
        ((rival, estimate.signed, estimate.verdict) for rival, estimate in saved.items()),
    )
