"""Steps whose arms are tied together by a matrix or a ball, by Newton's method on the arms that no bound holds.

Gradients are worked out in double-double and steps in doubles. So every step gains digits until p is as exact as its
gradient, and the inverse Hessian then says how exact that is. A ball adds μ‖p‖²/2, and an outer search finds μ.
"""

import math
from typing import NamedTuple

import numpy as np

from cvxbandits.solvers.fast.arithmetic import (
    HIGH,
    LAST_STEP,
    LOW,
    ROUNDINGS,
    TINY,
    allocating_kernel,
    inner_kernel,
    kernel,
    pick,
    plain_kernel,
    safeguard,
)
from cvxbandits.solvers.fast.arms import ABSOLUTE, COMPLEMENT
from cvxbandits.solvers.fast.double_double import WIDE, WIDE_ROUNDINGS, DoubleDouble, Wide, exp, log, shortfall, wide
from cvxbandits.solvers.fast.matrices import add_column, invert, weighted_sum
from cvxbandits.solvers.fast.slopes import linear_part, slope
from cvxbandits.validation import Array

SIZE = 2  # the column of `Row.parts` after HIGH and LOW
ALLOWED = 2e-12  # relative to p: a fifth of the error that the engine allows itself
MOST_STEPS = 500  # besides a few per arm for reaching bounds; about ten are the rule
BULK_ROUNDS = 8  # holding every arm that oversteps at once is quick but can cycle, so later rounds hold one at a time
SINGULAR = 1e-14  # a pivot below this share of its diagonal entry is mostly rounding
FLAT = 1e-100  # the curvature given to an arm that has none, which sends it to a bound
NEAR_ONE = 1e-40  # the error allowed to an arm whose distance from 1 may be beyond the range of doubles
AT_ONE = 1e-60  # such an arm stops at this distance, where its steps are within that error
LOW_ROUNDINGS = 8  # no step can mend the rounding of p.low, which counts as this many times its size
MOST_SHRINKAGE = 5.0  # in the logarithm of the distance to a point where the gradient is infinite


class Row(NamedTuple):
    """One row of a step.

    Its gradient is losses + parts + (high + low)·(p − centre), and what the terms other than squares add at p.
    """

    losses: Array
    parts: Array  # (arms, 3): high, low, and the size in proportion to which they are rounded
    high: Array
    low: Array
    q: Array
    weights: Array
    lower: Array
    upper: Array
    total: float


class Point(NamedTuple):
    """Where the search stands."""

    p: Array  # in double-double, as are the centre and the gradient
    centre: Array  # the previous point, or 0: measured from there, the gradient's rounding shrinks with the step
    free: Array
    side: Array  # the sign that p keeps while it is free, if the arm has a term |p|
    gradient: Array  # without the losses and |p|
    size: Array  # in proportion to which the gradient is rounded
    curvature: Array  # what is added to the diagonal of the matrix
    noise: Array  # the error of p
    totals: Array  # these three are room to work in
    errors: Array
    sizes: Array


@kernel
def solve_rows(
    losses: Array,
    q: Array,
    anchored: Array,
    weights: Array,
    previous: Array,
    given_as_logarithm: bool,
    lower: Array,
    upper: Array,
    total: float,
    radius: float,
    matrices: Array,
    factors: Array,
    anchored_matrices: Array,
    p: Array,
) -> bool:
    """Fill p, and say whether every row was solved. Off the simplex `total` is NaN, and off the ball `radius` is ∞.

    `matrices` has the shape (rows, terms, arms, arms) and their weights, `factors`, (rows, terms, 1).
    """
    n = losses.shape[1]
    high, low, fixed_high, fixed_low = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))
    parts, free, side = np.zeros((n, 3)), np.zeros(n, np.bool_), np.zeros(n)
    current, centres, gradients = np.zeros(n, WIDE), np.zeros(n, WIDE), np.zeros(n, WIDE)
    sizes, curvatures, noise = np.zeros(n), np.zeros(n), np.zeros(n)
    point = Point(
        current, centres, free, side, gradients, sizes, curvatures, noise, np.zeros(n), np.zeros(n), np.zeros(n)
    )
    squares, others, chosen = np.empty((len(q), n)), np.empty((n, len(q))), np.empty(len(anchored_matrices))
    for r in range(len(losses)):
        own, own_matrices, own_factors = pick(weights, r), pick(matrices, r), pick(factors, r)
        has_fixed, finest = False, np.inf
        for only_fixed in (False, True):  # the Hessian, and then its part that does not vanish at the centre
            for t in range(len(chosen)):
                chosen[t] = 0.0 if only_fixed and anchored_matrices[t] else own_factors[t, 0]
                has_fixed |= len(previous) > 0 and not anchored_matrices[t]
            for t in range(len(q)):
                has_fixed |= len(previous) > 0 and q[t] == 2 and not anchored[t]
                for i in range(n):
                    squares[t, i] = own[t, i] if q[t] == 2 and not (only_fixed and anchored[t]) else 0.0
                    others[i, t] = 0.0 if q[t] == 2 else own[t, i]
            if not only_fixed:
                weighted_sum(own_matrices, chosen, squares, high, low)
            elif has_fixed:
                weighted_sum(own_matrices, chosen, squares, fixed_high, fixed_low)
        for i in range(n):
            before = previous[r, i] if len(previous) else 0.0
            point.centre[i] = exp(wide(before)) if given_as_logarithm else wide(before)
        for i in range(n):
            before = previous[r, i] if len(previous) else 0.0
            part, size = linear_part(q, anchored, others[i], before, given_as_logarithm)
            for j in range(n if has_fixed or given_as_logarithm else 0):
                fixed, centre = DoubleDouble(fixed_high[i, j], fixed_low[i, j]), point.centre[j]
                if fixed.high:
                    part, size = part + fixed * centre, size + abs(fixed.high * centre.high)
                if given_as_logarithm and centre.high:
                    size += abs(high[i, j] * centre.high) * (1 + abs(previous[r, j]))
            parts[i, HIGH], parts[i, LOW], parts[i, SIZE] = part.high, part.low, size
            for value in (losses[r, i], part.high):
                finest = min(finest, abs(value)) if value else finest
        row = Row(losses[r], parts, high, low, q, own, pick(lower, r), pick(upper, r), total)
        if not _solve(row, point, radius):
            return False
        for i in range(n):
            p[r, i] = point.p[i].high
        if not _accept(row, point, ROUNDINGS * finest, p[r]):
            return False
    return True


@plain_kernel
def _accept(row: Row, point: Point, grain: float, p: Array) -> bool:
    """Whether p is accurate enough.

    An entry that is lost in its noise is made 0, provided that the gradient would show a change in the last digit of
    any cost, which is at least `grain`, or of any product of the matrix with p, and that the entry would show such a
    change in another entry.
    """
    least = np.inf
    for j in range(len(p)):
        lost = abs(p[j]) <= point.noise[j] <= ALLOWED * point.size[j] / (row.high[j, j] + point.curvature[j])
        if lost and row.lower[j] <= 0 <= row.upper[j] and not _weight(row, j, 0.0, 1.0):
            p[j] = 0.0
        elif not point.noise[j] <= ALLOWED * abs(p[j]):
            return False
        if p[j] and row.lower[j] < row.upper[j]:
            least = min(least, abs(p[j]), 1 - p[j] if _weight(row, j, COMPLEMENT, COMPLEMENT) else np.inf)
        for i in range(len(p) if p[j] else 0):
            if row.high[j, i]:
                grain = min(grain, ROUNDINGS * abs(row.high[j, i] * p[j]))
    visible = True
    for i in range(len(p)):
        if p[i] == 0 and point.noise[i]:
            visible &= WIDE_ROUNDINGS * point.size[i] < grain and point.noise[i] < ROUNDINGS * least
    return visible


@allocating_kernel
def _solve(row: Row, point: Point, radius: float) -> bool:
    """Find the least μ ≥ 0 with ‖p‖ ≤ radius, by Newton's method on 1/‖p‖."""
    n, p, warm = len(row.losses), point.p, False
    for i in range(n):
        warm |= point.centre[i].high != 0
    for q in row.q:  # under any other term, the free arms alone might have to reach a point where it is infinite
        warm &= q in (2.0, ABSOLUTE)
    for i in range(n):
        start, steep = point.centre[i].high, _weight(row, i, 0.0, 1.0)
        if (steep and start < TINY) or (_weight(row, i, COMPLEMENT, COMPLEMENT) and start >= 1):
            start = min(radius, 1.0) / (2 * n)
        p[i] = wide(min(max(start, row.lower[i]), row.upper[i]))
        point.side[i] = _side(p[i].high, row.upper[i] or -1.0)
        # Most arms that the last step left on a bound stay there, and the fewer are free, the smaller the Hessian.
        point.free[i] = row.lower[i] < p[i].high < row.upper[i] if warm else row.lower[i] < row.upper[i]
    multiplier, low, high, earlier, last = wide(0), 0.0, np.inf, np.inf, np.inf
    for _ in range(MOST_STEPS):
        found, arms, inverse = _descend(row, point, multiplier)
        if radius == np.inf:
            return found
        excess, noise, rate, drift = wide(-1), WIDE_ROUNDINGS, 0.0, np.zeros(n)  # drift is −dp/dμ
        for a, i in enumerate(arms):
            for b, j in enumerate(arms):
                drift[i] += inverse[a, b] * p[j].high
        for i in range(n):
            share = p[i] / radius
            excess, rate = excess + share * share, rate + 2 * share.high * (drift[i] / radius)
            noise += 2 * abs(share.high) * point.noise[i] / radius
        if found and multiplier.high == 0 and excess.high < -noise:
            return True
        if found and abs(excess.high) <= noise:
            for i in range(n):
                point.noise[i] += abs(drift[i]) * noise / rate
            return True
        squares = (excess + 1).high
        step = 2 * squares * excess.high / ((math.sqrt(squares) + 1) * rate) if found else np.nan
        if abs(step) < LAST_STEP * multiplier.high:
            multiplier = multiplier + step
            continue
        if not found and multiplier.high:
            return False
        if not math.isfinite(step):  # μ is too small to make the step regular and bounded
            step = multiplier.high
            for i in range(n):
                step = max(step, (abs(row.losses[i]) + row.parts[i, SIZE]) / radius, row.high[i, i])
        low, high = (low, multiplier.high) if found and excess.high < 0 else (multiplier.high, high)
        guess = safeguard(multiplier.high, step, low, high, earlier, max(abs(step), TINY))
        multiplier, earlier, last = wide(guess), last, guess - multiplier.high
    return False


@allocating_kernel
def _descend(row: Row, point: Point, multiplier: Wide) -> tuple[bool, Array, Array]:
    """Minimise for this μ. Returns whether that worked, the arms that move on their own, and their inverse Hessian."""
    n, p, rounds, stale = len(row.losses), point.p, 0, True
    arms: Array = np.empty(0, np.int64)
    inverse, pivot, regular = np.empty((0, 0)), -1, True
    step, residual, blur = np.empty(n), np.empty(n), np.empty(n)
    for _ in range(MOST_STEPS + 8 * n):
        stale |= _differentiate(row, point, multiplier)
        missing = 0.0 if math.isnan(row.total) else shortfall(p, row.total)
        if stale:
            pivot = -1 if math.isnan(row.total) else _pivot(row, point, missing)
            arms, inverse, regular = _invert(row, point, pivot)
        step[:], point.noise[:], stale, settled = 0.0, 0.0, False, True
        for a, i in enumerate(arms):
            residual[a], blur[a] = _reduced(row, point, i, point.side[i], pivot), _blur(point.size, i, pivot)
            if pivot >= 0:  # the pivot makes up what is missing from the total
                residual[a] += (row.high[i, pivot] - row.high[pivot, pivot] - point.curvature[pivot]) * missing
        for a, i in enumerate(arms):
            change = noise = 0.0
            for b in range(len(arms)):
                change, noise = change - inverse[a, b] * residual[b], noise + abs(inverse[a, b]) * blur[b]
            if p[i].high == 1 and _weight(row, i, COMPLEMENT, COMPLEMENT):
                noise += NEAR_ONE
            step[i], point.noise[i] = change, noise + ROUNDINGS * abs(p[i].low)
        if pivot >= 0:
            step[pivot], point.noise[pivot] = missing - step.sum(), point.noise.sum() + ROUNDINGS * abs(p[pivot].low)
        for i in range(n):
            settled &= abs(step[i]) <= point.noise[i] + ROUNDINGS * TINY
            if _weight(row, i, COMPLEMENT, COMPLEMENT):  # from very near 1, even the way back starts with a tiny step
                settled &= step[i] >= -LAST_STEP * (1 - p[i]).high
            if not abs(step[i]) < np.inf:
                return False, arms, inverse
        if not settled:
            _damp(row, point, step)
            stale = _advance(row, point, step, rounds < BULK_ROUNDS)
            continue
        rounds += 1
        stale = _release(row, point, pivot, rounds)
        if not stale:
            return regular, arms, inverse
    return False, arms, inverse


@inner_kernel
def _weight(row: Row, i: int, least: float, most: float) -> float:
    """The arm's weight in the terms whose q lies in this range."""
    weight = 0.0
    for t, q in enumerate(row.q):
        weight += row.weights[t, i] * (least <= q <= most)
    return weight


@plain_kernel
def _differentiate(row: Row, point: Point, multiplier: Wide) -> bool:
    """Fill the gradient, its size and the curvature. Says whether the last depends on p."""
    p, varies = point.p, False
    n = len(p)
    totals, errors, sizes = point.totals, point.errors, point.sizes
    for i in range(n):
        totals[i], errors[i], sizes[i] = row.parts[i, HIGH], row.parts[i, LOW], row.parts[i, SIZE]
    for j in range(n):
        moved, blur = p[j] - point.centre[j], LOW_ROUNDINGS * p[j].low
        if moved.high or blur:
            add_column(row.high[j], row.low[j], moved, blur, totals, errors, sizes)
    for i in range(n):
        gradient, curvature, size = wide(totals[i]) + errors[i] + multiplier * p[i], multiplier.high, sizes[i]
        size += abs(curvature * p[i].high)
        for t, q in enumerate(row.q):
            w = row.weights[t, i]
            if q == ABSOLUTE:
                size += w
            elif w and q != 2 and row.lower[i] < row.upper[i]:
                g, own_size, own_curvature = slope(q, wide(p[i]), log(wide(p[i])))
                gradient, size, curvature = gradient + w * g, size + w * own_size, curvature + w * own_curvature.high
                varies = True
        point.gradient[i], point.size[i], point.curvature[i] = gradient, size * (1 + len(p) / 32), curvature
    return varies


@plain_kernel
def _reduced(row: Row, point: Point, i: int, side: float, pivot: int) -> float:
    """The arm's gradient where p has the sign of `side`, less that of the pivot, which is the multiplier."""
    gradient, loss = wide(point.gradient[i]), wide(row.losses[i])
    if pivot >= 0:
        gradient, loss = gradient - point.gradient[pivot], loss - row.losses[pivot]
    for t, q in enumerate(row.q):
        if q == ABSOLUTE:
            loss = loss + side * row.weights[t, i] - (point.side[pivot] * row.weights[t, pivot] if pivot >= 0 else 0.0)
    return (gradient + loss).high


@inner_kernel
def _blur(size: Array, i: int, pivot: int) -> float:
    """The error of `_reduced`."""
    return WIDE_ROUNDINGS * (size[i] + (size[pivot] if pivot >= 0 else 0.0))


@inner_kernel
def _side(p: float, direction: float) -> float:
    return math.copysign(1.0, p if p else direction)


@inner_kernel
def _movable(row: Row, p: float, i: int, direction: float) -> bool:
    return p < row.upper[i] if direction > 0 else p > row.lower[i]


@plain_kernel
def _pivot(row: Row, point: Point, missing: float) -> int:
    """The free arm that moves most easily. If none is free, it frees the first to move towards the total."""
    pivot, least = -1, np.inf
    for i in range(len(point.p)):
        if point.free[i] and row.high[i, i] + point.curvature[i] < least:
            pivot, least = i, row.high[i, i] + point.curvature[i]
    if pivot >= 0:
        return pivot
    direction = 1.0 if missing >= 0 else -1.0
    for i, x in enumerate(point.p):
        side = _side(x.high, direction)
        if _movable(row, x.high, i, direction) and (pivot < 0 or direction * _reduced(row, point, i, side, pivot) < 0):
            pivot, point.side[i] = i, side
    if pivot >= 0:
        point.free[pivot] = True
    return pivot


@allocating_kernel
def _invert(row: Row, point: Point, pivot: int) -> tuple[Array, Array, bool]:
    """The free arms but the pivot, their Hessian's inverse, and whether it has one."""
    arms: Array = np.empty(len(point.p), np.int64)
    count = 0
    for i in range(len(arms)):
        arms[count] = i
        count += point.free[i] and i != pivot
    arms, matrix, least, high = arms[:count], np.empty((count, count)), np.empty(count), row.high
    shared = row.high[pivot, pivot] + point.curvature[pivot] if pivot >= 0 else 0.0
    for a in range(count):
        i = arms[a]
        for b in range(count):
            matrix[a, b] = high[i, arms[b]] + (shared - (high[pivot, i] + high[pivot, arms[b]]) if pivot >= 0 else 0.0)
        matrix[a, a] += point.curvature[i]
        least[a] = SINGULAR * (high[i, i] + point.curvature[i] + shared) or FLAT
    return arms, matrix, invert(matrix, least)


@plain_kernel
def _damp(row: Row, point: Point, step: Array) -> None:
    """Towards a point where the gradient is infinite, take the step in the logarithm of the distance to it.

    On the simplex, the arms that move the other way then give up as much of their steps.
    """
    given_up = 0.0
    for i, whole in enumerate(step):
        if whole and (_weight(row, i, 0.0, 1.0) if whole < 0 else _weight(row, i, COMPLEMENT, COMPLEMENT)):
            room = (wide(1.0 if whole > 0 else 0.0) - point.p[i]).high
            step[i] = 0.0 if 0 < room < AT_ONE else -room * math.expm1(-min(whole / room, MOST_SHRINKAGE))
            given_up += whole - step[i]
    opposed = 0.0
    for change in step:
        opposed += change * (change * given_up < 0)
    for i in range(len(step)):
        if step[i] * given_up < 0 and not math.isnan(row.total):
            step[i] *= max(1 + given_up / opposed, 0.0)


@plain_kernel
def _advance(row: Row, point: Point, step: Array, bulk: bool) -> bool:
    """Take the step as far as the bounds allow. Says whether one was reached, and holds the arm there.

    In `bulk`, all that overstep are held. On the simplex that is only those on the side that oversteps more, so that
    the others can still make up the total.
    """
    p, bounds, shares, overstep = point.p, point.totals, point.errors, 0.0
    nearest = np.inf
    for i in range(len(step)):
        shares[i] = np.inf
        if not step[i]:
            continue
        bounds[i] = row.lower[i] if step[i] < 0 else row.upper[i]
        if _weight(row, i, ABSOLUTE, ABSOLUTE) and step[i] * point.side[i] < 0 and bounds[i] * point.side[i] < 0:
            bounds[i] = 0.0
        if math.isfinite(bounds[i]):
            shares[i] = (bounds[i] - p[i]).high / step[i]
            overstep, nearest = overstep + max(1 - shares[i], 0.0) * step[i], min(nearest, shares[i])
    share = min(nearest, 1.0)
    for i in range(len(step)):
        leaps = bulk and shares[i] < 1 and (math.isnan(row.total) or step[i] * overstep >= 0)
        if leaps or (shares[i] <= share and not bulk):
            p[i], point.free[i] = wide(bounds[i]), False
        elif share == 1 or not bulk:
            p[i] = p[i] + share * step[i]
    return share < 1 or (nearest == 1 and not bulk)


@plain_kernel
def _release(row: Row, point: Point, pivot: int, rounds: int) -> bool:
    """Free each held arm that would move, and say whether there was one. Rounding must not free one for ever."""
    released = False
    for i, x in enumerate(point.p):
        for direction in (1.0, -1.0):
            if not point.free[i] and _movable(row, x.high, i, direction) and (pivot >= 0 or math.isnan(row.total)):
                side = _side(x.high, direction)
                gain, blur = -direction * _reduced(row, point, i, side, pivot), rounds * _blur(point.size, i, pivot)
                if gain > blur:
                    point.free[i], point.side[i], released = True, side, True
                elif gain > -blur:
                    point.noise[i] = blur / (row.high[i, i] + point.curvature[i])
    return released
