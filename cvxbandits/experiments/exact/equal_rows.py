"""Find the rows of a batch that are equal in every bit."""

from collections.abc import Sequence

import numpy as np

from cvxbandits.fast.arithmetic import kernel
from cvxbandits.validation import Array

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ divided by the golden ratio, the multiplier of Fibonacci hashing


def as_words(arrays: Sequence[Array]) -> Array:
    """The bits of arrays with one leading axis in common, side by side in a table of integers."""
    tables = (np.ascontiguousarray(array).reshape(len(array), -1) for array in arrays)
    return np.hstack([table.view(np.uint64 if table.itemsize == 8 else np.uint8) for table in tables], dtype=np.uint64)


@kernel
def equal_rows(words: Array) -> tuple[Array, Array]:
    """The group of each row, and the first row of each group, in rising order. A hash only says where to look."""
    rows, width = words.shape
    bits = int(np.log2(rows)) + 2
    slots = np.full(1 << bits, -1, dtype=np.int32)
    groups, firsts, count = np.empty(rows, dtype=np.int64), np.empty(rows, dtype=np.int64), 0
    for row in range(rows):
        code = np.uint64(0)
        for j in range(width):
            code = (code ^ words[row, j]) * GOLDEN
            code ^= code >> np.uint64(32)
        slot = np.int64((code * GOLDEN) >> np.uint64(64 - bits))
        while slots[slot] >= 0:
            other, j = firsts[slots[slot]], 0
            while j < width and words[other, j] == words[row, j]:
                j += 1
            if j == width:
                break
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot], firsts[count] = count, row
            count += 1
        groups[row] = slots[slot]
    return groups, firsts[:count]
