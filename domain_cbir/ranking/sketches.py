"""Sketches: 16 bytes that stand for one feature of a frame, and bound its distances from below.

A sketch is a linear map of the feature's values, rounded to a grid. Any map will do for the bound to hold,
whatever the weights, because it is divided by the most that the map can stretch a distance. The map is fitted
only to make the bound close, so it can stay as it is while a collection changes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from domain_cbir.compiled import kernel, llvm_address, llvm_call
from domain_cbir.ranking.matrices import stored_runs
from domain_cbir.ranking.measure import Measure, evenly_spaced
from domain_cbir.threads import shared_out

WIDTH = 16
DISTANCES = ("manhattan", "root", "euclidean")
_SAMPLE_FRAMES, _ROUNDS = 2048, 8
_FINENESS = 128  # of an axis. It outlasts `forget`, so it must not repeat the values of any frame
_TOP_CODE = 255
_REACH = 3.5  # deviations on each side of the mean. A value beyond takes the last code, which only loosens
_HALF_A_STEP = 0.501  # with room for rounding
_MOST_UNITS = 45  # in a step, so that a sum of 16 squares fits in 31 bits
_ROWS_AT_ONCE, _TOGETHER = 1024, WIDTH // 2


def fitted_grid(measure: Measure, matrix: np.ndarray) -> np.ndarray:
    """Fit the map that keeps the most of this measure's distances between these frames.

    It has a column for each code, with a row for each value, then one of offsets and one of steps.
    """
    sample = measure.straightened(matrix[evenly_spaced(len(matrix), _SAMPLE_FRAMES)]).astype(float)
    centred = (sample - sample.mean(axis=0)) * measure.scales
    chosen = _principal_axes(centred) if measure.distance == "euclidean" else _signed_sums(centred)
    directions = np.pad(chosen, [(0, 0), (0, WIDTH - chosen.shape[1])]) * measure.scales[:, None]
    places = sample @ directions
    spread = places.std(axis=0)
    # Steps are whole numbers of one unit, as the scan counts them.
    widest = spread.max() + 1e-9
    steps = 2 * _REACH / _TOP_CODE * widest / _MOST_UNITS * np.ceil(_MOST_UNITS * spread / widest).clip(min=1)
    return np.vstack([directions, places.mean(axis=0), steps])


def codes_of(grid: np.ndarray, measure: Measure, frames: np.ndarray) -> np.ndarray:
    """Return the sketches of these frames, as uint8 (frames, `WIDTH`)."""
    return np.rint(_places(grid, measure, frames)).astype(np.uint8)


def bounder(
    grid: np.ndarray, measure: Measure, codes: np.ndarray
) -> Callable[[np.ndarray, np.ndarray], None]:
    """Return the function that adds to `out` a bound on each sketched frame's distance from one frame."""
    stored, starts, firsts = stored_runs(codes)
    worth, is_euclidean = _worth_of_steps(grid, measure), measure.distance == "euclidean"
    unit = np.float32(worth.max() / _MOST_UNITS)
    units = np.floor(worth / (unit or 1) + 1e-5)

    def add_bounds(out: np.ndarray, frame: np.ndarray) -> None:
        # A frame lies within half a step of its code, and the query within half a unit of its rounded place.
        place = np.rint(_places(grid, measure, frame)[0] * units)
        query = np.array([units, place, np.ceil(_HALF_A_STEP * units + 0.5)], np.int16)
        arguments = stored, starts, firsts, query, unit, is_euclidean
        shared_out(lambda some: scan_sketches(out, some.start, some.stop, *arguments), len(out), WIDTH)

    return add_bounds


def _places(grid: np.ndarray, measure: Measure, frames: np.ndarray) -> np.ndarray:
    places = (measure.straightened(frames) @ grid[:-2] - grid[-2]) / grid[-1]
    return (places + _TOP_CODE / 2).clip(0, _TOP_CODE)


def _worth_of_steps(grid: np.ndarray, measure: Measure) -> np.ndarray:
    """For each code, the distance by this measure that a step of it is sure to stand for."""
    directions, scales = grid[:-2], measure.scales
    if directions[scales == 0].any() or not directions.any():
        return np.zeros(WIDTH)
    stretched = directions[scales > 0] / scales[scales > 0, None]
    stretch = np.linalg.norm(stretched, 2 if measure.distance == "euclidean" else np.inf)
    return grid[-1] / stretch


def _signed_sums(centred: np.ndarray) -> np.ndarray:
    """Divide the values into groups that rise and fall together, whose sums so lose little of L1."""
    count = centred.shape[1]
    values = np.arange(count)
    groups, signs = values * min(WIDTH, count) // count, np.ones(count)
    for _ in range(_ROUNDS * (count > WIDTH)):
        sums = centred @ (np.eye(WIDTH)[groups] * signs[:, None])
        likeness = centred.T @ sums / (np.linalg.norm(sums, axis=0) + 1e-30)
        groups = np.abs(likeness).argmax(axis=1)
        signs = np.copysign(1, likeness[values, groups])
    return np.eye(WIDTH)[groups] * signs[:, None]


def _principal_axes(centred: np.ndarray) -> np.ndarray:
    """By subspace iteration, whose cost does not grow with the square of the width."""
    axes = centred[evenly_spaced(len(centred), WIDTH)].T
    for _ in range(_ROUNDS):
        axes = np.linalg.qr(centred.T @ (centred @ axes))[0]
    return np.rint(axes * _FINENESS) / _FINENESS


@kernel()
def scan_sketches(
    out: np.ndarray,
    first: int,
    last: int,
    codes: np.ndarray,
    starts: np.ndarray,
    firsts: np.ndarray,
    query: np.ndarray,
    unit: np.float32,
    is_euclidean: bool,
) -> None:
    """Add to `out[first:last]` the least distance from the query that each row's codes allow.

    The rows `starts[i]` to `starts[i + 1]` have the codes from `firsts[i]` on. There must be `_TOGETHER`
    codes or more. The rows of `query` are each code's step, the query's place and the slack, in `unit`s.
    """
    spare = np.empty(_ROWS_AT_ONCE + 2 * _TOGETHER, np.int32)
    totals, run = spare[_TOGETHER:], 0
    while first < last:
        while starts[run + 1] <= first:
            run += 1
        count, stored = (
            min(starts[run + 1] - first, last - first, _ROWS_AT_ONCE),
            firsts[run] + first - starts[run],
        )
        for next_row in range(stored, stored + count, _TOGETHER):
            row = min(
                next_row, len(codes) - _TOGETHER
            )  # the last ones overlap, so as not to read past the end
            _sum_gaps(spare, _TOGETHER + row - stored, codes, row, query, is_euclidean)
        bounds = out[first : first + count]
        for row in range(count):
            total = np.float32(totals[row])
            bounds[row] += unit * (np.sqrt(total) if is_euclidean else total)
        first += count


@intrinsic
def _sum_gaps(typing: Any, totals: Any, at: Any, codes: Any, row: Any, query: Any, squared: Any) -> Any:
    """Write to `totals[at:]` the sums for `_TOGETHER` rows of `codes`, from `row` on.

    A sum is that of `max(abs(code * step - place) - slack, 0)`, or of its squares. It is spelled in LLVM's
    portable vectors, since Numba does not vectorise so short a loop.
    """

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        bytes_, shorts, longs = (ir.VectorType(ir.IntType(bits), WIDTH) for bits in (8, 16, 32))

        def address(argument: int, index: Any, kind: Any) -> Any:
            return llvm_address(context, builder, signature.args[argument], given[argument], index, kind)

        def called(name: str, *values: Any) -> Any:
            return llvm_call(builder, f"{name}.v{WIDTH}i16", shorts, *values)

        def sums_of_pairs(left: Any, right: Any) -> Any:
            lanes = (ir.VectorType(ir.IntType(32), _TOGETHER)(list(range(odd, WIDTH, 2))) for odd in (0, 1))
            return builder.add(*(builder.shuffle_vector(left, right, chosen) for chosen in lanes))

        index = given[3].type
        step, place, slack = (builder.load(address(4, index(part), shorts), align=2) for part in range(3))
        # A gap is multiplied by itself or by 1, with no branch.
        most, sums = builder.select(given[5], shorts([2**15 - 1] * WIDTH), shorts([1] * WIDTH)), []
        for offset in range(_TOGETHER):
            code = builder.load(address(2, builder.add(given[3], index(offset)), bytes_), align=1)
            apart = builder.sub(builder.mul(builder.zext(code, shorts), step), place)
            gaps = called("usub.sat", called("abs", apart, ir.IntType(1)(0)), slack)
            factors = called("smin", gaps, most)
            terms = builder.mul(builder.sext(gaps, longs), builder.sext(factors, longs))
            sums.append(sums_of_pairs(terms, terms))
        while len(sums) > 1:
            sums = [sums_of_pairs(*sums[pair : pair + 2]) for pair in range(0, len(sums), 2)]
        target = builder.bitcast(address(0, given[1], ir.IntType(32)), sums[0].type.as_pointer())
        builder.store(sums[0], target, align=4)

    return types.void(totals, types.intp, codes, types.intp, query, types.boolean), generate
