"""The compiled loops that find trash. They hold parts of a picture as runs of pixels along its rows.

Runs are (count, 2): where each starts and ends in the flattened picture, in that order.

Depth is the share by which a pixel of `grey` is darker than its `surroundings`. Those are float32 with the
picture's columns but fewer rows, and are stretched linearly down it. Depth is worked out anew for each row
that needs it, since that is quicker than fetching it from a whole picture of depths.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from domain_cbir.compiled import kernel, llvm_address

_WORD = 64  # pixels whose changes are found at once
# Runs are visited in whole chunks, with the excess masked. A loop of any length would mispredict its end.
_CHUNK = 32


@kernel()
def dim_runs(
    grey: np.ndarray, surroundings: np.ndarray, least: np.float32
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the runs deeper than `least`, the greatest depth of each, and all their depths end to end."""
    rows, columns = grey.shape
    most = rows * ((columns + 1) // 2)
    runs, peaks = np.empty((most, 2), np.int32), np.empty(most, np.int32)
    packed, depth = np.empty(grey.size + _CHUNK, np.int32), np.zeros(columns + _CHUNK, np.float32)
    is_dim, edges = np.zeros(columns + _WORD + 1, np.uint8), np.empty(columns + 1, np.intp)
    bits = depth.view(np.int32)  # these order positive depths too, and their maximum vectorises
    count = filled = 0
    for y in range(rows):
        _fill_depth(depth, grey, surroundings, y)
        for x in range(columns):
            is_dim[x + 1] = depth[x] > least
        for edge in range(0, _find_edges(is_dim, edges), 2):
            start, end, peak = edges[edge], edges[edge + 1], np.int32(0)
            for x in range(_in_chunks(end - start)):
                packed[np.uintp(filled + x)] = value = bits[np.uintp(start + x)]
                peak = max(peak, value if np.int32(x) < np.int32(end - start) else np.int32(0))
            runs[count, 0], runs[count, 1], peaks[count] = y * columns + start, y * columns + end, peak
            count, filled = count + 1, filled + end - start
    return runs[:count], peaks[:count].view(np.float32), packed[:filled].view(np.float32)


@kernel()
def parts_above(packed: np.ndarray, runs: np.ndarray, floors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the parts of runs that exceed their run's floor, as runs of the picture and as runs of `packed`.

    `packed` has the runs' values end to end. A floor of 1 passes over its run.
    """
    room = packed.size + len(runs) + 1
    in_picture, in_packed = np.empty(room, np.int32), np.empty(room, np.int32)
    count = end = 0
    for run, floor in enumerate(floors):
        start, end = end, end + runs[run, 1] - runs[run, 0]
        if floor >= 1:
            continue
        shift, was_above = runs[run, 0] - start, False
        for at in range(start, end):
            is_above = packed[np.uintp(at)] > floor
            # Kept only if a part starts or ends here, which spares a branch.
            in_picture[np.uintp(count)], in_packed[np.uintp(count)] = at + shift, at
            count, was_above = count + (is_above != was_above), is_above
        in_picture[count], in_packed[count] = end + shift, end
        count += was_above
    return in_picture[:count].reshape(-1, 2), in_packed[:count].reshape(-1, 2)


@kernel()
def spots_of(runs: np.ndarray, width: int) -> tuple[np.ndarray, int]:
    """Label each run with its spot, and count the spots. Runs that touch, even by a corner, share one."""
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
def greatest_by_spot(values: np.ndarray, spots: np.ndarray, count: int) -> np.ndarray:
    """Take the greatest of each spot's values, none of which is negative."""
    greatest = np.zeros(count, values.dtype)
    for run, spot in enumerate(spots):
        greatest[spot] = max(greatest[spot], values[run])
    return greatest


@kernel()
def summarised(
    values: np.ndarray, runs: np.ndarray, spots: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count each spot's pixels, and take the mean and the largest of its `values`, or zeros if none."""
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


@kernel()
def rims_of(
    grey: np.ndarray, surroundings: np.ndarray, runs: np.ndarray, labels: np.ndarray, reach: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the runs within `reach` of these, with the label and the total depth of each.

    `labels` are unsigned and not zero. Where two rims meet, the greater label has the pixel.
    """
    (rows, columns), side = grey.shape, 2 * reach + 1
    most = min((2 * side + 1) * len(runs), grey.size)  # a run adds two ends to each row, and splits its own
    rims, owners, totals = np.empty((most, 2), np.int32), np.empty(most, np.intp), np.empty(most, np.float32)
    window, line = np.zeros((side + 2, columns), labels.dtype), np.zeros(columns + _WORD + 1, labels.dtype)
    depth, edges = np.zeros(columns + _CHUNK, np.float32), np.empty(columns + 1, np.intp)
    count = widened = passed = 0
    for y in range(-reach, rows):
        slot, row_start = (y + reach) % side, (y + reach) * columns
        entering = window[slot]
        entering[:] = 0
        while widened < len(runs) and runs[widened, 0] < row_start + columns:
            start, end, label = runs[widened, 0] - row_start, runs[widened, 1] - row_start, labels[widened]
            for x in range(max(start - reach, 0), min(end + reach, columns)):
                entering[np.uintp(x)] = max(entering[np.uintp(x)], label)
            widened += 1
        _slide(window, slot, line[1 : columns + 1])
        if y < 0:
            continue
        while passed < len(runs) and runs[passed, 0] < (y + 1) * columns:
            for at in range(runs[passed, 0], runs[passed, 1]):
                line[np.uintp(at - y * columns + 1)] = 0
            passed += 1
        _fill_depth(depth, grey, surroundings, y)
        for edge in range(_find_edges(line, edges) - 1):
            start, end = edges[edge], edges[edge + 1]
            if line[start + 1]:
                total = np.float32(0)
                for x in range(_in_chunks(end - start)):
                    value = depth[np.uintp(start + x)]
                    total += value if np.int32(x) < np.int32(end - start) else np.float32(0)
                rims[count, 0], rims[count, 1] = y * columns + start, y * columns + end
                owners[count], totals[count] = line[start + 1], total
                count += 1
    return rims[:count], owners[:count], totals[:count]


@kernel()
def paint(picture: np.ndarray, runs: np.ndarray, value: bool, step: int) -> None:
    """Give the runs' pixels this value, in a `picture` that has only every `step`th row."""
    pixels, columns = picture.reshape(-1), picture.shape[1]
    row = row_start = 0
    for run in range(len(runs)):
        while runs[run, 0] >= row_start + columns:
            row, row_start = row + 1, row_start + step * columns
        if runs[run, 0] >= row_start:
            for at in range(runs[run, 0], runs[run, 1]):
                pixels[np.uintp(at - row_start + row * columns)] = value


@kernel()
def _in_chunks(length: int) -> int:
    return (length + _CHUNK - 1) & -_CHUNK


@kernel(fast_math={"contract"})  # a product and its sum are rounded once, as in `cv2.resize`
def _fill_depth(depth: np.ndarray, grey: np.ndarray, surroundings: np.ndarray, y: int) -> None:
    last, one = len(surroundings) - 1, np.float32(1)
    place = min(max((y + 0.5) * len(surroundings) / len(grey) - 0.5, 0), last)
    upper, lower, past = int(place), min(int(place) + 1, last), np.float32(place % 1)
    for x in range(grey.shape[1]):
        around = surroundings[upper, x] + past * (surroundings[lower, x] - surroundings[upper, x])
        depth[x] = one - (grey[y, x] + one) / (around + one)


@kernel()
def _slide(window: np.ndarray, slot: int, greatest: np.ndarray) -> None:
    """Take the greatest of the last few rows in each column, by van Herk's method.

    The rows enter `window` in turn, and the newest is at `slot`. Each row after it holds the greatest from
    there to the end of the turn before. Then come a row of zeros, and the greatest of this turn so far.
    """
    side = len(window) - 2
    entering, earlier, so_far = window[slot], window[slot + 1], window[side + 1]
    for x in range(greatest.size):
        so_far[x] = max(so_far[x], entering[x])
        greatest[x] = max(so_far[x], earlier[x])
    if slot == side - 1:
        so_far[:] = 0
        for row in range(side - 2, 0, -1):
            line, following = window[row], window[row + 1]
            for x in range(line.size):
                line[x] = max(line[x], following[x])


@kernel()
def _find_edges(line: np.ndarray, edges: np.ndarray) -> int:
    """Fill in the columns at which a row's value changes, and count them.

    `line` is the row with one zero before it, and a word of zeros after it.
    """
    count = 0
    for first in range(0, line.size - _WORD, _WORD):
        word = _changes(line, first)
        while word:
            edges[np.uintp(count)] = first + _trailing_zeros(word)
            count, word = count + 1, word & (word - np.uint64(1))
    return count


@intrinsic
def _changes(typing: Any, line: Any, first: Any) -> Any:
    """A bit for each of a word of whole numbers from `first` on, which is set if the next one differs."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(context.get_data_type(line.dtype), _WORD)
        indexes = (builder.add(values[1], values[1].type(on)) for on in (0, 1))
        places = (llvm_address(context, builder, line, values[0], at, vector.element) for at in indexes)
        these, following = (
            builder.load(builder.bitcast(one, vector.as_pointer()), align=1) for one in places
        )
        return builder.bitcast(builder.icmp_unsigned("!=", these, following), ir.IntType(_WORD))

    return types.uint64(line, types.intp), build


@kernel()
def _trailing_zeros(word: np.uint64) -> int:
    """LLVM knows this loop, and makes one instruction of it."""
    below, count = (word - np.uint64(1)) & ~word, 0
    while below:
        below, count = below & (below - np.uint64(1)), count + 1
    return count
