"""A point deep inside {x ≥ 0 : A x = b}, in exact arithmetic.

Rounding could not tell an empty set from a thin one, or a coordinate that must be 0 from a small one.
"""

from fractions import Fraction

import numpy as np
from flint import fmpq, fmpq_mat

from cvxbandits.validation import Array


def interior_point(rows: Array, totals: Array) -> list[Fraction] | None:
    """A point that is positive in every coordinate where any point is, or None if the set is empty."""
    live = np.ones(rows.shape[1], dtype=bool)
    while True:  # a row of one sign that adds up to 0 holds all its variables at 0
        signs = np.sign(rows[totals == 0]) * live
        held = signs[np.abs(signs.sum(axis=1)) == np.abs(signs).sum(axis=1)].any(axis=0)
        if not held.any():
            break
        live &= ~held
    found = _from_doubles(rows[:, live], totals)
    found = _by_pivoting(rows[:, live], totals) if found is None else found
    if found is None:
        return None
    point = np.full(len(live), fmpq(0))
    point[live] = found
    return [Fraction(int(value.p), int(value.q)) for value in point]


def _reduced(rows: Array, totals: Array) -> tuple[Array, list[int]]:
    """The independent rows of [A | b] in reduced echelon form, and the column of each pivot."""
    matrix = [[fmpq(*entry.as_integer_ratio()) for entry in row] for row in np.c_[rows, totals].tolist()]
    reduced, rank = fmpq_mat(len(matrix), rows.shape[1] + 1, [entry for row in matrix for entry in row]).rref()
    table = np.array(reduced.tolist()[:rank], dtype=object).reshape(rank, rows.shape[1] + 1)
    return table, [int(np.flatnonzero(row)[0]) for row in table]


def _from_doubles(rows: Array, totals: Array) -> Array | None:
    """The point with the largest least coordinate by linear programming, if it stays positive when made exact."""
    from scipy.optimize import linprog

    size = rows.shape[1]
    program = linprog(
        [0] * size + [-1], A_eq=np.c_[rows, rows.sum(axis=1)], b_eq=totals, bounds=[(0, None)] * size + [(0, 1)]
    )
    if not (size and program.success and program.x[-1] > 0):
        return None
    order = np.argsort(-program.x[:-1], kind="stable")
    table, basis = _reduced(rows[:, order], totals)
    if size in basis:
        return None
    point = np.array([fmpq(*value.as_integer_ratio()) for value in (program.x[order] + program.x[-1]).tolist()])
    point[basis] = fmpq(0)
    point[basis] = table[:, -1] - table[:, :-1].dot(point)
    return point[np.argsort(order)] if (point > 0).all() else None


def _by_pivoting(rows: Array, totals: Array) -> Array | None:
    size = rows.shape[1]
    table, basis = _reduced(rows, totals)
    if size in basis or not _make_feasible(table, basis):
        return None

    # Average the vertex and points on its edges, and walk on while that could make more coordinates positive.
    total, count = np.full(size, fmpq(0)), 0
    while True:
        vertex = np.full(size, fmpq(0))
        vertex[basis] = table[:, -1]
        total, count = total + vertex, count + 1
        for column in np.setdiff1d(np.arange(size), basis):
            lifted = [column, *np.array(basis, dtype=int)[table[:, column] < 0]]
            if not (total[lifted] == 0).any():
                continue
            row = _blocking_row(table, basis, column)
            length = fmpq(1) if row is None else table[row, -1] / table[row, column] / 2
            if length:
                total, count = total + vertex, count + 1
                total[basis] -= table[:, column] * length
                total[column] += length
        zero = total == 0
        gains = zero.astype(int).astype(object) - table[zero[basis], :-1].sum(axis=0)
        if not (gains > 0).any():
            return total / count
        column = int(np.argmax(gains > 0))  # the first, which is Bland's rule against cycling
        _pivot(table, basis, _blocking_row(table, basis, column), column)


def _make_feasible(table: Array, basis: list[int]) -> bool:
    """Pivot until no basic variable is negative, by the least-index rule. False if that is impossible."""
    while negative := [row for row in range(len(basis)) if table[row, -1] < 0]:
        row = min(negative, key=basis.__getitem__)
        columns = np.flatnonzero(table[row, :-1] < 0)
        if not columns.size:
            return False
        _pivot(table, basis, row, int(columns[0]))
    return True


def _blocking_row(table: Array, basis: list[int], column: int) -> int | None:
    rows = np.flatnonzero(table[:, column] > 0).tolist()
    return min(rows, key=lambda row: (table[row, -1] / table[row, column], basis[row]), default=None)


def _pivot(table: Array, basis: list[int], row: int | None, column: int) -> None:
    assert row is not None
    table[row] /= table[row, column]
    others, used = np.setdiff1d(np.flatnonzero(table[:, column]), row), np.flatnonzero(table[row])
    table[np.ix_(others, used)] -= np.outer(table[others, column], table[row, used])
    basis[row] = column
