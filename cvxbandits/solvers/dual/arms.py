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

NEAREST = 1e-100  # the formulas are asked no nearer to a bound than this, nor further than its inverse
ULPS = 2.0**-49  # nor nearer than this share of a bound's size, where doubles run out
NOISE = 1e-12  # relative: what the rounding of a slope can amount to
ON_BOUND = 1e-4  # of the largest entry; a conic solver leaves an arm up to this far from the bound that holds it
FLAT = 1e-9  # a measured exponent this small is the 0 of entropy
TURN = np.log(2 / 3)  # past this share of the way, an arm is measured from its other bound
HALF = np.array([[1.0], [0.5]])  # the exponent is measured between z and z/2


class Arms:
    """Arm j is at origin + sign·exp(log_z), unless `side` holds it on its floor (1) or its cap (−1).

    A bound is steep if the slope is infinite there, and hard if the arm can rest on it.
    """

    def __init__(self, step: Step, bounds: Array, start: Array) -> None:
        self.lower, self.upper = bounds
        self._terms = [_derivatives(term, step.arms) for term in step.penalty.terms]
        self.side, start = np.zeros(step.arms, dtype=int), np.minimum(np.maximum(start, self.lower), self.upper)
        finite, self._edges = np.isfinite(bounds), self._derivatives(bounds)[0]
        self._hard, self._fixed = finite & np.isfinite(self._edges), self.lower == self.upper
        self.hard_bounds = bool(np.count_nonzero(self._hard | self._fixed))
        steep, scale = finite ^ self._hard, abs(start).max() or 1.0
        self.steep = bool((steep[0] | steep[1] | self._fixed).all())
        near = ON_BOUND * np.minimum(scale, self.upper - self.lower)
        self.set_costs(rough_costs(step))
        if self.hard_bounds:
            floored, capped = self._hard & (abs(bounds - start) < near)
            self.side = np.where(floored | self._fixed, 1, self.side - capped)
        self._choose_origins(finite & (steep | ~steep[::-1]), start - 4 * scale)
        z = self.sign * (start - self.origin)
        self.log_z = np.log(np.where(z > 0, z, ON_BOUND * near) if self.steep else np.maximum(z, near))
        self._turn()

    def set_costs(self, costs: Array) -> None:
        """With them go the prices at which the hard bounds let go."""
        self.costs, hard = costs, self._hard
        if not self.hard_bounds:
            return
        edges = self._edges + costs
        noise = NOISE * (abs(edges) + abs(costs))
        self._floor_price = np.where(self._fixed, np.inf, np.where(hard[0], edges[0] + noise[0], -np.inf))
        self._cap_price = np.where(hard[1] & ~self._fixed, edges[1] - noise[1], np.inf)

    def _choose_origins(self, usable: Array, far_below: Array) -> None:
        """An arm is measured from a steep bound if it has one, and from the nearer of two that are alike."""
        self.origin, self.sign = self.lower, np.ones(len(self.lower))
        if not usable[0].all():
            self.origin = np.where(usable[0], self.lower, np.where(usable[1], self.upper, far_below))
            self.sign = np.where(usable[0] | ~usable[1], 1.0, -1.0)
        self._turns = bool(np.count_nonzero(either := usable[0] & usable[1] & ~self._fixed))
        if self._turns:
            self._log_width = np.where(either, np.log(self.upper - self.lower), np.inf)
        self.shifted = bool(self._turns or np.count_nonzero(self.origin) or not usable[0].all())  # or else x is z

    def _derivatives(self, x: Array) -> tuple[Array, Array]:
        slopes, curvatures = self._terms[0](x)
        for term in self._terms[1:]:
            more = term(x)
            slopes, curvatures = slopes + more[0], curvatures + more[1]
        return slopes, curvatures

    def linearise(self) -> None:
        """Find each arm's `slope`, its `stiffness` z·f″, and the `exponent` of that in z."""
        nearest = ULPS * abs(self.origin) + NEAREST if self.shifted else NEAREST
        x = z = np.minimum(np.maximum(np.exp(self.log_z), nearest), 1 / NEAREST) * HALF
        if self.shifted:
            x = self.origin + self.sign * z
            z = abs(x - self.origin)
        slopes, curvatures = self._derivatives(x)
        stiffness, halved = curvatures * z
        exponent = np.log2(stiffness / halved)
        self.exponent = np.where(abs(exponent) > FLAT, exponent, NEAREST)
        growth = stiffness * np.expm1(self.exponent * (self.log_z - np.log(z[0])))  # from where the formulas were asked
        self.slope, self.stiffness = self.costs + slopes[0] + self.sign * growth / self.exponent, stiffness + growth
        if self.hard_bounds:
            self.slope[self._fixed], self.stiffness[self._fixed] = 0, 1

    def sides(self, prices: Array) -> Array:
        return (
            (prices <= self._floor_price).astype(int) - (prices >= self._cap_price) if self.hard_bounds else self.side
        )

    def margins(self, prices: Array) -> Array:
        """How far the price of a held arm can move before its bound lets it go."""
        if not self.hard_bounds:
            return np.zeros(len(prices))
        return np.where(self.side > 0, self._floor_price - prices, prices - self._cap_price)

    def answer(self, prices: Array) -> float:
        """Move each arm to its answer by the power law. Returns the largest change in ln z, or ∞ if a side changed."""
        pulls = self.sign * (prices - self.slope) / self.stiffness  # Newton's step in ln z
        moves = np.log1p(stretch := self.exponent * pulls) / self.exponent
        if stretch.min() <= NOISE - 1:  # the law has no answer, so rise by a straight step, or fall a long way
            moves = np.where(stretch > NOISE - 1, moves, np.where(pulls > 0, np.log1p(pulls), np.log(ON_BOUND)))
        before, self.side = self.side, self.sides(prices)
        if self.hard_bounds:
            moves[self.side != 0] = 0
        self.log_z = self.log_z + moves
        self._turn()
        return np.inf if self.hard_bounds and (before != self.side).any() else float(abs(moves).max())

    def _turn(self) -> None:
        if self._turns and (past := self.log_z > self._log_width + TURN).any():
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
    """The term's slopes and curvatures, as a function of a stack of points."""
    own: Any = term
    if isinstance(term, CustomRegularizer):
        by_arm: Any = term.reading(arms).by_arm
        return lambda x: [part * term.weight for part in by_arm.derivatives(x)]
    if type(term.weight) is float:
        return own.derivatives
    return lambda x: np.where(term.weight > 0, own.derivatives(x), 0.0)
