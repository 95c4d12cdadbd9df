"""Layers on top of the features: a supervised projection, and diffusion on the neighbour graph.

A layer maps each frame's features to a short unit vector, whose distance joins theirs.
"""

import base64
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Profile, Term
from domain_cbir.ranking.bounds import Remember
from domain_cbir.ranking.measure import Measure, evenly_spaced
from domain_cbir.ranking.ranker import Ranker, Vectors, bytes_a_frame, in_pieces

MOST_ANCHORS, _ANCHOR_BYTES = 1000, 48 << 20
# For a projection.
FREQUENCIES, _FORMER_FREQUENCIES = 4096, 2048
MOST_LABELS = 256
_LARGEST = 1e15  # so that a sum of products stays within float32
# For a graph.
DIRECTIONS, STEPS = 40, 4
_NODES_PER_NEIGHBOUR, _FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS = 50, 5, 15


@dataclass(frozen=True, eq=False)
class Anchors:
    """Frames that stand for the whole collection: some `rows` of a ranker by the features alone."""

    ranker: Ranker
    rows: np.ndarray

    @classmethod
    def of(cls, ranker: Ranker) -> Self:
        return cls(ranker, anchor_rows(ranker.vectors))


def anchor_rows(vectors: Vectors) -> np.ndarray:
    """Choose evenly spaced frames as anchors, as many as a bound on memory allows."""
    most = _ANCHOR_BYTES // bytes_a_frame(vectors)
    return evenly_spaced(len(next(iter(vectors.values()))), int(np.clip(most, 16, MOST_ANCHORS)))


class Layer(ABC):
    """What a kind of layer must do."""

    name: ClassVar[str]
    # Such a layer gathers the items that it learned from by label, so they are no fair candidates.
    supervised: ClassVar[bool] = False
    # Such a layer places a frame by the anchors, so every frame's place changes with the collection.
    relative: ClassVar[bool] = False

    @abstractmethod
    def mapper(self, anchors: Anchors, remember: Remember) -> Callable[[Vectors], np.ndarray]:
        """Return the function from some frames' features to their (frames, values), of any length."""

    @abstractmethod
    def as_data(self) -> dict[str, Any]: ...

    @classmethod
    @abstractmethod
    def from_data(cls, data: Any) -> Self:
        """Restore a layer from `as_data`. Other data raises `ValueError`, `KeyError` or `TypeError`."""


@dataclass(frozen=True)
class LayeredProfile(Profile):
    """A profile with a layer, which has this `share` of the weight. The terms divide the rest."""

    layer: Layer
    share: float

    @property
    def shares(self) -> dict[str, float]:
        rest = {title: share * (1 - self.share) for title, share in super().shares.items()}
        return {self.layer.name: self.share} | rest

    def as_data(self) -> dict[str, Any]:
        return super().as_data() | {self.layer.name: {"share": self.share, **self.layer.as_data()}}


def features_of(profile: Profile) -> Profile:
    """Return the profile without its layer."""
    return Profile(profile.terms)


def is_supervised(profile: Profile) -> bool:
    """Whether the profile has a layer that learned from labels."""
    return isinstance(profile, LayeredProfile) and profile.layer.supervised


def remembered_in(kept: dict[tuple[str, Profile], np.ndarray], profile: LayeredProfile) -> Remember:
    """Keep a layer's arrays in `kept`, where they serve every profile that differs only in its share."""

    def remember(name: str, build: Callable[[], np.ndarray]) -> np.ndarray:
        if (key := (name, replace(profile, share=1))) not in kept:
            kept[key] = build()
        return kept[key]

    return remember


@dataclass(frozen=True)
class _LayerTerm(Term):
    @property
    def key(self) -> str:
        return self.name

    @property
    def title(self) -> str:
        return self.name


class LayeredRanker(Ranker):
    """Ranks by a layer and the features together. A query needs only its features.

    `title` names the layer among others that are kept.
    """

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
            profile,
            {**plain.vectors, self._name: mapped},
            plain.starts,
            plain.measures,
            plain.derived,
            plain.remembered,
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

    def _unit_vectors(self, frames: Vectors) -> np.ndarray:
        rows = np.arange(len(next(iter(frames.values()))))
        return np.concatenate(list(map(unit, in_pieces(self._map, frames, rows))))


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale each vector to length 1."""
    return (vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)).astype(np.float32)


@dataclass(frozen=True)
class Projection(Layer):
    """A supervised metric: frames are compared by the labels that kernel ridge regression gives them.

    The Gaussian kernel is made explicit by random Fourier features, so the projection holds none of the
    frames that it learned from. The arrays are little-endian float32. `matrix` has a row for each wave, and a
    last one of offsets. Only projections that an earlier release stored have waves that are not `orthogonal`,
    and half as many.
    """

    name: ClassVar[str] = "projection"
    supervised: ClassVar[bool] = True

    centre: bytes
    scale: bytes
    matrix: bytes
    orthogonal: bool = True

    @classmethod
    def of(cls, centre: np.ndarray, scale: np.ndarray, matrix: np.ndarray) -> Self:
        first, second, third = (array.astype("<f4").tobytes() for array in (centre, scale, matrix))
        return cls(first, second, third)

    def mapper(self, anchors: Anchors, remember: Remember) -> Callable[[Vectors], np.ndarray]:
        centre, scale, flat = (np.frombuffer(one, "<f4") for one in (self.centre, self.scale, self.matrix))
        matrix, profile = flat.reshape(2 * _frequencies(self.orthogonal) + 1, -1), anchors.ranker.profile

        def chances(frames: Vectors) -> np.ndarray:
            inputs = np.hstack([values for _, values in inputs_of(profile, frames)])
            if inputs.shape[1] != len(centre):
                raise CbirError("The profile's projection was made for other features. Run `tune` again.")
            scores = waves((inputs - centre) * scale, orthogonal=self.orthogonal) @ matrix[:-1] + matrix[-1]
            return relative_chances(scores)

        return chances

    def as_data(self) -> dict[str, Any]:
        arrays = {
            name: base64.b64encode(getattr(self, name)).decode() for name in ("centre", "scale", "matrix")
        }
        return arrays | ({"orthogonal": True} if self.orthogonal else {})

    @classmethod
    def from_data(cls, data: Any) -> Self:
        arrays = [
            np.frombuffer(base64.b64decode(data[name], validate=True), "<f4")
            for name in ("centre", "scale", "matrix")
        ]
        orthogonal = data.get("orthogonal") is True
        labels = arrays[2].reshape(2 * _frequencies(orthogonal) + 1, -1).shape[1]
        if len(arrays[0]) != len(arrays[1]) or not 2 <= labels <= MOST_LABELS:
            raise ValueError("its arrays do not fit together")
        if not (np.abs(np.concatenate(arrays)) < _LARGEST).all():
            raise ValueError("its arrays hold numbers that tuning cannot give")
        return replace(cls.of(*arrays), orthogonal=orthogonal)


def inputs_of(profile: Profile, frames: Vectors) -> list[tuple[Term, np.ndarray]]:
    """Put each feature's values in a form for Euclidean distance.

    Blocks are pooled, as their order is chance.
    """
    inputs = []
    for term in (term for term in profile.terms if term.weight):
        values = frames[term.key]
        if term.distance == "blocks":
            weights = np.array(term.parts or [1] * term.part_count, np.float32)
            values = np.array([weights @ one.reshape(len(weights), -1) for one in values]) / weights.sum()
        if term.feature.distance in ("root", "blocks"):  # a histogram
            values = np.sqrt(values)
        inputs.append((term, values.astype(np.float32)))
    return inputs


def waves(inputs: np.ndarray, *, orthogonal: bool = True) -> np.ndarray:
    """Compute random Fourier features: vectors whose dot product is nearly exp(-|x - y|² / 2)."""
    phases = inputs.astype(np.float32) @ _directions(inputs.shape[1], orthogonal)
    return np.hstack([np.cos(phases), np.sin(phases)]) / np.float32(phases.shape[1] ** 0.5)


def relative_chances(scores: np.ndarray) -> np.ndarray:
    """Compute a softmax without its normalisation."""
    return np.exp(scores - scores.max(axis=-1, keepdims=True))


def _frequencies(orthogonal: bool) -> int:
    return FREQUENCIES if orthogonal else _FORMER_FREQUENCIES


@lru_cache(maxsize=2)
def _directions(inputs: int, orthogonal: bool) -> np.ndarray:
    """Random signs. They come from a hash, since a library's generator may change under a stored profile.

    Orthogonal ones are Hadamard matrices side by side, with each row's sign drawn by lot. They halve the
    kernel's error.
    """
    count = _frequencies(orthogonal)
    stream = hashlib.shake_128(b"domain-cbir projection").digest(inputs * count // 8)
    bits = np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(inputs, count)
    if orthogonal:
        rows, columns = np.arange(inputs, dtype=np.uint32), np.arange(count, dtype=np.uint32)
        side = min(1 << (inputs - 1).bit_length(), count)
        bits = bits[:, ::side].repeat(side, axis=1) ^ np.bitwise_count(rows[:, None] & columns) & 1
    return bits * np.float32(2) - np.float32(1)


@dataclass(frozen=True)
class Graph(Layer):
    """Diffusion on the neighbour graph: frames are near if many short paths join them.

    The nodes are a bounded sample of the collection. Any frame is placed by its nearest nodes, so no matrix
    of all items against all is ever made.
    """

    name: ClassVar[str] = "graph"
    relative: ClassVar[bool] = True

    def mapper(self, anchors: Anchors, remember: Remember) -> Callable[[Vectors], np.ndarray]:
        places = remember("nodes", lambda: _places_of_nodes(anchors))
        return lambda frames: _links(anchors, frames) @ places

    def as_data(self) -> dict[str, Any]:
        return {}

    @classmethod
    def from_data(cls, data: Any) -> Self:
        return cls()


def _links(anchors: Anchors, frames: Vectors) -> np.ndarray:
    """(frames, nodes): the chance of a step from each frame to each of its nearest nodes."""
    distances = anchors.ranker.frame_distances(frames, anchors.rows).T
    nodes = len(anchors.rows)
    count = min(int(np.clip(nodes // _NODES_PER_NEIGHBOUR, _FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS)), nodes)
    reach = np.partition(distances, count - 1)[:, count - 1 : count]
    weights = np.exp(-np.square(np.minimum(distances / (reach + 1e-9), 2))) * (distances <= reach)
    return weights / weights.sum(axis=1, keepdims=True)


def _places_of_nodes(anchors: Anchors) -> np.ndarray:
    """The slowest modes of a random walk, each shrunk by how far it dies away in `STEPS` steps."""
    nodes = {key: matrix[anchors.rows] for key, matrix in anchors.ranker.vectors.items()}
    links = _links(anchors, nodes).astype(float)
    roots = np.sqrt(links.sum(axis=0))
    walk = (links / roots).T @ (links / roots)
    # The mode that is the same everywhere says nothing. It is taken out by name, since islands tie with it.
    strengths, modes = np.linalg.eigh(walk - np.outer(roots, roots) / (roots @ roots))
    return (modes[:, -DIRECTIONS:] * strengths[-DIRECTIONS:] ** STEPS / roots[:, None]).astype(np.float32)
