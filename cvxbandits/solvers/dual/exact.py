"""The exact multipliers of a step with squares alone. Once the held variables are known, they solve a linear system."""

import numpy as np
from flint import fmpq_mat

from cvxbandits.problem.balls import rationals
from cvxbandits.proof.parabolas import Parabolas
from cvxbandits.solvers.dual.newton import Newton
from cvxbandits.validation import Array


def exact_multipliers(parabolas: Parabolas, newton: Newton, y: Array) -> Array:
    """One exact step of Newton's method from y. Where rows are dependent, some multipliers stay as they are."""
    equations, side, y = parabolas.equations, newton.arms.side, rationals(y)
    free = np.flatnonzero(side == 0)
    moving = np.flatnonzero(equations.doubles[:, free].any(axis=1) & newton.tight)
    if not moving.size:
        return y
    x = parabolas.unbounded_answers(y)
    x[side != 0] = rationals(np.where(side > 0, parabolas.lower, parabolas.upper)[side != 0])
    table = equations.table[np.ix_(moving, free)]
    weights = parabolas.compliances[free]
    if (weights == weights[0]).all():
        rows = fmpq_mat(table.tolist())
        jacobian = rows * rows.transpose() * weights[0]
    else:
        jacobian = fmpq_mat((table * weights).tolist()) * fmpq_mat(table.T.tolist())
    kept = _independent(equations.doubles[np.ix_(moving, free)]) if newton.basis is not None else None
    excess = parabolas.excess(x)[moving]
    if kept is not None:
        jacobian = fmpq_mat(np.array(jacobian.tolist())[np.ix_(kept, kept)].tolist())
        moving, excess = moving[kept], excess[kept]
    y[moving] -= np.array(jacobian.solve(fmpq_mat(len(moving), 1, excess.tolist())).entries())
    return y


def _independent(rows: Array) -> Array:
    from scipy.linalg import qr

    triangle, order = qr(rows.T, mode="r", pivoting=True, check_finite=False)
    return order[: np.count_nonzero(abs(triangle.diagonal()) > 1e-11 * abs(triangle[0, 0]))]
