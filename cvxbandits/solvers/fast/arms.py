"""One arm's probability at a given price, for `cliques` and `kinks`, which need the built-in terms by their powers.

The price is the value that the derivative of the arm's regularizer must take.
A separable term with f″ = p^(q−2) has the derivative g(u) = w·e^(au)/a at u = ln p, with a = q − 1.
For a near 0 the constant w/a is kept apart, in the cost, and g(u) = w·expm1(au)/a.
"""

import math
from typing import NamedTuple

import numpy as np

from cvxbandits.solvers.fast.arithmetic import (
    LAST_STEP,
    MOST_ITERATIONS,
    add,
    fma,
    inner_kernel,
    plain_kernel,
    safeguard,
)
from cvxbandits.validation import Array

COMPLEMENT, ABSOLUTE = -1.0, -2.0  # in a table of terms, these stand for the q of (1 − p) ln(1 − p) and of |p|
NEAR_SHANNON = 1 / 64  # for a smaller |a|, the constant w/a would cost g about two digits or more
NEAR_SHANNON_ABOVE = 1 / 512  # for a > 0, only below this does p underflow before expm1(au) nears −1 and loses digits
ON_BOUND = 1e-14  # an arm whose ln p is this near a bound's is on the bound, to within the rounding of ln p
NEAR_BOUND = 1e-13  # this little beyond a bound, in ln p, the arm may yet be free, so it keeps its slope
NEAR_BOUND_LINEAR = 1e-15  # the same, relative to p, where p is a quotient and no logarithm is rounded
PAST_BOUND = 1e-3  # a root this far beyond a bound, in ln p, is clipped for certain and need not be found
ONE_ROUNDING = 2e-16  # relative to the terms of a sum: a smaller residual has no reliable sign
CURVED = 1e-3  # where a step changes the slope by less than this share, the tangent is good enough


class Arms(NamedTuple):
    """One row of a step, and the work arrays for its answer. Costs are the unevaluated sums high + low."""

    exponents: Array  # (terms,)
    weights: Array  # (terms, arms)
    high: Array
    low: Array
    lower: Array
    upper: Array
    log_lower: Array
    log_upper: Array
    p: Array
    log_p: Array
    inverse_curvature: Array  # dp/d(price), or 0 where a bound holds the arm


@plain_kernel
def near_shannon(a: float) -> bool:
    return -NEAR_SHANNON < a < NEAR_SHANNON_ABOVE


@plain_kernel
def derivative(a: float, u: float) -> tuple[float, float]:
    """g(u) and g′(u) for weight 1."""
    if a == 0:
        return u, 1.0
    if near_shannon(a):
        excess = math.expm1(a * u)
        return excess / a, math.exp(a * u)
    power = math.exp(a * u)
    return power / a, power


@plain_kernel
def fill_costs(arms: Arms, losses: Array, given: Array, logarithms: Array, anchored: Array) -> None:
    """The losses, less g(previous) for the `anchored` terms, and plus the constants kept out of g for the others.

    `given` is the previous point, or is empty if only its `logarithms` were given.
    """
    for i in range(len(losses)):
        high, low = losses[i], 0.0
        for t, a in enumerate(arms.exponents):
            w = arms.weights[t, i]
            if w == 0 or (anchored[t] and arms.upper[i] == arms.lower[i]):
                continue
            if not anchored[t]:
                if near_shannon(a):
                    constant = w / a if a else w
                    high, low = add(high, low + (fma(-constant, a, w) / a if a else 0.0), constant)
            elif a == -1 and len(given):
                ratio = w / given[i]
                high, low = add(high, low + fma(-ratio, given[i], w) / given[i], ratio)
            else:
                g = given[i] if a == 1 and len(given) else derivative(a, logarithms[i])[0]
                high, low = add(high, low - fma(w, g, -w * g), -w * g)
        arms.high[i], arms.low[i] = add(high, 0.0, low)


@inner_kernel
def lower_costs(arms: Arms, start: int, end: int, amount: float) -> None:
    for i in range(start, end):
        high, low = add(arms.high[i], arms.low[i], -amount)
        arms.high[i], arms.low[i] = add(high, 0.0, low)


@inner_kernel
def price_of(arms: Arms, i: int, p: float) -> float:
    """The price, less the arm's cost, at which it would take p."""
    price = 0.0
    for t in range(len(arms.exponents)):
        if arms.weights[t, i]:
            a = arms.exponents[t]
            price += arms.weights[t, i] * (p if a == 1 else derivative(a, math.log(p))[0])
    return price


@inner_kernel
def respond(arms: Arms, i: int, price: float, price_low: float, entropy: float) -> float:
    """Set the arm to the p at which Σ g + entropy·ln p = price + price_low, within its bounds.

    Returns the rounding error of p where that is known, which is for the square alone.
    """
    terms, a, w, squares_only = int(entropy > 0), 0.0, entropy, entropy == 0
    for t in range(len(arms.exponents)):
        if arms.weights[t, i]:
            terms, a, w = terms + 1, arms.exponents[t], w + arms.weights[t, i]
            squares_only = squares_only and a == 1
    if squares_only:
        price, price_low = add(price, 0.0, price_low)
        p = price / w
        arms.p[i] = min(max(p, arms.lower[i]), arms.upper[i])
        arms.log_p[i] = np.nan  # left to the caller
        arms.inverse_curvature[i] = 1 / w if abs(arms.p[i] - p) <= NEAR_BOUND_LINEAR * abs(p) else 0.0
        w_high = w_low = 0.0  # the sum of several weights is rounded too
        for t in range(len(arms.exponents)):
            w_high, w_low = add(w_high, w_low, arms.weights[t, i])
        return (fma(-p, w, price) + price_low - p * w_low) / w if arms.p[i] == p else 0.0
    price += price_low
    if terms > 1 and arms.upper[i] > 0:  # an arm that is held at 0 has no logarithm to search for
        u, slope = root(arms, i, price, entropy, None)
    elif a == 0:
        u, slope = price / w, w
    elif near_shannon(a):
        slope = w + a * price
        u = math.log1p(a * price / w) / a if slope > 0 else -a * np.inf
    else:
        slope = a * price
        u = math.log(slope / w) / a if slope > 0 else -a * np.inf
    arms.log_p[i] = clipped = min(max(u, arms.log_lower[i]), arms.log_upper[i])
    if clipped <= arms.log_lower[i] + ON_BOUND:
        arms.p[i] = arms.lower[i]
    else:
        arms.p[i] = arms.upper[i] if clipped >= arms.log_upper[i] - ON_BOUND else math.exp(u)
    arms.inverse_curvature[i] = arms.p[i] / slope if abs(clipped - u) < NEAR_BOUND else 0.0
    return 0.0


@plain_kernel
def from_logit(u: float) -> tuple[float, float, float]:
    """ln p, p and 1 − p, where u = ln(p/(1 − p))."""
    odds = math.exp(-abs(u))
    log_p, larger = min(u, 0.0) - math.log1p(odds), 1 / (1 + odds)
    return (log_p, larger, odds * larger) if u > 0 else (log_p, odds * larger, larger)


@inner_kernel
def root(arms: Arms, i: int, price: float, entropy: float, complement: float | None) -> tuple[float, float]:
    """u and Σ g′(u) for a sum of terms, by a safeguarded Newton's method from the arm's last value.

    With a `complement` weight, g gains −complement·ln(1 − p), and u and the arm's logarithms are those of p/(1 − p).
    """
    low, high, earlier, last = -np.inf, arms.log_upper[i] + 1, np.inf, np.inf
    u = arms.log_p[i] if math.isfinite(arms.log_p[i]) else min(arms.log_upper[i], 0.0)
    slope = 1.0
    for _ in range(MOST_ITERATIONS):
        excess, slope, exponent, size = entropy * u - price, entropy, 0.0, abs(price)
        log_p = u
        if complement is not None:
            log_p, p, rest = from_logit(u)
        for t in range(len(arms.exponents)):
            if arms.weights[t, i]:
                a = arms.exponents[t]
                g, g_prime = derivative(a, log_p)
                excess += arms.weights[t, i] * g
                slope += arms.weights[t, i] * g_prime
                exponent += arms.weights[t, i] * g_prime * a
                size += abs(arms.weights[t, i] * g)
        if complement is not None:
            g = complement * (u - log_p if u > 0 else -math.log1p(-p))
            excess, size = excess + g, size + g
            slope, exponent = slope * rest + complement * p, rest * (exponent * rest + (complement - slope) * p)
        step = -excess / slope
        if abs(step) < LAST_STEP or (abs(excess) <= ONE_ROUNDING * size < np.inf):
            return u + step, slope
        low, high = (low, u) if excess > 0 else (u, high)
        if high < arms.log_lower[i] - PAST_BOUND or low > arms.log_upper[i] + PAST_BOUND:
            return (-np.inf if excess > 0 else np.inf), slope
        exponent /= slope
        if abs(exponent * step) > CURVED and exponent * step > -1:  # follow the local power law, not the tangent
            step = math.log1p(exponent * step) / exponent
        guess = safeguard(u, step, low, high, earlier, 1.0)
        if guess == u:
            break
        u, earlier, last = guess, last, guess - u
    return u, slope
