"""One arm of a coordinatewise step, and its answer to a multiplier."""

from typing import Any, NamedTuple

from flint import arb

from cvxbandits.balls import ZERO
from cvxbandits.solvers.multiplier.roots import INFINITY, positive_root

ONE = arb(1)


class Answer(NamedTuple):
    """p = origin + offset, where the offset keeps its digits however near p is to 0 or 1; and dp/dλ."""

    origin: arb
    offset: arb
    compliance: arb

    @property
    def p(self) -> arb:
        return self.origin + self.offset


class Knot(NamedTuple):
    """A bound, or a point at which the slope jumps or p gets another origin, with the slopes on either side."""

    p: arb
    left: arb
    right: arb


class Arm:
    """cost·p + kink·|p| + complement·(1 − p) ln(1 − p), and for each (w, q) of `powers` a term with f″ = wp^(q−2)."""

    def __init__(
        self, cost: arb, kink: arb, complement: arb, powers: list[tuple[arb, arb]], lower: arb, upper: arb, start: arb
    ) -> None:
        self.cost, self.kink, self.complement = cost, kink, complement
        self.capped = complement > 0
        self.powers = [(w, q - 1) for w, q in powers]
        self.latest = Answer(ZERO, start, ZERO)
        inner = [p for p in (ZERO, ONE / 2)[: 1 + self.capped] if lower < p < upper]
        self.knots = [self._knot(p) for p in [lower, *inner, upper]]

    def _knot(self, p: arb) -> Knot:
        if self.capped and p == 1:
            return Knot(p, INFINITY, INFINITY)
        if p == 0 and any(exponent <= 0 for _, exponent in self.powers):
            return Knot(p, -INFINITY, -INFINITY)
        slope = self.cost + self._slope(p, 1 - p)[0]
        left, right = (slope + self.kink if positive else slope - self.kink for positive in (p > 0, p >= 0))
        return Knot(p, left.mid(), right.mid())

    def slope(self, p: arb) -> arb:
        return (self.cost + self._slope(p, 1 - p)[0] + self.kink * p.sgn()).mid()

    def _slope(self, p: arb, rest: arb) -> tuple[arb, arb, arb]:
        """The smooth terms' slope and curvature, and the curvature's parts times their exponents. `rest` is 1 − p."""
        slope = curvature = weighted = ZERO
        for w, exponent in self.powers:
            if exponent == 1:
                own, bend = w * p, w
            elif exponent == 0:
                own, bend = w * (p.log() + 1), w / p
            else:
                power = w * p**exponent
                own, bend = power / exponent, power / p
            slope, curvature, weighted = slope + own, curvature + bend, weighted + bend * exponent
        if self.capped:
            bend = self.complement / rest
            slope, curvature, weighted = slope - self.complement * (rest.log() + 1), curvature + bend, weighted + bend
        return slope, curvature, weighted

    def answer(self, price: arb, shrink: arb = ZERO) -> Answer:
        """The minimiser of the objective less price·p, plus shrink·p²/2."""
        below = None
        for knot in self.knots:
            wanted = (price - shrink * knot.p).mid()
            if below is not None and wanted < knot.left:
                return self._between(below.p, knot.p, price, shrink)
            if wanted <= knot.right:
                break
            below = knot
        return Answer(knot.p, ZERO, ZERO)

    def _between(self, low: arb, high: arb, price: arb, shrink: arb) -> Answer:
        near_one = self.capped and low > 0.25
        origin, sign = ONE if near_one else ZERO, -1 if near_one or high <= 0 else 1
        constant, curvature = self.cost - price + (self.kink if high > 0 else -self.kink), ZERO

        def f(t: arb) -> tuple[arb, arb, Any]:
            nonlocal curvature
            p = origin + sign * t
            slope, curvature, weighted = self._slope(p, t if near_one else 1 - p)
            curvature += shrink
            exponent = 1 - self.complement / t / curvature if near_one else (weighted + shrink) / curvature
            return (constant + slope + shrink * p) * sign, curvature, float(exponent)

        near, far = sorted([abs(low - origin), abs(high - origin)])
        guess = (self.latest.origin - origin + self.latest.offset) * sign
        t = positive_root(f, near, far, guess.mid())
        self.latest = Answer(origin, (sign * t).mid(), (1 / curvature).mid())
        return self.latest
