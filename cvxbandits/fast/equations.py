"""A polytope's equations Ax = b as the kernels take them, and the same equations solved for a basis.

Where the large entries of x nearly fill several equations, as in a matrix close to a permutation, the small entries are
decided by differences of those equations, which rounding would swamp. Solving for the largest variables takes the
differences beforehand, and leaves each equation with terms no larger than its own variable.
"""

import threading
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from cvxbandits.fast.arithmetic import PAIR_ROUNDINGS, allocating_kernel, kernel, plain_kernel
from cvxbandits.fast.atoms import in_two_doubles
from cvxbandits.fast.double_double import DoubleDouble, Wide
from cvxbandits.problem.domains import Polytope
from cvxbandits.validation import Array

CANCELLED = 1000  # times the running estimate of its error: an entry below this is taken for an exact 0
RELIABLE = 1e-13  # the largest relative error that any other entry may have
ENTRY = np.dtype([("row", np.int64), ("value", float), ("low", float), ("error", float)])  # no error if `low` is 0


class Equations(NamedTuple):
    """The matrix [A | b] by columns. A has the arms and then a slack variable for each inequality."""

    starts: Array  # where each column begins among the entries
    entries: Array
    reach: Array  # for each row, the end of the band of AAᵀ


@cached(LRUCache(maxsize=16), key=lambda domain: domain.key, lock=threading.Lock())
def equations_of(domain: Polytope) -> tuple[Equations, Array]:
    """The equations, in an order that keeps the band narrow, and a point inside. It is 0 where the domain holds it."""
    from scipy import sparse
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    form = domain.standard_form(domain.arms)
    exact = form.rows.table(len(form.lower))
    used = exact.astype(bool) & np.append(form.lower < form.upper, True)
    pattern = sparse.csr_array(used[:, :-1], dtype=float)
    order = reverse_cuthill_mckee(pattern @ pattern.T, symmetric_mode=True) if len(used) else []
    columns, rows = np.nonzero(used[order].T)
    values = zip(rows, map(in_two_doubles, exact[order][rows, columns]), strict=True)
    entries = [(row, high, low, PAIR_ROUNDINGS * abs(high) if low else 0.0) for row, (high, low) in values]
    starts = np.searchsorted(columns, np.arange(used.shape[1] + 1))
    equations = Equations(starts, np.array(entries, ENTRY), np.empty(len(used), np.int64))
    find_band(equations)
    return equations, form.inside.astype(float)


@kernel
def find_band(equations: Equations) -> None:
    """Fill in `reach`."""
    starts, entries, reach = equations
    for row in range(len(reach)):
        reach[row] = row + 1
    for j in range(len(starts) - 2):
        if starts[j] < starts[j + 1]:
            first = entries[starts[j]].row
            reach[first] = max(reach[first], entries[starts[j + 1] - 1].row + 1)
    for row in range(1, len(reach)):
        reach[row] = max(reach[row], reach[row - 1])


@allocating_kernel
def solved_for(equations: Equations, sizes: Array) -> tuple[Equations, bool]:
    """The equations solved for the independent variables of the largest `sizes`, and whether that was accurate.

    It is Gauss–Jordan elimination in double-double.
    """
    count, width = len(equations.reach), len(equations.starts) - 1
    high, low, error = np.zeros((count, width)), np.zeros((count, width)), np.zeros((count, width))
    least, cancelled = np.full(width, np.inf), np.zeros(width)  # a column's least number, and the error of its zeros
    for j in range(width):
        for k in range(equations.starts[j], equations.starts[j + 1]):
            entry = equations.entries[k]
            high[entry.row, j], low[entry.row, j] = entry.value, entry.low
            error[entry.row, j], least[j] = PAIR_ROUNDINGS * abs(entry.value), min(least[j], abs(entry.value))
    free, left, used, tried = np.ones(count, np.bool_), count, np.empty(width, np.int64), np.zeros(width, np.bool_)
    while left:
        j = -1
        for other in range(width - 1):
            if not tried[other] and (j < 0 or sizes[other] > sizes[j]):
                j = other
        if j < 0:
            return equations, False
        pivot, tried[j] = _pivot(high, free, j), True
        if pivot >= 0:
            free[pivot], left = False, left - 1
            _eliminate(high, low, error, cancelled, pivot, j, used)
    starts, entries, k, reliable = np.zeros(width + 1, np.int64), np.empty(count * width, ENTRY), 0, True
    for j in range(width):
        for row in range(count):
            if high[row, j]:
                entry, k = entries[k], k + 1
                entry.row, entry.value, entry.low = row, high[row, j], low[row, j]
                entry.error = error[row, j] if entry.low else 0.0
                reliable &= error[row, j] <= RELIABLE * abs(high[row, j])
        starts[j + 1] = k
        reliable &= cancelled[j] <= RELIABLE * least[j]  # or what was taken for 0 may be that number
    solved = Equations(starts, entries, np.empty(count, np.int64))
    find_band(solved)
    return solved, reliable


@plain_kernel
def _pivot(matrix: Array, free: Array, column: int) -> int:
    """The free row with the largest entry in this column, or −1 if all have 0 there."""
    pivot, largest = -1, 0.0
    for row in range(len(matrix)):
        if free[row] and abs(matrix[row, column]) > largest:
            pivot, largest = row, abs(matrix[row, column])
    return pivot


@plain_kernel
def _eliminate(high: Array, low: Array, error: Array, cancelled: Array, pivot: int, column: int, used: Array) -> None:
    """Clear the column from every row but the pivot's. `used` is room to work in."""
    divisor: Wide = DoubleDouble(high[pivot, column], low[pivot, column])
    count = 0
    for j in range(high.shape[1]):
        used[count] = j
        count += high[pivot, j] != 0 and j != column
    for row in range(len(high)):
        if row == pivot or not high[row, column]:
            continue
        factor: Wide = DoubleDouble(high[row, column], low[row, column]) / divisor
        relative = max(error[row, column] / abs(high[row, column]), error[pivot, column] / abs(divisor.high))
        high[row, column] = low[row, column] = error[row, column] = 0.0
        for j in used[:count]:
            product = factor * DoubleDouble(high[pivot, j], low[pivot, j])
            entry = DoubleDouble(high[row, j], low[row, j]) - product
            own_error = max(error[row, j], relative * abs(product.high), abs(factor.high) * error[pivot, j])
            own_error = max(own_error, PAIR_ROUNDINGS * abs(entry.high))
            if abs(entry.high) > CANCELLED * own_error:
                high[row, j], low[row, j], error[row, j] = entry.high, entry.low, own_error
            else:
                high[row, j] = low[row, j] = error[row, j] = 0.0
                cancelled[j] = max(cancelled[j], own_error)
