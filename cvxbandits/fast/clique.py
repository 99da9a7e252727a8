"""One clique's answer to the multiplier λ.

Inside a clique of mass s, the Tsallis–Shannon term is Shannon entropy of weight w/√s. So the clique has a
multiplier ν of its own, and an arm's price is ν less its cost. For a given ν, s solves s = Σ p_i(ν, s); and ν solves
ν + w(−ln s + (H − α)/2)/√s − β/s = λ. Both are monotone.
"""

import math
from typing import NamedTuple

import numpy as np

from cvxbandits.fast.arithmetic import (
    HIGH,
    LOW,
    MOST_ITERATIONS,
    NEAR_UNDERFLOW,
    ROUNDINGS,
    SQUARABLE,
    add,
    inner_kernel,
    plain_kernel,
    safeguard,
)
from cvxbandits.validation import Array

LEAST_LOG_MASS = -690  # just above ln NEAR_UNDERFLOW: the least that a clique's ln s is taken to be
MASS_TOLERANCE = 5e-16  # on ln s: the rounding of a sum of probabilities
CLIQUE_TOLERANCE = 4e-15  # on ln p: above the inner search's error, and below the tolerance of the search for λ
SMALL_ERROR = 1e-12  # relative to ν: it can free only an arm whose bound is just active
ANCHORING_STEP = 1e-6  # relative to the offset: the search is near its end, so the anchor need move only once
TANGENT_RANGE = 0.5  # a change of ln s over which its tangent is a better start than its last value
COARSE_OFFSET = 100  # an offset this many times what it must resolve loses two digits to its rounding
WELL_CONDITIONED = 1000  # roundings of 1e-15 that grow this much are a tenth of the error that the engine allows itself
CLEARANCE = 1e-11  # in ln p per unit of condition: a hundred times the margin in which an arm counts as near a bound
ON_BOUND = 1e-14  # an arm whose ln p is this near a bound's is on the bound, to within the rounding of ln p
JUST_BEYOND = 1e-13  # this little beyond a bound, in ln p, the arm may yet be free, so it keeps its slope


class Arms(NamedTuple):
    """One row of a step, and the work arrays for its answer. Costs are the unevaluated sums high + low."""

    high: Array
    low: Array
    lower: Array
    upper: Array
    log_lower: Array
    log_upper: Array
    p: Array
    log_p: Array
    inverse_curvature: Array  # dp/d(price), or 0 where a bound holds the arm


class Cliques(NamedTuple):
    """The partition, with arms numbered clique by clique, and where each clique's last search ended."""

    starts: Array
    weight: float  # w
    alpha: float
    beta: float
    log_cap: float  # ln of the most that an arm can hold
    base: Array  # (cliques, 2): a cost in two parts, taken off those of the clique's arms
    anchor: Array  # ν is the unevaluated sum base + anchor + offset
    offset: Array
    mass: Array
    multiplier_slope: Array  # dν/dλ
    mass_slope: Array  # d(ln s)/dν
    shared_gradient: Array  # in a mirror step, the size of what all its arms share of the gradient at `previous`,
    own_gradient: Array  # and the largest size of the rest


@inner_kernel
def lower_costs(arms: Arms, start: int, end: int, amount: float) -> None:
    for i in range(start, end):
        high, low = add(arms.high[i], arms.low[i], -amount)
        arms.high[i], arms.low[i] = add(high, 0.0, low)


@inner_kernel
def _respond(arms: Arms, i: int, price: float, scale: float) -> None:
    """Set the arm to the p at which scale·ln p = price, within its bounds."""
    u = price / scale
    arms.log_p[i] = clipped = min(max(u, arms.log_lower[i]), arms.log_upper[i])
    if clipped <= arms.log_lower[i] + ON_BOUND:
        arms.p[i] = arms.lower[i]
    else:
        arms.p[i] = arms.upper[i] if clipped >= arms.log_upper[i] - ON_BOUND else math.exp(u)
    arms.inverse_curvature[i] = arms.p[i] / scale if abs(clipped - u) < JUST_BEYOND else 0.0


@plain_kernel
def start_cliques(arms: Arms, cliques: Cliques, log_previous: Array) -> bool:
    """Split the costs into a base per clique and the rest, less the clique terms' gradient for a mirror step.

    Says whether they are within the range of doubles.
    """
    for k in range(len(cliques.anchor)):
        start, end = cliques.starts[k], cliques.starts[k + 1]
        cliques.shared_gradient[k] = cliques.own_gradient[k] = 0.0
        # What the arms share goes to the base alone: it can be too large to leave any digits for their differences.
        high = low = 0.0
        if len(log_previous):
            high = -_subtract_gradient(arms, cliques, k, log_previous)
        for _ in range(2):  # the second turn takes the low part of the least cost
            least = min(arms.high[start:end])
            lower_costs(arms, start, end, least)
            high, low = add(high, low, least)
        cliques.base[k, HIGH], cliques.base[k, LOW] = add(high, 0.0, low)
        cliques.anchor[k] = cliques.mass_slope[k] = 0.0
        cliques.offset[k], cliques.mass[k], cliques.multiplier_slope[k] = 0.0, math.exp(cliques.log_cap), 0.0
        if math.isnan(cliques.base[k, HIGH]):
            return False
    return True


@plain_kernel
def _subtract_gradient(arms: Arms, cliques: Cliques, k: int, log_previous: Array) -> float:
    """Take each arm's own part of the gradient at `previous` off its cost. Returns the part that all arms share."""
    start, end = cliques.starts[k], cliques.starts[k + 1]
    top = max(log_previous[start:end])
    shares = 0.0
    for i in range(start, end):
        shares += math.exp(log_previous[i] - top)
    log_mass = top + math.log(shares)
    if not log_mass > LEAST_LOG_MASS:
        return np.nan
    entropy, scale, barrier = 0.0, cliques.weight * math.exp(-log_mass / 2), cliques.beta * math.exp(-log_mass)
    roundings = 1 + abs(log_mass)  # that the exponential of a rounded logarithm has
    for i in range(start, end):
        log_share = log_previous[i] - log_mass
        entropy -= math.exp(log_share) * log_share
        lower_costs(arms, i, i + 1, scale * log_share)
        cliques.own_gradient[k] = max(cliques.own_gradient[k], scale * (1 + abs(log_share)) * roundings)
    cliques.shared_gradient[k] = (barrier + scale * cliques.alpha) * roundings
    return scale * (entropy - cliques.alpha) / 2 - barrier


@inner_kernel
def lower_bases(cliques: Cliques, amount: float) -> None:
    for k in range(len(cliques.anchor)):
        high, low = add(cliques.base[k, HIGH], cliques.base[k, LOW], -amount)
        cliques.base[k, HIGH], cliques.base[k, LOW] = add(high, 0.0, low)


@plain_kernel
def guess_clique(arms: Arms, cliques: Cliques, k: int, anchor: float, offset: float) -> None:
    """Start the search at the answer for the clique terms alone, without bounds, with H found by a few turns."""
    w, alpha, beta, log_cap = cliques.weight, cliques.alpha, cliques.beta, cliques.log_cap
    start, end = cliques.starts[k], cliques.starts[k + 1]
    gap, coefficient, log_sum = (cliques.base[k, HIGH] - anchor) + (cliques.base[k, LOW] - offset), w * alpha / 2, 0.0
    if not gap > 0:
        return
    for _ in range(1 if end - start == 1 else 2):
        # The root 1/√s of β/s + coefficient/√s = gap.
        inverse_root = 2 * gap / (coefficient + math.sqrt(coefficient * coefficient + 4 * beta * gap))
        weights = mean = 0.0
        for i in range(start, end):
            cost = arms.high[i] / (w * inverse_root)
            weights, mean = weights + math.exp(-cost), mean + cost * math.exp(-cost)
        log_sum = math.log(weights)
        coefficient = w * (alpha + log_sum - mean / weights) / 2
        coefficient = max(coefficient, w * alpha / 4)
    if 1 / SQUARABLE < inverse_root < SQUARABLE and math.isfinite(log_sum):
        cliques.anchor[k], cliques.mass[k] = 0.0, inverse_root**-2
        cliques.offset[k] = w * inverse_root * (math.log(cliques.mass[k]) - log_cap - log_sum)


@inner_kernel
def predict_mass(cliques: Cliques, k: int, change: float) -> None:
    """Start the search for s along its tangent, now that ν has moved by `change`."""
    growth = cliques.mass_slope[k] * change
    if abs(growth) < TANGENT_RANGE:
        cliques.mass[k] *= math.exp(growth)


@inner_kernel
def _settle_mass(arms: Arms, cliques: Cliques, k: int) -> tuple[float, float, float, float, float, float]:
    """Solve s = Σ p_i(ν, s).

    With v = ln(p/cap) and c = dp/d(price), returns s, Σ pv, Σ c, Σ cv, Σ cv² and max c/p.
    """
    w, log_cap = cliques.weight, cliques.log_cap
    s = cliques.mass[k]
    low, high, earlier, last = LEAST_LOG_MASS - math.log(s), np.inf, np.inf, np.inf  # a bracket on the change of ln s
    mass = sum_pv = sum_c = sum_cv = sum_cvv = sensitivity = 0.0
    for _ in range(MOST_ITERATIONS):
        scale = w / math.sqrt(s)
        mass = sum_pv = sum_c = sum_cv = sum_cvv = sensitivity = 0.0
        for i in range(cliques.starts[k], cliques.starts[k + 1]):
            price = (cliques.anchor[k] - arms.high[i]) + cliques.offset[k]
            _respond(arms, i, price + (scale * log_cap - arms.low[i]), scale)
            p, c = arms.p[i], arms.inverse_curvature[i]
            if p > 0:
                v = arms.log_p[i] - log_cap
                mass, sum_pv, sum_c = mass + p, sum_pv + p * v, sum_c + c
                sum_cv, sum_cvv, sensitivity = sum_cv + c * v, sum_cvv + c * v * v, max(sensitivity, c / p)
        excess = math.log(s / mass)
        step = -excess / (1 - scale * sum_cv / (2 * mass))
        if min(abs(step), high - low) < MASS_TOLERANCE:
            break
        low, high = (low, 0.0) if excess > 0 else (0.0, high)
        step = safeguard(0.0, step, low, high, earlier, 1.0)
        s, low, high, earlier, last = s * math.exp(step), low - step, high - step, last, step
    cliques.mass[k] = s
    return s, sum_pv * (s / mass) if mass else sum_pv, sum_c, sum_cv, sum_cvv, sensitivity


@plain_kernel
def respond_clique(arms: Arms, cliques: Cliques, k: int, anchor: float, offset: float) -> tuple[float, float]:
    """Set the clique's arms for λ = anchor + offset. Returns ds/dλ and the largest d(ln p)/dλ."""
    w, alpha, beta, log_cap = cliques.weight, cliques.alpha, cliques.beta, cliques.log_cap
    low, high, earlier, last = -np.inf, np.inf, np.inf, np.inf
    mass_slope = sensitivity = 0.0
    for _ in range(MOST_ITERATIONS):
        s, sum_pv, sum_c, sum_cv, sum_cvv, sensitivity = _settle_mass(arms, cliques, k)
        s = max(s, NEAR_UNDERFLOW)
        scale, log_share = w / math.sqrt(s), math.log(s) - log_cap
        entropy = log_share - sum_pv / s
        gradient = scale * ((entropy - alpha) / 2 - log_share)
        distance = ((cliques.base[k, HIGH] - anchor) + cliques.anchor[k]) + (
            cliques.base[k, LOW] + cliques.offset[k] - offset
        )
        excess = distance + gradient - beta / s
        # The derivatives of s, H and the excess with respect to ν.
        mass_slope = sum_c / (1 - scale * sum_cv / (2 * s))
        entropy_slope = ((log_share - entropy) * mass_slope - sum_cv - scale * sum_cvv / (2 * s) * mass_slope) / s
        slope = 1 + (beta / s - gradient / 2 - scale) * mass_slope / s + scale * entropy_slope / 2
        cliques.multiplier_slope[k], cliques.mass_slope[k] = 1 / slope, mass_slope / s
        # Once dp/dν underflows, `safeguard` searches alone.
        step = -excess / slope if s > NEAR_UNDERFLOW * scale else np.nan
        size, error = abs(distance) + abs(gradient) + beta / s + abs(offset), min(high - low, abs(step))
        # The sensitivity speaks for the free arms only. An error that none of them feels may still free another.
        settled = sensitivity > 0 and error * sensitivity < CLIQUE_TOLERANCE and error < SMALL_ERROR * size
        if settled or abs(excess) <= ROUNDINGS * size < np.inf:  # β/s overflows where a trial leaves no mass
            break
        x = cliques.offset[k]
        low, high = (low, x) if excess > 0 else (x, high)
        if mass_slope > 0 and distance > 0 and excess < -distance:  # far too little mass: aim by logarithms
            step *= math.log1p(-excess / distance) / (-excess / (distance - excess))
        guess = safeguard(x, step, low, high, earlier, scale)
        cliques.offset[k] = guess
        predict_mass(cliques, k, guess - x)
        if abs(guess - x) <= ANCHORING_STEP * abs(x) and abs(x) * max(sensitivity, 1 / size) > COARSE_OFFSET:
            nearest, rest = add(cliques.anchor[k], 0.0, guess)
            if abs(rest) < abs(guess) / 2:  # or else the anchor could swing between two doubles for ever
                cliques.anchor[k], cliques.offset[k] = nearest, rest
        if cliques.offset[k] == x:
            break
        moved = guess - cliques.offset[k]
        low, high = low - moved - ROUNDINGS * abs(moved), high - moved + ROUNDINGS * abs(moved)
        earlier, last = last, guess - x
    else:
        arms.p[cliques.starts[k]] = np.nan
    return mass_slope * cliques.multiplier_slope[k], sensitivity * cliques.multiplier_slope[k]


@plain_kernel
def well_conditioned(arms: Arms, cliques: Cliques) -> bool:
    """Whether doubles were enough for the answer in `arms`.

    A clique's ν is rounded in proportion to its size, β/s + αw/√s, and λ in proportion to the mean size.
    That must neither move an arm much nor leave it in doubt whether a bound is active.
    """
    weighted_sizes = slopes = 0.0
    for k in range(len(cliques.anchor)):
        slope = cliques.multiplier_slope[k] * arms.inverse_curvature[cliques.starts[k] : cliques.starts[k + 1]].sum()
        weighted_sizes, slopes = weighted_sizes + slope * _multiplier_size(cliques, k), slopes + slope
    for k in range(len(cliques.anchor)):
        scale = cliques.weight / math.sqrt(cliques.mass[k])
        condition = (
            _multiplier_size(cliques, k) + weighted_sizes / slopes
        ) / scale  # of ln p, were the mass held still
        if not cliques.own_gradient[k] / scale < WELL_CONDITIONED:
            return False
        for i in range(cliques.starts[k], cliques.starts[k + 1]):
            unclipped = ((cliques.anchor[k] - arms.high[i]) + cliques.offset[k]) / scale + cliques.log_cap
            clearance = min(abs(unclipped - arms.log_lower[i]), abs(unclipped - arms.log_upper[i]))
            if not clearance > CLEARANCE * condition:
                return False
            if arms.inverse_curvature[i] and not condition * cliques.multiplier_slope[k] < WELL_CONDITIONED:
                return False
    return True


@inner_kernel
def _multiplier_size(cliques: Cliques, k: int) -> float:
    at_answer = cliques.beta / cliques.mass[k] + cliques.alpha * cliques.weight / math.sqrt(cliques.mass[k])
    return at_answer + cliques.shared_gradient[k] + cliques.own_gradient[k]
