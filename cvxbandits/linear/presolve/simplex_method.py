"""The simplex method in fractions: a point of {z > 0 : A z = b}, or a sum of the rows that shows why there is none.

Such a sum has no negative coefficient and no positive total. So either its total is negative and the set is empty, or
each variable that it holds must be 0.
"""

from typing import Any, NamedTuple

import numpy as np
from flint import fmpq

from cvxbandits.linear.elimination import echelon
from cvxbandits.validation import Array

ZERO, ONE = fmpq(0), fmpq(1)


class Finding(NamedTuple):
    """A point, or else the weight of each row in a sum."""

    point: Any
    weights: Any


def positive_point(table: Array) -> Finding:
    """For the table [A | b]. The first columns are the first to be tried for a basis."""
    return _Tableau(table).search()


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
