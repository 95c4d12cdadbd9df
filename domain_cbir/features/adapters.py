"""Turns pictures into a network's input, and its last states into vectors, whichever library runs it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

# Patches tell texture, which helps a learned metric, but also style, which misleads an untuned one.
_PATCH_LENGTH = 0.5


@dataclass(frozen=True)
class Preprocessing:
    """The input size and scaling that a model's settings state, which is all that many processors apply."""

    size: tuple[int, int]  # width, height
    resample: Image.Resampling
    factor: float
    mean: Any
    deviation: Any

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Preprocessing":
        """Read the contents of a `preprocessor_config.json`."""
        size = (config.get("do_center_crop", True) and config.get("crop_size")) or config["size"]
        if isinstance(size, Mapping):
            size = size.get("shortest_edge") or (size["width"], size["height"])
        normalises = config.get("do_normalize", True)
        return cls(
            (size, size) if isinstance(size, int) else size,
            Image.Resampling(config.get("resample", Image.Resampling.BILINEAR)),
            config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1,
            config["image_mean"] if normalises else 0,
            config["image_std"] if normalises else 1,
        )

    def __call__(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        """Prepare uint8 RGB pictures of any size, as float32 (pictures, 3, rows, columns)."""
        return self.scaled(self.fitted(pictures))

    def fitted(self, pictures: Sequence[np.ndarray], side: int | None = None) -> np.ndarray:
        """Stretch pictures to the input size, or to a square of `side` pixels, and stack them."""
        return np.stack(stretched(pictures, (side, side) if side else self.size, self.resample))

    def scaled(self, fitted: np.ndarray) -> np.ndarray:
        """Turn what `fitted` gave into a network's input."""
        scaled = (fitted * np.float32(self.factor) - np.float32(self.mean)) / np.float32(self.deviation)
        return np.ascontiguousarray(scaled.transpose(0, 3, 1, 2))


def stretched(
    pictures: Sequence[np.ndarray], size: tuple[int, int], resample: int | None
) -> list[np.ndarray]:
    """Return each whole picture at this width and height, as a crop would hide its edges."""
    return [np.asarray(Image.fromarray(one).resize(size, resample)) for one in pictures]


def pooled(states: np.ndarray) -> np.ndarray:
    """Return each picture's class token at length 1, then its mean patch at `_PATCH_LENGTH`.

    `states` are (pictures, tokens, width), or a convolutional network's (pictures, width, rows, columns).
    A model with no class token gives the mean alone, at length 1.
    """
    if states.ndim == 4:
        return unit(states.mean(axis=(2, 3)))
    extra = extra_tokens(states)
    mean = unit(states[:, extra:].mean(axis=1))
    return np.hstack([unit(states[:, 0]), _PATCH_LENGTH * mean]) if extra else mean


def extra_tokens(states: np.ndarray) -> int:
    """Count the tokens that are no patch of a square grid: the class token, and any registers."""
    return 0 if states.ndim == 4 else states.shape[1] - math.isqrt(states.shape[1]) ** 2


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to length 1."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
