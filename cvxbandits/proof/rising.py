"""The argument of rising slopes, for coordinatewise terms on the simplex, a box or a ball. It needs no curvature.

Each arm answers a multiplier alone: λ on the simplex adds −λp to its objective, and ν on a ball adds νp²/2. The sign of
a slope tells on which side of a point that answer lies, and every answer moves one way as the multiplier grows. So the
minimiser lies between the answers to a multiplier that is too weak and to one that is too strong.
"""

from typing import Any, NamedTuple

import numpy as np
from flint import arb, ctx

from cvxbandits.balls import EXACT_BITS, ZERO, balls, precision
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms.base import total
from cvxbandits.validation import Array

LARGEST_THETA = 1e-6  # of θ; up to here (1 ± θ)⁻² is within 1 ± 3θ


class Answers(NamedTuple):
    """A claim, in exact numbers: the arms' answers to this multiplier lie between `low` and `high`."""

    multiplier: arb
    low: Array
    high: Array


class Slopes:
    """The slopes of a step's objective, at the precision in force."""

    def __init__(self, step: Step) -> None:
        assert step.is_coordinatewise
        self.step, self.costs = step, step.linear_costs(balls)

    def beyond(self, x: Array, side: int) -> Array:
        """Each arm's slope just to the right (1) or the left (−1) of x."""
        slopes = self.costs + self.step.penalty.gradient(x)
        if any(term.kinked for term in self.step.penalty.terms):
            slopes = slopes + np.where(x == 0, self.step.kinks(balls) * side, ZERO)
        return slopes


class Tangents(Slopes):
    """Slopes from those at the exact points x > 0, since logarithms and powers of balls are slow.

    Each term's second derivative is w·p^a with −2 ≤ a ≤ 0. So within x(1 ± θ), for θ ≤ 10⁻⁶, the curvature is that at x
    times 1 ± 3θ, and the mean value theorem gives the slope.
    """

    def __init__(self, step: Step, x: Array) -> None:
        super().__init__(step)
        assert step.is_separable
        terms: Any = step.penalty.terms
        gradients, curvatures = zip(*(term.derivatives(x) for term in terms), strict=True)
        self.x, self.at_x, self._curvatures = x, self.costs + total(gradients), total(curvatures)

    def allow(self, theta: float) -> None:
        """Set how far from x the slopes will be asked for. Further away they are unknown."""
        self._reach = self.x * arb(min(theta, LARGEST_THETA))
        self._curvature_balls = self._curvatures * arb(1, 3 * min(theta, LARGEST_THETA))

    def beyond(self, x: Array, side: int) -> Array:
        moves = x - self.x
        return np.where(abs(moves) <= self._reach, self.at_x + moves * self._curvature_balls, arb.nan())


def enclose(slopes: Slopes, short: Answers, over: Answers) -> tuple[Array, Array] | None:
    """Ends between which every minimiser lies, if `short` uses at most the total or the radius and `over` at least."""
    if not (_brackets(slopes.step.domain, short, over) and _hold(slopes, [short] if short is over else [short, over])):
        return None
    return np.minimum(short.low, over.low), np.maximum(short.high, over.high)


def _brackets(domain: Any, short: Answers, over: Answers) -> bool:
    """Does `short` use at most the total or the radius, and `over` at least? A box needs multipliers of 0."""
    with precision(ctx.prec + EXACT_BITS):
        if domain.is_simplex:
            return bool(short.high.sum() <= domain.total <= over.low.sum())
        if not domain.is_ball:
            return bool(short.multiplier == 0 == over.multiplier)
        far, near = np.maximum(short.high, -short.low), np.maximum(np.maximum(over.low, -over.high), ZERO)
        square = arb(domain.radius) ** 2
        outside = over.multiplier == 0 or (over.multiplier > 0 and near.dot(near) >= square)
        return bool(short.multiplier >= 0 and far.dot(far) <= square and outside)


def _hold(slopes: Slopes, claims: list[Answers]) -> bool:
    """Is each end on its bound, or else is the slope just beyond it past the multiplier's?"""
    lower, upper = map(balls, slopes.step.bounds())
    for multiplier, low, high in claims:
        if not ((lower <= low) & (low <= high) & (high <= upper)).all():
            return False
        left, right = (-x * multiplier if slopes.step.domain.is_ball else multiplier for x in (low, high))
        if not ((low == lower) | (slopes.beyond(low, -1) < left)).all():
            return False
        if not ((high == upper) | (slopes.beyond(high, 1) > right)).all():
            return False
    return True
