"""Gives frames the vectors of pretrained models, in batches that run across files."""

from collections.abc import Mapping

import numpy as np

from domain_cbir.features.deep.encoder import Encoder
from domain_cbir.store.records import Frame


class Batcher:
    """Holds one batch of pictures at most. A frame has its vectors once it no longer waits."""

    def __init__(self, encoders: Mapping[str, Encoder]) -> None:
        self._encoders = encoders
        self._frames: list[Frame] = []
        self._pictures: list[np.ndarray] = []
        self.size = min((encoder.batch for encoder in encoders.values()), default=1)

    @property
    def is_empty(self) -> bool:
        return not self._frames

    def add(self, frame: Frame, picture: np.ndarray) -> None:
        self._frames.append(frame)
        self._pictures.append(picture)
        if len(self._frames) >= self.size:
            self.flush()

    def flush(self) -> None:
        if self.is_empty:
            return
        for key, encoder in self._encoders.items():
            for frame, vector in zip(self._frames, encoder(self._pictures), strict=True):
                frame.vectors[key] = vector
        self._frames, self._pictures = [], []
