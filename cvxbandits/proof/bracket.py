"""The bracket certificate, for a separable step, in time linear in the arms. docs/proofs.md has the argument.

Each arm answers a multiplier λ with the p at which its slope is λ, within its bounds. The sum of the answers
rises with λ, so the minimiser lies between the answers to one λ that falls short of the total and one that does not.
"""

from typing import Any

import numpy as np
from flint import arb

from cvxbandits.balls import ZERO, balls, lower_ends, upper_ends
from cvxbandits.problem.domains import Simplex
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms.base import total
from cvxbandits.validation import Array

WIDEST = 1e-6  # of θ. Up to here (1 ± θ)² is within 1 ± 3θ, and doubles can tell which arms are clear of their bounds
NORMAL = 1e-300  # a double below this may have lost digits
_least, _greatest = np.frompyfunc(arb.min, 2, 1), np.frompyfunc(arb.max, 2, 1)


class Tangents:
    """Each arm's slope and curvature at exact points x > 0, in balls. Slopes are measured from that of arm `pivot`.

    An arm that is marked `underflowed` is only claimed to lie between 0 and its x.
    """

    def __init__(self, step: Step, x: Array, underflowed: Array, pivot: int) -> None:
        assert step.is_separable
        self.domain, self.x, self.underflowed = step.domain, x, underflowed
        self.lower, self.upper = step.domain.bounds(step.arms)
        terms: Any = step.penalty.terms
        gradients, curvatures = zip(*(term.derivatives(x) for term in terms), strict=True)
        self.slopes, self.curvatures = step.linear_costs(balls) + total(gradients), total(curvatures)
        near = underflowed | self._near_a_bound()
        self.edge, self._clear = near.nonzero()[0], ~near
        if self.edge.size:  # how far those arms can move; one that has underflowed stays where it is
            ends = (balls(bound[self.edge]) - x[self.edge] for bound in (self.lower, self.upper))
            self._down, self._up = (np.where(underflowed[self.edge], ZERO, end) for end in ends)
        self.origin = self.excess = ZERO
        if isinstance(step.domain, Simplex):
            self.origin = self.slopes[pivot].mid()
            self.slopes = self.slopes - self.origin
            # Where arms sit on bounds, the largest go first, so that what they leave of the total is exact.
            held = sorted(x[~underflowed].tolist(), key=float, reverse=True) if self.edge.size else x.tolist()
            self.excess = sum(held, arb(-step.domain.total))

    def _near_a_bound(self) -> Any:
        if isinstance(self.domain, Simplex) and self.domain.plain:
            return False
        p, clear = self.x.astype(float), 1 + 2 * WIDEST
        return ((self.lower != 0) & (p <= np.maximum(self.lower * clear, NORMAL))) | (
            np.maximum(p, NORMAL) * clear >= self.upper
        )

    def compliances(self, theta: float) -> Array:
        """1/f″ over x(1 ± θ). It stays within a factor (1 ± θ)², since each term's exponent is in [−2, 0]."""
        return arb(1, 3 * theta) / self.curvatures

    def enclose(self, theta: float, below: arb, above: arb) -> Array | None:
        """Balls that hold the minimiser, if it is within x(1 ± θ) and the multiplier is between `below` and `above`."""
        if not 0 < theta <= WIDEST:
            return None
        compliances = self.compliances(theta)
        if isinstance(self.domain, Simplex):
            if not self._brackets(below, above, compliances):
                return None
        else:
            below = above = ZERO  # a box has no multiplier
        multiplier = below.union(above)
        moves = (multiplier - self.slopes) * compliances
        edge, underflowed = self.edge, self.underflowed
        if edge.size:
            if not ((self.slopes[underflowed] >= multiplier) & (self.lower[underflowed] == 0)).all():
                return None
            moves[edge] = self._clipped(moves[edge])
        if not (abs(moves) < self.x * arb(theta)).all():  # the tangents hold no further
            return None
        enclosure = self.x + moves
        if edge.size:
            enclosure[underflowed] = [ZERO.union(x) for x in self.x[underflowed]]
        return enclosure

    def _brackets(self, below: arb, above: arb, compliances: Array) -> bool:
        """Is Σ p certainly at most the total at the multiplier `below`, and at least the total at `above`?"""
        edge, slopes, short, over = self.edge, self.slopes, self.excess, self.excess
        if edge.size:
            short = short + self._clipped(upper_ends((below - slopes[edge]) * compliances[edge])).sum()
            short = short + self.x[self.underflowed].sum()
            over = over + self._clipped(lower_ends((above - slopes[edge]) * compliances[edge])).sum()
            slopes, compliances = slopes[self._clear], compliances[self._clear]
        compliance, pull = compliances.sum(), slopes.dot(compliances)
        return short + (below * compliance - pull) <= 0 <= over + (above * compliance - pull)

    def _clipped(self, moves: Array) -> Array:
        """Moves of the arms near a bound, stopped there."""
        return _least(_greatest(moves, self._down), self._up)
