"""Refine and prove a separable step on the simplex or the box, in time linear in the arms.

At the minimiser every arm between its bounds has the same slope φ_i(p_i) = c_i + w_i f′(p_i), the
multiplier λ. Newton's method in doubles comes close to that, and one interval Newton step proves it.
Whatever this does not settle goes to the general method. docs/oracle.md has the argument.
"""

from typing import Any, NamedTuple

import numpy as np
from flint import arb

from cvxbandits.problem.balls import (
    ZERO,
    balls,
    linear_costs,
    lower_ends,
    midpoints,
    precision,
    rounded_ends,
    upper_ends,
)
from cvxbandits.problem.domains import Simplex
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms.base import total
from cvxbandits.solvers.conic.scaling import ceiling, log_derivatives, marginal_arm, rough_costs
from cvxbandits.validation import Array

TINY = -690.0  # below e^TINY a double starts to lose digits
SUNK = -800.0  # e^SUNK rounds to 0, so below it an upper bound on p is enough


class Estimate(NamedTuple):
    """A point near the minimiser. It only guides the proof, which takes none of it on trust."""

    log_p: Array
    stiffness: Array  # e = dφ/d(ln p)
    free: Array  # the arms that no bound holds back


def prove_separable(step: Step, start: Array) -> tuple[Array, Array] | None:
    """The correctly rounded minimiser and its logarithm, from a point near it, or None."""
    if not step.regularizer.steep(step.arms).all():
        return None
    estimate = newton(step, start)
    return None if estimate is None else certify_near(step, estimate)


def certify_logarithms(step: Step, log_p: Array) -> tuple[Array, Array] | None:
    """`prove_separable` from a point so good that it needs no refining."""
    if not step.regularizer.steep(step.arms).all():
        return None
    lower, upper = step.domain.bounds(step.arms)
    p = np.exp(log_p)
    return certify_near(step, Estimate(log_p, _slopes(step, log_p)[1], (p >= lower * (1 + 1e-12)) & (p < upper)))


def newton(step: Step, start: Array) -> Estimate | None:
    """Solve φ_i = λ and Σ p = total in doubles, multiplicatively in p."""
    domain, top = step.domain, ceiling(step)
    floor, cap = np.log(domain.bounds(step.arms)[0]), np.log(top)
    log_p = np.minimum(np.maximum(np.log(np.where(start > 0, start, top)), floor), cap)
    costs = rough_costs(step)
    multiplier, low, high = 0.0, -np.inf, 0.0
    if isinstance(domain, Simplex):
        at_top = _slopes(step, cap)[0]
        marginal = marginal_arm(step, costs + at_top, top)
        costs = rough_costs(step, step.losses[marginal]) if domain.capped else costs
        costs = costs - (costs[marginal] + at_top[marginal])  # now λ ≤ 0, since λ = 0 fills the total
    gradient, e, exponent = _slopes(step, log_p)
    if isinstance(domain, Simplex) and log_p[marginal] > floor[marginal] + 1e-3:
        multiplier = min(costs[marginal] + gradient[marginal], 0.0)
    close = 1e-7 if isinstance(domain, Simplex) and domain.plain else 1e-13  # a last step must cross no bound
    for _ in range(80):
        # Follow the local law e ∝ p^exponent to where φ = λ.
        pull = (multiplier - costs - gradient) / e
        move = pull if exponent is None else np.log1p(np.maximum(exponent * pull, 1e-12 - 1)) / exponent
        if isinstance(exponent, np.ndarray):  # fall in stages, since another term may take over on the way
            move = np.maximum(move, -50 - 2 * abs(log_p))
        wanted, before = log_p + move, log_p
        log_p = np.minimum(np.maximum(wanted, floor), cap)
        free = abs(wanted - log_p) < 1e-11
        gradient, e, exponent = _slopes(step, log_p)
        unsettled = (abs(log_p - before) / np.maximum(abs(log_p), 1)).max()
        exact = exponent is None or (type(exponent) is float and unsettled < 1)  # one term is its own local law
        change, p = 0.0, np.exp(log_p)
        if isinstance(domain, Simplex):
            excess = p.sum() - domain.total
            if abs(excess) > 1e-15 * domain.total:
                change = -excess / (p / e).dot(free)
            elif not free.dot(p) > 1e-9 * domain.total:  # the bounds alone make up the total
                change = high - multiplier
        last = change / e * free
        if (exact or unsettled < 1e-8) and abs(last).max() < close and (change == 0 or free.any()):
            return Estimate(log_p + last, _slopes(step, log_p + last)[1], free)
        if change and (exact or unsettled < 1e-3):
            if exact or unsettled < 1e-8:
                low, high = (multiplier, high) if change > 0 else (low, multiplier)
            multiplier = min(multiplier + change, high)
            if not low < multiplier:
                multiplier = (low + high) / 2 if low > -np.inf else 2 * high - e.min()
    return None


def _slopes(step: Step, log_p: Array) -> tuple[Array, Array, Any]:
    """∇R, its derivative e with respect to ln p, and that of ln e; None stands for 0."""
    terms: Any = step.regularizer.terms
    if len(terms) == 1:
        return *log_derivatives(terms[0], log_p), (terms[0].q - 1) or None
    gradients, stiffnesses = zip(*(log_derivatives(term, log_p) for term in terms), strict=True)
    e = total(stiffnesses)
    exponent = total((term.q - 1) * part for term, part in zip(terms, stiffnesses, strict=True)) / e
    return total(gradients), e, np.where(abs(exponent) < 1e-200, -1e-200, exponent)


def certify_near(step: Step, estimate: Estimate) -> tuple[Array, Array] | None:
    """The correctly rounded minimiser, if the estimate is within a few digits of it."""
    with precision(128):
        enclosure = _Neighbourhood(step, estimate).enclose()
        if enclosure is None:
            return None
        low, high = rounded_ends(enclosure)
    if not (low == high).all():
        return None
    return high, np.where(estimate.log_p < TINY, estimate.log_p, np.log(high))


class _Neighbourhood:
    """Exact points x near the minimiser, with the slopes there in balls.

    Arms on the `edge` have x exactly on a bound. `sunk` arms have x = e^SUNK, and are only claimed to
    lie between 0 and their ball, which rounds to 0.
    """

    def __init__(self, step: Step, estimate: Estimate) -> None:
        self.domain, self.estimate = step.domain, estimate
        self.lower, self.upper = lower, upper = step.domain.bounds(step.arms)
        log_p = estimate.log_p
        self.p = p = np.exp(log_p)
        self.floored, self.capped = (p <= lower * (1 + 1e-12)) & (lower > 0), p >= upper * (1 - 1e-12)
        self.sunk = (log_p <= SUNK) & (lower == 0)
        self.edge = np.flatnonzero(self.floored | self.capped | self.sunk)
        if self.edge.size:
            self.p = p = np.where(self.capped, upper, np.where(self.floored, lower, p))
        self.x = balls(p)
        if log_p.min() < TINY:
            tiny = (log_p < TINY) & (lower == 0) & ~self.capped
            self.x[tiny] = midpoints(np.exp(balls(np.maximum(log_p[tiny], SUNK))))
        if self.edge.size:
            self.down = np.where(self.sunk[self.edge], ZERO, balls(lower[self.edge]) - self.x[self.edge])
            self.up = balls(upper[self.edge]) - self.x[self.edge]
        terms: Any = step.regularizer.terms
        gradients, curvatures = zip(*(term.derivatives(self.x) for term in terms), strict=True)
        self.slopes = linear_costs(step) + total(gradients)
        self.curvatures = total(curvatures)

    def enclose(self) -> Array | None:
        """Balls that hold the minimiser, or None."""
        e, free = self.estimate.stiffness, self.estimate.free & ~self.sunk
        residuals, shift, centre = self.slopes, ZERO, 0.0
        if isinstance(self.domain, Simplex):
            compliance = self.p / e
            pivot = int((compliance * free).argmax())
            residuals = residuals - residuals[pivot].mid()
            # The largest go first, so that what they leave of the total is exact.
            held = self.x[~self.sunk][np.argsort(-self.p[~self.sunk])] if self.edge.size else self.x
            excess = sum(held.tolist(), arb(-self.domain.total))
        r = residuals.astype(float)
        for _ in range(3 if self.edge.size else 1):
            if self.edge.size:
                free = ~(self.sunk | (self.floored & (r > centre)) | (self.capped & (r < centre)))
            if isinstance(self.domain, Simplex):
                free[pivot] = True
                weights = compliance * free
                centre = (r.dot(weights) - float(excess)) / weights.sum()
        theta = 4 * float((abs(centre - r) / e * free).max()) + 1e-13
        if not theta < 1e-6:
            return None

        # Over x(1 ± θ) each f″ stays within a factor (1 ± θ)^∓2, since its exponent is in [−2, 0].
        compliances = arb(1, 3 * theta) / self.curvatures
        if isinstance(self.domain, Simplex):
            noise = 1e-30 * (abs(float(self.slopes[pivot])) + abs(self.domain.total) / weights.sum())
            margin = 8 * theta * (abs(centre) + abs(r).dot(weights) / weights.sum()) + noise
            below, above = arb(centre - margin), arb(centre + margin)
            if not self._brackets(below, above, excess, residuals, compliances):
                return None
            shift = below.union(above)
        moves = (shift - residuals) * compliances
        if self.edge.size:
            ends = [self._clipped(end(moves[self.edge])) for end in (lower_ends, upper_ends)]
            moves[self.edge] = list(map(arb.union, *ends))
        return self.x + moves if (abs(moves) < self.x * arb(theta)).all() and self._clear_of_bounds(theta) else None

    def _brackets(self, below: arb, above: arb, excess: arb, residuals: Array, compliances: Array) -> bool:
        """Is Σ p certainly at most the total at the multiplier `below`, and at least the total at `above`?"""
        edge, short, over = self.edge, excess, excess
        if edge.size:
            short = short + self._clipped(upper_ends((below - residuals[edge]) * compliances[edge])).sum()
            short = short + self.x[self.sunk].sum()
            rises = self._clipped(lower_ends((above - residuals[edge]) * compliances[edge]))
            over = over + rises[~self.sunk[edge]].sum()
            residuals, compliances = np.delete(residuals, edge), np.delete(compliances, edge)
        give, pull = compliances.sum(), residuals.dot(compliances)
        return short + (below * give - pull) <= 0 and over + (above * give - pull) >= 0

    def _clipped(self, moves: Array) -> Array:
        """Exact moves of the edge arms, stopped at their bounds."""
        return np.minimum(np.maximum(moves, self.down), self.up)

    def _clear_of_bounds(self, theta: float) -> bool:
        """Has every arm room to move by a factor 1 ± θ, except past a bound that it stands on?"""
        if isinstance(self.domain, Simplex) and self.domain.plain:
            return True
        p, reach = self.p, 1 + 2 * theta + 1e-15
        above_floor = self.floored | (self.lower == 0) | ((p > self.lower * reach) & (p > 1e-300))
        below_cap = self.capped | (np.maximum(p, 1e-300) * reach < self.upper)
        return bool((above_floor & below_cap & ~(self.floored & self.capped)).all())
