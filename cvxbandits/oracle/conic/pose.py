"""Pose a step as a cvxpy problem, from its terms' own expressions and its domain's own constraints.

The losses and the weights enter as parameters, so steps of one structure share one compiled problem.
A very large step is posed with constants, and compiled each time.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple, TypeGuard

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.power import Power

from cvxbandits.errors import UnsupportedError
from cvxbandits.oracle.conic.scaling import SMALLEST, Frame
from cvxbandits.problem.step import Step
from cvxbandits.problem.tape.reader import walk
from cvxbandits.problem.terms import Separable, Term, TsallisShannon
from cvxbandits.problem.textbook import constraints
from cvxbandits.validation import Array

MOST_PARAMETRISED_ARMS = 2000  # cvxpy compiles parameters in memory that grows with the square of their size


class Posing(NamedTuple):
    """All that defines one conic problem. `model` is where a Tsallis–Shannon term is modelled."""

    step: Step
    frame: Frame
    model: Array
    power_cones: bool

    def values(self) -> dict[str, Array]:
        """The value of each parameter, by name."""
        costs, unit, base, span, size = self.frame
        values = {} if span is None else {"base": base, "span": span, "x_base": base / size, "x_span": span / size}
        for position, term in enumerate(self.step.penalty.terms):
            if self._is_rescaled(term):  # w f(s x) = w s^q f(x), and entropy also gains w s x ln s
                if term.q == 1:
                    costs = costs + term.weight * np.log(size)
                term = term.reweighted(np.maximum(term.weight * size**term.q, SMALLEST**2))
            weight = term.model_weights(self.model) if isinstance(term, TsallisShannon) else _varying_weight(term)
            values[f"weight_{position}"] = weight / unit
        return values | {"cost": costs * (1.0 if span is None else span) / unit}

    def _is_rescaled(self, term: Term) -> TypeGuard[Separable]:
        return self.frame.span is not None and isinstance(term, Separable) and term.q < 2 and bool(np.all(term.weight))

    def structure(self) -> Hashable:
        """Equal for posings whose problems differ only in the values of their parameters."""
        terms = tuple((type(term), term.signature(), _pattern(term)) for term in self.step.penalty.terms)
        return self.step.arms, terms, self.step.domain.key, self.frame.span is None, self.power_cones

    def problem(self, kept: Any = ...) -> tuple[cp.Problem, cp.Variable]:
        """A new problem with its parameters set, and its variable. That has the masked arms too, if some are `kept`."""
        step, terms = self.step, self.step.penalty.terms
        given = {name: self._number(name, value) for name, value in self.values().items()}
        needs_sign = any(term.by_tape and not term.signed(step.arms) for term in terms)
        whole = cp.Variable(step.arms if kept is ... else kept.size, name="p", nonneg=needs_sign)
        p, masked = (whole, []) if kept is ... else (whole[np.flatnonzero(kept)], [whole[np.flatnonzero(~kept)] == 0])
        limits, xi, x = constraints(step, p), p, p
        if not any(term.by_tape for term in terms) and step.penalty.steep(step.arms).all():
            limits = [limit for limit in limits if not _is_sign(limit, p)]  # the cones see to that
        if self.frame.span is not None:
            xi, x = cp.Variable(step.arms, name="xi"), cp.Variable(step.arms, name="x")
            in_xi = given["base"] + cp.multiply(given["span"], xi)
            limits = [*constraints(step, in_xi), p == in_xi, x == given["x_base"] + cp.multiply(given["x_span"], xi)]
        objective = given["cost"] @ xi
        for position, term in enumerate(terms):
            weight = given[f"weight_{position}"]
            objective += (
                term.reweighted(weight).expression(x) if self._is_rescaled(term) else _weighted(term, weight, p)
            )
        if not self.power_cones:
            objective = without_power_cones(objective)
        return cp.Problem(cp.Minimize(objective), [*limits, *masked]), whole

    @property
    def parametrised(self) -> bool:
        return self.step.arms <= MOST_PARAMETRISED_ARMS

    def _number(self, name: str, value: Array) -> cp.Expression:
        if not self.parametrised:
            return cp.Constant(value)
        return cp.Parameter(value.shape, name=name, value=value, nonneg=name.startswith("weight"))


def _pattern(term: Term) -> Hashable:
    """The arms that have a weight, if they have their own."""
    return None if type(term.weight) is float else np.flatnonzero(term.weight).tobytes()


def _varying_weight(term: Term) -> Array:
    return np.array([term.weight]) if type(term.weight) is float else term.weight[term.weight > 0]


def _weighted(term: Term, weight: cp.Expression, p: cp.Expression) -> cp.Expression:
    if isinstance(term, TsallisShannon):
        return term.weighted_model(p, weight)
    if type(term.weight) is float:
        return weight[0] * term.reweighted(1.0).expression(p)
    return term.reweighted(weight).expression(p if term.weight.all() else p[np.flatnonzero(term.weight)])


def _is_sign(limit: cp.Constraint, p: cp.Expression) -> bool:
    """Is it p ≥ 0?"""
    return isinstance(limit, cp.constraints.Inequality) and limit.args[1] is p and not np.any(limit.args[0].value)


def without_power_cones(expression: cp.Expression) -> cp.Expression:
    """The expression for a solver that has only second-order cones. They represent small fractions exactly."""

    def visit(node: Any, arguments: list[Any]) -> Any:
        if not isinstance(node, Power):
            return node.copy(arguments) if arguments else node
        power = cp.power(arguments[0], exponent := float(node.p.value), approx=True)
        if float(power.p_used) != exponent:
            raise UnsupportedError(
                f"solver: ECOS has no power cone, and the exponent {exponent!r} is not a fraction with a small "
                "denominator, so it cannot pose this step exactly; use Clarabel or SCS"
            )
        return power

    return walk(expression, {}, visit)


def posed_problems(rows: list[tuple[list[Posing], Any]]) -> list[cp.Problem]:
    return [posing.problem(kept)[0] for posings, kept in rows for posing in posings]
