"""Parts of a picture as runs of pixels along its rows, so that work on them does not visit the rest.

Runs are (count, 2): where each starts and ends in the flattened picture, in that order.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from domain_cbir.compiled import kernel


def runs_of(labels: np.ndarray) -> np.ndarray:
    """The runs of equal values, other than zero."""
    flat = labels.ravel()
    changes = np.zeros((flat.size // 64 + 1) * 64, bool)
    np.not_equal(flat[1:], flat[:-1], out=changes[1 : flat.size])
    changes[: flat.size + 1 : labels.shape[1]] = True
    return _between_changes(
        flat, np.packbits(changes, bitorder="little").view("<u8"), np.count_nonzero(changes)
    )


@kernel()
def _between_changes(labels: np.ndarray, changes: np.ndarray, most: int) -> np.ndarray:
    """`changes` has a bit for each pixel, so that 64 alike are passed over at once."""
    runs, count, start = np.empty((most, 2), np.intp), 0, 0
    for number, word in enumerate(changes):
        while word:
            end = 64 * number + trailing_zeros(np.int64(word))
            runs[count, 0], runs[count, 1] = start, end
            count += (labels[start] != 0) & (end > 0)
            start, word = end, word & (word - np.uint64(1))
    return runs[:count]


@kernel()
def parts_above(values: np.ndarray, runs: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """The runs, within these, of the flat `values` that exceed their run's floor."""
    room = 1
    for run in range(len(runs)):
        room += runs[run, 1] - runs[run, 0] + 1
    edges, count = np.empty(room, np.intp), 0
    for run, floor in enumerate(floors):
        was_above = False
        for at in range(runs[run, 0], runs[run, 1]):
            is_above = values[np.uintp(at)] > floor
            edges[np.uintp(count)] = at  # kept only if a part starts or ends here, which spares a branch
            count, was_above = count + (is_above != was_above), is_above
        edges[count] = runs[run, 1]
        count += was_above
    return edges[:count].reshape(-1, 2)


@kernel()
def spots_of(runs: np.ndarray, width: int) -> tuple[np.ndarray, int]:
    """Each run's spot, and the number of spots. Runs that touch, if only by a corner, share one."""
    earlier, first, row_end = np.empty(len(runs), np.intp), 0, 0
    for run in range(len(runs)):
        while row_end <= runs[run, 0]:
            row_end += width
        left = max(runs[run, 0] - 1, row_end - width) - width
        right = min(runs[run, 1] + 1, row_end) - width
        while runs[first, 1] <= left:
            first += 1
        earlier[run], root, above = run, run, first
        while runs[above, 0] < right:
            other = above
            while earlier[other] != other:
                earlier[other] = earlier[earlier[other]]
                other = earlier[other]
            earlier[max(root, other)] = min(root, other)
            root, above = min(root, other), above + 1
        earlier[run] = root
    spots, count = np.empty_like(earlier), 0
    for run, link in enumerate(earlier):
        spots[run] = count
        spots[run] = spots[link]
        count += link == run
    return spots, count


@kernel()
def summarised(
    values: np.ndarray, runs: np.ndarray, spots: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each spot: its pixels, and the mean and the largest of the flat `values`. Zeros if it has none."""
    sizes, sums, peaks = np.zeros(count, np.intp), np.zeros(count), np.zeros(count, np.float32)
    for run, spot in enumerate(spots):
        total, peak = np.float32(0), peaks[spot]
        for at in range(runs[run, 0], runs[run, 1]):
            value = values[np.uintp(at)]
            total, peak = total + value, max(peak, value)
        sizes[spot] += runs[run, 1] - runs[run, 0]
        sums[spot] += total
        peaks[spot] = peak
    for spot in range(count):
        sums[spot] /= max(sizes[spot], 1)
    return sizes, sums, peaks


def paint(picture: np.ndarray, runs: np.ndarray, values: np.ndarray | int) -> None:
    """Give each run's pixels its value."""
    _paint(picture.reshape(-1), runs, np.full(len(runs), values, picture.dtype))


@kernel()
def _paint(pixels: np.ndarray, runs: np.ndarray, values: np.ndarray) -> None:
    for run, value in enumerate(values):
        for at in range(runs[run, 0], runs[run, 1]):
            pixels[np.uintp(at)] = value
