"""Built-in separable steps that `simplex` leaves: with a kink, without a floor, or with an arm just at 0.

Such an arm is only as accurate as its price λ − cost, which may be far smaller than either. So λ is measured from the
nearest cost, which a search among the costs finds, and then every price is known to a few roundings. The search asks
only for the sign of Σ p − total. It works that out in doubles, and in double-double once they cannot tell.

An arm with a term |p| has two costs, one for each sign of p. They are numbered 2i and 2i + 1.
"""

import math
from typing import NamedTuple

import numpy as np

from cvxbandits.solvers.fast.arithmetic import (
    ERROR,
    HIGH,
    LOW,
    MOST_ITERATIONS,
    ROUNDINGS,
    TINY,
    add,
    inner_kernel,
    kernel,
    pick,
    plain_kernel,
    safeguard,
)
from cvxbandits.solvers.fast.arms import (
    ABSOLUTE,
    COMPLEMENT,
    ON_BOUND,
    Arms,
    from_logit,
    price_of,
    respond,
    root,
)
from cvxbandits.solvers.fast.double_double import WIDE_ROUNDINGS, Wide, log, wide
from cvxbandits.solvers.fast.slopes import linear_part, slope
from cvxbandits.validation import Array

LOSS = 3
SETTLED = 1e-14  # relative to p: Newton's method stops at a step this short
ALLOWED = 2e-12  # relative to p: the root must lie this near, which is a fifth of the error the engine allows itself
GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples pick costs as well as random numbers would
NEAREST = 1e-280  # times a bracket's width: down to this distance from a cost, halving the bracket halves its exponent


class Row(NamedTuple):
    """One row of a step. For an arm with a complement term, `arms` holds logits in place of logarithms."""

    arms: Arms
    q: Array
    weights: Array  # (terms, arms), with the powers of `arms` first
    scale: float  # the largest weight
    complement: Array
    entry: Array  # the price up to which the arm stays at 0, or −∞
    total: float
    losses: Array
    parts: Array  # (2 arms, 3): what is added to the loss, as high + low, and the error of that
    prices: Array  # (2 arms, 3): the same for the price when λ is the cost that it is measured from
    grains: Array  # the last digit of the least number that goes into the arm's cost
    resting: Array  # the arm's p when λ is its loss, if that is exactly its previous p, and else 0
    origin: Array  # the cost that λ is measured from: its part as HIGH, LOW and ERROR, and its LOSS


class Balance(NamedTuple):
    """The arms' answer to one value of λ."""

    excess: float  # Σ p − total
    noise: float  # the error of the excess
    slope: float  # its derivative
    span: float  # a change of λ by a small share of this changes no p by a larger share
    sharp: bool  # whether the errors of the costs are harmless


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
    p: Array,
    log_p: Array,
) -> bool:
    """Solve the rows whose p starts with NaN, and say whether all were solved. ln p is NaN where it is left to p."""
    n, powers = losses.shape[1], 0
    while powers < len(q) and q[powers] >= 0:
        powers += 1
    exponents, complement, entry = np.empty(powers), np.empty(n), np.empty(n)
    parts, prices, candidates = np.zeros((2 * n, 3)), np.zeros((2 * n, 3)), np.empty(2 * n, np.int64)
    log_lower, log_upper, inverse_curvature = np.empty(n), np.empty(n), np.empty(n)
    grains, resting, origin = np.empty(n), np.empty(n), np.zeros(4)
    for t in range(powers):
        exponents[t] = q[t] - 1
    for r in range(len(losses)):
        if not math.isnan(p[r, 0]):
            continue
        own, floors, caps = pick(weights, r), pick(lower, r), pick(upper, r)
        count = 0
        for i in range(n):
            before = previous[r, i] if len(previous) else 0.0
            part, size = linear_part(q, anchored, own[:, i], before, given_as_logarithm)
            threshold, complement[i] = wide(0), 0.0
            for t in range(powers, len(q)):
                threshold = threshold + own[t, i] * (q[t] == ABSOLUTE)
                complement[i] += own[t, i] * (q[t] == COMPLEMENT)
            for k in (2 * i, 2 * i + 1):
                cost = part - threshold if k % 2 else part + threshold
                parts[k, HIGH], parts[k, LOW], parts[k, ERROR] = (
                    cost.high,
                    cost.low,
                    WIDE_ROUNDINGS * (size + threshold.high),
                )
                if floors[i] < caps[i] and (k % 2 == 0 or (floors[i] < 0 and threshold.high)):
                    candidates[count], count = k, count + 1
            grains[i] = np.inf
            for value in (losses[r, i], part.high, threshold.high):
                grains[i] = min(grains[i], ROUNDINGS * abs(value)) if value else grains[i]
            log_lower[i] = math.log(max(floors[i], 0.0)) - (math.log1p(-floors[i]) if complement[i] else 0.0)
            log_upper[i] = math.log(max(caps[i], 0.0)) - (math.log1p(-caps[i]) if complement[i] else 0.0)
            log_p[r, i] = np.nan
            resting[i] = before if anchored.all() and not (given_as_logarithm or threshold.high) else 0.0
        none = entry[:0]  # the costs are kept here, and not in `arms`
        arms = Arms(
            exponents, own[:powers], none, none, floors, caps, log_lower, log_upper, p[r], log_p[r], inverse_curvature
        )
        for i in range(n):
            entry[i] = price_of(arms, i, 0.0) if floors[i] >= 0 else -np.inf
        row = Row(arms, q, own, own.max(), complement, entry, total, losses[r], parts, prices, grains, resting, origin)
        if not _find(row, candidates[:count]):
            return False
        for i in range(n):
            if complement[i]:
                log_p[r, i] = from_logit(log_p[r, i])[0]
    return True


@plain_kernel
def _find(row: Row, candidates: Array) -> bool:
    """Leave the answer in `row.arms`.

    Numbers that double-double cannot tell apart count as equal, provided that it could see a change in the last digit
    of any cost that matters. That keeps the exact zeros of steps made from round numbers.
    """
    below = above = -1  # the costs on either side of λ
    count, turn = len(candidates), 0
    if math.isnan(row.total) or not count:
        _measure_from(row, below)
        at = _balance(row, 0.0, False)
        return at.sharp and not abs(at.excess) > 0
    while count:
        turn += 1
        k = candidates[int(turn * GOLDEN % 1 * count)]
        _measure_from(row, k)
        at = _balance(row, 0.0, False)
        if abs(at.excess) <= at.noise:
            at = _balance(row, 0.0, True)
            if abs(at.excess) <= at.noise and at.sharp and _tie(row, at):
                return True
        below, above = (below, k) if at.excess > 0 else (k, above)
        left, count = count, 0
        for j in candidates[:left]:
            if row.prices[j, HIGH] > 0 if at.excess > 0 else row.prices[j, HIGH] < 0:
                candidates[count], count = j, count + 1

    side, half = 1.0 if below >= 0 else -1.0, np.inf
    _measure_from(row, below if below >= 0 else above)
    if below >= 0 and above >= 0:
        half = -row.prices[above, HIGH] / 2
        if _balance(row, half, False).excess < 0:
            side = -1.0
            _measure_from(row, above)
    return _converge(row, side, half)


@plain_kernel
def _converge(row: Row, side: float, half: float) -> bool:
    """Find λ on this side of the cost that it is measured from, where the next cost is twice `half` away."""
    x, precise = side * min(half, row.scale), False
    for _ in range(2):
        low, high = min(0.0, 2 * side * half), max(0.0, 2 * side * half)
        earlier = last = np.inf
        for _ in range(MOST_ITERATIONS):
            at = _balance(row, x, precise)
            step = -at.excess / at.slope
            if math.isnan(at.excess) or at.excess == at.noise == 0:
                return at.sharp and at.excess == 0
            low, high = (low, x) if at.excess > 0 else (x, high)
            if abs(at.excess) <= at.noise or min(abs(step), high - low) < SETTLED * at.span:
                break
            if not step / x > -0.5:  # the root may be far nearer to the cost, so step in ln |x|
                step = x * math.expm1(step / x)
            scale = abs(x) if high - low == np.inf else NEAREST * (high - low)
            guess = safeguard(x, step, low, high, earlier, max(scale, TINY))
            if guess == x:
                break
            x, earlier, last = guess, last, guess - x
        reach = ALLOWED * at.span
        before, after = _balance(row, x - reach, precise), _balance(row, x + reach, precise)
        if before.excess <= -before.noise and after.excess >= after.noise:
            return _balance(row, x, precise).sharp
        precise = True
    return False


@plain_kernel
def _tie(row: Row, at: Balance) -> bool:
    """Whether an excess that is lost in its noise can be taken for 0."""
    visible = True
    for i, p in enumerate(row.arms.p):
        if p or row.prices[2 * i, HIGH] == 0 or row.prices[2 * i + 1, HIGH] == 0:
            visible &= at.noise < row.grains[i] * at.slope
            visible &= at.noise < ROUNDINGS * (_room(row, i, wide(p)) if p else np.inf)
    return visible or at.noise == 0


@plain_kernel
def _measure_from(row: Row, k: int) -> None:
    """Fill `row.prices` for λ = cost k, or for λ = 0 if k is negative."""
    loss, high, low, error = 0.0, 0.0, 0.0, 0.0
    if k >= 0:
        loss, high, low, error = row.losses[k // 2], row.parts[k, HIGH], row.parts[k, LOW], row.parts[k, ERROR]
    row.origin[LOSS], row.origin[HIGH], row.origin[LOW], row.origin[ERROR] = loss, high, low, error
    for j in range(len(row.prices)):
        price, blur = wide(loss) - row.losses[j // 2], 0.0
        if row.parts[j, HIGH] != high or row.parts[j, LOW] != low:
            price = price + ((wide(high) - row.parts[j, HIGH]) + (wide(low) - row.parts[j, LOW]))
            blur = error + row.parts[j, ERROR]
            if abs(price.high) <= blur < min(row.grains[j // 2], row.grains[(k if k >= 0 else j) // 2]):
                price, blur = wide(0), 0.0
        row.prices[j, HIGH], row.prices[j, LOW], row.prices[j, ERROR] = price.high, price.low, blur


@plain_kernel
def _balance(row: Row, x: float, precise: bool) -> Balance:
    """Set every arm for λ = x, as it is now measured."""
    arms, prices = row.arms, row.prices
    excess, noise, rate, span, sharp = (-row.total, 0.0, 0.0), 0.0, 0.0, abs(x) + row.scale, True
    for i in range(len(arms.p)):
        if arms.lower[i] == arms.upper[i]:
            arms.p[i], arms.log_p[i] = arms.lower[i], arms.log_lower[i]
            excess = _accumulate(excess, arms.p[i])
            continue
        k = 2 * i + (arms.lower[i] < 0 and prices[2 * i, HIGH] + x < 0)
        price, price_low = add(prices[k, HIGH], prices[k, LOW], x)
        reach = abs(price + price_low)  # the change of price that changes p by its own size
        if k % 2 and price > 0:  # between its two costs, the arm stays at 0
            price, price_low, reach = 0.0, 0.0, min(reach, abs(prices[k - 1, HIGH] + x))
        rounding, c, own_noise = _respond(row, i, price, price_low)
        p_low = wide(rounding)
        if price == 0 and reach:
            c = 0.0
        own_noise += c * prices[k, ERROR]
        if precise and own_noise:
            p_low, c, own_noise = _refine(row, k, x, p_low, c, own_noise)
        if c and arms.p[i]:
            reach = abs(arms.p[i]) / c
        elif arms.p[i] == 0 and math.isfinite(arms.log_p[i]):
            p_low = wide(TINY)  # the mass that has underflowed, which may decide λ and so its logarithm
        excess = _accumulate(_accumulate(_accumulate(excess, arms.p[i]), p_low.high), p_low.low)
        noise, rate = noise + own_noise, rate + c
        span, sharp = min(span, reach), sharp and prices[k, ERROR] <= ALLOWED * reach
    high, middle, low = excess
    return Balance((high + middle) + low, noise, rate, span, sharp)


@plain_kernel
def _accumulate(parts: tuple[float, float, float], value: float) -> tuple[float, float, float]:
    """Add to a sum in three parts, which keeps a tiny arm even beside the rounding errors of large ones."""
    high, middle, low = parts
    high, error = add(high, 0.0, value)
    middle, low = add(middle, low, error)
    return high, middle, low


@inner_kernel
def _respond(row: Row, i: int, price: float, price_low: float) -> tuple[float, float, float]:
    """Set the arm in doubles. Returns what is known of the rounding error of p, dp/d(price), and the error left."""
    arms, whole = row.arms, price + price_low
    if whole <= row.entry[i]:
        arms.p[i], arms.log_p[i] = arms.lower[i], arms.log_lower[i]
        return 0.0, 0.0, 0.0
    if row.complement[i]:
        u, logit_slope = root(arms, i, whole, 0.0, row.complement[i])
        arms.log_p[i] = min(max(u, arms.log_lower[i]), arms.log_upper[i])
        _, p, rest = from_logit(u)
        if not abs(arms.log_p[i] - u) < ON_BOUND * (1 + abs(u)):
            arms.p[i] = np.nan if math.isnan(u) else arms.lower[i] if u <= arms.log_lower[i] else arms.upper[i]
            return 0.0, 0.0, 0.0
        arms.p[i], c = min(max(p, arms.lower[i]), arms.upper[i]), p * rest / logit_slope
        p_low = (1 - arms.p[i]) - rest if u > 0 else p - arms.p[i]
        noise = ROUNDINGS * (c * abs(whole) + p * rest * (2 + abs(u)))
        return p_low, c, noise + abs(p_low) * (arms.log_p[i] != u)
    p_low = respond(arms, i, price, price_low, 0.0)
    p, c = arms.p[i], arms.inverse_curvature[i]
    if not (c and p):
        return 0.0, c, 0.0
    u = 0.0 if math.isnan(arms.log_p[i]) else arms.log_p[i]
    snapped = ON_BOUND * 10 * (p in (arms.lower[i], arms.upper[i]))
    return p_low, c, ROUNDINGS * (c * abs(whole) + abs(p) * (2 + abs(u))) + snapped * abs(p)


@plain_kernel
def _refine(row: Row, k: int, x: float, p_low: Wide, c: float, noise: float) -> tuple[Wide, float, float]:
    """As `_respond`, after one step of Newton's method in double-double.

    An arm that has barely left its previous p steps from there, with a residual that is just λ − loss. That keeps
    the digits of far smaller arms when a mirror step changes next to nothing, as it does when all losses are equal.
    """
    i, arms, origin = k // 2, row.arms, row.origin
    shift = wide(origin[LOSS]) - row.losses[i] + origin[HIGH] + origin[LOW] + x
    resting = abs(shift.high) * c < ON_BOUND * _room(row, i, wide(row.resting[i]))
    p = wide(row.resting[i]) if resting else arms.p[i] + p_low
    residual = wide(row.prices[k, HIGH]) + row.prices[k, LOW] + x
    log_p, size, curvature, bend = log(p), abs(residual.high), wide(0), 0.0
    for t, q in enumerate(row.q):
        w = row.weights[t, i]
        if w and q != ABSOLUTE:
            g, own_size, own_curvature = slope(q, p, log_p)
            residual, size, curvature = residual - w * g, size + w * own_size, curvature + w * own_curvature
            bend += w * own_curvature.high * (own_curvature.high if q == COMPLEMENT else (q - 2) / p.high)
    change = (shift if resting else residual) / curvature
    power = max(row.q.max(), 2)
    share = abs(change.high) / _room(row, i, p) * power  # the most by which the curvature changes
    change = change - change.high * (change.high * bend / curvature.high) / 2
    left = abs(change.high) * share * (share + ROUNDINGS)
    if resting:
        left += WIDE_ROUNDINGS * abs(change.high) * power * (1 + abs(math.log(abs(p.high)))) + c * origin[ERROR]
    else:
        left += (WIDE_ROUNDINGS * size + row.prices[k, ERROR]) / curvature.high
    if not left < noise:
        return p_low, c, noise
    for bound, side in ((arms.lower[i], -1), (arms.upper[i], 1)):
        if side * (p - bound + change).high > left:
            return wide(bound) - arms.p[i], 0.0, 0.0
    if resting:
        arms.p[i] = p.high
    return p - arms.p[i] + change, c, left


@inner_kernel
def _room(row: Row, i: int, p: Wide) -> float:
    """The distance from p to where the arm's curvature may be 0 or infinite."""
    return min(abs(p.high), (1 - p).high if row.complement[i] else np.inf)
