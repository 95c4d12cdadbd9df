"""The compiled loops that visit every pixel of a cotton photo."""

import numpy as np

from domain_cbir.compiled import kernel

_LEVELS = 256


def plain(rgb: np.ndarray) -> np.ndarray:
    """Return a picture in row order and read-only. Numba would compile anew for each other kind."""
    view = np.ascontiguousarray(rgb).view()
    view.flags.writeable = False
    return view


@kernel()
def lumas(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the luma of a picture with even sides, that luma halved, and the luma of the picture halved."""
    rows, columns = rgb.shape[:2]
    full = np.empty((rows, columns), np.uint8)
    halved, of_halved = np.empty((2, rows // 2, columns // 2), np.uint8)
    planes, small = np.empty((2, 3, columns), np.uint8), np.empty((3, columns // 2), np.uint8)
    for y in range(rows):
        colours, red, green, blue = rgb[y].ravel(), planes[y % 2, 0], planes[y % 2, 1], planes[y % 2, 2]
        for x in range(columns):
            red[x], green[x], blue[x] = colours[3 * x], colours[3 * x + 1], colours[3 * x + 2]
        _fill_luma(full[y], planes[y % 2])
        if y % 2:
            for channel in range(3):
                _fill_halved(small[channel], planes[0, channel], planes[1, channel])
            _fill_luma(of_halved[y // 2], small)
            _fill_halved(halved[y // 2], full[y - 1], full[y])
    return full, halved, of_halved


@kernel()
def _fill_luma(luma: np.ndarray, planes: np.ndarray) -> None:
    """By the weights of ITU-R BT.601, in 15 bits."""
    for x in range(luma.size):
        luma[x] = np.uint32(9798 * planes[0, x] + 19235 * planes[1, x] + 3735 * planes[2, x] + 2**14) >> 15


@kernel()
def _fill_halved(halved: np.ndarray, upper: np.ndarray, lower: np.ndarray) -> None:
    above, below = upper.view(np.uint16), lower.view(np.uint16)  # each number holds two pixels
    for x in range(halved.size):
        halved[x] = (
            np.uint16((above[x] & 255) + (above[x] >> 8) + (below[x] & 255) + (below[x] >> 8) + 2) >> 2
        )


@kernel()
def window_medians(levels: np.ndarray, window: int) -> np.ndarray:
    """Take the median of each whole square of an odd side, up to 15 so that a byte can count its pixels.

    Histograms are kept cumulative: a median is then the number of levels that hold under half.
    """
    rows, columns = levels.shape
    steps = np.zeros((_LEVELS + 1, _LEVELS), np.uint8)  # what a pixel of each level adds; the last, no pixel
    for level in range(_LEVELS):
        steps[level, level:] = 1
    # Strip x + window is column x's. Those before it stay empty, to be dropped as the square slides in.
    strips = np.zeros((columns + window, _LEVELS), np.uint8)
    square, half = np.empty(_LEVELS, np.uint8), np.uint8(window * window // 2)
    medians = np.empty((rows, columns), np.float32)
    for y in range(rows):
        square[:] = 0
        for x in range(columns):
            entering, leaving = levels[y, x], levels[y - window, x] if y >= window else _LEVELS
            below = np.uint8(0)
            for level in range(_LEVELS):
                strip = np.uint8(strips[x + window, level] + steps[entering, level] - steps[leaving, level])
                strips[x + window, level] = strip
            for level in range(_LEVELS):
                held = np.uint8(square[level] + strips[x + window, level] - strips[x, level])
                square[level] = held
                below = np.uint8(below + (held <= half))
            medians[y, x] = below
    return medians[window - 1 :, window - 1 :]


@kernel()
def block_sums(rgb: np.ndarray, counted: np.ndarray, step: int, table: np.ndarray, across: int) -> np.ndarray:
    """Sum `table` of red, green and blue over each block's counted pixels, and count those.

    `counted` is of every `step`th row. The result is (across, across, 4). `table` holds whole numbers.
    """
    rows, columns = counted.shape
    sums = np.zeros((across, across, 4))
    for y in range(rows):
        colours, kept, totals, end = rgb[y * step].ravel(), counted[y], sums[y * across // rows], 0
        for block in range(across):
            red = green = blue = count = 0
            start, end = end, -(-(block + 1) * columns // across)
            for x in range(start, end):
                if kept[np.uintp(x)]:  # a branch also keeps LLVM from vector gathers, which are slower
                    at = np.uintp(3 * x)
                    red += table[colours[at]]
                    green += table[colours[at + np.uintp(1)]]
                    blue += table[colours[at + np.uintp(2)]]
                    count += 1
            for channel, total in enumerate((red, green, blue, count)):
                totals[block, channel] += total
    return sums


@kernel()
def count_darker(levels: np.ndarray, surroundings: np.ndarray, twentieths: int) -> int:
    """Count the pixels that are over so many twentieths darker than their surroundings."""
    kept, count = np.int16(20 - twentieths), 0
    for y in range(len(levels)):
        in_row = np.uint16(0)  # narrow numbers fit more to a vector register
        for x in range(levels.shape[1]):
            in_row = np.uint16(in_row + (np.int16(20 * levels[y, x]) < np.int16(kept * surroundings[y, x])))
        count += int(in_row)
    return count


@kernel(fast_math=())
def mixed_rows(levels: np.ndarray, firsts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Make a float32 row for each of `firsts`: the rows from it on, times its `weights`, summed in order.

    The first and last rows of `levels` repeat. Four are added at a time, to spare passes over the sum.
    """
    (rows, columns), taps = levels.shape, weights.shape[1]
    mixed, padded = np.zeros((len(firsts), columns), np.float32), np.zeros(taps + 3, np.float32)
    for number, first in enumerate(firsts):
        padded[:taps] = weights[number]
        for tap in range(0, taps, 4):
            a, b = _row(first + tap, rows), _row(first + tap + 1, rows)
            c, d = _row(first + tap + 2, rows), _row(first + tap + 3, rows)
            of_a, of_b, of_c, of_d = padded[tap], padded[tap + 1], padded[tap + 2], padded[tap + 3]
            for x in range(columns):
                total = mixed[number, x] + of_a * levels[a, x] + of_b * levels[b, x]
                mixed[number, x] = total + of_c * levels[c, x] + of_d * levels[d, x]
    return mixed


@kernel()
def _row(number: int, rows: int) -> np.uintp:
    return np.uintp(min(max(number, 0), rows - 1))


@kernel()
def relit(
    rgb: np.ndarray, decoding: np.ndarray, gain: np.ndarray, matrix: np.ndarray, encoding: np.ndarray
) -> np.ndarray:
    """Turn levels to light by `decoding`, apply `gain` and `matrix`, and turn them back by `encoding`.

    `encoding` spans 0..1. `gain` is (3, any rows, columns), and is stretched linearly down the picture.
    """
    rows, columns = rgb.shape[:2]
    result, lit, steps = np.empty_like(rgb), np.empty((3, columns), np.float32), np.empty(columns, np.uint32)
    last, finest = gain.shape[1] - 1, np.float32(encoding.size - 1)
    for y in range(rows):
        place = min(max((y + 0.5) * gain.shape[1] / rows - 0.5, 0), last)
        upper, lower, past = int(place), min(int(place) + 1, last), np.float32(place % 1)
        for channel in range(3):
            line, above, below = lit[channel], gain[channel, upper], gain[channel, lower]
            for x in range(columns):
                line[x] = decoding[rgb[y, x, channel]]
            for x in range(columns):
                line[x] *= above[x] + past * (below[x] - above[x])
        for channel in range(3):
            red, green, blue = matrix[channel, 0], matrix[channel, 1], matrix[channel, 2]
            for x in range(columns):
                mixed = (red * lit[0, x] + green * lit[1, x] + blue * lit[2, x]) * finest
                steps[x] = np.int32(min(max(mixed, np.float32(0)), finest) + np.float32(0.5))
            for x in range(columns):
                result[y, x, channel] = encoding[steps[x]]
    return result
