"""One clique's answer to the multiplier λ.

Inside a clique of mass s, the Tsallis–Shannon term is Shannon entropy of weight w/√s. So for a price ν,
s solves s = Σ p_i(ν, s); and ν solves ν + w(−ln s + (H − α)/2)/√s − β/s = λ. Both are monotone.
"""

import math
from typing import NamedTuple

import numpy as np

from cvxbandits.solvers.fast.arithmetic import add, inner_kernel, kernel, safeguard
from cvxbandits.solvers.fast.arms import MOST_ITERATIONS, Arms, lower_costs, respond
from cvxbandits.validation import Array


class Cliques(NamedTuple):
    """The partition, with arms numbered clique by clique, and where each clique's last search ended."""

    starts: Array
    numbers: Array  # w, α and β; ln of the most that an arm can hold; the largest separable weight
    base: Array  # (cliques, 2): the least cost, in two parts, which is taken off the costs
    anchor: Array  # ν is the unevaluated sum base + anchor + offset
    offset: Array
    mass: Array
    gain: Array  # dν/dλ


@kernel
def subtract_gradients(arms: Arms, cliques: Cliques, previous: Array, log_previous: Array) -> None:
    """Take the clique terms' gradient at `previous` off the costs."""
    w, alpha, beta = cliques.numbers[:3]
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
        cliques.offset[k], cliques.mass[k], cliques.gain[k] = 0.0, math.exp(cliques.numbers[3]), 0.0


@inner_kernel
def guess_clique(arms: Arms, cliques: Cliques, k: int, anchor: float, offset: float) -> None:
    """Start the search at the answer for the clique terms alone, without bounds, with H found by a few turns."""
    w, alpha, beta, log_most = cliques.numbers[0], cliques.numbers[1], cliques.numbers[2], cliques.numbers[3]
    start, end = cliques.starts[k], cliques.starts[k + 1]
    gap, pull, log_sum = (cliques.base[k, 0] - anchor) + (cliques.base[k, 1] - offset), w * alpha / 2, 0.0
    if not (w and gap > 0 and cliques.numbers[4] == 0):
        return
    for _ in range(1 if end - start == 1 else 2):
        inverse_root = 2 * gap / (pull + math.sqrt(pull * pull + 4 * beta * gap))  # of β/s + pull/√s = gap
        weights = mean = 0.0
        for i in range(start, end):
            cost = arms.high[i] / (w * inverse_root)
            weights, mean = weights + math.exp(-cost), mean + cost * math.exp(-cost)
        log_sum = math.log(weights)
        pull = w * (alpha + log_sum - mean / weights) / 2
        pull = max(pull, w * alpha / 4)
    if 1e-140 < inverse_root < 1e140:
        cliques.anchor[k], cliques.mass[k] = 0.0, inverse_root**-2
        cliques.offset[k] = w * inverse_root * (math.log(cliques.mass[k]) - log_most - log_sum)


@inner_kernel
def _settle_mass(arms: Arms, cliques: Cliques, k: int) -> tuple[float, float, float, float, float, float]:
    """Solve s = Σ p_i(ν, s).

    With v = ln(p/most) and c the compliances, returns s, Σ pv, Σ c, Σ cv, Σ cv² and max c/p.
    """
    w, log_most = cliques.numbers[0], cliques.numbers[3]
    s = cliques.mass[k]
    low, high, earlier, last = -690 - math.log(s), np.inf, np.inf, np.inf  # the bracket is on ln s, from the present s
    mass = moment = give = first = second = keenest = 0.0
    for _ in range(MOST_ITERATIONS):
        scale = w / math.sqrt(s)
        mass = moment = give = first = second = keenest = 0.0
        for i in range(cliques.starts[k], cliques.starts[k + 1]):
            price = (cliques.anchor[k] - arms.high[i]) + cliques.offset[k]
            respond(arms, i, price, scale * log_most - arms.low[i], scale)
            p, c = arms.p[i], arms.compliance[i]
            if p > 0:
                v = arms.log_p[i] - log_most if w else 0.0
                mass, moment, give = mass + p, moment + p * v, give + c
                first, second, keenest = first + c * v, second + c * v * v, max(keenest, c / p)
        excess = math.log(s / mass)
        step = -excess / (1 - scale * first / (2 * mass))
        if w == 0 or min(abs(step), high - low) < 5e-16:
            break
        low, high = (low, 0.0) if excess > 0 else (0.0, high)
        step = safeguard(0.0, step, low, high, earlier, 1.0)
        s, low, high, earlier, last = s * math.exp(step), low - step, high - step, last, step
    cliques.mass[k] = s
    return s if w else mass, moment * s / mass if w and mass else moment, give, first, second, keenest


@inner_kernel
def respond_clique(arms: Arms, cliques: Cliques, k: int, anchor: float, offset: float) -> tuple[float, float]:
    """Set the clique's arms for λ = anchor + offset. Returns ds/dλ and the largest d(ln p)/dλ."""
    w, alpha, beta, log_most = cliques.numbers[0], cliques.numbers[1], cliques.numbers[2], cliques.numbers[3]
    low, high, earlier, last = -np.inf, np.inf, np.inf, np.inf
    growth = keenest = 0.0
    for _ in range(MOST_ITERATIONS):
        s, moment, give, first, second, keenest = _settle_mass(arms, cliques, k)
        s = max(s, 1e-300)
        scale, log_share = w / math.sqrt(s), math.log(s) - log_most
        entropy = log_share - moment / s
        pull = scale * ((entropy - alpha) / 2 - log_share)
        distance = ((cliques.base[k, 0] - anchor) + cliques.anchor[k]) + (
            cliques.base[k, 1] + cliques.offset[k] - offset
        )
        excess = distance + pull - beta / s
        # The derivatives of s, H and the excess with respect to ν.
        tilt = scale / (2 * s)
        growth = give / (1 - tilt * first)
        spread = ((log_share - entropy) * growth - first - tilt * second * growth) / s
        slope = 1 + (beta / s - pull / 2 - scale) * growth / s + scale * spread / 2
        cliques.gain[k] = 1 / slope
        step = -excess / slope
        noise = 4e-16 * (abs(distance) + abs(pull) + beta / s + abs(offset))
        if (keenest > 0 and min(abs(step), high - low) * keenest < 4e-15) or abs(excess) <= noise:
            break
        x = cliques.offset[k]
        low, high = (low, x) if excess > 0 else (x, high)
        if growth > 0 and distance > 0 and excess < -distance:  # far too little mass: aim by logarithms
            step *= math.log1p(-excess / distance) / (-excess / (distance - excess))
        guess = safeguard(x, step, low, high, earlier, max(scale, cliques.numbers[4]))
        cliques.offset[k] = guess
        if abs(guess - x) <= 1e-6 * abs(x) and abs(x) * keenest > 100:  # the offset is short of digits
            cliques.anchor[k], cliques.offset[k] = add(cliques.anchor[k], 0.0, guess)
        if cliques.offset[k] == x:
            break
        moved = guess - cliques.offset[k]
        low, high = low - moved - 4e-16 * abs(moved), high - moved + 4e-16 * abs(moved)
        earlier, last = last, guess - x
    else:
        arms.p[cliques.starts[k]] = np.nan
    return growth * cliques.gain[k], keenest * cliques.gain[k]


@kernel
def fill_clique(arms: Arms, cliques: Cliques, k: int, anchor: float, offset: float) -> tuple[float, float]:
    """As `respond_clique` for the barrier alone, where the cheapest arms fill up until β/s = cost − λ."""
    beta, start, end = cliques.numbers[2], cliques.starts[k], cliques.starts[k + 1]
    mass, growth, keenest = arms.lower[start:end].sum(), 0.0, 0.0
    for i in start + np.argsort(arms.high[start:end]):
        gap = ((cliques.base[k, 0] - anchor) + arms.high[i]) + (cliques.base[k, 1] + arms.low[i] - offset)
        wanted = arms.lower[i] + (beta / gap - mass if gap > 0 else np.inf)
        arms.p[i], arms.log_p[i] = min(max(wanted, arms.lower[i]), arms.upper[i]), np.nan
        mass += arms.p[i] - arms.lower[i]
        arms.compliance[i] = mass / gap if arms.p[i] == wanted else 0.0
        if arms.compliance[i]:
            growth, keenest = mass / gap, 1 / gap
    return growth, keenest
