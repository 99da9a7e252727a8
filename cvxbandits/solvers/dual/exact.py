"""The exact multipliers of a step with squares alone. Once the held variables are known, they solve a linear system."""

from contextlib import suppress
from fractions import Fraction

import numpy as np
from flint import fmpq_mat, fmpz_mat
from scipy.linalg import lapack

from cvxbandits.balls import rationals
from cvxbandits.proof.parabolas import Parabolas
from cvxbandits.solvers.dual.newton import Newton
from cvxbandits.validation import Array

LARGEST_WHOLE = 2.0**20  # sums of products of whole numbers up to this size are exact in doubles
LARGEST_DENOMINATOR = 10_000  # such fractions are 1e-8 apart, which is far more than Newton's method leaves in doubt


def simple_fractions(y: Array) -> Array:
    """The nearest ones. At a degenerate vertex a multiplier that no free arm decides may still have only one value."""
    return rationals([Fraction(value).limit_denominator(LARGEST_DENOMINATOR) for value in y.tolist()])


def exact_multipliers(parabolas: Parabolas, newton: Newton, y: Array) -> Array:
    """One exact step of Newton's method from y. Where rows are dependent, some multipliers stay as they are."""
    side, matrix = newton.arms.side, newton.given.matrix
    free = (side == 0).nonzero()[0]
    rows = (matrix[:, free].any(axis=1) & newton.tight).nonzero()[0]
    if not rows.size:
        return y
    rows = rows[_independent(matrix[np.ix_(rows, free)])] if newton.basis else rows
    p = np.where(side > 0, parabolas.floors, np.where(side < 0, parabolas.caps, parabolas.unbounded_answers(y)))
    excess = fmpq_mat(len(rows), 1, parabolas.excess(p)[rows].tolist())
    with suppress(ZeroDivisionError):  # the rows are dependent after all
        y[rows] -= np.array(_jacobian(parabolas, rows, free).solve(excess).entries())
    return y


def _jacobian(parabolas: Parabolas, rows: Array, free: Array) -> fmpq_mat:
    equations, weights = parabolas.equations, parabolas.compliances[free]
    matrix = equations.doubles[np.ix_(rows, free)]
    if equations.is_whole and abs(matrix).max() < LARGEST_WHOLE and (weights == weights[0]).all():
        return fmpq_mat(fmpz_mat((matrix @ matrix.T).astype(np.int64).tolist())) * weights[0]
    table = equations.table[np.ix_(rows, free)]
    return fmpq_mat((table * weights).tolist()) * fmpq_mat(table.T.tolist())


def _independent(rows: Array) -> Array:
    """As many independent rows as there are, by Cholesky's method with pivoting."""
    _, order, rank, _ = lapack.dpstrf(rows @ rows.T)
    return order[:rank] - 1
