"""Steps with clique terms, by a safeguarded root-find on the multiplier λ of Σ p = total.

λ is held as the unevaluated sum anchor + offset. Moving the anchor next to the costs that matter
keeps their differences exact, however large the costs are. Most answers are then checked and refined by `correct`.
"""

import math

import numpy as np

from cvxbandits.solvers.fast.arithmetic import (
    HIGH,
    LOW,
    MOST_ITERATIONS,
    ROUNDINGS,
    TINY,
    add,
    allocating_kernel,
    kernel,
    pick,
    plain_kernel,
    safeguard,
)
from cvxbandits.solvers.fast.arms import Arms, fill_costs, lower_costs, price_of
from cvxbandits.solvers.fast.cliques import (
    Cliques,
    fill_clique,
    guess_clique,
    lower_bases,
    make_cliques,
    predict_mass,
    respond_clique,
    start_cliques,
    well_conditioned,
)
from cvxbandits.solvers.fast.correction import Row, correct
from cvxbandits.validation import Array

TOLERANCE = 1e-14  # on ln p: a thousandth of the error that the engine allows itself
SUM_ROUNDING = 3e-16  # the relative error of a p = exp(u), per unit of 1 + |u|
BRACKETED_EXCESS = 1e-13  # relative to the free mass: more than this in a closed bracket is a jump, not a root
STALLED_EXCESS = 1e-12  # relative to the total: the most that is accepted once λ can be resolved no further
FILLED = 1e-15  # relative to the total: what is left after subtracting caps may be rounding alone
LINEAR_RANGE = 0.01  # a change of ln p over which a tangent is a better start than a fresh guess
FINE_OFFSET = 10  # while d(ln p)/d(ln offset) is below this, moving the anchor would gain less than a digit
# The free mass goes as |λ|^(1/a), with a from −1 (log-barrier) to 0 (Shannon). An estimate of a outside this
# range is noise, or as good as 0.
LEAST_EXPONENT, GREATEST_EXPONENT = -1.1, -1e-6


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
    starts: Array,
    clique_terms: Array,
    correcting: bool | None,
    p: Array,
    log_p: Array,
) -> bool:
    """Solve the rows whose p starts with NaN, and say whether all were solved. The others keep that mark.

    The first arguments are those of a `Layout`. `clique_terms` has the shape (rows, terms, 3). Where `correcting` is
    None, a row that needs the correction in double-double is left, and numba need not compile that.
    """
    n, mirror, solved, exponents = losses.shape[1], len(previous) > 0, True, np.empty(len(q))
    high, low, inverse_curvature = np.empty(n), np.empty(n), np.empty(n)
    log_lower, log_upper, log_before = np.empty(n), np.empty(n), np.empty(n)
    log_arms, bounds_known = math.log(n), False
    for t in range(len(q)):
        exponents[t] = q[t] - 1
    for row in range(len(losses)):
        if not math.isnan(p[row, 0]):
            continue
        own, floors, caps = pick(weights, row), pick(lower, row), pick(upper, row)
        given = previous[row] if mirror else high[:0]
        for i in range(n):
            if not bounds_known:
                log_lower[i], log_upper[i] = math.log(max(floors[i], 0.0)), math.log(caps[i])
            log_p[row, i] = log_upper[i] - log_arms
            if mirror:
                log_before[i] = given[i] if given_as_logarithm else math.log(given[i])
        bounds_known = len(lower) == len(upper) == 1
        arms = Arms(
            exponents, own, high, low, floors, caps, log_lower, log_upper, p[row], log_p[row], inverse_curvature
        )
        fill_costs(arms, losses[row], high[:0] if given_as_logarithm else given, log_before, anchored)
        terms = pick(clique_terms, row)
        cliques = make_cliques(arms, starts, terms)
        found = start_cliques(arms, cliques, log_before, mirror) and _find(arms, cliques, total)
        if found and (mirror or len(q) or not cliques.weight or not well_conditioned(arms, cliques)):
            found = False
            if correcting is not None:
                found = correct(arms, cliques, Row(losses[row], q, terms, given, given_as_logarithm), total)
        if not found:
            solved, p[row, 0] = False, np.nan
    return solved


@plain_kernel
def _respond_all(arms: Arms, cliques: Cliques, anchor: float, offset: float) -> tuple[float, float]:
    """Set every arm for this λ. Returns dΣp/dλ and the sensitivity max d(ln p)/dλ."""
    slope = sensitivity = 0.0
    barrier_alone = cliques.weight == 0 and cliques.separable_weight == 0
    for k in range(len(cliques.anchor)):
        if barrier_alone:
            mass_slope, own_sensitivity = fill_clique(arms, cliques, k, anchor, offset)
        else:
            mass_slope, own_sensitivity = respond_clique(arms, cliques, k, anchor, offset)
        slope, sensitivity = slope + mass_slope, max(sensitivity, own_sensitivity)
    return slope, sensitivity


@allocating_kernel
def _first_guess(arms: Arms, costs: Array, total: float) -> tuple[int, float]:
    """The arm that completes the total when cheaper arms are filled first, and its price at its ceiling."""
    floors = arms.lower.sum()
    least, spare = costs.min(), total - floors
    prices = np.empty(len(arms.p))
    for i in range(len(prices)):
        movable = arms.upper[i] > arms.lower[i]
        prices[i] = (costs[i] - least) + price_of(arms, i, arms.upper[i]) if movable else np.inf
    marginal = prices.argmin()
    if arms.upper[marginal] - arms.lower[marginal] < spare:
        for marginal in np.argsort(prices):
            spare -= arms.upper[marginal] - arms.lower[marginal]
            if spare <= FILLED * abs(total):
                break
    ceiling = min(arms.upper[marginal], arms.lower[marginal] + total - floors)
    return int(marginal), price_of(arms, marginal, ceiling)


@allocating_kernel
def _centre_cliques(arms: Arms, cliques: Cliques, total: float) -> float:
    """Make both the marginal arm's cost and its clique's base 0. Returns the arm's price."""
    costs, least = arms.high.copy(), cliques.base[:, HIGH].min()
    for k in range(len(cliques.anchor)):
        for i in range(cliques.starts[k], cliques.starts[k + 1]):
            costs[i] += (cliques.base[k, HIGH] - least) + cliques.base[k, LOW]
    marginal, price = _first_guess(arms, costs, total)
    k = 0
    while cliques.starts[k + 1] <= marginal:
        k += 1
    for _ in range(2):
        lower_bases(cliques, cliques.base[k, HIGH])
    for _ in range(2):
        cost = arms.high[marginal]
        lower_costs(arms, cliques.starts[k], cliques.starts[k + 1], cost)
        lower_bases(cliques, cost)
    cliques.base[k] = 0.0
    return price


@plain_kernel
def _predict(arms: Arms, cliques: Cliques, anchor: float, offset: float, change: float, sensitivity: float) -> None:
    """Start each clique's search near its answer, now that λ has moved by `change`."""
    for k in range(len(cliques.anchor)):
        if abs(change) * sensitivity < LINEAR_RANGE:
            cliques.offset[k] += cliques.price_slope[k] * change
            predict_mass(cliques, k, cliques.price_slope[k] * change)
        else:
            guess_clique(arms, cliques, k, anchor, offset)


@plain_kernel
def _find(arms: Arms, cliques: Cliques, total: float) -> bool:
    """Leave the answer in `arms`, and say whether it was found."""
    if math.isnan(total):
        _respond_all(arms, cliques, 0.0, 0.0)
        return True
    clique_gradient = cliques.weight * cliques.alpha / (2 * math.sqrt(abs(total))) + cliques.beta / abs(total)
    anchor, offset = 0.0, _centre_cliques(arms, cliques, total) - clique_gradient
    scale = max(cliques.separable_weight, clique_gradient)
    low, high, earlier, last = -np.inf, np.inf, np.inf, np.inf
    sensitivity = last_inverse_rate = np.nan
    for _ in range(MOST_ITERATIONS):
        _predict(arms, cliques, anchor, offset, last, sensitivity)
        slope, sensitivity = _respond_all(arms, cliques, anchor, offset)
        excess, error, underflow = -total, 0.0, False
        for i in range(len(arms.p)):
            excess, error = add(excess, error, arms.p[i])
            underflow |= arms.p[i] == 0 and math.isfinite(arms.log_p[i])
        excess += error
        free = rounded = free_slope = whole_slope = 0.0
        for i in range(len(arms.p)):
            p, whole_slope = arms.p[i], whole_slope + arms.inverse_curvature[i]
            # An arm just on a bound can move only one way, and what it holds is exact.
            blocking = arms.upper[i] if excess < 0 else arms.lower[i] if excess > 0 else np.nan
            if arms.inverse_curvature[i] and p != blocking:
                free, free_slope = free + abs(p), free_slope + arms.inverse_curvature[i]
                rounded += abs(p) * (1 + (0.0 if math.isnan(arms.log_p[i]) else abs(arms.log_p[i])))
        slope *= free_slope / whole_slope if free_slope else 0.0
        if excess == 0 and free == 0 and underflow:
            excess = TINY  # the mass that has underflowed, which decides λ and so their logarithms
        step = -excess / slope
        if math.isnan(excess):
            return False
        if abs(excess) <= SUM_ROUNDING * rounded or (sensitivity > 0 and abs(step) * sensitivity < TOLERANCE):
            return True
        if (high - low) * sensitivity < TOLERANCE and abs(excess) < BRACKETED_EXCESS * free:
            return True
        low, high = (low, offset) if excess > 0 else (offset, high)
        if rounded and excess < free:
            # The free mass is taken to be a power of λ, whose exponent the last two points reveal.
            inverse_rate, log_ratio = free / slope, math.log1p(-excess / free)
            exponent = (inverse_rate - last_inverse_rate) / last
            step = inverse_rate * (
                math.expm1(exponent * log_ratio) / exponent
                if LEAST_EXPONENT < exponent < GREATEST_EXPONENT
                else log_ratio
            )
            last_inverse_rate = inverse_rate
        guess = safeguard(offset, step, low, high, earlier, scale)
        earlier, last = last, guess - offset
        if guess != offset:
            offset = guess
            continue
        anchor, offset = add(anchor, 0.0, guess)  # the offset has no digits left
        if offset == guess or abs(guess) * sensitivity < FINE_OFFSET:
            return abs(excess) <= STALLED_EXCESS * max(abs(total), free)
        low, high, earlier, last = offset - ROUNDINGS * abs(guess), offset + ROUNDINGS * abs(guess), np.inf, np.inf
    return False
