"""Newton's equations for the optimality conditions, factorised in doubles.

Each unknown is measured by its own size, and each equation by its own terms. Balls do that scaling, so a variable of
e⁻⁵⁰⁰⁰ is as easy as one of 1. Each matrix of rank one in the Hessian gets an unknown of its own, so all stays sparse.
"""

import numpy as np
from flint import arb
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu

from cvxbandits.balls import ZERO, balls, midpoints
from cvxbandits.linear.forms import Forms
from cvxbandits.problem.terms.base import Curvature, directions
from cvxbandits.validation import Array

REGULARISATION = 1e-14  # on the diagonal, so that what nothing determines stays where it is; well above the rounding
DIAGONAL_SHARE = 1e-3  # of a column's largest entry: a diagonal that large is the pivot, which keeps the factors sparse


class Singular(Exception):
    """Doubles cannot hold or factorise the equations."""


class LinearSystem:
    """H d + Jᵀe = −g and K d = −h, for the changes d of the variables and e of the multipliers.

    K is the `jacobian` J, unless equations are rewritten. d is 0 at the variables that are `held`. `slope_units` are
    the typical sizes of the entries of g, and `sizes` those of d.
    """

    def __init__(
        self, hessian: Curvature, jacobian: Forms, rewritten: Forms, sizes: Array, slope_units: Array, held: Array
    ) -> None:
        count, outers = len(sizes), hessian.outers
        vectors = directions(outers)
        below, beside = Forms.stacked([rewritten, vectors]), Forms.stacked([jacobian, vectors])
        terms = below.entries * sizes[below.columns]
        row_sizes = np.full(below.count, ZERO)
        np.add.at(row_sizes, below.rows, abs(terms))
        row_sizes = np.where(row_sizes > 0, midpoints(row_sizes), arb(1))

        # A multiplier is measured by the least that shows in a slope, and an outer product's unknown by its own row.
        in_slopes = beside.entries / slope_units[beside.columns]
        largest = np.zeros(jacobian.count)
        np.maximum.at(largest, jacobian.rows, abs(in_slopes[: len(jacobian.rows)].astype(float)))
        of_outers = [outer.coefficient for outer in outers] * row_sizes[jacobian.count :]
        column_sizes = np.append(balls(1 / np.where(largest > 0, largest, 1.0)), of_outers)

        each = np.arange(count + below.count)
        rows = np.concatenate([each, count + below.rows, beside.columns])
        columns = np.concatenate([each, below.columns, count + beside.rows])
        blocks = [
            hessian.diagonal * sizes / slope_units,
            np.repeat([0.0, -1.0], [jacobian.count, len(outers)]),
            terms / row_sizes[below.rows],
            in_slopes * column_sizes[beside.rows],
        ]
        entries = np.concatenate([block.astype(float) for block in blocks])
        is_held = np.append(held, np.full(below.count, False))
        entries[is_held[rows] | is_held[columns]] = 0
        entries[:count][held] = 1
        if not np.isfinite(entries).all():
            raise Singular

        by_row = _equilibrate(entries, rows, len(each))
        by_column = _equilibrate(entries, columns, len(each))
        entries[: count + jacobian.count] += np.repeat([REGULARISATION, -REGULARISATION], [count, jacobian.count])
        order = np.lexsort((rows, columns))
        starts = np.searchsorted(columns[order], np.arange(len(each) + 1)).astype(np.int32)
        matrix = csc_array((entries[order], rows[order].astype(np.int32), starts), (len(each), len(each)))
        try:
            self._factors = splu(matrix, "MMD_AT_PLUS_A", DIAGONAL_SHARE, options={"SymmetricMode": True})
        except RuntimeError:
            raise Singular from None
        self._count, self._padding = count, np.zeros(len(outers))
        self._held, self._by_row, self._by_column = held, by_row, by_column
        self._units = np.append(slope_units, row_sizes[: jacobian.count])
        self._multiplier_sizes = column_sizes[: jacobian.count]

    def solve(self, slopes: Array, residuals: Array) -> tuple[Array, Array, arb]:
        """d as shares of the sizes, in doubles, and e in balls. Both are still to be multiplied by the third result."""
        right = midpoints(np.append(np.where(self._held, ZERO, slopes), residuals) / self._units)
        norm = max(abs(right))
        doubles = (right / norm).astype(float) if norm > 0 else np.zeros(len(right))
        unknowns = self._factors.solve(np.append(-doubles, self._padding) * self._by_row) * self._by_column
        if not (np.isfinite(unknowns).all() and norm.is_finite()):
            raise Singular
        return unknowns[: self._count], self._multiplier_sizes * unknowns[self._count : len(right)], norm


def _equilibrate(entries: Array, lines: Array, count: int) -> Array:
    """Scale the largest entry of each row or column to 1, in place, and return the factors."""
    largest = np.zeros(count)
    np.maximum.at(largest, lines, abs(entries))
    factors = 1 / np.where(largest > 0, largest, 1.0)
    entries *= factors[lines]
    return factors
