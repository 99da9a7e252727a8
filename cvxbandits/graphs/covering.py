"""Search all covers by a given number of sets, pruned by prices on the elements.

No set is worth more than 1, and a set wastes 1 minus the price of the elements that it newly covers. The wastes
in a cover by k sets add up to k minus all the prices, so a set that wastes more than is left is ruled out.
"""

import time

import numpy as np

from cvxbandits.compiling import compiled
from cvxbandits.validation import Array

MARGIN = 1e-9  # far above the rounding in a sum of prices
WORK = 5_000_000  # sets looked at between looks at the clock


def affordable(sets: Array, prices: Array, most: int) -> Array:
    """The rows that could be in a cover by `most`, least wasteful first."""
    wastes = 1 - sets @ prices
    return np.argsort(wastes, kind="stable")[: np.count_nonzero(wastes <= most - prices.sum() + MARGIN)]


def exhaustive_search(sets: Array, prices: Array, most: int, deadline: float) -> tuple[list[int] | None, bool]:
    """At most `most` rows that cover the columns, or None, and whether the search ended in time."""
    rows = affordable(sets, prices, most)
    if not sets[rows].any(axis=0).all():
        return None, True
    # One row of each array for each depth of the search.
    alive, waste = np.zeros((most + 1, len(rows)), dtype=np.int32), np.zeros((most + 1, len(rows)))
    missing, left = np.ones((most + 1, sets.shape[1]), dtype=bool), np.full(most + 1, most - prices.sum() + MARGIN)
    count, target, cursor, chosen = np.full((4, most + 1), -1)
    members = sets[rows]
    alive[0], waste[0], count[0], depth = range(len(rows)), 1 - members @ prices, len(rows), 0
    while depth >= 0 and missing[depth].any():
        if time.monotonic() > deadline:
            return None, False
        depth = _backtrack(members, prices, alive, waste, missing, left, count, target, cursor, chosen, depth)
    return None if depth < 0 else sorted(rows[chosen[:depth]].tolist()), True


@compiled()
def _backtrack(
    sets: Array,
    prices: Array,
    alive: Array,
    waste: Array,
    missing: Array,
    left: Array,
    count: Array,
    target: Array,
    cursor: Array,
    chosen: Array,
    depth: int,
) -> int:
    """Go on with the search, which tries each set for the `target` that is hardest to cover, and return its depth."""
    size, work = sets.shape[1], 0
    ease, fresh = np.zeros(size, dtype=np.float32), np.zeros(size, dtype=np.int64)
    while depth >= 0 and work < WORK:
        if target[depth] < 0:
            if not missing[depth].any():
                break
            ease[:] = 0
            for k in range(count[depth]):
                row, room = alive[depth, k], np.float32((left[depth] - waste[depth, k] + 0.02) ** 3)
                for j in range(size):
                    ease[j] += room * np.float32(sets[row, j])
            for j in range(size):
                if missing[depth, j] and (target[depth] < 0 or ease[j] < ease[target[depth]]):
                    target[depth] = j
            cursor[depth] = 0
        k = cursor[depth]
        while k < count[depth] and not sets[alive[depth, k], target[depth]]:
            k += 1
        if k == count[depth] or depth == len(left) - 1:
            target[depth] = -1
            depth -= 1
            continue
        cursor[depth], chosen[depth], covered = k + 1, alive[depth, k], 0
        for j in range(size):
            taken = missing[depth, j] and sets[chosen[depth], j]
            missing[depth + 1, j] = missing[depth, j] and not taken
            fresh[covered] = j
            covered += taken
        left[depth + 1], kept = left[depth] - waste[depth, k], 0
        for other in range(count[depth]):
            row, more = alive[depth, other], waste[depth, other]
            if more > left[depth + 1] or (other <= k and sets[row, target[depth]]):  # or tried already
                continue
            for j in range(covered):
                more += prices[fresh[j]] * sets[row, fresh[j]]
            alive[depth + 1, kept], waste[depth + 1, kept] = row, more
            kept += more <= left[depth + 1]
        work += count[depth] + size
        depth += 1
        count[depth] = kept
    return depth
