"""Works out a rig's calibration from its white and tiles, and checks the rig against one."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.features import light
from domain_cbir.grading.targets import Target
from domain_cbir.grading.tile_fitting import reading_of, true_light, with_tiles
from domain_cbir.grading.tiles import Tile
from domain_cbir.rigs import Calibration, Correction, DriftCheck, TileReading

_UNSTATED = 100.0, 0.0  # which makes Rd relative to the white
_MOST_UNEVEN_PERCENT = 2.0


def calibration_from(
    white: Target,
    stated: tuple[float | None, float | None],
    tiles: Sequence[Tile],
    mm_per_pixel: float | None,
    date: str | None,
    last: Calibration | None,
) -> Calibration:
    """`stated` is the white's own Rd and +b. What is not given is as it was `last`. The result has no id."""
    before = (last.white_rd, last.white_plus_b) if last else _UNSTATED
    rd, plus_b = (old if new is None else new for old, new in zip(before, stated, strict=True))
    if last and last.size == white.size:
        mm_per_pixel = mm_per_pixel or last.mm_per_pixel
    correction = Correction((light.light_of(rd, plus_b) / white.cells).astype("<f4").tobytes())
    flat = Calibration(0, _date(date, [white]), white.size, mm_per_pixel, rd, plus_b, (), False, correction)
    if tiles:
        _require_same_view(flat, [tile.photo for tile in tiles])
        return with_tiles(flat, tiles)
    if not (last and last.tiles):
        return flat
    if (rd, plus_b) != before:
        raise CbirError(
            f"The tiles of calibration {last.id} were fitted beside a white of Rd {before[0]:g} and +b "
            f"{before[1]:g}. For another white, give --tiles too."
        )
    return rescaled(flat, last)


def is_on_another_scale(old: Calibration, new: Calibration) -> bool:
    """Tiles give a true scale, and so does a white of stated colour, though not quite the same one."""
    white, new_white = (old.white_rd, old.white_plus_b), (new.white_rd, new.white_plus_b)
    return not old.tiles and bool(new.tiles or white == _UNSTATED != new_white)


def rescaled(flat: Calibration, model: Calibration) -> Calibration:
    """The first one's flat field, with the second one's white and tiles."""
    old, new = (light.light_of(one.white_rd, one.white_plus_b) for one in (flat, model))
    gain = (light.gain_of(flat.correction) * (new / old)).astype("<f4").tobytes()
    return replace(
        model,
        date=flat.date,
        size=flat.size,
        mm_per_pixel=flat.mm_per_pixel,
        correction=replace(model.correction, gain=gain),
    )


def drift_from(
    calibration: Calibration, white: Target | None, tiles: Sequence[Tile], tolerance: float, date: str | None
) -> DriftCheck:
    photos = [*filter(None, [white]), *(tile.photo for tile in tiles)]
    _require_same_view(calibration, photos)
    correction = calibration.correction
    residuals = {(one.rd, one.plus_b): one.residual for one in calibration.tiles}
    readings = [reading_of(correction, tile, residuals.get((tile.rd, tile.plus_b), (0, 0))) for tile in tiles]
    unevenness = None
    if white:
        reading, unevenness = _white_today(calibration, white)
        readings.append(reading)
    drifted = [
        f"{one.name} reads {error:+.2f} in {scale}"
        for one in readings
        for scale, error in (("Rd", one.rd_error), ("+b", one.plus_b_error))
        if abs(error) > tolerance
    ]
    if unevenness and unevenness > _MOST_UNEVEN_PERCENT:
        drifted.append(f"the light is uneven by {unevenness:.1f}%")
    return DriftCheck(
        calibration.id,
        _date(date, photos),
        not drifted,
        tolerance,
        tuple(readings),
        unevenness,
        tuple(drifted),
    )


def _white_today(calibration: Calibration, white: Target) -> tuple[TileReading, float]:
    """Its reading, and how uneven its light is, in percent."""
    # Against how it read on the day, since the tiles' fit may have moved it from its stated colour.
    correction, stated = (
        calibration.correction,
        light.light_of(calibration.white_rd, calibration.white_plus_b),
    )
    rd_then, plus_b_then = light.rd_and_plus_b(true_light(correction, stated)).tolist()
    now = light.rd_and_plus_b(true_light(correction, white.cells * light.gain_of(correction)))
    rd, plus_b = np.median(now, axis=(0, 1)).tolist()
    unevenness = float(100 * np.percentile(np.abs(now[..., 0] / rd - 1), 99))
    return TileReading("the white", rd_then, plus_b_then, rd - rd_then, plus_b - plus_b_then), unevenness


def _require_same_view(calibration: Calibration, photos: Sequence[Target]) -> None:
    for photo in photos:
        if not calibration.fits(photo.size[0] / photo.size[1]):
            raise CbirError(
                "{} is {}x{} pixels, and the calibration's white {}x{}. Take them on one rig, and do not "
                "crop them.".format(photo.title, *photo.size, *calibration.size)
            )


def _date(given: str | None, photos: Sequence[Target]) -> str:
    try:
        date = datetime.fromisoformat(str(given or photos[0].taken or datetime.now())).replace(tzinfo=None)
    except ValueError as error:
        raise CbirError(f"{given!r} is not a date. Write it as 2026-03-31, or 2026-03-31T08:00.") from error
    if date <= datetime.now() + timedelta(days=1):  # a later one would outrank all that are made until then
        return date.isoformat(timespec="seconds")
    if given:
        raise CbirError(f"The date {given} lies in the future. Give the day on which the photos were taken.")
    raise CbirError(
        f"{photos[0].title} is dated {date:%Y-%m-%d}, in the future. Set the camera's clock and take it "
        "again, or give --date."
    )
