"""The compiled half of the Gabor bank's inverse transform."""

import numpy as np

from domain_cbir.compiled import kernel

_LANES = 16  # rows are padded to whole vector registers


@kernel()
def magnitude_sums(rows: np.ndarray, places: np.ndarray, turns: np.ndarray) -> tuple[float, float]:
    """The sums of the magnitudes, and of their squares, in an inverse Fourier transform down the columns.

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
