"""Squares and absolute values on a box or a ball, where each arm's answer is a quotient."""

import math
from typing import Any

import numpy as np

from cvxbandits.fast.arithmetic import MOST_ITERATIONS, NEAR_UNDERFLOW, PAIR_ROUNDINGS, allocating_kernel, kernel, pick
from cvxbandits.fast.double_double import Wide, wide
from cvxbandits.fast.layout import FastSolution, lay_out, terms_of
from cvxbandits.validation import Array

SETTLED_MULTIPLIER = 1e-13  # relative to p: a hundredth of the error that the engine allows itself


def solve(step: Any) -> FastSolution | None:
    losses, anchored, weights, previous, given_as_logarithm, lower, upper = lay_out(step)
    if given_as_logarithm:
        return None
    kinked, p = np.array([term.kinked for term in terms_of(step)]), np.empty(losses.shape)
    solved = solve_rows(losses, kinked, anchored, weights, previous, lower, upper, step.domain.radius or np.inf, p)
    return FastSolution(p.reshape(step.losses.shape)) if solved else None


@kernel
def solve_rows(
    losses: Array,
    kinked: Array,
    anchored: Array,
    weights: Array,
    previous: Array,
    lower: Array,
    upper: Array,
    radius: float,
    p: Array,
) -> bool:
    """p = descent/(weight + μ) within the bounds, where μ is the ball's multiplier. A box has an infinite radius.

    The descent is weight·previous − loss, shrunk towards 0 by the weight of |p|.
    """
    n = losses.shape[1]
    descents, curvatures = [wide(0)] * n, [wide(0)] * n
    for row in range(len(losses)):
        own, floors, caps = pick(weights, row), pick(lower, row), pick(upper, row)
        for i in range(n):
            descent, curvature, threshold, underflow = wide(-losses[row, i]), wide(0), wide(0), False
            for t in range(len(kinked)):
                before = previous[row, i] if anchored[t] else 0.0
                if kinked[t]:
                    descent, threshold = descent + own[t, i] * np.sign(before), threshold + own[t, i]
                else:
                    descent, curvature = descent + wide(own[t, i]) * before, curvature + own[t, i]
                    underflow |= own[t, i] > 0 and own[t, i] * abs(before) < NEAR_UNDERFLOW < abs(before)
            side = np.sign(descent.high)
            descent = descent - side * threshold
            if not math.isfinite(descent.high) or (underflow and abs(descent.high) < NEAR_UNDERFLOW):
                return False
            moves = descent.high * side > 0 and (caps[i] > 0 if side > 0 else floors[i] < 0)
            descents[i], curvatures[i] = descent if moves else wide(0), curvature
        multiplier = _multiplier(descents, curvatures, radius) if radius < np.inf else 0.0
        for i in range(n):
            free = descents[i].high / (curvatures[i].high + multiplier) if descents[i].high else 0.0
            p[row, i] = min(max(free, floors[i]), caps[i])
            if math.isnan(free) or math.isinf(p[row, i]):
                return False
    return True


@allocating_kernel
def _multiplier(descents: list[Wide], curvatures: list[Wide], radius: float) -> float:
    """The least μ ≥ 0 with ‖p‖ ≤ radius, or NaN. 1/‖p‖ is concave in μ, so Newton's method rises to the root."""
    multiplier, flattest = 0.0, np.inf
    for i in range(len(descents)):
        if descents[i].high:
            multiplier = max(multiplier, (np.sign(descents[i].high) * descents[i] / radius - curvatures[i]).high)
            flattest = min(flattest, curvatures[i].high)
    for _ in range(MOST_ITERATIONS):
        excess, slope = wide(-1), 0.0
        for i in range(len(descents)):
            if descents[i].high:
                share = descents[i] / (curvatures[i] + multiplier) / radius
                excess, slope = excess + share * share, slope + share.high**2 / (curvatures[i].high + multiplier)
        if multiplier == 0 and excess.high < -PAIR_ROUNDINGS:
            return 0.0
        squares, allowed = (excess + 1).high, SETTLED_MULTIPLIER * (flattest + multiplier)
        step = squares * excess.high / ((math.sqrt(squares) + 1) * slope)
        multiplier = max(multiplier + step, 0.0)
        if not abs(step) > allowed:
            return multiplier if PAIR_ROUNDINGS < allowed * slope < np.inf else np.nan
    return np.nan
