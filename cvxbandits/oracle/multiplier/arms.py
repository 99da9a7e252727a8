"""One arm of a coordinatewise step, and its answer to a multiplier."""

from typing import Any, NamedTuple

from flint import arb

from cvxbandits.balls import INFINITY, ZERO
from cvxbandits.oracle.multiplier.roots import positive_root

ONE = arb(1)


class Answer(NamedTuple):
    """An arm's answer p = origin + offset, and dp/dλ. The offset keeps its digits however near p is to 0 or 1."""

    origin: arb
    offset: arb
    inverse_curvature: arb

    @property
    def p(self) -> arb:
        return self.origin + self.offset


class Knot(NamedTuple):
    """A bound, or a point at which the slope jumps or p gets another origin, with the slopes on either side."""

    p: arb
    left: arb
    right: arb


class Arm:
    """One arm's part of the objective.

    It is cost·p + kink·|p| + complement·(1 − p) ln(1 − p), plus a term with f″ = wp^(q−2) for each (w, q) of `powers`.
    """

    def __init__(
        self, cost: arb, kink: arb, complement: arb, powers: list[tuple[arb, arb]], lower: arb, upper: arb, start: arb
    ) -> None:
        self.cost, self.kink, self.complement = cost, kink, complement
        self.has_complement = complement > 0
        self.powers = [(w, q - 1) for w, q in powers]
        self.latest = Answer(ZERO, start, ZERO)
        candidates = [ZERO, ONE / 2] if self.has_complement else [ZERO]  # above 1/2, p is measured from 1
        inner = [p for p in candidates if lower < p < upper]
        self.knots = [self._knot(p) for p in [lower, *inner, upper]]

    def _knot(self, p: arb) -> Knot:
        if self.has_complement and p == 1:
            return Knot(p, INFINITY, INFINITY)
        if p == 0 and any(exponent <= 0 for _, exponent in self.powers):
            return Knot(p, -INFINITY, -INFINITY)
        slope = self.cost + self._slope(p, 1 - p)[0]
        left = slope + self.kink if p > 0 else slope - self.kink
        right = slope + self.kink if p >= 0 else slope - self.kink
        return Knot(p, left.mid(), right.mid())

    def slope(self, p: arb) -> arb:
        return (self.cost + self._slope(p, 1 - p)[0] + self.kink * p.sgn()).mid()

    def _slope(self, p: arb, rest: arb) -> tuple[arb, arb, arb]:
        """The smooth terms' slope and curvature, and the curvature's parts times their exponents. `rest` is 1 − p."""
        slope = curvature = weighted = ZERO
        for w, exponent in self.powers:
            if exponent == 1:
                own_slope, own_curvature = w * p, w
            elif exponent == 0:
                own_slope, own_curvature = w * (p.log() + 1), w / p
            else:
                power = w * p**exponent
                own_slope, own_curvature = power / exponent, power / p
            slope += own_slope
            curvature += own_curvature
            weighted += own_curvature * exponent
        if self.has_complement:
            own_curvature = self.complement / rest
            slope -= self.complement * (rest.log() + 1)
            curvature += own_curvature
            weighted += own_curvature
        return slope, curvature, weighted

    def answer(self, multiplier: arb, nu: arb = ZERO) -> Answer:
        """The minimiser of the objective − λp + νp²/2, for the `multiplier` λ of a simplex or the `nu` of a ball."""
        below = None
        for knot in self.knots:
            wanted = (multiplier - nu * knot.p).mid()
            if below is not None and wanted < knot.left:
                return self._between(below.p, knot.p, multiplier, nu)
            if wanted <= knot.right:
                break
            below = knot
        return Answer(knot.p, ZERO, ZERO)

    def _between(self, low: arb, high: arb, multiplier: arb, nu: arb) -> Answer:
        """The answer, once it is known to lie between these neighbouring knots."""
        near_one = self.has_complement and low > 0.25
        origin, sign = ONE if near_one else ZERO, -1 if near_one or high <= 0 else 1
        constant, curvature = self.cost - multiplier + (self.kink if high > 0 else -self.kink), ZERO

        def f(t: arb) -> tuple[arb, arb, Any]:
            nonlocal curvature
            p = origin + sign * t
            slope, curvature, weighted = self._slope(p, t if near_one else 1 - p)
            curvature += nu
            exponent = 1 - self.complement / t / curvature if near_one else (weighted + nu) / curvature
            return (constant + slope + nu * p) * sign, curvature, float(exponent)

        near, far = sorted([abs(low - origin), abs(high - origin)])
        guess = (self.latest.origin - origin + self.latest.offset) * sign
        t = positive_root(f, near, far, guess.mid())
        self.latest = Answer(origin, (sign * t).mid(), (1 / curvature).mid())
        return self.latest
