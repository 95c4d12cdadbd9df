"""A frame as region matching needs it, and the ways between its three systems of coordinates."""

from dataclasses import dataclass

import numpy as np

# x, y, width and height, in the pixels that a viewer shows.
Box = tuple[int, int, int, int]
# Left, top, width and height, in 0..1 of an upright picture.
Area = tuple[float, float, float, float]

LONGEST_SIDE = 2048  # of `Plane.values`, so that a 50-megapixel photo does not take 600 MB


@dataclass(frozen=True)
class Turn:
    """What makes a viewer's pixels upright, in this order."""

    transposed: bool = False
    mirrored: bool = False
    upside_down: bool = False


@dataclass(frozen=True, eq=False)
class Plane:
    """`values` are upright float32 (rows, columns, channels), spanning about 1. Pairs are across, down.

    Values compare only between planes of one `kind`. `size` counts the pixels that a viewer shows.
    `extent` is that of the upright frame: in millimetres if `measured`, and otherwise a mere ratio.
    `body` is where the subject lies, if the domain can tell. A `squared` preview centres the frame in a
    square.
    """

    values: np.ndarray
    kind: str
    size: tuple[int, int]
    extent: tuple[float, float]
    measured: bool = False
    turn: Turn = Turn()
    body: Area | None = None
    squared: bool = False

    def area_of(self, box: Box) -> Area:
        x, y, width, height = (np.array(box) / np.tile(self.size, 2)).tolist()
        return self._reflected((y, x, height, width) if self.turn.transposed else (x, y, width, height))

    def box_of(self, area: Area) -> Box:
        """The nearest whole pixels: at least one, and all inside the frame."""
        corner, sides = np.reshape(self._reflected(area), (2, 2))[:, :: -1 if self.turn.transposed else 1]
        sides = np.rint(sides * self.size).clip(1, self.size)
        corner = np.rint(corner * self.size).clip(0, self.size - sides)
        x, y, width, height = map(int, (*corner, *sides))
        return x, y, width, height

    def outline_of(self, box: Box) -> Area:
        """Where the box lies in the picture of `Domain.previews`."""
        left, top, width, height = self.area_of(box)
        across, down = (side / max(self.extent) if self.squared else 1 for side in self.extent)
        return (1 - across) / 2 + left * across, (1 - down) / 2 + top * down, width * across, height * down

    def _reflected(self, area: Area) -> Area:
        left, top, width, height = area
        left = 1 - left - width if self.turn.mirrored else left
        top = 1 - top - height if self.turn.upside_down else top
        return left, top, width, height
