"""Exact certificates for steps whose slopes are straight: squares, quadratic forms and the ℓ₁ norm. All is rational."""

from typing import Any

import numpy as np
from flint import arb, fmpq

from cvxbandits.balls import EXACT_BITS, balls, precision, product, rational, rationals
from cvxbandits.problem.domains import Ball, Simplex
from cvxbandits.problem.squares import squares
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Quadratic, Separable, Term
from cvxbandits.problem.terms.base import total
from cvxbandits.validation import Array

NOUGHT = fmpq(0)


def is_straight(term: Term) -> bool:
    return term.kinked or isinstance(term, Quadratic) or (isinstance(term, Separable) and term.q == 2)


class _Straight:
    """The slope of arm j is costs_j + curvatures_j p_j ± kinks_j, and whatever quadratic forms add."""

    def __init__(self, step: Step) -> None:
        terms = step.penalty.terms
        assert step.domain.name != "polytope" and step.log_previous is None and all(map(is_straight, terms))
        self.domain, self.bounds = step.domain, step.bounds()
        self.kinked = any(term.kinked for term in terms)
        with precision(4 * EXACT_BITS):  # enough for sums of products of three doubles
            self.costs = rationals(step.linear_costs(balls) if step.is_mirror else step.losses)
        weights = [rationals(term.weight) for term in terms if isinstance(term, Separable)]
        self.curvatures, self.kinks = np.full(step.arms, total(weights or [NOUGHT])), step.kinks(rationals)
        self.floored, self.capped = map(np.isfinite, self.bounds)
        self.lower, self.upper = (rationals(bound[np.isfinite(bound)]) for bound in self.bounds)

    def clipped(self, p: Array) -> Array:
        p = p.copy()
        p[self.floored] = np.maximum(p[self.floored], self.lower)
        p[self.capped] = np.minimum(p[self.capped], self.upper)
        return p

    def _meets(self, p: Array, multiplier: fmpq) -> bool:
        """Is p on the simplex, or else in the box or the ball with no multiplier?"""
        if isinstance(self.domain, Simplex):
            return bool(p.sum() == rational(self.domain.total))
        return multiplier == 0 and (not isinstance(self.domain, Ball) or self._spare(p) >= 0)

    def _spare(self, p: Array) -> Any:
        assert isinstance(self.domain, Ball)
        return rational(self.domain.radius) ** 2 - p.dot(p)


class Lines(_Straight):
    """Without quadratic forms, and with a square on every arm, each arm's answer to a multiplier is a formula."""

    def __init__(self, step: Step) -> None:
        assert step.is_coordinatewise
        super().__init__(step)
        self.compliances = 1 / self.curvatures

    def answers(self, multiplier: fmpq) -> Array:
        pull = multiplier - self.costs
        if self.kinked:
            pull = np.maximum(pull - self.kinks, NOUGHT) + np.minimum(pull + self.kinks, NOUGHT)
        return self.clipped(pull * self.compliances)

    def minimiser(self, multiplier: fmpq) -> Array | None:
        """The exact minimiser, if this is its multiplier."""
        p = self.answers(multiplier)
        return p if self._meets(p, multiplier) else None


class Planes(_Straight):
    """With quadratic forms. Nothing is accepted unless the whole `matrix` is positive definite."""

    def __init__(self, step: Step) -> None:
        super().__init__(step)
        forms = [term for term in step.penalty.terms if isinstance(term, Quadratic)]
        matrix = total(rationals(term.matrix) * (rational(term.weight) / 2) for term in forms)
        self.matrix = matrix + matrix.T + np.diag(self.curvatures)
        with precision(128 + 4 * step.arms):  # balls widen with each row that is eliminated
            self.definite = len(squares(balls(self.matrix)) or []) == step.arms

    def is_minimiser(self, p: Array, multiplier: fmpq) -> bool:
        return self._applies(p) and self._meets(p, multiplier) and not any(self._descent(p, -multiplier))

    def distance(self, p: Array, multiplier: fmpq) -> arb | None:
        """A bound on ‖p − minimiser‖ on a ball, from a point p in it and any multiplier ν > 0.

        With g a subgradient of f + ν‖·‖²/2, a point p + d of the ball has f(p + d) − f(p) ≥ g·d + ν(‖d‖² − spare)/2.
        """
        if not (self._applies(p) and multiplier > 0 and (spare := self._spare(p)) >= 0):
            return None
        g = self._descent(p, p * multiplier) / multiplier
        return 2 * arb(g.dot(g)).sqrt() + arb(spare).sqrt()

    def _applies(self, p: Array) -> bool:
        return self.definite and bool((self.clipped(p) == p).all())

    def _descent(self, p: Array, pull: Any) -> Array:
        """How steeply the objective, with `pull` added to its slopes, falls along each arm that is free to move."""
        slopes = self.costs + product(self.matrix, p) + pull
        down, up = slopes + np.where(p > 0, self.kinks, -self.kinks), slopes + np.where(p < 0, -self.kinks, self.kinks)
        down[np.flatnonzero(self.floored)[p[self.floored] == self.lower]] = NOUGHT
        up[np.flatnonzero(self.capped)[p[self.capped] == self.upper]] = NOUGHT
        return np.maximum(np.maximum(down, -up), NOUGHT)
