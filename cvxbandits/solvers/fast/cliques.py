"""One clique's answer to the multiplier λ.

Inside a clique of mass s, the Tsallis–Shannon term is Shannon entropy of weight w/√s. So for a price ν,
s solves s = Σ p_i(ν, s); and ν solves ν + w(−ln s + (H − α)/2)/√s − β/s = λ. Both are monotone.
"""

import math
from typing import NamedTuple

import numpy as np

from cvxbandits.solvers.fast.arithmetic import (
    HIGH,
    LOW,
    MOST_ITERATIONS,
    ROUNDINGS,
    SQUARABLE,
    TINY,
    add,
    allocating_kernel,
    inner_kernel,
    plain_kernel,
    safeguard,
)
from cvxbandits.solvers.fast.arms import Arms, lower_costs, respond
from cvxbandits.validation import Array

WEIGHT, ALPHA, BETA = range(3)  # the columns of a table of clique terms
LOG_TINY = -690  # just above ln TINY: the least that a clique's ln s is taken to be
MASS_TOLERANCE = 5e-16  # on ln s: the rounding of a sum of probabilities
PRICE_TOLERANCE = 4e-15  # on ln p: above the inner search's error, and below the tolerance of the search for λ
SMALL_ERROR = 1e-12  # relative to the price: it can free only an arm whose bound is just active, and is corrected
SHORT_STEP = 1e-6  # relative to the offset: the search is near its end, so the anchor need move only once
TANGENT_RANGE = 0.5  # a change of ln s over which its tangent is a better start than its last value
COARSE_OFFSET = 100  # an offset this many times what it must resolve loses two digits to its rounding
WELL_CONDITIONED = 1000  # roundings of 1e-15 that grow this much are a tenth of the error that the engine allows itself
CLEARANCE = 1e-11  # in ln p per unit of condition: a hundred times the margin in which an arm counts as near a bound


class Cliques(NamedTuple):
    """The partition, with arms numbered clique by clique, and where each clique's last search ended."""

    starts: Array
    weight: float  # w
    alpha: float
    beta: float
    log_cap: float  # ln of the most that an arm can hold
    separable_weight: float  # the largest weight of a separable term
    base: Array  # (cliques, 2): a cost in two parts, taken off those of the clique's arms
    anchor: Array  # ν is the unevaluated sum base + anchor + offset
    offset: Array
    mass: Array
    price_slope: Array  # dν/dλ
    mass_slope: Array  # d(ln s)/dν


@allocating_kernel
def make_cliques(arms: Arms, starts: Array, terms: Array) -> Cliques:
    """Add up the clique terms, given as rows of w, α and β, to one Tsallis–Shannon term and one barrier."""
    w = w_alpha = beta = 0.0
    for t in range(len(terms)):
        w, w_alpha, beta = w + terms[t, WEIGHT], w_alpha + terms[t, WEIGHT] * terms[t, ALPHA], beta + terms[t, BETA]
    alpha, log_cap, largest = (
        w_alpha / w if w else 0.0,
        arms.log_upper.max(),
        arms.weights.max() if arms.weights.size else 0.0,
    )
    count = len(starts) - 1
    base, anchor, offset = np.empty((count, 2)), np.empty(count), np.empty(count)
    mass, price_slope, mass_slope = np.empty(count), np.empty(count), np.empty(count)
    return Cliques(starts, w, alpha, beta, log_cap, largest, base, anchor, offset, mass, price_slope, mass_slope)


@plain_kernel
def start_cliques(arms: Arms, cliques: Cliques, log_previous: Array, mirror: bool) -> bool:
    """Split the costs into a base per clique and the rest, less the clique terms' gradient for a mirror step.

    Says whether they are within the range of doubles.
    """
    for k in range(len(cliques.anchor)):
        start, end = cliques.starts[k], cliques.starts[k + 1]
        # What the arms share goes to the base alone: it can be too large to leave any digits for their differences.
        high, low = -_subtract_gradient(arms, cliques, k, log_previous) if mirror else 0.0, 0.0
        for _ in range(2):  # the second turn takes the low part of the least cost
            least = arms.high[start:end].min()
            lower_costs(arms, start, end, least)
            high, low = add(high, low, least)
        cliques.base[k, HIGH], cliques.base[k, LOW] = add(high, 0.0, low)
        cliques.anchor[k] = cliques.mass_slope[k] = 0.0
        cliques.offset[k], cliques.mass[k], cliques.price_slope[k] = 0.0, math.exp(cliques.log_cap), 0.0
        if math.isnan(cliques.base[k, HIGH]):
            return False
    return True


@plain_kernel
def _subtract_gradient(arms: Arms, cliques: Cliques, k: int, log_previous: Array) -> float:
    """Take each arm's own part of the gradient at `previous` off its cost. Returns the part that all arms share."""
    start, end = cliques.starts[k], cliques.starts[k + 1]
    top = log_previous[start:end].max()
    if top == -np.inf:  # the domain holds the whole clique at 0
        return 0.0
    shares = 0.0
    for i in range(start, end):
        shares += math.exp(log_previous[i] - top)
    log_mass = top + math.log(shares)
    if log_mass < LOG_TINY:
        return np.nan
    shared = -cliques.beta * math.exp(-log_mass)
    if not cliques.weight:
        return shared
    entropy, scale = 0.0, cliques.weight * math.exp(-log_mass / 2)
    for i in range(start, end):
        log_share = log_previous[i] - log_mass
        if log_share > -np.inf:
            entropy -= math.exp(log_share) * log_share
            lower_costs(arms, i, i + 1, scale * log_share)
    return shared + scale * (entropy - cliques.alpha) / 2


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
    if not (w and gap > 0 and cliques.separable_weight == 0):
        return
    for _ in range(1 if end - start == 1 else 2):
        inverse_root = (
            2 * gap / (coefficient + math.sqrt(coefficient * coefficient + 4 * beta * gap))
        )  # of β/s + coefficient/√s = gap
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
    low, high, earlier, last = LOG_TINY - math.log(s), np.inf, np.inf, np.inf  # a bracket on the change of ln s
    mass = sum_pv = sum_c = sum_cv = sum_cvv = sensitivity = 0.0
    for _ in range(MOST_ITERATIONS):
        scale = w / math.sqrt(s)
        mass = sum_pv = sum_c = sum_cv = sum_cvv = sensitivity = 0.0
        for i in range(cliques.starts[k], cliques.starts[k + 1]):
            price = (cliques.anchor[k] - arms.high[i]) + cliques.offset[k]
            respond(arms, i, price, scale * log_cap - arms.low[i], scale)
            p, c = arms.p[i], arms.inverse_curvature[i]
            if p > 0:
                v = arms.log_p[i] - log_cap if w else 0.0
                mass, sum_pv, sum_c = mass + p, sum_pv + p * v, sum_c + c
                sum_cv, sum_cvv, sensitivity = sum_cv + c * v, sum_cvv + c * v * v, max(sensitivity, c / p)
        excess = math.log(s / mass)
        step = -excess / (1 - scale * sum_cv / (2 * mass))
        if w == 0 or min(abs(step), high - low) < MASS_TOLERANCE:
            break
        low, high = (low, 0.0) if excess > 0 else (0.0, high)
        step = safeguard(0.0, step, low, high, earlier, 1.0)
        s, low, high, earlier, last = s * math.exp(step), low - step, high - step, last, step
    cliques.mass[k] = s
    return s if w else mass, sum_pv * (s / mass) if w and mass else sum_pv, sum_c, sum_cv, sum_cvv, sensitivity


@plain_kernel
def respond_clique(arms: Arms, cliques: Cliques, k: int, anchor: float, offset: float) -> tuple[float, float]:
    """Set the clique's arms for λ = anchor + offset. Returns ds/dλ and the largest d(ln p)/dλ."""
    w, alpha, beta, log_cap = cliques.weight, cliques.alpha, cliques.beta, cliques.log_cap
    start, end = cliques.starts[k], cliques.starts[k + 1]
    if arms.upper[start] == 0 and arms.upper[start:end].max() == 0:  # no price gives it any mass
        arms.p[start:end], arms.log_p[start:end], arms.inverse_curvature[start:end] = 0.0, -np.inf, 0.0
        return 0.0, 0.0
    low, high, earlier, last = -np.inf, np.inf, np.inf, np.inf
    mass_slope = sensitivity = 0.0
    for _ in range(MOST_ITERATIONS):
        s, sum_pv, sum_c, sum_cv, sum_cvv, sensitivity = _settle_mass(arms, cliques, k)
        s = max(s, TINY)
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
        cliques.price_slope[k], cliques.mass_slope[k] = 1 / slope, mass_slope / s
        step = -excess / slope if s > TINY * scale else np.nan  # once dp/dν underflows, `safeguard` searches alone
        size, error = abs(distance) + abs(gradient) + beta / s + abs(offset), min(high - low, abs(step))
        # The sensitivity speaks for the free arms only. An error that none of them feels may still free another.
        settled = sensitivity > 0 and error * sensitivity < PRICE_TOLERANCE and error < SMALL_ERROR * size
        if settled or abs(excess) <= ROUNDINGS * size < np.inf:  # β/s overflows where a trial leaves no mass
            break
        x = cliques.offset[k]
        low, high = (low, x) if excess > 0 else (x, high)
        if mass_slope > 0 and distance > 0 and excess < -distance:  # far too little mass: aim by logarithms
            step *= math.log1p(-excess / distance) / (-excess / (distance - excess))
        guess = safeguard(x, step, low, high, earlier, max(scale, cliques.separable_weight))
        cliques.offset[k] = guess
        predict_mass(cliques, k, guess - x)
        if abs(guess - x) <= SHORT_STEP * abs(x) and abs(x) * max(sensitivity, 1 / size) > COARSE_OFFSET:
            nearest, rest = add(cliques.anchor[k], 0.0, guess)
            if abs(rest) < abs(guess) / 2:  # or else the anchor could swing between two doubles for ever
                cliques.anchor[k], cliques.offset[k] = nearest, rest
        if cliques.offset[k] == x:
            break
        moved = guess - cliques.offset[k]
        low, high = low - moved - ROUNDINGS * abs(moved), high - moved + ROUNDINGS * abs(moved)
        earlier, last = last, guess - x
    else:
        arms.p[start] = np.nan
    return mass_slope * cliques.price_slope[k], sensitivity * cliques.price_slope[k]


@allocating_kernel
def fill_clique(arms: Arms, cliques: Cliques, k: int, anchor: float, offset: float) -> tuple[float, float]:
    """As `respond_clique` for the barrier alone, where the cheapest arms fill up until β/s = cost − λ."""
    beta, start, end = cliques.beta, cliques.starts[k], cliques.starts[k + 1]
    mass, mass_slope, sensitivity = arms.lower[start:end].sum(), 0.0, 0.0
    for i in start + np.argsort(arms.high[start:end]):
        gap = ((cliques.base[k, HIGH] - anchor) + arms.high[i]) + (cliques.base[k, LOW] + arms.low[i] - offset)
        wanted = arms.lower[i] + (beta / gap - mass if gap > 0 else np.inf)
        arms.p[i], arms.log_p[i] = min(max(wanted, arms.lower[i]), arms.upper[i]), np.nan
        mass += arms.p[i] - arms.lower[i]
        arms.inverse_curvature[i] = mass / gap if arms.p[i] == wanted else 0.0
        if arms.inverse_curvature[i]:
            mass_slope, sensitivity = mass / gap, 1 / gap
    return mass_slope, sensitivity


@plain_kernel
def well_conditioned(arms: Arms, cliques: Cliques) -> bool:
    """Whether doubles were enough for the answer in `arms`, for a Tsallis–Shannon term without separable terms.

    A clique's price is rounded in proportion to its size, β/s + αw/√s, and λ in proportion to the mean size.
    That must neither move an arm much nor leave it in doubt whether a bound is active.
    """
    weighted_sizes = slopes = 0.0
    for k in range(len(cliques.anchor)):
        slope = cliques.price_slope[k] * arms.inverse_curvature[cliques.starts[k] : cliques.starts[k + 1]].sum()
        weighted_sizes, slopes = weighted_sizes + slope * _price_size(cliques, k), slopes + slope
    for k in range(len(cliques.anchor)):
        scale = cliques.weight / math.sqrt(cliques.mass[k])
        condition = (_price_size(cliques, k) + weighted_sizes / slopes) / scale  # of ln p, were the mass held still
        for i in range(cliques.starts[k], cliques.starts[k + 1]):
            unclipped = ((cliques.anchor[k] - arms.high[i]) + cliques.offset[k]) / scale + cliques.log_cap
            clearance = min(abs(unclipped - arms.log_lower[i]), abs(unclipped - arms.log_upper[i]))
            if not clearance > CLEARANCE * condition:
                return False
            if arms.inverse_curvature[i] and not condition * cliques.price_slope[k] < WELL_CONDITIONED:
                return False
    return True


@inner_kernel
def _price_size(cliques: Cliques, k: int) -> float:
    return cliques.beta / cliques.mass[k] + cliques.alpha * cliques.weight / math.sqrt(cliques.mass[k])
