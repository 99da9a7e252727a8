"""A step as a convex program in ball arithmetic, with its equalities solved for a basis."""

from typing import NamedTuple

import numpy as np
from flint import arb, ctx, fmpq, fmpq_mat

from cvxbandits.errors import InputError
from cvxbandits.problem.balls import ZERO, balls, linear_costs, rational
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms.base import Curvature
from cvxbandits.validation import Array


class Equation(NamedTuple):
    """x[basic] + Σ coefficients∘x[others] = total, exactly. No basic variable is among any `others`."""

    basic: int
    others: Array
    coefficients: Array
    total: fmpq


class Program:
    """Minimise f(x) subject to linear equations and bounds; x holds the arms and then any slack variables.

    The arithmetic runs at the precision in force. Fixed coordinates may have no derivative, so only
    the entries at `free` are meaningful.
    """

    def __init__(self, step: Step) -> None:
        self.step, self.arms = step, step.arms
        self.form = form = step.domain.standard_form(step.arms)
        self.lower, self.upper = balls(form.lower), balls(form.upper)
        self.free = np.flatnonzero(form.lower < form.upper)
        self.equations: list[Equation] = []
        self._precision = 0

    def choose_basis(self, room: Array) -> None:
        """Solve the equations for the variables with the most room, so that small ones keep their digits."""
        if self.equations and all((room[row.others] <= 8 * room[row.basic]).all() for row in self.equations):
            return
        form = self.form
        order = np.array(sorted(self.free.tolist(), key=room.__getitem__, reverse=True), dtype=int)
        fixed = np.flatnonzero((form.lower == form.upper) & (form.lower != 0))
        matrix = []
        for row, total in zip(form.rows, form.totals, strict=True):
            rest = rational(total) - sum(rational(row[j]) * rational(form.lower[j]) for j in fixed)
            matrix.append([*map(rational, row[order].tolist()), rest])
        reduced, rank = fmpq_mat(matrix).rref() if matrix else (fmpq_mat([]), 0)
        self.equations, self._precision = [], 0
        for *entries, total in reduced.tolist()[:rank]:
            pivot, *rest = (position for position, entry in enumerate(entries) if entry)
            coefficients = np.array([entries[position] for position in rest], dtype=object)
            self.equations.append(Equation(int(order[pivot]), order[rest], coefficients, total))

    def _refresh(self) -> None:
        if self._precision != ctx.prec:
            self._precision = ctx.prec
            self._costs = self._padded(linear_costs(self.step))
            self._costs[self.form.lower == self.form.upper] = ZERO
            if not all(map(arb.is_finite, self._costs)):
                raise InputError(
                    "previous: the regularizer has no gradient there. If mirror descent has rounded onto a bound, "
                    "use FTRL, which needs no previous point"
                )
            self._rows = [balls(row.coefficients) for row in self.equations]

    def rows(self) -> list[dict[int, arb]]:
        self._refresh()
        return [
            {row.basic: arb(1), **dict(zip(row.others.tolist(), entries, strict=True))}
            for row, entries in zip(self.equations, self._rows, strict=True)
        ]

    def completed(self, x: Array) -> Array:
        """x with its basic variables replaced by balls that hold the values which the equations give them."""
        self._refresh()
        x = np.where(self.form.lower == self.form.upper, self.lower, x)
        for row, entries in zip(self.equations, self._rows, strict=True):
            x[row.basic] = arb(row.total) - entries.dot(x[row.others])
        return x

    def reduced(self, gradient: Array) -> Array:
        """The gradient less the multiples of the equations that make it 0 at the basic variables."""
        self._refresh()
        result = gradient.copy()
        for row, entries in zip(self.equations, self._rows, strict=True):
            result[row.others] -= entries * gradient[row.basic]
            result[row.basic] = ZERO
        return result

    def strictly_inside(self, x: Array) -> bool:
        free = self.free
        return bool((x[free] > self.lower[free]).all() and (x[free] < self.upper[free]).all())

    def value(self, x: Array) -> arb:
        self._refresh()
        return self._costs.dot(x) + self.step.regularizer.value(x[: self.arms])

    def gradient(self, x: Array) -> Array:
        self._refresh()
        return self._costs + self._padded(self.step.regularizer.gradient(x[: self.arms]))

    def hessian(self, x: Array) -> Curvature:
        diagonal, outers = self.step.regularizer.hessian(x[: self.arms])
        return Curvature(self._padded(diagonal), outers)

    def hessian_floor(self, lower: Array, upper: Array) -> Curvature:
        diagonal, outers = self.step.regularizer.hessian_floor(lower[: self.arms], upper[: self.arms])
        return Curvature(self._padded(diagonal), outers)

    def _padded(self, values: Array) -> Array:
        slacks = len(self.lower) - self.arms
        return np.concatenate([values, np.full(slacks, ZERO)]) if slacks else values
