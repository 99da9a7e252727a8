"""Pose a step as a cvxpy problem.

The numbers of a step enter only as parameters, so steps of one structure share one compiled problem.
A very large step is posed with constants, and compiled each time.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from cvxbandits.problem.domains import Ball, Polytope, Simplex
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Quadratic
from cvxbandits.solvers.conic.cones import cones_for
from cvxbandits.solvers.conic.polytope_rows import polytope_rows
from cvxbandits.solvers.conic.scaling import Frame
from cvxbandits.solvers.rough import rough_costs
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
        step, frame = self.step, self.frame
        values = {"x_base": frame.base / frame.size, "x_span": frame.span / frame.size}
        costs = frame.costs
        for position, term in enumerate(step.penalty.terms):
            extra, own = cones_for(term).coefficients(term, frame, self.model)
            costs = costs + extra
            values.update((f"{name}_{position}", value) for name, value in own.items())
        values["cost"] = costs * frame.span / frame.unit
        for side, (name, arms) in enumerate(zip(("floor", "cap"), self._bounded(), strict=True)):
            if arms is not None:
                span, distance = frame.span[arms], (step.bounds()[side] - frame.base)[arms]
                norm = np.maximum(span, np.abs(distance))
                values |= {f"{name}_span": span / norm, name: distance / norm}
        if isinstance(step.domain, Ball):
            values |= {"ball_base": frame.base / step.domain.radius, "ball_span": frame.span / step.domain.radius}
        if isinstance(step.domain, Simplex):
            norm = frame.span.max()
            values["sum_span"] = frame.span / norm
            values["sum"] = np.array([(step.domain.total - frame.base.sum()) / norm])
        if isinstance(step.domain, Polytope):
            values["row_span"] = frame.span
            for name, rows, totals in polytope_rows(step.domain).blocks:
                values[name] = totals - rows @ frame.base
        return values

    def structure(self) -> Hashable:
        """Equal for posings whose problems differ only in the values of their parameters."""
        step, domain = self.step, self.step.domain
        terms = tuple(cones_for(term).structure(term) for term in step.penalty.terms)
        rows = polytope_rows(domain).key if isinstance(domain, Polytope) else domain.name
        bounded = tuple(arms.tobytes() if isinstance(arms, np.ndarray) else arms for arms in self._bounded())
        return step.arms, terms, rows, bounded, self.power_cones

    def problem(self) -> tuple[cp.Problem, cp.Variable]:
        """A new problem with its parameters set, and its variable ξ."""
        step = self.step
        given = {name: self._number(name, value) for name, value in self.values().items()}
        xi = cp.Variable(step.arms, name="xi")
        x = given["x_base"] + cp.multiply(given["x_span"], xi)
        objective, constraints = given["cost"] @ xi, []
        for position, term in enumerate(step.penalty.terms):
            suffix = f"_{position}"
            own = {name.removesuffix(suffix): value for name, value in given.items() if name.endswith(suffix)}
            part, needed = cones_for(term).cones(term, own, xi, x, self.power_cones)
            objective += part
            constraints += needed
        floored, capped = (xi if arms is ... or arms is None else xi[arms] for arms in self._bounded())
        if "floor" in given:
            constraints.append(cp.multiply(given["floor_span"], floored) >= given["floor"])
        if "cap" in given:
            constraints.append(cp.multiply(given["cap_span"], capped) <= given["cap"])
        if "ball_base" in given:
            constraints.append(cp.norm(given["ball_base"] + cp.multiply(given["ball_span"], xi), 2) <= 1)
        if "sum" in given:
            constraints.append(given["sum_span"] @ xi == given["sum"])
        if isinstance(step.domain, Polytope):
            for name, rows, _ in polytope_rows(step.domain).blocks:
                sums = rows @ cp.multiply(given["row_span"], xi)
                constraints.append(sums == given[name] if name == "b_eq" else sums <= given[name])
        return cp.Problem(cp.Minimize(objective), constraints), xi

    def row_blocks(self) -> int:
        """How many of the problem's last constraints are a polytope's rows."""
        return len(polytope_rows(self.step.domain).blocks) if isinstance(self.step.domain, Polytope) else 0

    def multipliers(self, duals: Array | None) -> Array | None:
        """Those of a polytope's standard form, from the duals of those constraints."""
        if duals is None or not isinstance(domain := self.step.domain, Polytope):
            return None
        return polytope_rows(domain).multipliers(duals * self.frame.unit, rough_costs(self.step) - self.frame.costs)

    def problem_in_p(self, kept: Any) -> cp.Problem:
        """The problem for a user to hold, with one more variable, "p", for the answer in the step's own units.

        It also holds the masked arms, which `kept`, from `Step.unmasked`, leaves out.
        """
        problem, xi = self.problem()
        p = cp.Variable(xi.size if kept is ... else kept.size, name="p")
        base, span = (self._number(n, getattr(self.frame, n)) for n in ("base", "span"))
        live, masked = (p, []) if kept is ... else (p[np.flatnonzero(kept)], [p[np.flatnonzero(~kept)] == 0])
        return cp.Problem(problem.objective, [live == base + cp.multiply(span, xi), *problem.constraints, *masked])

    @property
    def parametrised(self) -> bool:
        dense = any(isinstance(term, Quadratic) for term in self.step.penalty.terms)
        return self.step.arms ** (1 + dense) <= MOST_PARAMETRISED_ARMS

    def _number(self, name: str, value: Array) -> cp.Expression:
        if not self.parametrised:
            return cp.Constant(value)
        return cp.Parameter(value.shape, name=name, value=value, nonneg=name.startswith("weight"))

    def _bounded(self) -> tuple[Any, ...]:
        """An index of the arms whose floors need rows, or None, and one for the caps. Most cones keep p ≥ 0 anyway."""
        domain = self.step.domain
        guarded = any(cones_for(term).keeps_positive for term in self.step.penalty.terms)
        if isinstance(domain, Simplex):
            return ... if domain.floored or not guarded else None, ... if domain.capped else None
        if isinstance(domain, Polytope):
            return None if guarded else ..., None
        floored, capped = (np.flatnonzero(np.isfinite(bound)) for bound in self.step.bounds())
        return tuple(... if arms.size == self.step.arms else arms if arms.size else None for arms in (floored, capped))


def posed_problems(rows: list[tuple[list[Posing], Any]]) -> list[cp.Problem]:
    return [posing.problem_in_p(kept) for posings, kept in rows for posing in posings]
