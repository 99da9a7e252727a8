"""A domain's equations as a sparse exact matrix, worked out once for the domain."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from flint import arb, ctx, fmpq
from scipy import sparse
from scipy.linalg import lapack

from cvxbandits.balls import ZERO, around, balls, rationals
from cvxbandits.linear.elimination import echelon
from cvxbandits.problem.domains.base import StandardForm
from cvxbandits.validation import Array

DENSE_WORK = 3e6  # up to this many multiplications, a product of dense matrices is quicker than SciPy's set-up


def as_matrix(values: Array, rows: Array, columns: Array, shape: tuple[int, int]) -> Any:
    """The matrix of doubles with these entries, which are in row-major order. It is sparse if that saves time."""
    if shape[0] ** 2 * shape[1] > DENSE_WORK and len(values) < shape[0] * shape[1] / 30:
        return sparse.csr_array((values, columns, np.searchsorted(rows, np.arange(shape[0] + 1))), shape)
    matrix = np.zeros(shape)
    matrix[rows, columns] = values
    return matrix


def inverse(matrix: Any) -> Array:
    """Near the inverse of a square matrix of doubles, if it has one. No proof relies on that."""
    dense = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    return 1 / dense if dense.size <= 1 else lapack.dgetri(*lapack.dgetrf(dense)[:2], lwork=64 * len(dense))[0]


class Balls(NamedTuple):
    """The exact numbers as balls, at one precision."""

    entries: Array
    totals: Array
    lower: Array
    upper: Array


class Equations:
    """Ax = b within the bounds of `form`, as the exact `table` [A | b]. A fixed variable has a column of zeros."""

    def __init__(self, form: StandardForm, table: Array) -> None:
        self.form, self.table, self.fixed = form, table, form.lower == form.upper
        self.rows, self.columns = np.nonzero(table[:, :-1])  # where each entry stands
        self.entries = table[self.rows, self.columns]
        self.doubles = np.zeros((len(table), len(form.lower)))
        self.doubles[self.rows, self.columns] = self.rounded_entries = self.entries.astype(float)
        self.is_whole = not (self.rounded_entries % 1).any()
        self._balls: dict[int, Balls] = {}

    @property
    def balls(self) -> Balls:
        if ctx.prec not in self._balls:
            bounds = around(self.form.lower), around(self.form.upper)
            self._balls[ctx.prec] = Balls(balls(self.entries), balls(self.table[:, -1]), *bounds)
        return self._balls[ctx.prec]

    @cached_property
    def exact_bounds(self) -> list[Array]:
        """The floors and the caps as fractions, with 0 where there is none."""
        return [rationals(np.where(abs(bound) < np.inf, bound, 0.0)) for bound in (self.form.lower, self.form.upper)]

    def excess(self, x: Array) -> Array:
        """Ax − b, in balls or in fractions, as x is."""
        entries, totals = self.balls[:2] if isinstance(x[0], arb) else (self.entries, self.table[:, -1])
        np.add.at(excess := -totals, self.rows, entries * x[self.columns])
        return excess

    def prices(self, y: Array, zero: arb | fmpq = ZERO) -> Array:
        """Aᵀy, in balls or in fractions, as `zero` and y are."""
        entries = self.balls.entries if isinstance(zero, arb) else self.entries
        np.add.at(prices := np.full(len(self.fixed), zero), self.columns, entries * y[self.rows])
        return prices

    def rows_with(self, variables: Array) -> Array:
        """How many of the marked variables stand in each row."""
        return np.bincount(self.rows[variables[self.columns]], minlength=len(self.table))

    def solved_for(self, rows: Array, basis: Array) -> Equations:
        """The same set of points, with these rows replaced by their reduced echelon form. `basis` goes first."""
        order = np.r_[basis, np.setdiff1d(np.arange(self.table.shape[1]), basis)]
        reduced, table = echelon(self.table[np.ix_(rows, order)])[0], self.table.copy()
        table[rows] = fmpq(0)
        table[np.ix_(rows[: len(reduced)], order)] = reduced
        return Equations(self.form, table)


@cached(LRUCache(maxsize=32), key=id)  # the result keeps the form alive, so its id is not used again
def equations_of(form: StandardForm) -> Equations:
    """Call it inside `precision`, which makes threads take turns."""
    table, fixed = rationals(np.column_stack([form.rows, form.totals])), np.flatnonzero(form.lower == form.upper)
    table[:, -1] -= table[:, fixed].dot(rationals(form.lower[fixed]))
    table[:, fixed] = fmpq(0)
    return Equations(form, table)
