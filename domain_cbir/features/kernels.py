"""The compiled loops of the Gabor bank and of `lab_blocks`. Importing this loads Numba."""

import numpy as np

from domain_cbir.compiled import kernel

_LANES = 16  # rows are padded to whole vector registers


@kernel()
def magnitude_sums(rows: np.ndarray, places: np.ndarray, turns: np.ndarray) -> tuple[float, float]:
    """Sum the magnitudes, and their squares, in an inverse Fourier transform down the columns.

    The input is `rows` at `places`, and zero elsewhere. `turns` are the roots of unity of its height, a power
    of two. All columns go through each butterfly together, and sums do not mind the shuffled result.
    """
    height, width = turns.size, rows.shape[1]
    shape = height, -(-width // _LANES) * _LANES
    real, imaginary = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    for row, place in enumerate(places):
        for x in range(width):
            real[place, x], imaginary[place, x] = rows[row, x].real, rows[row, x].imag
    _transform(real, imaginary, turns)
    total = total_of_squares = 0.0
    for y in range(height):
        in_row = squares_in_row = np.float32(0)
        for x in range(shape[1]):
            square = real[y, x] * real[y, x] + imaginary[y, x] * imaginary[y, x]
            in_row, squares_in_row = in_row + np.sqrt(square), squares_in_row + square
        total, total_of_squares = total + float(in_row), total_of_squares + float(squares_in_row)
    return total / height, total_of_squares / height**2


@kernel(inline=True)
def _transform(real: np.ndarray, imaginary: np.ndarray, turns: np.ndarray) -> None:
    """In place, by decimation in frequency."""
    height, half = turns.size, turns.size // 2
    while half:
        for start in range(0, height, 2 * half):
            for step in range(half):
                turn = turns[step * (height // (2 * half))]
                upper, lower = np.uintp(start + step), np.uintp(start + step + half)
                a, b, c, d = real[upper], imaginary[upper], real[lower], imaginary[lower]
                for x in range(a.size):
                    along, across = a[x] - c[x], b[x] - d[x]
                    a[x], b[x] = a[x] + c[x], b[x] + d[x]
                    c[x] = along * turn.real - across * turn.imag
                    d[x] = along * turn.imag + across * turn.real
        half //= 2


@kernel()
def soft_tally(
    colours: np.ndarray,
    counted: np.ndarray,
    samples: np.ndarray,
    blocks: np.ndarray,
    across: int,
    first_axis: np.ndarray,
    second_axis: np.ndarray,
    third_axis: np.ndarray,
) -> np.ndarray:
    """Fill trilinear histograms, (across², bins), of `colours` at the rows and the columns in `samples`.

    `blocks` has the block of each sample along either side.
    """
    wide, long = np.uintp(second_axis.size), np.uintp(third_axis.size)
    bins, one, columns = first_axis.size * second_axis.size * third_axis.size, np.uintp(1), samples[1]
    tally, corners = np.zeros(across * across * bins), np.empty(blocks.size, np.uintp)
    below, past = np.empty((3, blocks.size), np.uint32), np.empty((3, blocks.size), np.float32)
    for y, row in enumerate(samples[0]):
        for x, column in enumerate(columns):
            for channel in range(3):
                past[channel, x] = colours[row, np.uintp(column), channel]
        for channel, centres in enumerate((first_axis, second_axis, third_axis)):
            _place(centres, below[channel], past[channel])
        for x in range(blocks.size):
            first_bin = np.uintp((blocks[y] * across + blocks[x]) * bins)
            corners[x] = first_bin + (below[0, x] * wide + below[1, x]) * long + below[2, x]
        for x, corner in enumerate(corners):
            if not counted[row, np.uintp(columns[x])]:
                continue
            past_i, past_j, past_k = past[0, x], past[1, x], past[2, x]
            for i in range(2):
                for j in range(2):
                    share = (past_i if i else 1 - past_i) * (past_j if j else 1 - past_j)
                    at = corner + (np.uintp(i) * wide + np.uintp(j)) * long
                    tally[at] += share * (1 - past_k)
                    tally[at + one] += share * past_k
    return tally.reshape(-1, bins)


@kernel()
def _place(centres: np.ndarray, below: np.ndarray, values: np.ndarray) -> None:
    """Fill in the centre below each value, and overwrite the value with how far it lies towards the next."""
    below[:] = 0
    for centre in centres[1:-1]:
        for x in range(values.size):
            below[x] += np.uint32(values[x] >= centre)
    scales = np.float32(1) / (centres[1:] - centres[:-1])
    for x, number in enumerate(below):
        values[x] = min(max((values[x] - centres[number]) * scales[number], np.float32(0)), np.float32(1))
