"""One clique's answer to the multiplier λ.

Inside a clique of mass s, the Tsallis–Shannon term is Shannon entropy of weight w/√s. So for a price ν,
s solves s = Σ p_i(ν, s); and ν solves ν + w(−ln s + (H − α)/2)/√s − β/s = λ. Both are monotone.
"""

import math
from typing import NamedTuple

import numpy as np

from cvxbandits.solvers.fast.arithmetic import ROUNDINGS, SQUARABLE, TINY, add, inner_kernel, kernel, safeguard
from cvxbandits.solvers.fast.arms import MOST_ITERATIONS, Arms, lower_costs, respond
from cvxbandits.validation import Array

LOG_TINY = -690  # ln TINY, the least that a clique's ln s is taken to be
MASS_TOLERANCE = 5e-16  # on ln s: the rounding of a sum of probabilities
PRICE_TOLERANCE = 4e-15  # on ln p: above the inner search's error, and below the tolerance of the search for λ
SHORT_STEP = 1e-6  # relative to the offset: the search is near its end, so the anchor need move only once
COARSE_OFFSET = 100  # once d(ln p)/d(ln offset) is above this, rounding the offset costs p two digits


class Cliques(NamedTuple):
    """The partition, with arms numbered clique by clique, and where each clique's last search ended."""

    starts: Array
    weight: float  # w
    alpha: float
    beta: float
    log_cap: float  # ln of the most that an arm can hold
    separable_weight: float  # the largest weight of a separable term
    base: Array  # (cliques, 2): the least cost, in two parts, which is taken off the costs
    anchor: Array  # ν is the unevaluated sum base + anchor + offset
    offset: Array
    mass: Array
    price_slope: Array  # dν/dλ


@kernel
def subtract_gradients(arms: Arms, cliques: Cliques, previous: Array, log_previous: Array) -> None:
    """Take the clique terms' gradient at `previous` off the costs."""
    w, alpha, beta = cliques.weight, cliques.alpha, cliques.beta
    for k in range(len(cliques.anchor)):
        start, end = cliques.starts[k], cliques.starts[k + 1]
        top = log_previous[start:end].max()
        log_mass = top + math.log(np.exp(log_previous[start:end] - top).sum())
        entropy, scale = 0.0, w * math.exp(-log_mass / 2)
        for i in range(start, end):
            if log_previous[i] > -np.inf:
                entropy -= math.exp(log_previous[i] - log_mass) * (log_previous[i] - log_mass)
        for i in range(start, end):
            if arms.lower[i] < arms.upper[i]:
                high, low = add(arms.high[i], arms.low[i], beta * math.exp(-log_mass) if beta else 0.0)
                high, low = add(high, low, scale * (alpha - entropy) / 2)
                arms.high[i], arms.low[i] = add(high, low, scale * (log_mass - log_previous[i]) if w else 0.0)


@kernel
def start_cliques(arms: Arms, cliques: Cliques) -> None:
    for k in range(len(cliques.anchor)):
        start, end = cliques.starts[k], cliques.starts[k + 1]
        for part in range(2):
            cliques.base[k, part] = arms.high[start:end].min()
            lower_costs(arms, start, end, cliques.base[k, part])
        cliques.anchor[k] = 0.0
        cliques.offset[k], cliques.mass[k], cliques.price_slope[k] = 0.0, math.exp(cliques.log_cap), 0.0


@inner_kernel
def guess_clique(arms: Arms, cliques: Cliques, k: int, anchor: float, offset: float) -> None:
    """Start the search at the answer for the clique terms alone, without bounds, with H found by a few turns."""
    w, alpha, beta, log_cap = cliques.weight, cliques.alpha, cliques.beta, cliques.log_cap
    start, end = cliques.starts[k], cliques.starts[k + 1]
    gap, coefficient, log_sum = (cliques.base[k, 0] - anchor) + (cliques.base[k, 1] - offset), w * alpha / 2, 0.0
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
    if 1 / SQUARABLE < inverse_root < SQUARABLE:
        cliques.anchor[k], cliques.mass[k] = 0.0, inverse_root**-2
        cliques.offset[k] = w * inverse_root * (math.log(cliques.mass[k]) - log_cap - log_sum)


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
    return s if w else mass, sum_pv * s / mass if w and mass else sum_pv, sum_c, sum_cv, sum_cvv, sensitivity


@inner_kernel
def respond_clique(arms: Arms, cliques: Cliques, k: int, anchor: float, offset: float) -> tuple[float, float]:
    """Set the clique's arms for λ = anchor + offset. Returns ds/dλ and the largest d(ln p)/dλ."""
    w, alpha, beta, log_cap = cliques.weight, cliques.alpha, cliques.beta, cliques.log_cap
    low, high, earlier, last = -np.inf, np.inf, np.inf, np.inf
    mass_slope = sensitivity = 0.0
    for _ in range(MOST_ITERATIONS):
        s, sum_pv, sum_c, sum_cv, sum_cvv, sensitivity = _settle_mass(arms, cliques, k)
        s = max(s, TINY)
        scale, log_share = w / math.sqrt(s), math.log(s) - log_cap
        entropy = log_share - sum_pv / s
        gradient = scale * ((entropy - alpha) / 2 - log_share)
        distance = ((cliques.base[k, 0] - anchor) + cliques.anchor[k]) + (
            cliques.base[k, 1] + cliques.offset[k] - offset
        )
        excess = distance + gradient - beta / s
        # The derivatives of s, H and the excess with respect to ν.
        coupling = scale / (2 * s)
        mass_slope = sum_c / (1 - coupling * sum_cv)
        entropy_slope = ((log_share - entropy) * mass_slope - sum_cv - coupling * sum_cvv * mass_slope) / s
        slope = 1 + (beta / s - gradient / 2 - scale) * mass_slope / s + scale * entropy_slope / 2
        cliques.price_slope[k] = 1 / slope
        step = -excess / slope
        noise = ROUNDINGS * (abs(distance) + abs(gradient) + beta / s + abs(offset))
        if (sensitivity > 0 and min(abs(step), high - low) * sensitivity < PRICE_TOLERANCE) or abs(excess) <= noise:
            break
        x = cliques.offset[k]
        low, high = (low, x) if excess > 0 else (x, high)
        if mass_slope > 0 and distance > 0 and excess < -distance:  # far too little mass: aim by logarithms
            step *= math.log1p(-excess / distance) / (-excess / (distance - excess))
        guess = safeguard(x, step, low, high, earlier, max(scale, cliques.separable_weight))
        cliques.offset[k] = guess
        if abs(guess - x) <= SHORT_STEP * abs(x) and abs(x) * sensitivity > COARSE_OFFSET:
            cliques.anchor[k], cliques.offset[k] = add(cliques.anchor[k], 0.0, guess)
        if cliques.offset[k] == x:
            break
        moved = guess - cliques.offset[k]
        low, high = low - moved - ROUNDINGS * abs(moved), high - moved + ROUNDINGS * abs(moved)
        earlier, last = last, guess - x
    else:
        arms.p[cliques.starts[k]] = np.nan
    return mass_slope * cliques.price_slope[k], sensitivity * cliques.price_slope[k]


@kernel
def fill_clique(arms: Arms, cliques: Cliques, k: int, anchor: float, offset: float) -> tuple[float, float]:
    """As `respond_clique` for the barrier alone, where the cheapest arms fill up until β/s = cost − λ."""
    beta, start, end = cliques.beta, cliques.starts[k], cliques.starts[k + 1]
    mass, mass_slope, sensitivity = arms.lower[start:end].sum(), 0.0, 0.0
    for i in start + np.argsort(arms.high[start:end]):
        gap = ((cliques.base[k, 0] - anchor) + arms.high[i]) + (cliques.base[k, 1] + arms.low[i] - offset)
        wanted = arms.lower[i] + (beta / gap - mass if gap > 0 else np.inf)
        arms.p[i], arms.log_p[i] = min(max(wanted, arms.lower[i]), arms.upper[i]), np.nan
        mass += arms.p[i] - arms.lower[i]
        arms.inverse_curvature[i] = mass / gap if arms.p[i] == wanted else 0.0
        if arms.inverse_curvature[i]:
            mass_slope, sensitivity = mass / gap, 1 / gap
    return mass_slope, sensitivity
