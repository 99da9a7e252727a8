"""A cvxpy problem in one variable as the reference for someone's answer."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from functools import cached_property

import cvxpy as cp
import numpy as np
from flint import arb

from cvxbandits.balls import precision
from cvxbandits.check.comparison import faults
from cvxbandits.check.sensitivity import ROUNDINGS
from cvxbandits.check.tolerance import SAFETY, Options, Perturbations, Rounding, spread
from cvxbandits.check.verdict import Block
from cvxbandits.errors import InputError
from cvxbandits.oracle.conic.agreement import by_cvxpy, violation
from cvxbandits.oracle.problems import program_of, solve_problem
from cvxbandits.oracle.start import lifted
from cvxbandits.precision import DOUBLE
from cvxbandits.problem.domains import Box
from cvxbandits.problem.whole import WholeProblem
from cvxbandits.validation import Array

HOPELESS = 1000  # times the tolerance; more perturbed copies would widen that by far less


class OneVariable:
    """A copy of a problem, so that its owner's variable keeps its value. Entries are counted in row-major order."""

    def __init__(self, problem: cp.Problem) -> None:
        if len(variables := problem.variables()) != 1:
            names = ", ".join(variable.name() for variable in variables) or "none"
            raise InputError(f"only the answer to a problem in one variable can be checked, and this one has {names}")
        self.problem = deepcopy(cp.Problem(problem.objective, problem.constraints))
        self.whole = WholeProblem(self.problem)
        (self.variable,) = self.whole.variables
        self._truth: Array | None = None

    def solve(self) -> Array:
        if self._truth is None:
            self._truth = solve_problem(self.problem).p.ravel()
        return self._truth

    def bounds(self) -> tuple[Array, Array]:
        lifting, size = self.whole.lifting, self.variable.size
        return lifting.lower[:size].astype(float), lifting.upper[:size].astype(float)

    def block(self, given: Array, position: int, options: Options, rounding: Rounding) -> Block:
        """The comparison of the answer `given` with the true minimiser."""
        truth = self.solve()
        largest = 0.0 if self._steep.all() else abs(truth).max()
        comparison = rounding.compare("p", given[None], truth[None], 0.0, largest)
        if options.stated or comparison.excess.max() > 1:  # otherwise no sensitivity could change the verdict
            for sensitivity in self._sensitivities(rounding):
                comparison = rounding.compare("p", given[None], truth[None], sensitivity, largest)
                if comparison.excess.max() > HOPELESS:
                    break
        found = faults(comparison, Box(*self.bounds()), None)
        return Block(position, comparison, found, None, lambda _: self._remarks(given, rounding))

    @cached_property
    def _steep(self) -> Array:
        return self.whole.lifting.tape.steep[: self.variable.size]

    def _known(self, entries: Array) -> dict[int, Array]:
        return {id(self.variable): entries.reshape(self.variable.shape)}

    def _sensitivities(self, rounding: Rounding) -> Iterator[Array]:
        """How far rounding can move each entry, as estimated after each further pair of perturbed copies.

        As for a step, the copies of the problem get errors in their slopes, in opposite pairs.
        """
        truth, noise, epsilon = self.solve(), Perturbations(exact=0), ROUNDINGS * rounding.arithmetic.roundoff
        with np.errstate(all="ignore"):
            sizes, inverse_curvature = self._slope_sizes_and_inverse_curvature()
        multiplier_size = sizes @ abs(truth) / (abs(truth).sum() or 1.0)
        from_sums = epsilon * np.where(self._steep, abs(truth), abs(truth).max()) * len(truth) ** 0.5
        copies = [truth]
        for slope_errors in noise.normal(epsilon, (noise.rows // 2, len(truth))) * (sizes + multiplier_size):
            copies += [self._solved_with(slope_errors, epsilon), self._solved_with(-slope_errors, 0.0)]
            from_multiplier = epsilon * multiplier_size * inverse_curvature
            yield SAFETY * (spread(np.array([copies]))[0] + from_multiplier) + from_sums

    def _solved_with(self, slope_errors: Array, rounding: float) -> Array:
        """The minimiser with these errors in the slopes, and with each curved constraint looser by a `rounding`."""
        objective, constraints = self.problem.objective, []
        for constraint in self.problem.constraints:
            if not constraint.expr.is_affine():
                room = rounding * violation(constraint, self._known(self.solve()))[1]
                constraint = constraint.expr <= room if constraint.expr.is_convex() else constraint.expr >= -room
            constraints.append(constraint)
        perturbed = type(objective)(objective.expr + slope_errors @ cp.vec(self.variable, order="C"))
        return solve_problem(cp.Problem(perturbed, constraints)).p.ravel()

    def _slope_sizes_and_inverse_curvature(self) -> tuple[Array, Array]:
        """The size of the numbers that each slope of the objective is added up from, and its inverse curvature.

        Ball arithmetic at the precision of doubles keeps account of their roundings.
        """
        program, size = program_of(self.whole), len(self.solve())
        point = lifted(program, np.where(self._steep, np.maximum(self.solve(), DOUBLE.underflow), self.solve()))[0]
        with precision(DOUBLE.bits):
            local = program.at(np.array([arb(x, abs(x) * DOUBLE.roundoff) for x in point.tolist()]))
            no_multipliers = np.full(program.curved.count, arb(0))
            sizes = [float(abs(slope) + slope.rad() / DOUBLE.roundoff) for slope in local.gradient(no_multipliers)]
            inverse_curvature = 1 / local.hessian(no_multipliers).whole_diagonal().astype(float)
        return np.nan_to_num(sizes[:size], posinf=0.0), np.nan_to_num(inverse_curvature[:size], posinf=0.0)

    def _remarks(self, given: Array, rounding: Rounding) -> tuple[str, ...]:
        """Whether a wrong answer is infeasible, or else how much worse it is."""
        if not np.isfinite(given).all():
            return ()
        slack = rounding.one_step("p", np.ones(len(given))).sum()
        with np.errstate(all="ignore"):
            for number, constraint in enumerate(self.problem.constraints):
                excess, largest = violation(constraint, self._known(given))
                if excess > slack * largest:
                    return (f"The answer misses constraints[{number}] by {excess:.3g}.",)
            theirs, best = (
                by_cvxpy(self.problem.objective.expr, self._known(x))[0].item() for x in (given, self.solve())
            )
        return (f"Its objective is {theirs:.12g}, and the optimum is {best:.12g}.",)
