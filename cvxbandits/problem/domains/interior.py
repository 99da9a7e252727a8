"""A point strictly inside {x > 0 : A x = b}, or a combination of the rows that shows why there is none.

The table is [A | b], in exact numbers. Such a combination has no negative coefficient and no positive total.
So either its total is negative and the set is empty, or each variable that it holds must be 0.
"""

from typing import Any, NamedTuple

import numpy as np
from flint import fmpq, fmpq_mat

from cvxbandits.problem.balls import rationals
from cvxbandits.validation import Array

ZERO, ONE = fmpq(0), fmpq(1)
MOST_WORK = 3e10  # operations × the bits that the numbers can grow to; this many take about five seconds
DEEP = 1e-7  # the linear solver's own tolerance: it cannot tell a smaller coordinate from 0


class Finding(NamedTuple):
    """A point, or else the weight of each row in a combination, or neither."""

    point: Array | None
    weights: Array | None


def estimate(table: Array) -> Finding:
    """The point with the largest least coordinate, in doubles; with the dual solution too if it is not deep inside."""
    from scipy.optimize import linprog

    if not table[:, :-1].size:
        return Finding(np.ones(table.shape[1] - 1), None)
    doubles = table.astype(float)
    by_column = _magnitudes(doubles)
    by_row = 1 / _nonzero(abs(doubles * by_column).max(axis=1))
    doubles *= by_column * by_row[:, None]
    if not np.isfinite(doubles).all():
        return Finding(None, None)
    rows, size = doubles[:, :-1], table.shape[1] - 1
    # x = z + t, with z ≥ 0 and t as large as possible.
    bounds = [(0, None)] * size + [(None, 1)]
    program = linprog([0] * size + [-1], A_eq=np.c_[rows, rows.sum(axis=1)], b_eq=doubles[:, -1], bounds=bounds)
    if not program.success:
        return Finding(None, None)
    point = (program.x[:-1] + program.x[-1]) * by_column[:-1]
    duals = np.where(abs(program.eqlin.marginals) > DEEP**2, -program.eqlin.marginals, 0.0)
    return Finding(point, None if program.x[-1] > DEEP else duals * by_row)


def exactly(table: Array, guess: Array | None) -> Finding:
    """The guess made feasible if it stays positive, or else what the simplex method finds, if that is quick."""
    size = table.shape[1] - 1
    guess = np.zeros(size) if guess is None or not np.isfinite(guess).all() else guess
    if guess.min(initial=1.0) > 0 and (point := _made_feasible(table, guess)) is not None:
        return Finding(point, None)
    bits = np.mean([entry.height_bits() for entry in table.flat if entry] or [1])
    if len(table) ** 3 * (size + len(table)) * bits > MOST_WORK:
        return Finding(None, None)
    order = np.argsort(-guess, kind="stable")
    point, weights = _Tableau(table[:, [*order, size]]).search()
    return Finding(None if point is None else point[np.argsort(order)], weights)


def _magnitudes(table: Array) -> Array:
    """A likely size for each variable, and 1 for the totals. No term of a row can exceed the row's other side."""
    signed = np.c_[table[:, :-1], -table[:, -1]]
    scaled = abs(signed) / _nonzero(abs(signed[:, :-1]).max(axis=1))[:, None]
    sizes = np.append((scaled[:, -1].max() or 1) / _nonzero(scaled[:, :-1].max(axis=0)), 1.0)
    for _ in range(len(table)):
        sides = [(np.maximum(sign * signed, 0) @ sizes)[:, None] for sign in (1, -1)]
        limits = np.where(signed == 0, np.inf, np.where(signed > 0, sides[1], sides[0]) / _nonzero(abs(signed))).min(
            axis=0
        )
        smaller = np.flatnonzero(((limits > 0) & (limits < sizes / 16))[:-1])  # a smaller gain is not worth a pass
        if not smaller.size:
            break
        sizes[smaller] = limits[smaller]
    return sizes


def _made_feasible(table: Array, guess: Array) -> Array | None:
    """The guess, with the variables that can best afford it moved so that every row holds exactly."""
    from scipy.linalg import qr

    point, rows = rationals(guess), table[:, :-1]
    if rows.size:
        scaled = rows.astype(float) * guess
        scaled /= _nonzero(abs(scaled).max(axis=1))[:, None]
        triangle, columns = qr(scaled, mode="r", pivoting=True)
        basis = columns[: np.count_nonzero(abs(triangle.diagonal()) > DEEP**2)]
        reduced, pivots = echelon(np.c_[rows[:, basis], table[:, -1] - rows.dot(point)])
        if len(basis) in pivots:
            return None
        point[basis[pivots]] += reduced[:, -1]
    return point if (point > 0).all() and (rows.size or not table[:, -1].any()) else None


def echelon(table: Array) -> tuple[Array, list[int]]:
    """The independent rows in reduced echelon form, and the column of each pivot."""
    reduced, rank = fmpq_mat(*table.shape, table.ravel().tolist()).rref()
    rows = np.array(reduced.entries()[: rank * table.shape[1]], dtype=object).reshape(rank, table.shape[1])
    return rows, [next(column for column, entry in enumerate(row) if entry) for row in rows]


def _nonzero(scales: Array) -> Array:
    return np.where(scales > 0, scales, 1.0)


class _Tableau:
    """The simplex tableau [A | b | I], whose last block tells which combination of the given rows each row is."""

    def __init__(self, table: Array) -> None:
        self.size = table.shape[1] - 1
        rows, basis = echelon(np.c_[table, np.where(np.eye(len(table)), ONE, ZERO)])
        count = sum(column <= self.size for column in basis)
        self.rows, self.basis = rows[:count], np.array(basis[:count], dtype=int)

    def search(self) -> Finding:
        size, rows, basis = self.size, self.rows, self.basis
        if size in basis:  # the last row says 0 = 1
            return Finding(None, -rows[-1, size + 1 :])
        while (negative := np.flatnonzero(rows[:, size] < 0)).size:
            row = negative[basis[negative].argmin()]  # the least index, which is Bland's rule against cycling
            columns = np.flatnonzero(rows[row, :size] < 0)
            if not columns.size:
                return Finding(None, rows[row, size + 1 :])
            self._pivot(row, columns[0])
        point = np.full(size, ZERO)
        point[basis] = rows[:, size]
        while (zero := point == 0).any():
            # Only rows whose basic variable is still 0 can block a move, so pivots among them keep the point.
            blocking = np.flatnonzero(zero[basis])
            gains = np.where(zero, ONE, ZERO) - rows[blocking, :size].sum(axis=0)  # of the sum of the zero variables
            wanted = np.flatnonzero(gains > 0)
            loose = np.setdiff1d(np.flatnonzero(~zero), basis)
            tied = loose[(rows[np.ix_(blocking, loose)] != 0).any(axis=0)]
            if tied.size:  # a positive variable may move either way, so it can take a blocking row for itself
                self._pivot(next(row for row in blocking if rows[row, tied[0]]), tied[0])
            elif (rising := wanted[~(rows[np.ix_(blocking, wanted)] > 0).any(axis=0)]).size:
                self._raise(point, rising)
            elif wanted.size:
                stopping = blocking[rows[blocking, wanted[0]] > 0]
                self._pivot(stopping[basis[stopping].argmin()], wanted[0])
            else:
                return Finding(None, rows[blocking, size + 1 :].sum(axis=0))
        return Finding(point, None)

    def _raise(self, point: Array, columns: Array) -> None:
        """Raise these variables together, at most half of the way to the first bound."""
        falls = self.rows[:, columns].sum(axis=1)
        room = min([ONE, *(point[self.basis][falls > 0] / falls[falls > 0])])
        length = fmpq(2) ** (room.p.bit_length() - room.q.bit_length() - 2)  # a power of 2 keeps the numbers short
        point[columns] += length
        point[self.basis] -= falls * length

    def _pivot(self, row: Any, column: Any) -> None:
        rows = self.rows
        rows[row] /= rows[row, column]
        others, used = np.setdiff1d(np.flatnonzero(rows[:, column]), row), np.flatnonzero(rows[row])
        rows[np.ix_(others, used)] -= np.outer(rows[others, column], rows[row, used])
        self.basis[row] = column
