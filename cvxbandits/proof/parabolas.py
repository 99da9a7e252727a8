"""The dual certificate in fractions, for a step that is a parabola in each arm. It decides every tie."""

import numpy as np
from flint import arb, fmpq

from cvxbandits.balls import EXACT_BITS, ZERO, balls, precision
from cvxbandits.problem.step import Step
from cvxbandits.proof.equations import Equations
from cvxbandits.validation import Array

NOUGHT = fmpq(0)


def applies(step: Step) -> bool:
    return step.log_previous is None and all(term.is_parabola(step.arms) for term in step.penalty.terms)


class Parabolas:
    """The slope of arm j is costs_j + p_j/compliances_j. Nothing is accepted unless those numbers are `exact`."""

    def __init__(self, step: Step, equations: Equations) -> None:
        assert applies(step)
        self.equations, self.arms, origin = equations, step.arms, np.full(step.arms, ZERO)
        self.bounds = equations.form.lower[: step.arms], equations.form.upper[: step.arms]
        self.floors, self.caps = (bound[: step.arms] for bound in equations.exact_bounds)
        with precision(4 * EXACT_BITS):  # enough for sums of products of three doubles
            costs = step.linear_costs(balls) + step.penalty.gradient(origin)
            curvatures = step.penalty.hessian(origin).diagonal
        self.exact = all(map(arb.is_exact, [*costs, *curvatures])) and bool((curvatures > ZERO).all())
        if self.exact:
            self.costs, self.compliances = _fractions(costs), 1 / _fractions(curvatures)

    def unbounded_answers(self, y: Array) -> Array:
        prices = self.equations.prices(y, NOUGHT)[: self.arms]
        return (prices - self.costs) * self.compliances

    def excess(self, p: Array) -> Array:
        """Ax − b, with every slack at 0."""
        return self.equations.excess(np.append(p, np.full(len(self.equations.fixed) - self.arms, NOUGHT)))

    def minimiser(self, y: Array) -> Array | None:
        """The exact minimiser, if these are its multipliers."""
        p = self.unbounded_answers(y)
        floored, capped = (abs(bound) < np.inf for bound in self.bounds)
        p[floored] = np.maximum(p[floored], self.floors[floored])
        p[capped] = np.minimum(p[capped], self.caps[capped])
        # A polytope's inequality is a row with a slack of its own, whose coefficient is 1 and whose floor is 0.
        unequal = self.equations.rows_with(np.arange(len(self.equations.fixed)) >= self.arms) > 0
        excess = self.excess(p)
        holds = np.where(unequal, (excess <= NOUGHT) & (y <= NOUGHT) & (excess * y == NOUGHT), excess == NOUGHT)
        return p if holds.all() else None


_fractions = np.frompyfunc(arb.fmpq, 1, 1)
