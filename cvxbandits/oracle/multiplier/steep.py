"""Newton's method on the multiplier of a separable step, in time linear in the arms.

At the minimiser every arm between its bounds has the same slope φ_i(p_i) = c_i + w_i f′(p_i), the
multiplier λ. Whatever this does not settle goes to the other routes.
"""

from typing import Any, NamedTuple

import numpy as np
from flint import arb

from cvxbandits.balls import EXACT_BITS, ZERO, balls, midpoints, precision
from cvxbandits.oracle.rough import ceiling, log_derivatives, marginal_arm, rough_costs
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms.base import total
from cvxbandits.proof.rising import Answers, Tangents
from cvxbandits.validation import Array

BITS = 128  # a point that is right to 13 digits gives an enclosure of 26
LOG_NORMAL = -690.0  # ln 1e-300: a little below that, a double starts to lose digits
LOG_UNDERFLOW = -780.0  # its exponential rounds to 0, so well below it an upper bound on p is enough
ON_BOUND = 1e-12  # relative; exp(ln p) is within this of p
MOST_ITERATIONS = 80  # enough for bisection to reach the last digit of a double
NEARLY = 1e-3  # once the arms move by less than this in ln p, the multiplier may move too
SETTLED = 1e-8  # Newton's step from here is exact in doubles, so the sign of the excess can be trusted
LAST_STEP = 1e-7  # in ln p; it leaves an error of its square
DIGITS = 1e-13  # relative: what doubles make of p, after a logarithm and an exponential
BALL_ROUNDING = 1e-30  # relative: well above what `BITS` bits leave after a long sum
SUM_ROUNDING = 1e-15  # of the total
NO_FREE_MASS = 1e-9  # of the total; with less on the free arms, the bounds alone make it up
LEAST_EXPONENT = 1e-200  # stands in for 0, since the exponent is a divisor
RELEASE_PASSES = 3  # of deciding which arms stay on a bound; if that is too few, the proof refuses the claims
FIRST_FALL = 50  # in ln p: how far an arm with several terms may fall at first, since another may take over on the way


class Estimate(NamedTuple):
    """A point near the minimiser."""

    log_p: Array
    scaled_curvature: Array  # e = dφ/d(ln p), which is p times the curvature
    free: Array  # the arms that no bound holds back


def applies(step: Step) -> bool:
    """Is the step separable and bounded, with a slope that falls to −∞ at 0 in every arm?"""
    open_ended = not step.domain.is_simplex and np.isinf(step.domain.bounds(step.arms)).any()
    return step.is_separable and not open_ended and bool(step.penalty.steep(step.arms).all())


def estimate_at(step: Step, log_p: Array) -> Estimate:
    """The estimate at a point so good that it needs no refining."""
    lower, upper = step.domain.bounds(step.arms)
    p = np.exp(log_p)
    return Estimate(log_p, _slopes(step, log_p)[1], (p >= lower * (1 + ON_BOUND)) & (p < upper))


def newton(step: Step, start: Array) -> Estimate | None:
    """Solve φ_i = λ and Σ p = total in doubles, multiplicatively in p."""
    domain, top = step.domain, ceiling(step)
    floor, cap = np.log(domain.bounds(step.arms)[0]), np.log(top)
    log_p = np.minimum(np.maximum(np.log(np.where(start > 0, start, top)), floor), cap)
    gradient, e, exponent = _slopes(step, log_p)
    costs, multiplier = _first_multiplier(step, top, gradient, log_p > floor + NEARLY)
    low, high = -np.inf, 0.0
    close = LAST_STEP if domain.plain else DIGITS  # a last step must cross no bound
    for _ in range(MOST_ITERATIONS):
        wanted, before = log_p + _moves(log_p, (multiplier - costs - gradient) / e, exponent), log_p
        log_p = np.minimum(np.maximum(wanted, floor), cap)
        free = abs(wanted - log_p) < 10 * ON_BOUND
        gradient, e, exponent = _slopes(step, log_p)
        unsettled = (abs(log_p - before) / np.maximum(abs(log_p), 1)).max()
        if exponent is None or (type(exponent) is float and unsettled < 1):  # one term is its own local law
            unsettled = 0.0
        change = _change(domain.total, np.exp(log_p), e, free, high - multiplier) if domain.is_simplex else 0
        last = change / e * free
        if unsettled < SETTLED and abs(last).max() < close and (change == 0 or free.any()):
            return Estimate(log_p + last, _slopes(step, log_p + last)[1], free)
        if change and unsettled < NEARLY:
            if unsettled < SETTLED:
                low, high = (multiplier, high) if change > 0 else (low, multiplier)
            if not low < (multiplier := min(multiplier + change, high)):
                multiplier = (low + high) / 2 if low > -np.inf else 2 * high - e.min()
    return None


def _first_multiplier(step: Step, top: Array, gradient: Array, off_floor: Array) -> tuple[Array, float]:
    """The costs and a guess at λ. On the simplex they are shifted so that λ = 0 fills the total, and so λ ≤ 0."""
    costs = rough_costs(step)
    if not step.domain.is_simplex:
        return costs, 0.0
    at_top = _slopes(step, np.log(top))[0]
    marginal = marginal_arm(step, costs + at_top, top)
    costs = rough_costs(step, step.losses[marginal]) if np.isfinite(step.domain.bounds(step.arms)[1]).any() else costs
    costs = costs - (costs[marginal] + at_top[marginal])
    return costs, min(costs[marginal] + gradient[marginal], 0.0) if off_floor[marginal] else 0.0


def _moves(log_p: Array, newton_moves: Array, exponent: Any) -> Array:
    """The changes in ln p that make φ = λ under the local law e ∝ p^exponent."""
    if exponent is None:
        return newton_moves
    moves = np.log1p(np.maximum(exponent * newton_moves, ON_BOUND - 1)) / exponent
    return np.maximum(moves, -FIRST_FALL - 2 * abs(log_p)) if isinstance(exponent, np.ndarray) else moves


def _change(total: float, p: Array, e: Array, free: Array, most: float) -> float:
    """Newton's change in λ. If the bounds alone make up the total, λ rises by the `most` that it may."""
    if abs(excess := p.sum() - total) > SUM_ROUNDING * total:
        return -excess / (p / e).dot(free)
    return 0.0 if free.dot(p) > NO_FREE_MASS * total else most


def _slopes(step: Step, log_p: Array) -> tuple[Array, Array, Any]:
    """∇R, its derivative e with respect to ln p, and that of ln e; None stands for 0."""
    terms: Any = step.penalty.terms
    if len(terms) == 1:
        return *log_derivatives(terms[0], log_p), (terms[0].q - 1) or None
    gradients, parts = zip(*(log_derivatives(term, log_p) for term in terms), strict=True)
    e = total(parts)
    exponent = total((term.q - 1) * part for term, part in zip(terms, parts, strict=True)) / e
    return total(gradients), e, np.where(abs(exponent) < LEAST_EXPONENT, -LEAST_EXPONENT, exponent)


def claims(step: Step, estimate: Estimate) -> tuple[Tangents, Answers, Answers]:
    """The arguments of `rising.enclose`. Call it at `BITS` bits.

    They come from one more Newton step, from slopes in balls, with a margin for that step's own error.
    """
    log_p, scaled_curvature, free = estimate
    lower, upper = step.domain.bounds(step.arms)
    p, underflowed = np.exp(log_p), (log_p < LOG_UNDERFLOW - 10) & (lower == 0)
    floored, capped = (p <= lower * (1 + ON_BOUND)) & (lower > 0), p >= upper * (1 - ON_BOUND)
    if held := (floored | capped | underflowed).any():
        p, free = np.where(capped, upper, np.where(floored, lower, p)), free & ~underflowed
    x = balls(p)
    if log_p.min() < LOG_NORMAL:
        tiny = (log_p < LOG_NORMAL) & (lower == 0) & ~capped
        x[tiny] = midpoints(np.exp(balls(np.where(underflowed, LOG_UNDERFLOW, log_p)[tiny])))
    inverse_curvature, on_simplex = p / scaled_curvature, step.domain.is_simplex
    pivot, slopes = int((inverse_curvature * free).argmax()), Tangents(step, x)
    # The slopes are measured from an origin, so that doubles can hold them.
    origin = slopes.at_x[pivot].mid() if on_simplex else ZERO
    gaps, centre, margin = (slopes.at_x - origin).astype(float), 0.0, 0.0
    with precision(EXACT_BITS):
        excess = float(x[~underflowed].sum() - step.domain.total) if on_simplex else 0.0  # type: ignore[attr-defined]
    for _ in range(RELEASE_PASSES if held else 1):  # an arm leaves its bound if the multiplier would draw it off
        if held:
            free = ~(underflowed | (floored & (gaps > centre)) | (capped & (gaps < centre)))
        if on_simplex:
            free[pivot] = True
            weights = inverse_curvature * free
            centre = _crossing(gaps[free], weights[free], excess)
    residuals = np.where(free, centre - gaps, 0.0)
    # θ is the relative length of the step, and so of its own error.
    theta = 2 * abs(residuals / scaled_curvature).max() + DIGITS
    slopes.allow(theta)
    slope_error = 4 * theta * abs(residuals) + BALL_ROUNDING * (abs(float(origin)) + scaled_curvature)
    slope_error += BALL_ROUNDING * abs(slopes.costs.astype(float))
    if on_simplex:
        margin = 2 * slope_error[free].dot(weights[free]) / weights.sum() + DIGITS * abs(centre)

    def answers(change: float) -> Answers:
        shares = (residuals + change + np.array([-slope_error, slope_error])) / scaled_curvature
        if held:
            shares = np.clip(np.where(free, shares, 0.0), np.where(floored, 0, -1), np.where(capped, 0, 1))
            shares[0, underflowed] = -1
        low, high = midpoints(x + x * shares)
        return Answers(origin + arb(centre) + change, low, high)

    short = answers(-margin)
    return slopes, short, answers(margin) if on_simplex else short


def _crossing(slopes: Array, inverse_curvatures: Array, excess: Any) -> Any:
    """The λ at which the tangents of the free arms take up the excess of Σ p."""
    return (slopes.dot(inverse_curvatures) - excess) / inverse_curvatures.sum()
