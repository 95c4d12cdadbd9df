"""Compiled loops that give features under other settings. The tests hold them to the features themselves."""

import numpy as np

from domain_cbir.compiled import kernel

_GRID = np.linspace(0, 1, 257)
_LOG2 = tuple(np.polyfit(_GRID, np.log2(1 + _GRID), 5).astype(np.float32))  # of 1 + x, to 3e-5
_ZERO, _MANTISSA = np.float32(0), np.float32(2.0**-23)


@kernel()
def coarsened(
    starts: np.ndarray,
    where: np.ndarray,
    amounts: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    third: np.ndarray,
    shape: tuple[int, int, int],
) -> np.ndarray:
    """Sparse fine histograms as coarse ones. `first`, `second` and `third` place fine bins among coarse."""
    blocks = np.zeros((starts.size - 1, shape[0], shape[1], shape[2]), np.float32)
    for block in range(starts.size - 1):
        for entry in range(starts[block], starts[block + 1]):
            x, y, z = first[where[entry, 0]], second[where[entry, 1]], third[where[entry, 2]]
            i, j, k = min(int(x), shape[0] - 2), min(int(y), shape[1] - 2), min(int(z), shape[2] - 2)
            for step_i in range(2):
                for step_j in range(2):
                    share = amounts[entry] * abs(1 - step_i - (x - i)) * abs(1 - step_j - (y - j))
                    blocks[block, i + step_i, j + step_j, k] += share * (1 - (z - k))
                    blocks[block, i + step_i, j + step_j, k + 1] += share * (z - k)
    return blocks


def laid_out(levels: np.ndarray) -> np.ndarray:
    """A grey picture, padded and wrapped as PyWavelets does, with each row's even pixels first."""
    even = np.pad(levels, [(0, length % 2) for length in levels.shape], mode="edge")
    wrapped = np.pad(even, 2, mode="wrap")
    return np.hstack([wrapped[:, ::2], wrapped[:, 1::2]])


@kernel()
def subband_statistics(
    pixels: np.ndarray, starts: np.ndarray, heights: np.ndarray, filters: np.ndarray
) -> np.ndarray:
    """`parametric_wavelet` of `laid_out` pictures, as (population, pictures, 16).

    `filters` is (population, 2, 6): the low-pass filter for the columns, then the one for the rows.
    """
    out = np.empty((filters.shape[0], heights.size, 16), np.float32)
    for picture in range(heights.size):
        flat = pixels[starts[picture] : starts[picture + 1]].astype(np.float32) / np.float32(255)
        grey = flat.reshape(heights[picture], -1)
        for member in range(filters.shape[0]):
            _one_level(out[member, picture], grey, filters[member])
    return out


@kernel()
def _one_level(out: np.ndarray, grey: np.ndarray, low: np.ndarray) -> None:
    high = low[:, ::-1] * np.array([1, -1, 1, -1, 1, -1], np.float32)
    half, rows = grey.shape[1] // 2, grey.shape[0] // 2 - 2
    line, band, sums = np.empty(2 * half, np.float32), np.empty((4, rows, half - 2), np.float32), np.zeros(3)
    for y in range(rows):
        for down in range(2):
            taps = high[0] if down else low[0]
            top = 2 * y
            _filter(
                line,
                taps,
                grey[top],
                grey[top + 1],
                grey[top + 2],
                grey[top + 3],
                grey[top + 4],
                grey[top + 5],
            )
            even, odd = line[:half], line[half:]
            for across in range(2):
                taps = high[1] if across else low[1]
                _filter(band[2 * across + down, y], taps, even, odd, even[1:], odd[1:], even[2:], odd[2:])
    for number in range(4):
        values = band[number].ravel()
        sums[:] = 0
        for start in range(0, values.size, 1024):  # float32 sums stay precise over short runs
            _add_moments(sums, values[start : start + 1024])
        mean, energy = sums[0] / values.size, sums[1] / values.size
        flat = energy < 1e-12  # rounding noise has no meaningful spread
        entropy = 0.0 if flat else (np.log2(sums[1]) - sums[2] / sums[1]) / np.log2(max(values.size, 2))
        out[4 * number], out[4 * number + 1] = mean, np.sqrt(max(energy - mean * mean, 0.0))
        out[4 * number + 2], out[4 * number + 3] = energy, entropy


@kernel(inline=True)
def _filter(
    out: np.ndarray,
    taps: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    c: np.ndarray,
    d: np.ndarray,
    e: np.ndarray,
    f: np.ndarray,
) -> None:
    t0, t1, t2, t3, t4, t5 = taps[0], taps[1], taps[2], taps[3], taps[4], taps[5]
    for x in range(out.size):
        out[x] = t0 * a[x] + t1 * b[x] + t2 * c[x] + t3 * d[x] + t4 * e[x] + t5 * f[x]


@kernel(inline=True)
def _add_moments(sums: np.ndarray, values: np.ndarray) -> None:
    """Adds up |v|, v² and v² log2 v². The logarithm is read from the float's bits, since that vectorises."""
    magnitude = energy = information = _ZERO
    for x in range(values.size):
        square = values[x] * values[x]
        bits = np.float32(square).view(np.int32)
        m = np.float32(np.int32(bits & 0x7FFFFF)) * _MANTISSA
        fraction = ((((_LOG2[0] * m + _LOG2[1]) * m + _LOG2[2]) * m + _LOG2[3]) * m + _LOG2[4]) * m + _LOG2[5]
        magnitude += abs(values[x])
        energy += square
        information += square * (np.float32(np.int32((bits >> 23) - 127)) + fraction)
    sums[0] += magnitude
    sums[1] += energy
    sums[2] += information
