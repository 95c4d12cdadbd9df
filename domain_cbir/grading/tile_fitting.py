"""Fits a camera's tone curve and colour to tiles of known Rd and +b."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.features import light
from domain_cbir.grading.targets import middle_of
from domain_cbir.grading.tiles import Tile
from domain_cbir.rigs import Calibration, Correction, TileReading

_LEAST_TO_HOLD_OUT = 4
_WORST_RD, _WORST_PLUS_B = 2.5, 1.5  # a tile further off than this, after the fit, is a mistake
# Pulls towards no correction, which settle what the tiles leave open: about one reading's noise, squared.
_POWER_PULL, _YELLOW_PULL = 1e-4, 1e-5


def with_tiles(flat: Calibration, tiles: Sequence[Tile]) -> Calibration:
    """A flat field's calibration, fitted to the tiles. Of enough, each is read by a fit to the others."""
    correction = _fitted(flat.correction, tiles)
    fitted = [reading_of(correction, tile) for tile in tiles]
    _require_fit(correction, fitted)
    held_out, readings = len(tiles) >= _LEAST_TO_HOLD_OUT, []
    for tile, reading in zip(tiles, fitted, strict=True):
        others = [other for other in tiles if other is not tile]
        shown = reading_of(_fitted(flat.correction, others), tile) if held_out else reading
        readings.append(replace(shown, residual=(reading.rd_error, reading.plus_b_error)))
    return replace(flat, tiles=tuple(readings), held_out=held_out, correction=correction)


def _fitted(flat: Correction, tiles: Sequence[Tile]) -> Correction:
    """A power for the camera's tone curve, a factor for Rd, and a plane for yellowness."""
    seen = np.array([_flat_light(flat, tile) for tile in tiles])
    true = np.array([light.light_of(tile.rd, tile.plus_b) for tile in tiles]) @ light.TO_RELATIVE_XYZ.T
    logs = np.log([seen @ light.TO_RELATIVE_XYZ[1], true[:, 1]])
    across, up = logs - logs.mean(axis=1, keepdims=True)
    power = float((across @ up + _POWER_PULL) / (across @ across + _POWER_PULL))
    _, y, z = (seen**power @ light.TO_RELATIVE_XYZ.T).T
    factor = true[:, 1].sum() / y.sum()
    design, lacking = factor * np.column_stack([y - z, y]), true[:, 1] - true[:, 2] - factor * (y - z)
    slope, cast = np.linalg.solve(design.T @ design + np.diag([_YELLOW_PULL, 0]), design.T @ lacking)
    # Z is Y less the yellowness, which is now (1 + slope) (Y - Z) + cast Y.
    in_xyz = factor * np.array([[1, 0, 0], [0, 1, 0], [0, -slope - cast, 1 + slope]])
    matrix = np.linalg.solve(light.TO_RELATIVE_XYZ, in_xyz @ light.TO_RELATIVE_XYZ)
    return Correction(flat.gain, power, tuple(matrix.ravel().tolist()))


def _flat_light(correction: Correction, tile: Tile) -> np.ndarray:
    return np.median(middle_of(tile.photo.cells * light.gain_of(correction)), axis=(0, 1)).astype(float)


def true_light(correction: Correction, flat: np.ndarray) -> np.ndarray:
    return flat**correction.power @ np.reshape(correction.matrix, (3, 3)).T


def reading_of(correction: Correction, tile: Tile, residual: tuple[float, float] = (0, 0)) -> TileReading:
    rd, plus_b = light.rd_and_plus_b(true_light(correction, _flat_light(correction, tile))).tolist()
    return TileReading(
        tile.name, tile.rd, tile.plus_b, rd - tile.rd - residual[0], plus_b - tile.plus_b - residual[1]
    )


def _require_fit(correction: Correction, readings: list[TileReading]) -> None:
    worst = max(
        readings, key=lambda one: max(abs(one.rd_error) / _WORST_RD, abs(one.plus_b_error) / _WORST_PLUS_B)
    )
    advice = "Check each tile's photo against its row, and that all were taken at one exposure."
    if abs(worst.rd_error) > _WORST_RD or abs(worst.plus_b_error) > _WORST_PLUS_B:
        raise CbirError(
            f"The tiles do not fit one camera: {worst.name} is still off by {worst.rd_error:+.1f} in Rd and "
            f"{worst.plus_b_error:+.1f} in +b. {advice}"
        )
    eigenvalues = np.linalg.eigvals(np.reshape(correction.matrix, (3, 3))).real
    if not 0.4 < correction.power < 2.5 or eigenvalues.min() < eigenvalues.max() / 3:
        names = ", ".join(one.name for one in readings[:10])
        raise CbirError(f"The photos of {names} do not differ as their Rd and +b do. {advice}")
