"""The commonest steps, most of them on the plain simplex. Each fills `out`, and says whether it could."""

import math
from typing import Any

import numpy as np

from cvxbandits.solvers.fast.arithmetic import (
    LAST_STEP,
    SQUARABLE,
    TINY,
    add,
    entry,
    fma,
    inner_kernel,
    kernel,
    summing_kernel,
)
from cvxbandits.validation import Array

LARGEST_SHIFT = 2000  # taking a larger number off the logarithms would cancel digits that p needs
LARGEST_LOSS = 1e290  # beyond this, differences of losses may overflow
SETTLED = 1e-13  # a relative step just above the rounding of a long sum
MARGIN = 1e-6  # relative: more than the error of a threshold found in doubles, so an arm that far past it is at 0
RESOLVED = 1e-17  # a sum in twice the precision that cancels to this share of its terms still has 12 digits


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
def shannon_mirror(
    losses: Array, weight: Any, fixed: Any, previous: Array, logarithms: bool, out: Array, log_out: Array
) -> bool:
    """ln p = (w ln previous − ℓ)/(w + fixed) + a constant, where `fixed` weights an entropy that stands as it is."""
    arms = losses.shape[-1]
    loss, before = losses.reshape(-1, arms), previous.reshape(-1, arms)
    p, log_p = out.reshape(-1, arms), log_out.reshape(-1, arms)
    if not logarithms:
        before = np.log(before)
    for row in range(len(loss)):
        whole = entry(weight, row, 0) + entry(fixed, row, 0)
        least, rate, top, total = _least(loss[row]), 1 / whole, -np.inf, 0.0
        share = entry(weight, row, 0) / whole
        for i in range(arms):
            log_p[row, i] = share * before[row, i] + (least - loss[row, i]) * rate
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
    cancels, entries, origins = False, p.ravel(), before.ravel()  # did a loss undo a huge logarithm?
    for i in range(len(entries)):
        cancels |= (entries[i] > 0) & (abs(origins[i]) > LARGEST_SHIFT)
    return not cancels


@summing_kernel
def _inverse_powers(gaps: Array, x: float) -> tuple[float, float]:
    squares, cubes = 0.0, 0.0
    for i in range(len(gaps)):
        r = 1 / (gaps[i] + x)
        squares += r * r
        cubes += r * r * r
    return squares, cubes


@kernel
def tsallis_half(losses: Array, weight: Any, out: Array) -> bool:
    """p_i = (d_i + x)⁻² with d = (L − min L)/2w. (Σ p)^(−½) is concave in x, so Newton's method rises to the root."""
    arms = losses.shape[-1]
    loss, p = losses.reshape(-1, arms), out.reshape(-1, arms)
    roots = np.ones(len(loss))
    for start in range(0, len(loss), 16):  # rows take turns, so that the processor can overlap their divisions
        rows = range(start, min(start + 16, len(loss)))
        for row in rows:
            least, rate = _least(loss[row]), 0.5 / entry(weight, row, 0)
            for i in range(arms):
                p[row, i] = (loss[row, i] - least) * rate
            if not (abs(least) < LARGEST_LOSS and rate > 1 / SQUARABLE):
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


@kernel
def clipped(losses: Array, weight: Any, lower: Array, upper: Array, out: Array) -> bool:
    """p_i = −L_i/w_i within its bounds, for the square on a box."""
    arms = losses.shape[-1]
    loss, p, finite = losses.reshape(-1, arms), out.reshape(-1, arms), True
    for row in range(len(loss)):
        for i in range(arms):
            free = 0.0 - loss[row, i] / entry(weight, row, i)  # never −0
            p[row, i] = min(max(free, lower[i]), upper[i])
            finite &= abs(free) < np.inf
    return finite


@kernel
def entmax(losses: Array, weight: Any, power: int, out: Array) -> bool:
    """p_i = ((λ − L_i)₊/(w·power))^power, for the powers 1 (sparsemax) and 2 (1.5-entmax).

    Newton's method falls to λ from above, and drops the arms that it passes. The last digits come from a closed form
    that measures λ from the largest loss that is left, so an arm is accurate however near it is to being dropped.
    """
    arms = losses.shape[-1]
    loss, p, kept = losses.reshape(-1, arms), out.reshape(-1, arms), np.empty(arms)
    for row in range(len(loss)):
        least, width = _least(loss[row]), entry(weight, row, 0) * power
        if not (1 / SQUARABLE < width < SQUARABLE and abs(least) < LARGEST_LOSS):
            return False
        level, count, top = width, 0, np.inf  # the level is λ − least, and losses from `top` on are dropped
        for i in range(arms):
            kept[count] = loss[row, i]
            count += loss[row, i] - least < level * (1 + MARGIN)
        while True:
            total = squares = 0.0
            for i in range(count):
                gap = level - (kept[i] - least)
                total, squares = total + gap, squares + gap * gap
            level -= (total - width) / count if power == 1 else (squares - width * math.sqrt(squares)) / total
            left, count, largest = count, 0, least
            for i in range(left):
                x = kept[count] = kept[i]
                count, largest = count + ((x - least < level * (1 + MARGIN)) & (x < top)), max(largest, x)
            if count == left:
                missing, total = _missing(kept, count, largest, width, power)
                if 0 < abs(missing) < RESOLVED * width * (width if power == 2 else 1.0) or not count:
                    return False
                top = largest
                if missing > 0:
                    break
                level = min(level, top - least)
        rise = missing / (count if power == 1 else total + math.sqrt(total * total + count * missing))
        for i in range(arms):
            share = ((top - loss[row, i]) + rise) / width if loss[row, i] <= top else 0.0
            p[row, i] = share if power == 1 else share * share
    return True


@inner_kernel
def _missing(losses: Array, count: int, top: float, width: float, power: int) -> tuple[float, float]:
    """width^power − Σ gap^power in twice the precision, and Σ gap, where a gap is top − loss."""
    high, low, total = (width, 0.0, 0.0) if power == 1 else (width * width, fma(width, width, -width * width), 0.0)
    for i in range(count):
        gap, error = add(top, 0.0, -losses[i])
        total += gap
        if power == 2:
            gap, error = gap * gap, fma(gap, gap, -gap * gap) + (2 * gap + error) * error
        high, low = add(high, low - error, -gap)
    return high + low, total
