"""The commonest steps, most of them on the plain simplex.

Each public function takes a step, or declines it with None. The compiled function of the same name has the formula: it
fills `out`, and says whether it could.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from cvxbandits.fast.arithmetic import (
    LAST_STEP,
    MOST_PARTIALS,
    NEAR_UNDERFLOW,
    SQUARABLE,
    add,
    add_exactly,
    entry,
    fma,
    inner_kernel,
    kernel,
    summing_kernel,
)
from cvxbandits.fast.layout import FastSolution
from cvxbandits.problem.step import Step
from cvxbandits.validation import Array

MANY_LOGARITHMS = 500  # from this many numbers on, NumPy's quicker logarithm makes up for the cost of calling it
ROWS_AT_ONCE = 16  # so many rows take turns, so that the processor can overlap their divisions
LARGEST_SHIFT = 2000  # taking a larger number off the logarithms would cancel digits that p needs
SUBTRACTABLE = 1e290  # beyond this, differences of losses may overflow
SETTLED_ROOT = 1e-13  # a relative step just above the rounding of a long sum
THRESHOLD_MARGIN = (
    1e-6  # relative: more than the error of a threshold found in doubles, so an arm that far past it is at 0
)
LEAST_UNCANCELLED = 1e-17  # a sum in twice the precision that cancels to this share of its terms still has 12 digits


class _Softmax(FastSolution):
    """An answer whose `log_p` is worked out only if it is asked for."""

    def __init__(self, p: Array, step: Any) -> None:
        self.p, self._step = p, step

    @cached_property
    def log_p(self) -> Array:
        losses, weight = self._step.losses, self._step.regularizer.weight
        with np.errstate(over="ignore"):
            return (losses.min(axis=-1, keepdims=True) - losses) / weight + np.log(self.p.max(axis=-1, keepdims=True))


def shannon(step: Any) -> FastSolution | None:
    if step.is_mirror or (weight := _only_weight(step)) is None:
        return None
    p = np.empty(step.losses.shape)
    return _Softmax(p, step) if _shannon(step.losses, weight, p) else None


def shannon_mirror(step: Any) -> FastSolution | None:
    losses, previous = step.losses, step.previous
    weight = _row_weight(step.regularizer, losses)
    fixed = 0.0 if step.fixed is None else _row_weight(step.fixed, losses)
    if not (step.is_mirror and step.domain.plain) or weight is None or fixed is None:
        return None
    point, logarithms = (step.log_previous, True) if previous is None else (previous, False)
    if previous is not None and losses.size > MANY_LOGARITHMS:
        with np.errstate(divide="ignore"):  # a masked arm may be at 0
            point, logarithms = np.log(previous), True
    p, log_p = np.empty(losses.shape), np.empty(losses.shape)
    return FastSolution(p, log_p) if _shannon_mirror(losses, weight, fixed, point, logarithms, p, log_p) else None


def tsallis_half(step: Any) -> FastSolution | None:
    if step.is_mirror or (weight := _only_weight(step)) is None or step.regularizer.q != 0.5:
        return None
    p = np.empty(step.losses.shape)
    return FastSolution(p) if _tsallis_half(step.losses, weight, p) else None


def log_barrier(step: Any) -> FastSolution | None:
    if not (_has_one_term(step) and step.domain.plain and step.log_previous is None):
        return None
    weights, p = _by_row(step.regularizer.weight, step.losses), np.empty(step.losses.shape)
    return FastSolution(p) if _log_barrier(step.losses, weights, step.previous, p) else None


def entmax(step: Any) -> FastSolution | None:
    if step.is_mirror or (weight := _only_weight(step)) is None or step.regularizer.q not in (1.5, 2):
        return None
    p = np.empty(step.losses.shape)
    return FastSolution(p) if _entmax(step.losses, weight, 1 if step.regularizer.q == 2 else 2, p) else None


def projection(step: Any) -> FastSolution | None:
    if step.previous is None or (weight := _only_weight(step)) is None:
        return None
    p = np.empty(step.losses.shape)
    return FastSolution(p) if _projection(step.losses, weight, step.previous, p) else None


def clipped(step: Any) -> FastSolution | None:
    if step.is_mirror or not _has_one_term(step):
        return None
    weights, p = _by_row(step.regularizer.weight, step.losses), np.empty(step.losses.shape)
    return FastSolution(p) if _clipped(step.losses, weights, *step.domain.bounds(step.arms), p) else None


def _has_one_term(step: Step) -> bool:
    return step.fixed is None and hasattr(step.regularizer, "weight")


def _only_weight(step: Any) -> Any:
    """The weight of each row, if the step is on the plain simplex with one term that treats all arms alike."""
    return _row_weight(step.regularizer, step.losses) if step.fixed is None and step.domain.plain else None


def _row_weight(regularizer: Any, losses: Array) -> Any:
    """The weight of each row, or None for a sum of terms or a weight that differs between arms."""
    weight = getattr(regularizer, "weight", None)
    if weight is None or type(weight) is float:
        return weight
    return _by_row(weight, losses) if weight.shape[-1] == 1 else None


def _by_row(weight: Any, losses: Array) -> Any:
    """A weight as `entry` reads it."""
    if type(weight) is float:
        return weight
    width = weight.shape[-1]
    if weight.shape == losses.shape:
        return np.ascontiguousarray(weight).reshape(-1, width)
    rows = np.empty((*losses.shape[:-1], width))
    rows[...] = weight
    return rows.reshape(-1, width)


@kernel
def _least(values: Array) -> float:
    """The least value, from four running minima, which the processor can work on at once."""
    a = b = c = d = values[-1]
    for i in range(0, len(values) - 3, 4):
        a, b = min(a, values[i]), min(b, values[i + 1])
        c, d = min(c, values[i + 2]), min(d, values[i + 3])
    for i in range(len(values) // 4 * 4, len(values)):
        a = min(a, values[i])
    return min(min(a, b), min(c, d))


@kernel
def _shannon(losses: Array, weight: Any, out: Array) -> bool:
    """p ∝ exp(−L/w)."""
    arms = losses.shape[-1]
    loss, p = losses.reshape(-1, arms), out.reshape(-1, arms)
    for row in range(len(loss)):
        least, rate, total = _least(loss[row]), 1 / entry(weight, row, 0), 0.0
        for i in range(arms):
            p[row, i] = math.exp((least - loss[row, i]) * rate)
            total += p[row, i]
        if not (total >= 1 and rate > NEAR_UNDERFLOW):
            return False
        for i in range(arms):
            p[row, i] /= total
    return True


@kernel
def _shannon_mirror(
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
        if not (abs(top) < LARGEST_SHIFT and total >= 1 and rate > NEAR_UNDERFLOW):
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
    """Σ (gap + x)⁻² and Σ (gap + x)⁻³."""
    squares, cubes = 0.0, 0.0
    for i in range(len(gaps)):
        r = 1 / (gaps[i] + x)
        squares += r * r
        cubes += r * r * r
    return squares, cubes


@kernel
def _tsallis_half(losses: Array, weight: Any, out: Array) -> bool:
    """p_i = (d_i + x)⁻² with d = (L − min L)/2w. (Σ p)^(−½) is concave in x, so Newton's method rises to the root."""
    arms = losses.shape[-1]
    loss, p = losses.reshape(-1, arms), out.reshape(-1, arms)
    roots = np.ones(len(loss))
    for start in range(0, len(loss), ROWS_AT_ONCE):
        rows = range(start, min(start + ROWS_AT_ONCE, len(loss)))
        for row in rows:
            least, rate = _least(loss[row]), 0.5 / entry(weight, row, 0)
            for i in range(arms):
                p[row, i] = (loss[row, i] - least) * rate
            if not (abs(least) < SUBTRACTABLE and rate > 1 / SQUARABLE):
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
            x, underflows = -roots[row], False
            for i in range(arms):
                r = 1 / (p[row, i] + x)
                p[row, i] = r * r
                underflows |= (r < 1 / SQUARABLE) & (loss[row, i] < np.inf)
            if underflows or not 0 < x < np.inf:
                return False
    return True


@summing_kernel
def _ratios(weights: Array, gaps: Array, x: float) -> tuple[float, float]:
    """Σ w/(gap + x) and Σ w/(gap + x)²."""
    total, slope = 0.0, 0.0
    for i in range(len(gaps)):
        r = 1 / (gaps[i] + x)
        total += weights[i] * r
        slope += weights[i] * r * r
    return total, slope


@kernel
def _log_barrier(losses: Array, weight: Any, previous: Array | None, out: Array) -> bool:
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
        while step > SETTLED_ROOT * x:
            total, slope = _ratios(weights, gaps, x)
            step = total * (total - 1) / slope
            x += step
        underflows = False
        for i in range(arms):
            gaps[i] = weights[i] / (gaps[i] + x)
            underflows |= (gaps[i] < NEAR_UNDERFLOW) & (loss[row, i] < np.inf)
        if underflows or not 1 / SQUARABLE < x < SQUARABLE:
            return False
    return True


@kernel
def _clipped(losses: Array, weight: Any, lower: Array, upper: Array, out: Array) -> bool:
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
def _projection(losses: Array, weight: Any, previous: Array, out: Array) -> bool:
    """p_i = (λ − c_i)₊/w with c = ℓ − w·previous: the Euclidean projection of a gradient step, by Michelot's method.

    With n arms left, n·λ = w + Σ c, and the arms that then get nothing are dropped. Ties are common, so sums are exact.
    """
    arms = losses.shape[-1]
    loss, before, p = losses.reshape(-1, arms), previous.reshape(-1, arms), out.reshape(-1, arms)
    level, gap, costs = np.empty(MOST_PARTIALS), np.empty(MOST_PARTIALS), np.empty((arms, 3))
    for row in range(len(loss)):
        w, count, earlier = entry(weight, row, 0), 0, 0
        for i in range(arms):
            product, is_live = w * before[row, i], loss[row, i] < np.inf
            costs[i, 0], costs[i, 1], costs[i, 2] = loss[row, i], -product, -fma(w, before[row, i], -product)
            p[row, i], count = is_live, count + is_live
            if is_live and not (abs(loss[row, i]) + abs(product) < SQUARABLE and 1 / SQUARABLE < w < SQUARABLE):
                return False
            if before[row, i] and abs(product) < NEAR_UNDERFLOW * 2.0**53:  # its rounding error is no double
                return False
        while count != earlier:
            earlier, level[0], length = count, w, 1
            for i in range(arms):
                if p[row, i]:
                    for k in range(3):
                        length = add_exactly(level, length, costs[i, k])
            for i in range(arms):
                if p[row, i]:
                    p[row, i] = max(_less(level, length, costs[i], earlier, gap) / (earlier * w), 0.0)
                    count -= not p[row, i]
    return True


@inner_kernel
def _less(partials: Array, length: int, parts: Array, factor: int, scratch: Array) -> float:
    """The exact sum in `partials`, less `factor` times that of the `parts`, to a rounding."""
    for k in range(length):
        scratch[k] = partials[k]
    for part in parts:
        product = part * factor
        length = add_exactly(scratch, length, -product)
        length = add_exactly(scratch, length, -fma(part, float(factor), -product))
    total = 0.0
    for k in range(length):
        total += scratch[k]
    return total


@kernel
def _entmax(losses: Array, weight: Any, power: int, out: Array) -> bool:
    """p_i = ((λ − L_i)₊/(w·power))^power, for the powers 1 (sparsemax) and 2 (1.5-entmax).

    Newton's method falls to λ from above, and drops the arms that it passes. The last digits come from a closed form
    that measures λ from the largest loss that is left, so an arm is accurate however near it is to being dropped.
    """
    arms = losses.shape[-1]
    loss, p, kept = losses.reshape(-1, arms), out.reshape(-1, arms), np.empty(arms)
    for row in range(len(loss)):
        least, width = _least(loss[row]), entry(weight, row, 0) * power
        if not (1 / SQUARABLE < width < SQUARABLE and abs(least) < SUBTRACTABLE):
            return False
        level, count, top = width, 0, np.inf  # the level is λ − least, and losses from `top` on are dropped
        for i in range(arms):
            kept[count] = loss[row, i]
            count += loss[row, i] - least < level * (1 + THRESHOLD_MARGIN)
        while True:
            total = squares = 0.0
            for i in range(count):
                gap = level - (kept[i] - least)
                total, squares = total + gap, squares + gap * gap
            level -= (total - width) / count if power == 1 else (squares - width * math.sqrt(squares)) / total
            left, count, largest = count, 0, least
            for i in range(left):
                x = kept[count] = kept[i]
                count, largest = count + ((x - least < level * (1 + THRESHOLD_MARGIN)) & (x < top)), max(largest, x)
            if count == left:
                missing, total = _missing(kept, count, largest, width, power)
                if 0 < abs(missing) < LEAST_UNCANCELLED * width * (width if power == 2 else 1.0) or not count:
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
