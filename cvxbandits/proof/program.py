"""A region and its objective in ball arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from flint import arb, ctx

from cvxbandits.balls import ZERO, around, balls, is_finite, rational, unions
from cvxbandits.errors import InputError
from cvxbandits.linear.elimination import solve
from cvxbandits.linear.forms import Forms
from cvxbandits.problem.region import Region
from cvxbandits.problem.step import Step
from cvxbandits.problem.step_region import custom_terms, kinked_arms, region_of
from cvxbandits.problem.terms.base import Curvature, like, total
from cvxbandits.validation import Array


class Objective(NamedTuple):
    """The linear part, and the weight of each of the tape's parts."""

    costs: Array
    weights: Array


class Program:
    """Minimise f(x) subject to equations, bounds and curved constraints c(x) ≤ 0.

    The first `arms` variables are those that were asked for. A `step` adds its losses and its smooth built-in terms to
    the region's tape. The arithmetic runs at the precision in force. Fixed variables may have no derivative, so only
    the entries at `free` are meaningful.
    """

    def __init__(self, region: Region, step: Step | None = None) -> None:
        self.region, self.form, self.tape, self.step = region, region.form, region.tape, step
        self.arms, self.size = region.read.size, len(self.form.lower)
        self.rows = self.form.rows
        self.curved = self.tape.outputs[np.arange(region.parts, self.tape.outputs.count)]
        self.fixed = self.form.lower == self.form.upper
        self.free = np.flatnonzero(~self.fixed)
        terms = () if step is None else step.penalty.terms
        self.terms = [term for term in terms if not (term.kinked or term.by_tape)]
        self._bits = 0

    @staticmethod
    def of(step: Step) -> Program:
        return Program(region_of(step), step)

    def at(self, x: Array, convert: Callable[[Any], Array] | None = None) -> Local:
        """The program at the point x. For numbers other than balls, `convert` turns doubles into their kind."""
        return Local(self, x, self._in_balls()[0] if convert is None else self._objective(convert))

    @cached_property
    def steep(self) -> Array:
        """The variables whose derivative falls to −∞ as they fall to their floor of 0."""
        steep = self.tape.steep.copy()
        for term in self.terms:
            steep[: self.arms] |= term.steep(self.arms)
        return steep & (self.form.lower == 0) & ~self.fixed

    @property
    def lower(self) -> Array:
        return self._in_balls()[1]

    @property
    def upper(self) -> Array:
        return self._in_balls()[2]

    def completed(self, x: Array, basis: Array) -> Array | None:
        """x with the variables in `basis` replaced by what the equations give them, if they are a basis.

        The variables that are fixed must have their values. For balls the result holds a solution for each point of x.
        """
        x = x.copy()
        x[basis] = like(x, 0.0)
        values = solve(self.rows.linear.of(basis), -self.rows.at(x))
        x[list(values)] = list(values.values())
        return x if len(values) == len(basis) == self.rows.count else None

    def hessian_floor(self, lower: Array, upper: Array, multipliers: Array) -> Curvature:
        """A lower bound on the Hessian of f + Σ ν c, for ν ≥ 0, at all feasible points between `lower` and `upper`."""
        parts = [term.hessian_floor(lower[: self.arms], upper[: self.arms]) for term in self.terms]
        return self.at(unions(lower, upper)).with_tape(parts, multipliers, floor=True)

    @cached_property
    def convex(self) -> bool:
        """Where rounding has left a matrix indefinite, do other terms make up for that on the whole domain?"""
        if not any(term.dense for term in self.terms):
            return True
        lower, upper = self.lower, self.upper.copy()
        for row, constant in zip(self.rows.linear.dicts(), self.rows.constants, strict=True):
            if all(entry > 0 and self.form.lower[j] >= 0 for j, entry in row.items()):
                for j, entry in row.items():
                    upper[j] = min(upper[j], arb(-constant / rational(entry)).upper())
        parts = [term.hessian_floor(lower[: self.arms], upper[: self.arms]).diagonal for term in self.terms]
        whole = self.at(unions(lower, upper))
        parts.append(whole.with_tape([], np.full(self.curved.count, ZERO), floor=True).diagonal[: self.arms])
        least = total(np.where((part > 0) | (part < 0), part, ZERO) for part in parts)  # no floor is a floor of 0
        return bool(((least >= 0) | self.fixed[: self.arms]).all())

    def _objective(self, convert: Callable[[Any], Array]) -> Objective:
        costs = convert(np.zeros(self.size))
        if (step := self.step) is None:
            return Objective(costs, convert(np.ones(1)))
        costs[: self.arms] = np.where(self.fixed[: self.arms], costs[0], step.linear_costs(convert))
        weights = convert(np.array([term.weight for term in custom_terms(step)]))
        return Objective(costs, np.append(weights, step.kinks(convert)[kinked_arms(step)]))

    def _in_balls(self) -> tuple[Objective, Array, Array]:
        """The objective and the bounds, which are worked out again when the precision has changed."""
        if self._bits != ctx.prec:
            objective = self._objective(balls)
            if not is_finite(objective.costs).all():
                raise InputError(
                    "previous: the regularizer has no gradient there. If mirror descent has rounded onto a bound, "
                    "use FTRL, which needs no previous point"
                )
            self._data, self._bits = (objective, around(self.form.lower), around(self.form.upper)), ctx.prec
        return self._data


class Local:
    """The program at a point. Derivatives are those of f + Σ ν c, for `multipliers` ν of the curved constraints."""

    def __init__(self, program: Program, x: Array, objective: Objective) -> None:
        self.program, self.x, self.objective = program, x, objective
        self.p, self.tape = x[: program.arms], program.tape.at(x)

    @cached_property
    def value(self) -> arb:
        """The objective f."""
        program, (costs, weights) = self.program, self.objective
        parts: Any = self.tape.values(program.tape.outputs)[: len(weights)] * weights if len(weights) else []
        return costs.dot(self.x) + sum(term.value(self.p) for term in program.terms) + sum(parts)

    @property
    def is_feasible(self) -> bool:
        """Do the curved constraints hold, with every atom finite? The bounds and the equations are not tested.

        An atom of fixed variables may be infinite, although no slope shows it.
        """
        tape = self.program.tape
        return not tape.layers or bool(
            is_finite(self.tape.values(tape.outputs)).all() and (self.constraints <= 0).all()
        )

    @cached_property
    def constraints(self) -> Array:
        return self.tape.values(self.program.curved) if self.program.curved.count else self.x[:0]

    @cached_property
    def normals(self) -> Forms:
        """The gradient of each curved constraint."""
        return self.tape.jacobian(self.program.curved)

    def gradient(self, multipliers: Array) -> Array:
        gradient = self.objective.costs.copy()
        for term in self.program.terms:
            gradient[: len(self.p)] += term.gradient(self.p)
        weights = np.append(self.objective.weights, multipliers)
        return gradient + self.tape.gradient(weights) if weights.size else gradient

    def hessian(self, multipliers: Array) -> Curvature:
        return self.with_tape([term.hessian(self.p) for term in self.program.terms], multipliers)

    def with_tape(self, parts: list[Curvature], multipliers: Array, floor: bool = False) -> Curvature:
        """The tape's curvature, plus these parts for the arms."""
        if self.program.tape.layers:
            curvature = self.tape.curvature(np.append(self.objective.weights, multipliers), floor)
        else:
            curvature = Curvature(np.full(len(self.x), ZERO), [])
        for diagonal, outers in parts:
            curvature.diagonal[: len(diagonal)] += diagonal
            curvature.outers.extend(outers)
        return curvature


def stationary(equations: Forms, basis: Array, slopes: Array) -> Array | None:
    """The multipliers y under which slopes + Σ y·equation is 0 at the variables in `basis`, if they are a basis."""
    y = solve(equations.linear.transposed(len(slopes))[basis], -slopes[basis])
    if not len(y) == len(basis) == equations.count:
        return None
    return np.array([y[row] for row in range(len(y))], dtype=object)
