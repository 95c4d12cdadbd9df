"""The compiled loop behind `lab_blocks`."""

import numpy as np

from domain_cbir.compiled import kernel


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
    """Trilinear histograms, (across², bins), of `colours` at the rows and the columns in `samples`.

    `blocks` has the block of each sample along either side.
    """
    wide, long = np.uintp(second_axis.size), np.uintp(third_axis.size)
    tally = np.zeros((across * across, first_axis.size * second_axis.size * third_axis.size))
    below, past = np.empty((3, blocks.size), np.uint32), np.empty((3, blocks.size), np.float32)
    values, one, columns = np.empty(blocks.size, np.float32), np.uintp(1), samples[1]
    for y, row in enumerate(samples[0]):
        for channel, centres in enumerate((first_axis, second_axis, third_axis)):
            for x, column in enumerate(columns):
                values[x] = colours[row, column, channel]
            _place(centres, values, below[channel], past[channel])
        for x, column in enumerate(columns):
            if not counted[row, column]:
                continue
            block = np.uintp(blocks[y] * across + blocks[x])
            corner = (below[0, x] * wide + below[1, x]) * long + below[2, x]
            past_i, past_j, past_k = past[0, x], past[1, x], past[2, x]
            for i in range(2):
                for j in range(2):
                    share = (past_i if i else 1 - past_i) * (past_j if j else 1 - past_j)
                    at = corner + (np.uintp(i) * wide + np.uintp(j)) * long
                    tally[block, at] += share * (1 - past_k)
                    tally[block, at + one] += share * past_k
    return tally


@kernel()
def _place(centres: np.ndarray, values: np.ndarray, below: np.ndarray, past: np.ndarray) -> None:
    """Fill in the centre below each value, and how far the value lies towards the next, within the axis."""
    for number in range(centres.size - 1):
        centre, scale = centres[number], np.float32(1) / (centres[number + 1] - centres[number])
        for x in range(values.size):
            reached = (values[x] >= centre) | (number == 0)
            towards = min(max((values[x] - centre) * scale, np.float32(0)), np.float32(1))
            below[x] = np.uint32(number) if reached else below[x]
            past[x] = towards if reached else past[x]
