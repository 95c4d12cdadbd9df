"""Finds the tray that shows around a sample of lint.

A tray is of one colour, unlike the lint's, and takes up a whole side of the view or all four corners. It
ends sharply, unlike the fall-off of a lamp. The lint inside it has no deep bays, unlike a loose heap.
"""

import cv2
import numpy as np

_LEAST_CONTRAST = 16  # between tray and lint, in sRGB levels of any channel
_EVEN_SHARE = 0.85  # of a side, which has the tray's colour
_MOST_BAYS, _LEAST_LINT = 0.04, 0.15  # shares of the view
_SHADOW = 2  # pixels of the sample
_LEAST_SIDE = 24
_CORNERS = np.ix_(np.r_[:3, -3:0], np.r_[:3, -3:0])


def find_tray(sample: np.ndarray) -> np.ndarray | None:
    """Return where the tray is in a small picture, or None if it shows none."""
    rows, columns = sample.shape[:2]
    if min(rows, columns) < _LEAST_SIDE:
        return None
    middle = sample[rows // 3 : -rows // 3 : 4, columns // 3 : -columns // 3 : 4].reshape(-1, 3)
    lint, tray = _median(middle), None
    corners = sample[_CORNERS].reshape(-1, 3)
    for edge in *(side[::4] for side in _sides(sample)), corners:
        colour = _median(edge)
        contrast = np.abs(colour - lint).max()
        if (
            contrast < _LEAST_CONTRAST
            or np.mean(np.abs(edge - colour).max(axis=1) < contrast / 3) < _EVEN_SHARE
        ):
            continue
        if (found := _reaching_in(sample, colour, lint)) is not None:
            tray = found if tray is None else tray | found
    return (
        cv2.dilate(tray, _square(2 * _SHADOW + 1)).view(bool) if tray is not None and _holds(tray) else None
    )


def _sides(picture: np.ndarray) -> tuple[np.ndarray, ...]:
    """Lines just inside the four edges, since a camera may leave a dark one at the very edge."""
    return picture[2], picture[-3], picture[:, 2], picture[:, -3]


def _median(colours: np.ndarray) -> np.ndarray:
    return np.sort(colours, axis=0, kind="stable")[len(colours) // 2].astype(np.float32)


def _square(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)


def _reaching_in(sample: np.ndarray, colour: np.ndarray, lint: np.ndarray) -> np.ndarray | None:
    """The parts of this colour that touch the view's edge, if they end sharply."""
    way = lint - colour
    offsets = cv2.medianBlur(sample, 3) - colour
    towards_lint = offsets @ way / (way @ way)
    # What lies on the tray, such as a piece of plastic, is of neither colour, and stays in view.
    aside = np.abs(offsets - towards_lint[..., None] * way).max(axis=2)
    alike = ((np.abs(towards_lint) < 0.5) & (aside < 1.5 * _LEAST_CONTRAST)).view(np.uint8)
    # Beyond the edge it goes on, so that a narrow rim is kept while threads and specks drop out.
    padded = cv2.morphologyEx(np.pad(alike, 3, constant_values=1), cv2.MORPH_OPEN, _square(5))
    labels = cv2.connectedComponents(np.maximum(padded, np.pad(0 * alike, 3, constant_values=1)))[1]
    tray = (labels == labels[0, 0])[3:-3, 3:-3].astype(np.uint8)
    is_round_it = tray[np.ix_([2, -3], [2, -3])].all()
    if not (is_round_it or max(side.mean() for side in _sides(tray)) > 0.97):
        return None
    inside = tray > cv2.erode(tray, _square(7))
    outside = cv2.dilate(tray, _square(7)) > tray
    if not (inside.any() and outside.any()):
        return None
    return tray if np.median(towards_lint[outside]) - np.median(towards_lint[inside]) > 0.5 else None


def _holds(tray: np.ndarray) -> bool:
    """Whether what it leaves of the view is one whole sample. Otherwise it may be gaps, or foreign matter."""
    outlines = cv2.findContours(1 - tray, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if not outlines:
        return False
    lint = max(outlines, key=cv2.contourArea)
    area = cv2.contourArea(lint)
    return (
        area > _LEAST_LINT * tray.size
        and cv2.contourArea(cv2.convexHull(lint)) - area < _MOST_BAYS * tray.size
    )
