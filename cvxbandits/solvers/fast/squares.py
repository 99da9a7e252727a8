"""Squares and absolute values on a box or a ball, where each arm's answer is a quotient."""

import math

import numpy as np

from cvxbandits.solvers.fast.arithmetic import MOST_ITERATIONS, TINY, allocating_kernel, kernel, pick
from cvxbandits.solvers.fast.arms import ABSOLUTE
from cvxbandits.solvers.fast.double_double import WIDE_ROUNDINGS, Wide, wide
from cvxbandits.validation import Array

SETTLED = 1e-13  # relative to p: a hundredth of the error that the engine allows itself


@kernel
def solve_rows(
    losses: Array,
    q: Array,
    anchored: Array,
    weights: Array,
    previous: Array,
    lower: Array,
    upper: Array,
    radius: float,
    p: Array,
) -> bool:
    """p = pull/(weight + μ) within the bounds, where μ is the ball's multiplier. A box has an infinite radius.

    The pull is weight·previous − loss, shrunk towards 0 by the weight of |p|.
    """
    n = losses.shape[1]
    pulls, curvatures = [wide(0)] * n, [wide(0)] * n
    for row in range(len(losses)):
        own, floors, caps = pick(weights, row), pick(lower, row), pick(upper, row)
        for i in range(n):
            pull, curvature, threshold, underflow = wide(-losses[row, i]), wide(0), wide(0), False
            for t in range(len(q)):
                before = previous[row, i] if anchored[t] else 0.0
                if q[t] == ABSOLUTE:
                    pull, threshold = pull + own[t, i] * np.sign(before), threshold + own[t, i]
                else:
                    pull, curvature = pull + wide(own[t, i]) * before, curvature + own[t, i]
                    underflow |= own[t, i] > 0 and own[t, i] * abs(before) < TINY < abs(before)
            side = np.sign(pull.high)
            pull = pull - side * threshold
            if not math.isfinite(pull.high) or (underflow and abs(pull.high) < TINY):
                return False
            moves = pull.high * side > 0 and (caps[i] > 0 if side > 0 else floors[i] < 0)
            pulls[i], curvatures[i] = pull if moves else wide(0), curvature
        multiplier = _multiplier(pulls, curvatures, radius) if radius < np.inf else 0.0
        for i in range(n):
            free = pulls[i].high / (curvatures[i].high + multiplier) if pulls[i].high else 0.0
            p[row, i] = min(max(free, floors[i]), caps[i])
            if math.isnan(free) or math.isinf(p[row, i]):
                return False
    return True


@allocating_kernel
def _multiplier(pulls: list[Wide], curvatures: list[Wide], radius: float) -> float:
    """The least μ ≥ 0 with ‖p‖ ≤ radius, or NaN. 1/‖p‖ is concave in μ, so Newton's method rises to the root."""
    multiplier, flattest = 0.0, np.inf
    for i in range(len(pulls)):
        if pulls[i].high:
            multiplier = max(multiplier, (np.sign(pulls[i].high) * pulls[i] / radius - curvatures[i]).high)
            flattest = min(flattest, curvatures[i].high)
    for _ in range(MOST_ITERATIONS):
        excess, slope = wide(-1), 0.0
        for i in range(len(pulls)):
            if pulls[i].high:
                share = pulls[i] / (curvatures[i] + multiplier) / radius
                excess, slope = excess + share * share, slope + share.high**2 / (curvatures[i].high + multiplier)
        if multiplier == 0 and excess.high < -WIDE_ROUNDINGS:
            return 0.0
        squares, allowed = (excess + 1).high, SETTLED * (flattest + multiplier)
        step = squares * excess.high / ((math.sqrt(squares) + 1) * slope)
        multiplier = max(multiplier + step, 0.0)
        if not abs(step) > allowed:
            return multiplier if WIDE_ROUNDINGS < allowed * slope < np.inf else np.nan
    return np.nan
