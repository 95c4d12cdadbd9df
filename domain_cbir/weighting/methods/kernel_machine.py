"""Kernel ridge regression from frames to their labels, which is what a projection holds."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from domain_cbir.evaluation import splits
from domain_cbir.evaluation.labelled import Labelled
from domain_cbir.ranking import projection
from domain_cbir.ranking.layers import unit
from domain_cbir.ranking.measure import evenly_spaced
from domain_cbir.ranking.ranker import Ranker

FRAMES_OF_A_SERIES = 4


class _InnerFold(NamedTuple):
    """The kernel of the frames that are not `held`, diagonalised: any ridge then costs one product."""

    held: np.ndarray
    strengths: np.ndarray
    to_held: np.ndarray
    from_targets: np.ndarray
    offsets: np.ndarray


class KernelMachine:
    """The kernel of some items' frames, each of which takes its item's label."""

    def __init__(self, ranker: Ranker, items: Labelled) -> None:
        starts = ranker.starts
        rows = [
            starts[item] + evenly_spaced(starts[item + 1] - starts[item], FRAMES_OF_A_SERIES)
            for item in items.numbers
        ]
        owners = np.repeat(np.arange(len(items)), list(map(len, rows)))
        self._firsts = np.searchsorted(owners, np.arange(len(items)))
        frames = {key: matrix[np.concatenate(rows)] for key, matrix in ranker.vectors.items()}
        inputs = projection.inputs_of(ranker.profile, frames)
        shares = ranker.profile.shares
        self._centre = np.concatenate([values.mean(axis=0) for _, values in inputs])
        self._scale = np.concatenate(
            [_scale(values, term.feature.standardised) * shares[term.title] ** 0.5 for term, values in inputs]
        )
        joined = np.hstack([values for _, values in inputs])
        self._waves = projection.waves((joined - self._centre) * self._scale)
        # Past the limit, the rarest labels have no column: they are learned as "none of these".
        columns = np.clip(len(np.unique(items.labels)), 2, projection.MOST_LABELS)
        commonest = np.argsort(-np.bincount(items.labels), stable=True)[:columns]
        self._targets = (items.labels[owners, None] == commonest).astype(float)
        self._groups = items.groups[owners]

    def solved(self, ridge: float, sharpness: float) -> projection.Projection:
        offsets = self._targets.mean(axis=0)
        kernel = (self._waves @ self._waves.T).astype(float) + ridge * np.eye(len(self._waves))
        matrix = self._waves.T @ np.linalg.solve(kernel, self._targets - offsets).astype(np.float32)
        return projection.Projection.of(self._centre, self._scale, sharpness * np.vstack([matrix, offsets]))

    def held_out_places(self, ridge: float, sharpness: float) -> np.ndarray:
        """Each item's unit vector, from a machine that never saw its group."""
        scores = np.zeros_like(self._targets)
        for fold in self._folds:
            scores[fold.held] = (fold.to_held / (fold.strengths + ridge)) @ fold.from_targets + fold.offsets
        of_frames = unit(projection.relative_chances(sharpness * scores))
        return unit(np.add.reduceat(of_frames, self._firsts))

    @cached_property
    def _folds(self) -> list[_InnerFold]:
        kernel = (self._waves @ self._waves.T).astype(float)
        order = np.lexsort((self._groups, self._targets.argmax(axis=1)))
        turn = {group: at % splits.FOLDS for at, group in enumerate(dict.fromkeys(self._groups[order]))}
        inner = np.array([turn[group] for group in self._groups])
        folds = []
        for held in (inner == fold for fold in np.unique(inner) if (inner != fold).any()):
            strengths, modes = np.linalg.eigh(kernel[np.ix_(~held, ~held)])
            offsets = self._targets[~held].mean(axis=0)
            to_held = kernel[np.ix_(held, ~held)] @ modes
            from_targets = modes.T @ (self._targets[~held] - offsets)
            folds.append(_InnerFold(held, strengths, to_held, from_targets, offsets))
        return folds


def _scale(values: np.ndarray, standardised: bool) -> np.ndarray:
    """Factors after which a feature's values lie, on average, 1 from their mean."""
    spread = values.std(axis=0, dtype=float)
    each = 1 / (spread + 0.01 * np.abs(values).mean(axis=0) + 1e-7) if standardised else np.ones(len(spread))
    size = np.linalg.norm(each * spread)
    return each / size if size > 1e-6 else 0 * each
