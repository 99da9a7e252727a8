"""A step as a convex program in ball arithmetic, with its equations solved for a basis."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from flint import arb, ctx, fmpq

from cvxbandits.balls import ZERO, around, balls, rational, rationals
from cvxbandits.errors import InputError
from cvxbandits.linear.elimination import echelon
from cvxbandits.problem.domains import Ball
from cvxbandits.problem.region import region_of
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import CustomRegularizer, Euclidean, Quadratic, Regularizer, combined
from cvxbandits.problem.terms.base import Curvature, added, like, total
from cvxbandits.validation import Array


class Equation(NamedTuple):
    """x[basic] + Σ coefficients∘x[others] = total, exactly. No basic variable is among any `others`."""

    basic: int
    others: Array
    coefficients: Array
    total: fmpq


class _Numbers(NamedTuple):
    """The program's data as balls at one precision."""

    bits: int
    costs: Array
    lower: Array
    upper: Array


class Program:
    """Minimise f(x) subject to linear equations and bounds; x holds the arms and then any slack variables.

    The arithmetic runs at the precision in force. Fixed variables may have no derivative, so only
    the entries at `free` are meaningful.

    A ball is not among the constraints. Its multiplier, `shrink`, adds shrink·‖p‖²/2 to f, and a solver may set it.
    """

    def __init__(self, step: Step) -> None:
        self.step, self.arms = step, step.arms
        self.form, self.tapes, self.split = region_of(step)
        self.radius, self.shrink = step.domain.radius if isinstance(step.domain, Ball) else np.inf, ZERO
        self.size = len(self.form.lower)
        first, count = self.size - 2 * len(self.split), len(self.split)
        self.parts = [(j, a, a + count) for a, j in enumerate(self.split.tolist(), first)]  # x_j = x_a − x_b
        self.fixed = self.form.lower == self.form.upper
        self.free = np.flatnonzero(~self.fixed)
        terms = [term for term in step.penalty.terms if not term.kinked]  # |p| is linear here, and among the costs
        weights = [term.weight for term in terms if isinstance(term, CustomRegularizer)]
        self._custom = list(zip(self.tapes, weights, strict=True))
        built_in = [term for term in terms if not isinstance(term, CustomRegularizer)]
        self._built_in = [combined(built_in)] if built_in else []
        self._equations: list[Equation] | None = None
        self._data: _Numbers | None = None
        self._rows: tuple[int, list[Array]] = (0, [])

    # The constraints

    @property
    def lower(self) -> Array:
        return self._numbers().lower

    @property
    def upper(self) -> Array:
        return self._numbers().upper

    @property
    def equations(self) -> list[Equation]:
        assert self._equations is not None, "call solve_for first"
        return self._equations

    @property
    def has_basis(self) -> bool:
        return self._equations is not None

    def solve_for(self, variables: list[int]) -> None:
        """Solve the equations exactly, for the earliest of the free `variables` that they can be solved for."""
        assert sorted(variables) == self.free.tolist()
        form, order = self.form, np.array(variables, dtype=int)
        fixed = np.flatnonzero(self.fixed & (form.lower != 0))
        totals = rationals(form.totals) - rationals(form.rows[:, fixed]).dot(rationals(form.lower[fixed]))
        self._equations, self._rows = [], (0, [])
        for row, pivot in zip(*echelon(np.column_stack([rationals(form.rows[:, order]), totals])), strict=True):
            rest = pivot + 1 + np.flatnonzero(row[pivot + 1 : -1])
            self._equations.append(Equation(int(order[pivot]), order[rest], row[rest], row[-1]))

    def rows(self) -> list[dict[int, arb]]:
        """Each equation's coefficients by variable."""
        return [
            {row.basic: arb(1), **dict(zip(row.others.tolist(), entries, strict=True))}
            for row, entries in zip(self.equations, self._coefficients(), strict=True)
        ]

    def completed(self, x: Array) -> Array:
        """x with its basic variables replaced by balls that hold the values which the equations give them."""
        x = np.where(self.fixed, self.lower, x)
        for row, entries in zip(self.equations, self._coefficients(), strict=True):
            x[row.basic] = arb(row.total) - entries.dot(x[row.others])
        return x

    def completed_exactly(self, x: Array) -> Array:
        """`completed` in rational numbers."""
        x = rationals(np.where(self.fixed, self.form.lower, x))
        for row in self.equations:
            x[row.basic] = row.total - row.coefficients.dot(x[row.others])
        return x

    def reduced(self, gradient: Array) -> Array:
        """The gradient less the multiples of the equations that make it 0 at the basic variables."""
        result = gradient.copy()
        for row, entries in zip(self.equations, self._coefficients(), strict=True):
            result[row.others] -= entries * gradient[row.basic]
            result[row.basic] = ZERO
        return result

    def strictly_inside(self, x: Array) -> bool:
        """Is every free variable strictly between its bounds, and x in the domain of every custom term?"""
        free = self.free
        return bool((x[free] > self.lower[free]).all() and (x[free] < self.upper[free]).all()) and self.in_domain(x)

    def in_domain(self, x: Array) -> bool:
        """The custom terms' straight margins are among the bounds and equations, which leaves the curved ones."""
        return all(margin >= 0 for tape in self.tapes for margin in tape.curved_margins(x))

    def spare(self, x: Array) -> arb:
        """radius² − ‖p‖², or 0 without a ball."""
        p = x[: self.arms]
        return arb(self.radius) ** 2 - (p * p).sum() if self.radius < np.inf else ZERO

    # The objective

    @cached_property
    def convex(self) -> bool:
        """Where rounding has left a matrix indefinite, do other terms make up for that on the whole domain?"""
        if not any(isinstance(term, Quadratic) for term in self.step.penalty.terms):
            return True
        lower, upper = self.lower[: self.arms], self.upper[: self.arms].copy()
        for row, most in zip(self.form.rows, self.form.totals, strict=True):
            if (row >= 0).all() and (self.form.lower >= 0).all():
                for j in np.flatnonzero(row[: self.arms]):
                    upper[j] = min(upper[j], arb(rational(most) / rational(row[j])).upper())
        parts = [term.hessian_floor(lower, upper).diagonal for part in self._built_in for term in part.terms]
        parts += [tape.hessian_floor(self.lower, self.upper).diagonal[: self.arms] * w for tape, w in self._custom]
        least = total(np.where((part > 0) | (part < 0), part, ZERO) for part in parts)  # no floor is a floor of 0
        return bool(((least >= 0) | self.fixed[: self.arms]).all())

    def value(self, x: Array) -> arb:
        built_in = sum(part.value(x[: self.arms]) for part in self._smooth())
        return self._numbers().costs.dot(x) + built_in + sum(tape.value(x) * w for tape, w in self._custom)

    def gradient(self, x: Array, convert: Callable[[Any], Array] | None = None) -> Array:
        """For numbers other than balls, `convert` turns the step's doubles into their kind."""
        costs = self._numbers().costs if convert is None else self._costs(convert)
        built_in = [self._padded(part.gradient(x[: self.arms])) for part in self._smooth()]
        return total([costs, *built_in, *(tape.gradient(x) * w for tape, w in self._custom)])

    def hessian(self, x: Array) -> Curvature:
        built_in = [part.hessian(x[: self.arms]) for part in self._smooth()]
        return self._added(built_in, [tape.hessian(x).times(w) for tape, w in self._custom])

    def hessian_floor(self, lower: Array, upper: Array) -> Curvature:
        built_in = [part.hessian_floor(lower[: self.arms], upper[: self.arms]) for part in self._smooth()]
        return self._added(built_in, [tape.hessian_floor(lower, upper).times(w) for tape, w in self._custom])

    def steep(self) -> Array:
        """The variables whose derivative falls to −∞ as they fall to 0."""
        built_in = [np.pad(part.steep(self.arms), (0, self.size - self.arms)) for part in self._built_in]
        return sum([*built_in, *(tape.steep() for tape in self.tapes)], np.zeros(self.size, dtype=bool))

    def _smooth(self) -> list[Regularizer]:
        return [*self._built_in, Euclidean().reweighted(self.shrink)] if not self.shrink.is_zero() else self._built_in

    def _costs(self, convert: Callable[[Any], Array]) -> Array:
        costs, kinks = self.step.linear_costs(convert), self.step.kinks(convert)
        signs = (self.form.lower >= 0).astype(int) - (self.form.upper <= 0)
        costs = self._padded(costs + kinks * signs[: self.arms].astype(object))
        for j, a, b in self.parts:
            costs[a] = costs[b] = kinks[j]
        return costs

    def _added(self, built_in: list[Curvature], custom: list[Curvature]) -> Curvature:
        if not built_in and not custom:
            return Curvature(np.full(self.size, ZERO), [])
        return added([*(Curvature(self._padded(diagonal), outers) for diagonal, outers in built_in), *custom])

    def _padded(self, values: Array) -> Array:
        slacks = self.size - self.arms
        return np.concatenate([values, np.full(slacks, like(values, 0.0))]) if slacks else values

    def _coefficients(self) -> list[Array]:
        if self._rows[0] != ctx.prec:
            self._rows = ctx.prec, [balls(row.coefficients) for row in self.equations]
        return self._rows[1]

    def _numbers(self) -> _Numbers:
        if self._data is None or self._data.bits != ctx.prec:
            costs = self._costs(balls)
            costs[self.fixed] = ZERO
            if not all(map(arb.is_finite, costs)):
                raise InputError(
                    "previous: the regularizer has no gradient there. If mirror descent has rounded onto a bound, "
                    "use FTRL, which needs no previous point"
                )
            self._data = _Numbers(ctx.prec, costs, around(self.form.lower), around(self.form.upper))
        return self._data
