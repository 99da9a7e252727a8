"""A program's optimality conditions, with a slack variable for each curved constraint."""

from functools import cached_property

import numpy as np
from flint import arb

from cvxbandits.balls import ZERO, balls, is_finite, midpoints
from cvxbandits.linear.forms import CONSTANT, Forms
from cvxbandits.problem.terms.base import Curvature
from cvxbandits.proof.program import Program
from cvxbandits.validation import Array


class Conditions:
    """At the point x, whose last entries are the slacks s, the equations are the rows and c(x) + s = 0."""

    def __init__(self, program: Program, x: Array) -> None:
        self.program, self.x, self.local = program, x, program.at(x[: program.size])
        self.slacks = x[program.size :]

    @cached_property
    def normals(self) -> Forms:
        return self.local.normals.where(is_finite(self.local.normals.entries))

    @cached_property
    def jacobian(self) -> Forms:
        rows, count = self.program.rows.linear, len(self.slacks)
        if not count:
            return rows
        return Forms.stacked(
            [rows, self.normals + Forms.single(self.program.size + np.arange(count), balls(np.ones(count)))]
        )

    def residuals(self) -> Array:
        return np.append(self.program.rows.at(self.local.x), self.local.constraints + self.slacks)

    def slopes(self, multipliers: Array) -> Array:
        """The gradient of the Lagrangian, without the bounds."""
        y, nu = multipliers[: self.program.rows.count], multipliers[self.program.rows.count :]
        return np.append(self.program.rows.add_gradient(y, self.local.gradient(nu)), nu)

    def hessian(self, nu: Array) -> Curvature:
        diagonal, outers = self.local.hessian(nu)
        return Curvature(np.append(diagonal, np.full(len(nu), ZERO)), outers)

    def in_logarithms(self, is_balance: Array) -> tuple[Forms, Array]:
        """The Jacobian and the residuals, with each marked row written as ln(its positive side/its negative side).

        Newton's method can then move variables by thousands of orders of magnitude, and keep them in balance.
        """
        rows, jacobian, residuals = self.program.rows, self.jacobian, self.residuals()
        if not is_balance.any():
            return jacobian, residuals
        is_positive = rows.like(np.empty(0)).entries > 0
        sides = np.full(2 * rows.count, ZERO)
        np.add.at(sides, 2 * rows.rows + is_positive, abs(np.append(self.local.x, arb(1))[rows.columns] * rows.entries))
        divisors = np.where(is_balance[rows.rows], sides[2 * rows.rows + is_positive], arb(1))[rows.columns != CONSTANT]
        entries = jacobian.entries.copy()
        entries[: len(divisors)] = entries[: len(divisors)] / divisors
        marked = np.flatnonzero(is_balance)
        residuals[marked] = midpoints(np.log(sides[2 * marked + 1] / sides[2 * marked]))
        return jacobian.with_entries(entries), residuals


def balances(program: Program) -> Array:
    """The rows that have a steep variable, and two sides whose terms are never negative."""
    rows = program.rows.like(np.empty(0))

    def having(marked: Array) -> Array:
        return np.bincount(rows.rows[marked], minlength=rows.count) > 0

    # The last entry of each is for the rows' constants.
    steep = np.append(program.steep, False)[rows.columns]
    signed = np.append(program.form.lower < 0, False)[rows.columns]
    nonzero = np.append(program.form.upper > 0, True)[rows.columns]
    return having(steep) & ~having(signed) & having(nonzero & (rows.entries > 0)) & having(nonzero & (rows.entries < 0))
