"""The certificate of rising slopes, for coordinatewise terms on the simplex, a box or a ball. It needs no curvature.

Each arm answers a multiplier alone: λ on the simplex adds −λp to its objective, and ν on a ball adds νp²/2. The sign of
a slope tells on which side of a point that answer lies, and every answer moves one way as the multiplier grows. So the
minimiser lies between the answers to a multiplier that is too weak and to one that is too strong.
"""

from typing import Any, NamedTuple

import numpy as np
from flint import arb, ctx

from cvxbandits.balls import EXACT_BITS, ZERO, balls, precision
from cvxbandits.problem.domains import Ball, Simplex
from cvxbandits.problem.step import Step
from cvxbandits.validation import Array


class Answers(NamedTuple):
    """A claim, in exact numbers: the arms' answers to this multiplier lie between `low` and `high`."""

    multiplier: arb
    low: Array
    high: Array


def enclose(step: Step, short: Answers, over: Answers) -> tuple[Array, Array] | None:
    """Ends between which every minimiser lies, if `short` uses at most the total or the radius and `over` at least."""
    assert step.is_coordinatewise
    if not (_brackets(step.domain, short, over) and _hold(step, [short] if short is over else [short, over])):
        return None
    return np.minimum(short.low, over.low), np.maximum(short.high, over.high)


def _brackets(domain: Any, short: Answers, over: Answers) -> bool:
    with precision(ctx.prec + EXACT_BITS):
        if isinstance(domain, Simplex):
            return bool(short.high.sum() <= domain.total <= over.low.sum())
        if not isinstance(domain, Ball):
            return bool(short.multiplier == 0 == over.multiplier)
        far, near = np.maximum(short.high, -short.low), np.maximum(np.maximum(over.low, -over.high), ZERO)
        square = arb(domain.radius) ** 2
        outside = over.multiplier == 0 or (over.multiplier > 0 and near.dot(near) >= square)
        return bool(short.multiplier >= 0 and far.dot(far) <= square and outside)


def _hold(step: Step, claims: list[Answers]) -> bool:
    """Is each end on its bound, or else is the slope just beyond it uphill?"""
    lower, upper = map(balls, step.bounds())
    costs, kinks, penalty = step.linear_costs(balls), step.kinks(balls), step.penalty
    for multiplier, low, high in claims:
        if not ((lower <= low) & (low <= high) & (high <= upper)).all():
            return False
        for side, x, bound in [(-1, low, lower), (1, high, upper)]:
            pull = x * multiplier if isinstance(step.domain, Ball) else -multiplier
            uphill = (costs + pull + penalty.gradient(x)) * side + np.where(x == 0, kinks, ZERO)
            if not ((x == bound) | (uphill > 0)).all():
                return False
    return True
