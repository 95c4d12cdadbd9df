"""One feature's distance, scaled so that the distances of different features can be added."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Term
from domain_cbir.ranking import kernels
from domain_cbir.ranking.matrices import as_stored, frozen
from domain_cbir.threads import shared_out

SAMPLE_FRAMES = 512
_SAMPLE_BYTES = 64 << 20
_PIVOTS = 32
_STEPS_TO_REACH_A_ROW = 128
_NOISE = 1e-9  # scaling a mean distance below this up to 1 could overflow float32
_KERNEL_CODES = {
    "manhattan": kernels.MANHATTAN,
    "euclidean": kernels.EUCLIDEAN,
    "root": kernels.ROOT,
    "chi_square": kernels.CHI_SQUARE,
    "relative": kernels.RELATIVE,
}


@dataclass(frozen=True, eq=False)
class Measure:
    """The distance by one feature.

    `weights` has one entry for each dimension or block. `low` and `span` give each dimension's range.
    """

    distance: str
    weights: np.ndarray
    low: np.ndarray
    span: np.ndarray

    @classmethod
    def fit(cls, term: Term, matrix: np.ndarray) -> "Measure":
        """Fit the measure under which two of these frames lie, on average, 1 apart.

        The sample is evenly spaced, so the same rows in the same order give the same scale.
        """
        most = int(np.clip(_SAMPLE_BYTES // matrix[0].nbytes, _PIVOTS, SAMPLE_FRAMES))
        sample = matrix[evenly_spaced(len(matrix), most)]
        measure = cls._unscaled(term, sample)
        pivots = sample[evenly_spaced(len(sample), _PIVOTS)]
        distances = measure.between(sample, pivots)
        mean = float(distances.sum(dtype=np.float64)) / max(distances.size - len(pivots), 1)
        return measure.times(1 / mean) if mean > _NOISE else measure

    @classmethod
    def _unscaled(cls, term: Term, sample: np.ndarray) -> "Measure":
        if term.distance == "blocks":
            count, unused = term.part_count, np.empty(0, np.float32)
            return cls("blocks", np.full(count, 1 / max(sample[0].sum(), 1), np.float32), unused, unused)
        # A value that hardly varies must not have its rounding noise blown up to the size of the others.
        floor = 0.01 * np.abs(sample).mean(axis=0, dtype=np.float64) + 1e-7
        weights = np.ones(sample.shape[1])
        if term.feature.standardised and term.distance != "relative":
            power = {"euclidean": 2, "root": 0.5}.get(term.distance, 1)
            weights = (sample.std(axis=0, dtype=np.float64) + floor) ** -power
        span = np.ptp(sample, axis=0) + floor
        return cls(term.distance, weights.astype(np.float32), sample.min(axis=0), span.astype(np.float32))

    def times(self, factor: float) -> "Measure":
        """Return the measure whose distances are `factor` times these."""
        power = 2 if self.distance == "euclidean" else 1
        return replace(self, weights=self.weights * np.float32(factor**power))

    def with_parts(self, parts: Sequence[float]) -> "Measure":
        """Return the measure that weighs its values or blocks in these ratios, by 1 on average."""
        if not len(parts):
            return self
        return replace(self, weights=(self.weights * np.divide(parts, np.mean(parts))).astype(np.float32))

    @cached_property
    def scales(self) -> np.ndarray:
        """The factors after which `straightened` values lie a plain L1 or L2 distance apart."""
        return self.weights.astype(float) ** (0.5 if self.distance == "euclidean" else 1)

    def straightened(self, frames: np.ndarray) -> np.ndarray:
        """Return the values whose differences are weighed: for `root` the roots, and else themselves."""
        return np.copysign(np.sqrt(np.abs(frames)), frames) if self.distance == "root" else frames

    def add_to(self, out: np.ndarray, matrix: np.ndarray, rows: np.ndarray, queries: np.ndarray) -> None:
        """Add to `out`, (rows, queries), the distance of these rows of `matrix` from each query."""
        width, count = matrix.shape[1], len(self.weights)
        if queries.shape[1] != width or (width % count if self.distance == "blocks" else width != count):
            raise CbirError(
                f"Vectors of {width} and {queries.shape[1]} values do not fit a {self.distance} measure "
                f"of {count} weights. Extract them with the feature and settings that it was fitted on."
            )
        stored, places = as_stored(matrix, rows)
        if stored is not matrix and 2 * len(rows) > len(stored):  # reading on is quicker than jumping about
            out += self.between(stored, queries)[places]
        else:
            self._scan(out, stored, places, queries)

    def add_to_lists(
        self, out: np.ndarray, matrix: np.ndarray, rows: np.ndarray, starts: np.ndarray, queries: np.ndarray
    ) -> None:
        """Add to `out` the distance of `rows[starts[i] : starts[i + 1]]` from query i. Not for blocks."""
        stored, places = as_stored(matrix, rows)
        kernels.scan_lists(
            out.reshape(-1, 1), frozen(stored), places, starts, frozen(queries[:, None]), *self._settings
        )

    def _scan(self, out: np.ndarray, matrix: np.ndarray, rows: np.ndarray, queries: np.ndarray) -> None:
        if self.distance == "blocks":
            scan, matrix, queries = kernels.scan_blocks, self._in_blocks(matrix), self._in_blocks(queries)
        else:
            scan, matrix, queries = kernels.scan_vectors, frozen(matrix), frozen(queries)
        shared_out(
            lambda some: scan(out[some], matrix, rows[some], queries, *self._settings),
            len(rows),
            queries.size + _STEPS_TO_REACH_A_ROW,
        )

    @property
    def _settings(self) -> tuple[object, ...]:
        """The last arguments of its kernels."""
        if self.distance == "blocks":
            return (self.weights,)
        return _KERNEL_CODES[self.distance], self.weights, self.low, self.span

    def between(self, frames: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """Return distances as (frames, queries)."""
        out = np.zeros((len(frames), len(queries)), np.float32)
        self.add_to(out, frames, np.arange(len(frames)), queries)
        return out

    def by_part(self, matrix: np.ndarray, rows: np.ndarray, query: np.ndarray) -> np.ndarray:
        """Split these rows' distances from one frame by value or block, as (rows, parts).

        For `euclidean`, the parts add up to the square of the distance.
        """
        matrix, rows = as_stored(matrix, rows)
        if self.distance == "blocks":
            theirs, ours = self._in_blocks(matrix), self._in_blocks(query[None])[0]
            gaps = np.concatenate(
                shared_out(lambda some: kernels.block_gaps(theirs, rows[some], ours), len(rows), query.size)
            )
        else:
            code = _KERNEL_CODES[self.distance]
            gaps = kernels.value_gaps(frozen(matrix), rows, frozen(query), code, self.low, self.span)
        return gaps * self.weights

    def pooled(self, frames: np.ndarray, parts: Sequence[float]) -> np.ndarray:
        """Sum each frame's blocks into (frames, bins), weighted as `with_parts` would."""
        relative = np.divide(parts, np.mean(parts)) if len(parts) else np.ones(len(self.weights))
        blocks = self._in_blocks(frames)
        return np.concatenate(
            shared_out(lambda some: kernels.pool_blocks(blocks[some], relative), *frames.shape)
        )

    def of_pools(self, bins: int) -> "Measure":
        """Return the measure of pooled blocks, which never exceeds this one: |a + b| <= |a| + |b|."""
        weights = np.full(bins, self.weights.mean(dtype=np.float64), np.float32)
        return Measure("manhattan", weights, weights, weights)

    def _in_blocks(self, frames: np.ndarray) -> np.ndarray:
        return frozen(frames).reshape(len(frames), len(self.weights), -1)


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """Choose up to `most` of 0..count-1, each from the middle of an equal share."""
    taken = min(count, most)
    return (2 * np.arange(taken) + 1) * count // (2 * taken)
