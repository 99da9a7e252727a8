"""Solve the rows for their most compliant variables, in doubles. Then even the smallest flow has a row of its own."""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from cvxbandits.solvers.dual.rows import NOTHING, Rows
from cvxbandits.validation import Array

CANCELLED = 1e-11  # relative; what a sum leaves below this is its rounding
STRAIN = 2.0  # a basic variable gives way to one whose priority, a logarithm, is this much higher


class Basis:
    """The `chosen` rows of those that are given, solved for one of the `variables` each."""

    def __init__(self, given: Rows, chosen: Array, priority: Array) -> None:
        self._given, self.chosen = given, chosen
        self.variables = _first_basis(given.table[chosen, :-1], priority)
        self.rows = Rows(_solved_for(given.table[chosen], self.variables), given.matrix.shape[1])

    def update(self, priority: Array) -> None:
        if rebase(self.rows.table, self.variables, priority):
            self.rows = Rows(self.rows.table, self.rows.matrix.shape[1])

    def for_given_rows(self, y: Array) -> Array:
        """The multipliers of the given rows that make the same prices as these do for the solved ones."""
        whole = np.zeros(len(self._given.table))
        whole[self.chosen] = np.linalg.solve(self._given.table[np.ix_(self.chosen, self.variables)].T, y)
        return whole


def _first_basis(matrix: Array, priority: Array) -> Array:
    """Independent columns, mostly of high priority: the pivots of Gaussian elimination on weighted columns."""
    ranks = np.argsort(np.argsort(-priority)) / len(priority)
    weights = np.where(priority > NOTHING, 1e-4**ranks, 1e-8)  # a wider range would let rounding pass for a pivot
    order = np.arange(len(priority))
    for row, other in enumerate(lapack.dgetrf((matrix * weights).T)[1]):
        order[row], order[other] = order[other], order[row]
    return order[: len(matrix)]


def _solved_for(table: Array, basis: Array) -> Array:
    inverse = np.linalg.inv(table[:, basis])
    reduced = inverse @ table
    noise = CANCELLED * abs(inverse).max(axis=1, keepdims=True) * abs(table).max(axis=0)
    return np.where(abs(reduced) > noise, reduced, 0.0)


def rebase(table: Array, basis: Any, priority: Array) -> bool:
    """Pivot [A | b] in place until no row has a variable of much higher priority than its basic one.

    Returns whether anything changed.
    """
    for pivots in range(10 * len(table)):
        lead = np.where(table[:, :-1] != 0, priority, NOTHING) - priority[basis][:, None]
        row, column = np.unravel_index(lead.argmax(), lead.shape)
        if not lead[row, column] > STRAIN:
            return pivots > 0
        pivot, others = table[row] / table[row, column], np.flatnonzero(table[:, column])
        removed = np.outer(table[others, column], pivot)
        rest = table[others] - removed
        table[others] = np.where(abs(rest) > CANCELLED * abs(removed), rest, 0.0)
        table[row], basis[row] = pivot, column
    return True
