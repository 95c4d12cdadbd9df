"""Finds the paper tags in a photo of lint, and reads the barcode or QR code on each.

Most photos have none, so a small sample of the pixels is searched for print first. Only what looks like
print is examined at full size. It is a tag if its code can be read, or else if it is black print on paper,
or black and white bars.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import cv2
import numpy as np

LONGEST_ID = 64
# Lengths are in pixels of the sample, and shades are shares of the level of the paper.
_WIDEST_PRINT, _WINDOW = 41, 9
_LEAST_JUMP, _LEAST_BUSY = 0.3, 0.3  # between neighbours at a bar's edge, and the share of such pixels
_FAINT_INK, _LEAST_INKED = 0.85, 0.08
_OTHER_HUE = 12  # in levels of red less blue
_ROUGHEST_PAPER = 0.03
_LEAST_AREA = 40
_MOST_EXAMINED = 4  # of each kind of print
_EXAMINED_SIDE = 900  # of the print, when its code is read
_DETAIL = 2  # the paper's edge is found at this many times the sample's size
_SMALLEST_PAPER, _LARGEST_PAPER = 0.005, 0.35  # of the view
_LEAST_GRAIN, _GRAIN_OF_BARS = 0.25, 0.8
_LEAST_BARE = 0.15  # of a tag, which has no print
_INK_TINT = 0.25  # how far ink may be from grey, for each share that it is darker than the paper
_SHADOW = 2.5


class Legibility(StrEnum):
    """What a tag's code gave. A `RETAIL` code is a shop's, so it may well be on a wrapper in the lint."""

    READ = "read"
    UNREADABLE = "unreadable"
    RETAIL = "retail"
    NO_ID = "no ID"


@dataclass(frozen=True, eq=False)
class Tag:
    """One code on a tag. `corners` are those of its paper, as (4, 2) shares of the photo's sides."""

    legibility: Legibility
    text: str
    corners: np.ndarray


@dataclass(frozen=True)
class _Print:
    """A rectangle of print in the sample, turned by `angle` degrees."""

    centre: tuple[float, float]
    size: tuple[float, float]
    angle: float

    def corners(self, margin: float) -> np.ndarray:
        return cv2.boxPoints((self.centre, [side + 2 * margin for side in self.size], self.angle))

    def upright(self, rgb: np.ndarray, scale: float, zoom: float, margin: float) -> np.ndarray:
        """Cut it, in grey, out of a photo `scale` times the sample's size, at `zoom` times that size."""
        size = np.ceil((np.array(self.size) + 2 * margin) * zoom).astype(int)
        back = cv2.getRotationMatrix2D((0, 0), -self.angle, scale / zoom)
        back[:, 2] = np.add(self.centre, 0.5) * scale - back[:, :2] @ size / 2
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        cut = cv2.warpAffine(rgb, back, size.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE)
        return cv2.cvtColor(cut, cv2.COLOR_RGB2GRAY)


def find_tags(rgb: np.ndarray, sample: np.ndarray) -> list[Tag]:
    """Find the tags in a photo at its full size. `sample` is every few of its pixels, not averaged."""
    size = np.array(sample.shape[1::-1])
    scale, tags = rgb.shape[1] / size[0], list[Tag]()
    for place in _prints(sample) if size.min() > _WIDEST_PRINT else ():
        outline = _as_shares(place.corners(-2), size)
        host = next((tag for tag in tags if _share_on(tag.corners, outline) > 0.2), None)
        grain = _grain(rgb, scale, place)
        codes = _read(rgb, scale, place, grain) if abs(grain) > _LEAST_GRAIN else []
        if host and not codes and _share_on(host.corners, outline) > 0.9:
            continue
        corners, is_on_paper = _paper(rgb, scale, place)
        if codes or is_on_paper or (abs(grain) > _GRAIN_OF_BARS and _is_black_and_white(sample, place)):
            # Print that says nothing and reaches onto a tag is more of that tag.
            unread = (host.legibility, host.text) if host else (Legibility.UNREADABLE, "")
            tags += [Tag(*code, _as_shares(corners, size)) for code in codes or [unread]]
    read = [tag for tag in tags if tag.text]
    return [tag for tag in tags if tag.text or all(_share_on(one.corners, tag.corners) < 0.5 for one in read)]


def covered_by(tags: list[Tag], shape: tuple[int, ...]) -> np.ndarray:
    """Return where the tags lie in a picture of this shape."""
    mask = np.zeros(shape[:2], bool)
    for tag in tags:
        mask |= _filled(tag.corners * shape[1::-1], shape)
    return mask


def _as_shares(corners: np.ndarray, size: np.ndarray) -> np.ndarray:
    return ((corners + 0.5) / size).astype(np.float32)


def _share_on(below: np.ndarray, outline: np.ndarray) -> float:
    """How much of an outline lies on another. They are scaled up, as OpenCV's tolerances are in pixels."""
    shared = cv2.intersectConvexConvex(1000 * below, 1000 * outline)[0]
    return shared / max(cv2.contourArea(1000 * outline), 1)


def _prints(sample: np.ndarray) -> Iterator[_Print]:
    """Yield the patches that are full of sharp edges, and then any paper whose print may be smeared."""
    grey = cv2.cvtColor(sample, cv2.COLOR_RGB2GRAY)
    least, most = cv2.erode(grey, _square(2)), cv2.dilate(grey, _square(2))
    jumps = cv2.compare(least, cv2.convertScaleAbs(most, alpha=1 - _LEAST_JUMP, beta=-8), cv2.CMP_LT)
    busy = _over(cv2.blur(jumps, (_WINDOW,) * 2), _LEAST_BUSY)
    if cv2.hasNonZero(cv2.erode(busy, _square(5))):
        joined = cv2.morphologyEx(busy, cv2.MORPH_CLOSE, _square(_WINDOW + 4))
        yield from _patches(cv2.morphologyEx(joined, cv2.MORPH_OPEN, _square(5)))
    yield from _sheets(sample, grey)


def _sheets(sample: np.ndarray, grey: np.ndarray) -> Iterator[_Print]:
    """Yield the insides of patches that are plain, light and not of the lint's colour, as paper is."""
    red, _, blue = cv2.split(sample)
    yellowness = cv2.addWeighted(red, 1, blue, -1, 128)
    middle = np.s_[len(grey) // 5 : -len(grey) // 5 : 6, grey.shape[1] // 5 : -grey.shape[1] // 5 : 6]
    level, hue = (_median(one[middle]) for one in (grey, yellowness))
    is_odd = _over(cv2.absdiff(yellowness, np.full_like(grey, hue)), _OTHER_HUE / 255) | _over(
        grey, 1.2 * level / 255
    )
    odd: np.ndarray = cv2.erode(is_odd & _over(grey, 0.88 * level / 255), _square(3))
    if cv2.countNonZero(odd) < _LEAST_AREA:
        return
    least, most = cv2.erode(grey, _square(3)), cv2.dilate(grey, _square(3))
    plain = odd & cv2.compare(least, cv2.convertScaleAbs(most, alpha=1 - _ROUGHEST_PAPER), cv2.CMP_GE)
    if cv2.countNonZero(plain := cv2.morphologyEx(plain, cv2.MORPH_OPEN, _square(2))) < _LEAST_AREA:
        return
    for patch in _patches(cv2.morphologyEx(plain, cv2.MORPH_CLOSE, _square(_WIDEST_PRINT))):
        inside = _filled(patch.corners(0), grey.shape)
        if min(patch.size) < _WINDOW or not (paper := grey[inside & (plain > 0)]).size:
            continue
        inked = np.count_nonzero(grey[inside] < _FAINT_INK * paper.mean())
        if min(paper.size, inked) > _LEAST_INKED * np.count_nonzero(inside):
            yield _Print(patch.centre, (patch.size[0] - 4, patch.size[1] - 4), patch.angle)


def _patches(mask: np.ndarray) -> Iterator[_Print]:
    """The largest patches of a mask, of which one may lie within another's ring."""
    outlines = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    areas = [-cv2.contourArea(one, oriented=True) for one in outlines]  # a hole's runs the other way
    for at in np.argsort(areas)[::-1][:_MOST_EXAMINED]:
        if areas[at] >= _LEAST_AREA:
            centre, size, angle = cv2.minAreaRect(outlines[at])
            yield _Print((centre[0], centre[1]), (size[0] + 1, size[1] + 1), angle)


def _median(levels: np.ndarray) -> float:
    """`np.median` takes several times as long, for so few."""
    ordered = np.sort(levels, axis=None, kind="stable")
    return (float(ordered[ordered.size // 2]) + float(ordered[(ordered.size - 1) // 2])) / 2


def _over(levels: np.ndarray, share: float) -> np.ndarray:
    return cv2.threshold(levels, 255 * share, 255, cv2.THRESH_BINARY)[1]


def _square(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)


def _grain(rgb: np.ndarray, scale: float, place: _Print) -> complex:
    """How well the edges of some print line up, from 0 to 1, as a number whose angle is four times theirs.

    Four times a gradient's angle is the same for all the edges of bars and of square modules.
    """
    grey = place.upright(rgb, scale, min(scale, _EXAMINED_SIDE / max(place.size)), 0)
    across, down = (cv2.Scharr(grey, cv2.CV_32F, *order).ravel() for order in ((1, 0), (0, 1)))
    doubled = np.square(across + 1j * down)
    strength = np.abs(doubled) + 1
    return complex((np.square(doubled) / strength).sum() / strength.sum())


def _is_black_and_white(sample: np.ndarray, place: _Print) -> bool:
    """Whether it is large enough for a tag, and is about half black and half light, with little colour."""
    colours = sample[_filled(place.corners(-2), sample.shape)].astype(np.float32)
    if len(colours) < _SMALLEST_PAPER * sample[..., 0].size or min(place.size) < 2 * _WINDOW:
        return False
    shades = colours / (np.percentile(colours, 90, axis=0) + 1)
    is_grey = np.ptp(shades, axis=1) < 0.15
    return bool(is_grey.mean() > 0.9 and 0.25 < (shades[:, 1] < 0.5).mean() < 0.75)


def _read(rgb: np.ndarray, scale: float, place: _Print, grain: complex) -> list[tuple[Legibility, str]]:
    """Square some print up with its grain, and return what its codes say."""
    zoom = min(scale, _EXAMINED_SIDE / max(place.size))
    square = _Print(place.centre, (max(place.size),) * 2, place.angle + np.degrees(np.angle(grain)) / 4)
    for enlarged in 1, 2, 3:  # bars of a pixel or two are told apart better between the pixels
        grey = square.upright(rgb, scale, enlarged * zoom, 0.4 * max(place.size))
        if enlarged > 1:
            grey = cv2.addWeighted(grey, enlarged, cv2.GaussianBlur(grey, (0, 0), enlarged), 1 - enlarged, 0)
        if (codes := _codes(grey)) or enlarged * zoom * max(place.size) > _EXAMINED_SIDE / 2:
            break
    return codes


def _codes(grey: np.ndarray) -> list[tuple[Legibility, str]]:
    import zxingcpp

    kinds = zxingcpp.BarcodeFormat
    retail = kinds.EAN13, kinds.EAN8, kinds.UPCA, kinds.UPCE
    # Named one by one: the pharmacists' variants of Code 39 would rewrite a plain number.
    bars = kinds.Code128, kinds.Code39Std, kinds.Code93, kinds.ITF, kinds.Codabar
    squares = kinds.QRCode, kinds.DataMatrix, kinds.Aztec, kinds.PDF417
    found = []
    wanted: Any = [*bars, *squares, *retail]  # it takes a list, though its stubs do not say so
    for code in zxingcpp.read_barcodes(grey, wanted, try_invert=False):
        text = code.text.strip()
        if code.format in retail:
            found.append((Legibility.RETAIL, text))
        elif 0 < len(text) <= LONGEST_ID and text.isprintable() and "://" not in text:
            found.append((Legibility.READ, text))
        else:
            found.append((Legibility.NO_ID, ascii(text[:LONGEST_ID])))
    return found


def _paper(rgb: np.ndarray, scale: float, place: _Print) -> tuple[np.ndarray, bool]:
    """Return the corners of the paper around some print, and whether it is plainly black print on paper.

    Paper that cannot be told from the lint does no harm to its colour, so only the print is left out then.
    """
    size = np.rint(np.divide(rgb.shape[1::-1], scale) * _DETAIL).astype(int).tolist()
    view = cv2.blur(cv2.resize(rgb, size), (2, 2))
    grey = cv2.cvtColor(view, cv2.COLOR_RGB2GRAY)
    rough = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _square(3))
    near = _filled(place.corners(3) * _DETAIL, grey.shape)
    # The paper's own colour is that of the smoothest of the light pixels at the print.
    light = near & (grey >= 0.93 * np.percentile(grey[near], 95))
    colour = np.median(view[light & (rough <= np.percentile(rough[light], 30))], axis=0) + 1
    red, green, blue = (one * np.float32(1 / own) for one, own in zip(cv2.split(view), colour, strict=True))
    tint = np.maximum(np.abs(red - green), np.abs(blue - green))
    is_paper = (np.abs(green - 1) < 0.06) & (tint < 0.025) & (rough < _ROUGHEST_PAPER * colour.max())
    labels: np.ndarray = cv2.connectedComponents(
        cv2.morphologyEx(is_paper.view(np.uint8), cv2.MORPH_OPEN, _square(3))
    )[1]
    touching = np.bincount(labels[near], minlength=labels.max() + 1) > 0
    touching[0] = False
    if (points := cv2.findNonZero(touching[labels].view(np.uint8))) is None:
        return place.corners(_WINDOW), False
    centre, sides, angle = cv2.minAreaRect(points)
    if sides[0] * sides[1] > _LARGEST_PAPER * grey.size:
        return place.corners(0.4 * max(place.size)), False
    sheet = _Print(
        (centre[0] / _DETAIL, centre[1] / _DETAIL), (sides[0] / _DETAIL, sides[1] / _DETAIL), angle
    )
    inner = _filled(sheet.corners(0) * _DETAIL, grey.shape)
    rim = _filled(sheet.corners(3) * _DETAIL, grey.shape) & ~inner
    is_grey_print = tint < 0.025 + _INK_TINT * np.abs(1 - green)
    is_on_paper = (
        inner.mean() > _SMALLEST_PAPER
        and is_paper[inner].mean() > _LEAST_BARE
        and (green[inner] < _FAINT_INK).mean() > _LEAST_INKED
        and is_grey_print[inner].mean() > 0.9
        and is_paper[rim].sum() < 0.1 * rim.sum()
        and cv2.contourArea(cv2.convexHull(points)) > 0.9 * sides[0] * sides[1]
    )
    # A wide bar at a code's end is not full of edges, so with no paper to go by the print gets a margin.
    both = np.concatenate([sheet.corners(_SHADOW), place.corners(-2 if is_on_paper else _WINDOW)])
    return cv2.boxPoints(cv2.minAreaRect(both)), bool(is_on_paper)


def _filled(corners: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape[:2], np.uint8)
    return cv2.fillConvexPoly(mask, np.rint(corners).astype(np.int32), 1).view(bool)
