"""A supervised metric: frames are compared by the labels that a kernel machine gives them.

The kernel is Gaussian, and is made explicit by random Fourier features. So the projection is one matrix, and
holds none of the frames that it learned from.
"""

import base64
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Profile, Term
from domain_cbir.ranking.layers import Anchors, Layer, Remember
from domain_cbir.ranking.ranker import Vectors

FREQUENCIES = 2048
MOST_LABELS = 256
_LARGEST = 1e15  # so that a sum of products stays within float32


@dataclass(frozen=True)
class Projection(Layer):
    """The arrays are little-endian float32. `matrix` has a row for each wave, and a last one of offsets."""

    name: ClassVar[str] = "projection"
    supervised: ClassVar[bool] = True

    centre: bytes
    scale: bytes
    matrix: bytes

    @classmethod
    def of(cls, centre: np.ndarray, scale: np.ndarray, matrix: np.ndarray) -> Self:
        return cls(*(array.astype("<f4").tobytes() for array in (centre, scale, matrix)))

    def mapper(self, anchors: Anchors, remember: Remember) -> Callable[[Vectors], np.ndarray]:
        centre, scale, flat = (np.frombuffer(one, "<f4") for one in (self.centre, self.scale, self.matrix))
        matrix, profile = flat.reshape(2 * FREQUENCIES + 1, -1), anchors.ranker.profile

        def chances(frames: Vectors) -> np.ndarray:
            inputs = np.hstack([values for _, values in inputs_of(profile, frames)])
            if inputs.shape[1] != len(centre):
                raise CbirError("The profile's projection was made for other features. Run `tune` again.")
            return relative_chances(waves((inputs - centre) * scale) @ matrix[:-1] + matrix[-1])

        return chances

    def as_data(self) -> dict[str, Any]:
        return {
            name: base64.b64encode(getattr(self, name)).decode() for name in ("centre", "scale", "matrix")
        }

    @classmethod
    def from_data(cls, data: Any) -> Self:
        arrays = [
            np.frombuffer(base64.b64decode(data[name], validate=True), "<f4")
            for name in ("centre", "scale", "matrix")
        ]
        labels = arrays[2].reshape(2 * FREQUENCIES + 1, -1).shape[1]
        if len(arrays[0]) != len(arrays[1]) or not 2 <= labels <= MOST_LABELS:
            raise ValueError("its arrays do not fit together")
        if not (np.abs(np.concatenate(arrays)) < _LARGEST).all():
            raise ValueError("its arrays hold numbers that tuning cannot give")
        return cls.of(*arrays)


def inputs_of(profile: Profile, frames: Vectors) -> list[tuple[Term, np.ndarray]]:
    """Each feature's values in a form for Euclidean distance. Blocks are pooled, as their order is chance."""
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


def waves(inputs: np.ndarray) -> np.ndarray:
    """Vectors whose dot product is nearly exp(-|x - y|² / 2)."""
    phases = inputs.astype(np.float32) @ _directions(inputs.shape[1])
    return np.hstack([np.cos(phases), np.sin(phases)]) / np.float32(FREQUENCIES**0.5)


def relative_chances(scores: np.ndarray) -> np.ndarray:
    """A softmax, less its normalisation."""
    return np.exp(scores - scores.max(axis=-1, keepdims=True))


@lru_cache(maxsize=2)
def _directions(inputs: int) -> np.ndarray:
    """Random signs. They come from a hash, since a library's generator may change under a stored profile."""
    stream = hashlib.shake_128(b"domain-cbir projection").digest(inputs * FREQUENCIES // 8)
    bits = np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(inputs, FREQUENCIES)
    return bits * np.float32(2) - np.float32(1)
