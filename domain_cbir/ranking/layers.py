"""A layer maps each frame's features to a short unit vector, whose distance joins theirs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from domain_cbir.features.profile import Profile, Term
from domain_cbir.ranking.measure import Measure, evenly_spaced
from domain_cbir.ranking.ranker import Explanation, Ranker, Vectors, bytes_a_frame, in_pieces

# Gives the array of this name, building it only if it has not been kept.
Remember = Callable[[str, Callable[[], np.ndarray]], np.ndarray]
MOST_ANCHORS, _ANCHOR_BYTES = 1000, 48 << 20


@dataclass(frozen=True, eq=False)
class Anchors:
    """Frames that stand for the whole collection: some `rows` of a ranker by the features alone."""

    ranker: Ranker
    rows: np.ndarray

    @classmethod
    def of(cls, ranker: Ranker) -> Self:
        return cls(ranker, anchor_rows(ranker.vectors))


def anchor_rows(vectors: Vectors) -> np.ndarray:
    most = _ANCHOR_BYTES // bytes_a_frame(vectors)
    return evenly_spaced(len(next(iter(vectors.values()))), int(np.clip(most, 16, MOST_ANCHORS)))


class Layer(ABC):
    name: ClassVar[str]
    # Such a layer gathers the items that it learned from by label, so they are no fair candidates.
    supervised: ClassVar[bool] = False
    # Such a layer places a frame by the anchors, so every frame's place changes with the collection.
    relative: ClassVar[bool] = False

    @abstractmethod
    def mapper(self, anchors: Anchors, remember: Remember) -> Callable[[Vectors], np.ndarray]:
        """The function from some frames' features to their (frames, values), of any length."""

    @abstractmethod
    def as_data(self) -> dict[str, Any]: ...

    @classmethod
    @abstractmethod
    def from_data(cls, data: Any) -> Self:
        """Raises `ValueError`, `KeyError` or `TypeError` for data that `as_data` did not make."""


@dataclass(frozen=True)
class LayeredProfile(Profile):
    """The layer has this `share` of the weight, and the terms divide the rest."""

    layer: Layer
    share: float

    @property
    def shares(self) -> dict[str, float]:
        rest = {title: share * (1 - self.share) for title, share in super().shares.items()}
        return {self.layer.name: self.share} | rest

    def as_data(self) -> dict[str, Any]:
        return super().as_data() | {self.layer.name: {"share": self.share, **self.layer.as_data()}}


def features_of(profile: Profile) -> Profile:
    """The profile without its layer."""
    return Profile(profile.terms)


def is_supervised(profile: Profile) -> bool:
    return isinstance(profile, LayeredProfile) and profile.layer.supervised


@dataclass(frozen=True)
class _LayerTerm(Term):
    @property
    def key(self) -> str:
        return self.name

    @property
    def title(self) -> str:
        return self.name


class LayeredRanker(Ranker):
    """A query needs only its features: its layer is worked out. `title` names the layer among others."""

    def __init__(
        self, profile: LayeredProfile, plain: Ranker, anchors: Anchors, remember: Remember, title: str = ""
    ) -> None:
        self._plain, self._name = plain, profile.layer.name
        self._map = profile.layer.mapper(anchors, remember)
        if title and not profile.layer.relative:
            mapped = plain.derived(f"mapped {title}", self._unit_vectors)
        else:
            mapped = remember("mapped", lambda: self._unit_vectors(plain.vectors))
        super().__init__(
            profile, {**plain.vectors, self._name: mapped}, plain.starts, plain.measures, plain.derived
        )
        halves = np.full(mapped.shape[1], 0.5, np.float32)  # which puts vectors at right angles 1 apart
        of_layer = Measure("euclidean", halves, halves, halves).times(profile.share)
        of_features = [(term, measure.times(1 - profile.share)) for term, measure in self._weighted]
        self._weighted = [(_LayerTerm(self._name, (), "euclidean"), of_layer), *of_features]

    @property
    def plain(self) -> Ranker:
        return self._plain

    def prepared(self, query: Vectors) -> Vectors:
        self._checked_count(query)
        return query if self._name in query else {**query, self._name: self._unit_vectors(query)}

    def nearest(
        self, query: Vectors, k: int = 10, *, among: np.ndarray | None = None, exact: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        return super().nearest(self.prepared(query), k, among=among, exact=exact)

    def distances(self, query: Vectors, among: np.ndarray | None = None) -> np.ndarray:
        return super().distances(self.prepared(query), among)

    def explain(self, query: Vectors, item: int) -> Explanation:
        return super().explain(self.prepared(query), item)

    def _unit_vectors(self, frames: Vectors) -> np.ndarray:
        rows = np.arange(len(next(iter(frames.values()))))
        return np.concatenate(list(map(unit, in_pieces(self._map, frames, rows))))


def unit(vectors: np.ndarray) -> np.ndarray:
    return (vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)).astype(np.float32)
