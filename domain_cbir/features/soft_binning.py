"""The compiled loop behind `lab_blocks`."""

import numpy as np

from domain_cbir.compiled import kernel


@kernel()
def soft_tally(
    colours: np.ndarray,
    counted: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    block_size: int,
    first_axis: np.ndarray,
    second_axis: np.ndarray,
    third_axis: np.ndarray,
) -> np.ndarray:
    """Trilinear histograms, (blocks, bins), of `colours` sampled at `rows` x `columns`."""
    across = -(-columns.size // block_size)
    tally = np.zeros((across * across, first_axis.size, second_axis.size, third_axis.size))
    for y, row in enumerate(rows):
        for x, column in enumerate(columns):
            if not counted[row, column]:
                continue
            block = y // block_size * across + x // block_size
            i, past_i = _between(first_axis, colours[row, column, 0])
            j, past_j = _between(second_axis, colours[row, column, 1])
            k, past_k = _between(third_axis, colours[row, column, 2])
            for step_i in range(2):
                for step_j in range(2):
                    share = (past_i if step_i else 1 - past_i) * (past_j if step_j else 1 - past_j)
                    tally[block, i + step_i, j + step_j, k] += share * (1 - past_k)
                    tally[block, i + step_i, j + step_j, k + 1] += share * past_k
    return tally.reshape(across * across, -1)


@kernel()
def _between(centres: np.ndarray, value: float) -> tuple[int, float]:
    """The centre below `value`, and how far `value` lies towards the next, held within the axis."""
    below = 0
    while below + 2 < centres.size and value >= centres[below + 1]:
        below += 1
    return below, min(max((value - centres[below]) / (centres[below + 1] - centres[below]), 0.0), 1.0)
