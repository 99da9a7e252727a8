"""The commonest steps on the plain simplex. Each fills `out`, and says whether it could."""

import math
from typing import Any

import numpy as np

from cvxbandits.solvers.fast.arithmetic import LAST_STEP, SQUARABLE, TINY, add, entry, fma, kernel, summing_kernel
from cvxbandits.validation import Array

LARGEST_SHIFT = 2000  # taking a larger number off the logarithms would cancel digits that p needs
LARGEST_LOSS = 1e290  # beyond this, differences of losses may overflow
SETTLED = 1e-13  # a relative step just above the rounding of a long sum


@kernel
def _least(values: Array) -> float:
    """Four running minima, which the processor can work on at once."""
    a = b = c = d = values[-1]
    for i in range(0, len(values) - 3, 4):
        a, b = min(a, values[i]), min(b, values[i + 1])
        c, d = min(c, values[i + 2]), min(d, values[i + 3])
    for i in range(len(values) // 4 * 4, len(values)):
        a = min(a, values[i])
    return min(min(a, b), min(c, d))


@kernel
def shannon(losses: Array, weight: Any, out: Array) -> bool:
    """p ∝ exp(−L/w)."""
    arms = losses.shape[-1]
    loss, p = losses.reshape(-1, arms), out.reshape(-1, arms)
    for row in range(len(loss)):
        least, rate, total = _least(loss[row]), 1 / entry(weight, row, 0), 0.0
        for i in range(arms):
            p[row, i] = math.exp((least - loss[row, i]) * rate)
            total += p[row, i]
        if not (total >= 1 and rate > TINY):
            return False
        for i in range(arms):
            p[row, i] /= total
    return True


@kernel
def shannon_mirror(losses: Array, weight: Any, log_previous: Array, out: Array, log_out: Array) -> bool:
    """p ∝ previous · exp(−ℓ/w)."""
    arms = losses.shape[-1]
    loss, before = losses.reshape(-1, arms), log_previous.reshape(-1, arms)
    p, log_p = out.reshape(-1, arms), log_out.reshape(-1, arms)
    for row in range(len(loss)):
        least, rate, top, total = _least(loss[row]), 1 / entry(weight, row, 0), -np.inf, 0.0
        for i in range(arms):
            log_p[row, i] = before[row, i] + (least - loss[row, i]) * rate
            top = max(top, log_p[row, i])
        for i in range(arms):
            p[row, i] = math.exp(log_p[row, i] - top)
            total += p[row, i]
        if not (abs(top) < LARGEST_SHIFT and total >= 1 and rate > TINY):
            return False
        log_total = math.log(total)
        for i in range(arms):
            p[row, i] /= total
            log_p[row, i] = (log_p[row, i] - top) - log_total
    return True


@summing_kernel
def _inverse_powers(gaps: Array, x: float) -> tuple[float, float]:
    squares, cubes = 0.0, 0.0
    for i in range(len(gaps)):
        r = 1 / (gaps[i] + x)
        squares += r * r
        cubes += r * r * r
    return squares, cubes


@kernel
def tsallis_half(losses: Array, weight: float, out: Array) -> bool:
    """p_i = (d_i + x)⁻² with d = (L − min L)/2w. (Σ p)^(−½) is concave in x, so Newton's method rises to the root."""
    arms = losses.shape[-1]
    loss, p = losses.reshape(-1, arms), out.reshape(-1, arms)
    rate, roots = 0.5 / weight, np.ones(len(loss))
    if not rate > 1 / SQUARABLE:
        return False
    for start in range(0, len(loss), 16):  # rows take turns, so that the processor can overlap their divisions
        rows = range(start, min(start + 16, len(loss)))
        for row in rows:
            least = _least(loss[row])
            for i in range(arms):
                p[row, i] = (loss[row, i] - least) * rate
            if not abs(least) < LARGEST_LOSS:
                return False
        unsettled = len(rows)
        while unsettled:
            for row in rows:
                x = roots[row]
                if x > 0:  # a root that has settled is kept negated
                    squares, cubes = _inverse_powers(p[row], x)
                    step = squares * (math.sqrt(squares) - 1) / cubes
                    roots[row] = x + step if step > LAST_STEP * x else -(x + step)
                    unsettled -= not step > LAST_STEP * x
        for row in rows:
            x = -roots[row]
            if not 0 < x < np.inf:
                return False
            for i in range(arms):
                r = 1 / (p[row, i] + x)
                p[row, i] = r * r
    return True


@summing_kernel
def _ratios(weights: Array, gaps: Array, x: float) -> tuple[float, float]:
    total, slope = 0.0, 0.0
    for i in range(len(gaps)):
        r = 1 / (gaps[i] + x)
        total += weights[i] * r
        slope += weights[i] * r * r
    return total, slope


@kernel
def log_barrier(losses: Array, weight: Any, previous: Array | None, out: Array) -> bool:
    """p_i = w_i/(d_i + x) with d = c − min c and c = ℓ + w/previous. 1/Σ p is concave in x."""
    arms = losses.shape[-1]
    loss, p = losses.reshape(-1, arms), out.reshape(-1, arms)
    weights, errors = np.empty(arms), np.zeros(arms)
    for row in range(len(loss)):
        gaps = p[row]
        for i in range(arms):
            weights[i], gaps[i] = entry(weight, row, i), loss[row, i]
        if previous is not None:
            before = previous.reshape(-1, arms)[row]
            for i in range(arms):
                ratio = weights[i] / before[i]
                gaps[i], errors[i] = add(gaps[i], fma(-ratio, before[i], weights[i]) / before[i], ratio)
        least, x, step = _least(gaps), -np.inf, np.inf
        for i in range(arms):
            gaps[i] = (gaps[i] - least) + errors[i]
        least = _least(gaps)
        for i in range(arms):
            gaps[i] -= least
            x = max(x, weights[i] - gaps[i])
        while step > SETTLED * x:
            total, slope = _ratios(weights, gaps, x)
            step = total * (total - 1) / slope
            x += step
        if not 1 / SQUARABLE < x < SQUARABLE:
            return False
        for i in range(arms):
            gaps[i] = weights[i] / (gaps[i] + x)
    return True
