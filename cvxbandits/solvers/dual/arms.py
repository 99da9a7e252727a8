"""Each arm's answer to its price, in doubles.

An arm is kept as the logarithm of its distance z from a bound, so it keeps its digits however near that bound it is.
Nearby, its stiffness z·f″ is taken to be a power of z. That is exact for entropy, Tsallis, the log-barrier and squares.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import CustomRegularizer, Term
from cvxbandits.solvers.rough import rough_costs
from cvxbandits.validation import Array

NEAREST = 1e-100  # the formulas are asked no nearer to a bound than this, since f″ would overflow
ULPS = 2.0**-49  # nor nearer than this share of a bound's size, where doubles run out
NOISE = 1e-12  # relative; a price this near the slope at a bound leaves the arm on it
ON_BOUND = 1e-4  # of the largest entry; a conic solver leaves an arm up to this far from the bound that holds it
FLAT = 1e-9  # a measured exponent this small is the 0 of entropy
HALF = np.array([[1.0], [0.5]])  # the exponent is measured between z and z/2


class Arms:
    """Arm j is at origin + sign·exp(log_z), unless `side` holds it on its floor (1) or its cap (−1)."""

    def __init__(self, step: Step, lower: Array, upper: Array, start: Array) -> None:
        self.lower, self.upper, self.costs = lower, upper, rough_costs(step)
        self._terms = [_derivatives(term, step.arms) for term in step.penalty.terms]
        start, fixed = np.minimum(np.maximum(start, lower), upper), lower == upper
        edges = self._derivatives(bounds := np.array([lower, upper]))[0] + self.costs
        soft = np.isfinite(edges + bounds) & ~fixed  # the bounds that an arm can rest on
        steep = np.isfinite(bounds) & ~soft
        self.steep = bool((steep[0] | steep[1]).all())
        self.hard_bounds = bool(soft.any() or fixed.any())
        scale = abs(start).max() or 1.0
        self.side = np.zeros(step.arms, dtype=int)
        if self.hard_bounds:
            noise = NOISE * (abs(edges) + abs(self.costs))
            self.floor_price = np.where(fixed, np.inf, np.where(soft[0], edges[0] + noise[0], -np.inf))
            self.cap_price = np.where(soft[1], edges[1] - noise[1], np.inf)
            near = soft & (abs(bounds - start) < ON_BOUND * np.minimum(scale, upper - lower))
            self.side = np.where(near[0] | fixed, 1, self.side - near[1])
        self._measure_from(bounds, steep, start, scale)

    def _measure_from(self, bounds: Array, steep: Array, start: Array, scale: float) -> None:
        """An arm is measured from a bound at which it is steep, if it has one, and from the nearer of two alike."""
        usable = np.isfinite(bounds) & (steep | ~steep[::-1])
        self._either = usable[0] & usable[1] & (self.lower < self.upper)
        self._turns = bool(self._either.any())
        self._log_width = np.log(self.upper - self.lower)
        self.origin, self.sign = self.lower, np.ones(len(start))
        if not usable[0].all():
            self.origin = np.where(usable[0], self.lower, np.where(usable[1], self.upper, start - 4 * scale))
            self.sign = np.where(usable[0] | ~usable[1], 1.0, -1.0)
        least = ON_BOUND * np.minimum(scale, self.upper - self.lower) * (ON_BOUND if self.steep else 1)
        z = abs(start - self.origin)
        self.log_z = np.log(np.minimum(np.where(z > least * (not self.steep), z, least), self.upper - self.lower - least))
        self._shifted = bool(self._turns or self.origin.any())
        self._turn()

    def _derivatives(self, x: Array) -> tuple[Array, Array]:
        slopes, curvatures = self._terms[0](x)
        for term in self._terms[1:]:
            more = term(x)
            slopes, curvatures = slopes + more[0], curvatures + more[1]
        return slopes, curvatures

    def linearise(self) -> None:
        """Find each arm's `slope`, its `stiffness` z·f″, and the `exponent` of that in z."""
        z = np.maximum(np.exp(self.log_z), ULPS * abs(self.origin) + NEAREST if self._shifted else NEAREST) * HALF
        x = self.origin + self.sign * z
        z = abs(x - self.origin) if self._shifted else z
        slopes, curvatures = self._derivatives(x)
        stiffness = curvatures * z
        exponent = np.log2(stiffness[0] / stiffness[1])
        self.exponent = np.where(abs(exponent) > FLAT, exponent, NEAREST)
        growth = np.expm1(self.exponent * (self.log_z - np.log(z[0])))  # from where the formulas were asked
        self.slope = self.costs + slopes[0] + self.sign * stiffness[0] * growth / self.exponent
        self.stiffness = stiffness[0] * (1 + growth)
        if self.hard_bounds:
            fixed = self.floor_price == np.inf
            self.slope[fixed], self.stiffness[fixed] = 0, 1

    def pulls(self, prices: Array) -> Array:
        """Newton's step in ln z."""
        return self.sign * (prices - self.slope) / self.stiffness

    def sides(self, prices: Array) -> Array:
        return (prices <= self.floor_price).astype(int) - (prices >= self.cap_price) if self.hard_bounds else self.side

    def answer(self, prices: Array) -> float:
        """Move each arm to its answer by the power law. Returns the largest change in ln z, or ∞ if a side changed."""
        pulls, before = self.pulls(prices), self.side
        stretch = self.exponent * pulls
        moves = np.log1p(np.maximum(stretch, NOISE - 1)) / self.exponent
        if stretch.min() < -0.5:  # the law has no answer, or one that rests on a small difference
            moves = np.where((stretch < NOISE - 1) & (pulls > 0), np.log1p(abs(pulls)), moves)
        self.side = self.sides(prices)
        if self.hard_bounds:
            moves[self.side != 0] = 0
        self.log_z = self.log_z + moves
        self._turn()
        return float(abs(moves).max()) if before is self.side or (before == self.side).all() else np.inf

    def _turn(self) -> None:
        """Measure an arm from its other bound once it is well past the middle."""
        if self._turns and (past := self._either & (self.log_z > self._log_width - 0.4)).any():
            rest = np.maximum(-np.expm1(self.log_z - self._log_width), ON_BOUND)
            self.log_z = np.where(past, self._log_width + np.log(rest), self.log_z)
            self.sign = np.where(past, -self.sign, self.sign)
            self.origin = np.where(past, np.where(self.sign > 0, self.lower, self.upper), self.origin)

    def anchors(self) -> Array:
        """The bound of a held arm, and the origin of a free one."""
        if not self.hard_bounds:
            return self.origin
        return np.where(self.side > 0, self.lower, np.where(self.side < 0, self.upper, self.origin))


def _derivatives(term: Term, arms: int) -> Callable[[Array], Any]:
    own: Any = term
    if isinstance(term, CustomRegularizer):
        by_arm: Any = term.reading(arms).by_arm
        return lambda x: [part * term.weight for part in by_arm.derivatives(x)]
    if type(term.weight) is float:
        return own.derivatives
    return lambda x: np.where(term.weight > 0, own.derivatives(x), 0.0)
