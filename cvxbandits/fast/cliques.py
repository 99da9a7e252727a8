"""Steps with a Tsallis–Shannon term and a clique barrier, by a root-find on the multiplier λ of Σ p = total.

λ is held as the unevaluated sum anchor + offset. Moving the anchor next to the costs that matter
keeps their differences exact, however large the costs are. A row that is not `well_conditioned` is given up.
"""

import math
from typing import Any

import numpy as np

from cvxbandits.fast.arithmetic import (
    HIGH,
    LOW,
    MOST_ITERATIONS,
    NEAR_UNDERFLOW,
    ROUNDINGS,
    add,
    allocating_kernel,
    inner_kernel,
    kernel,
    pick,
    plain_kernel,
    safeguard,
)
from cvxbandits.fast.clique import (
    Arms,
    Cliques,
    guess_clique,
    lower_bases,
    lower_costs,
    predict_mass,
    respond_clique,
    start_cliques,
    well_conditioned,
)
from cvxbandits.fast.layout import Unfinished, answered, is_masked, lay_out, stacked, terms_of
from cvxbandits.solution import Solution
from cvxbandits.validation import Array

TOLERANCE = 1e-14  # on ln p: a thousandth of the error that the engine allows itself
EXP_ROUNDING = 3e-16  # the relative error of a p = exp(u), per unit of 1 + |u|
BRACKETED_EXCESS = 1e-13  # relative to the free mass: more than this in a closed bracket is a jump, not a root
STALLED_EXCESS = 1e-12  # relative to the total: the most that is accepted once λ can be resolved no further
FILLED = 1e-15  # relative to the total: what is left after subtracting caps may be rounding alone
LINEAR_RANGE = 0.01  # a change of ln p over which a tangent is a better start than a fresh guess
FINE_OFFSET = 10  # while d(ln p)/d(ln offset) is below this, moving the anchor would gain less than a digit
# The free mass goes as |λ|^(1/a), with a from −1 (log-barrier) to 0 (Shannon). An estimate of a outside this
# range is noise, or as good as 0.
LEAST_EXPONENT, GREATEST_EXPONENT = -1.1, -1e-6


def solve(step: Any) -> Solution | Unfinished | None:
    """Solve one Tsallis–Shannon term, and at most one barrier on the same cliques."""
    entropy, *barriers = sorted(terms_of(step), key=lambda term: not term.modelled)
    if not entropy.modelled or len(barriers) > 1 or is_masked(step) or (step.is_mirror and step.fixed is not None):
        return None
    if any(barrier.modelled or barrier.cliques != entropy.cliques for barrier in barriers):
        return None
    layout, order = lay_out(step), entropy.order
    with np.errstate(divide="ignore", invalid="ignore"):
        log_previous = layout.previous if layout.given_as_logarithm else np.log(layout.previous)
    by_clique = (values.take(order, axis=-1) for values in (layout.losses, log_previous, layout.lower, layout.upper))
    weights = stacked([entropy.weight, barriers[0].weight if barriers else 0.0], step, 1)
    p, log_p = np.empty(layout.losses.shape), np.empty(layout.losses.shape)
    _solve_rows(*by_clique, step.domain.total, entropy.starts, entropy.alpha, weights, p, log_p)
    p[:, order], log_p[:, order] = p.copy(), log_p.copy()
    return answered(step, p, log_p)


@kernel
def _solve_rows(
    losses: Array,
    log_previous: Array,
    lower: Array,
    upper: Array,
    total: float,
    starts: Array,
    alpha: float,
    weights: Array,
    p: Array,
    log_p: Array,
) -> None:
    """Fill in each row, or put NaN there. `weights` has w and β, in the shape (rows, 2, 1)."""
    n, count, floors, caps = losses.shape[1], len(starts) - 1, lower[0], upper[0]
    high, low, inverse_curvature, log_floors, log_caps = np.empty(n), np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    base, work, log_cap = np.empty((count, 2)), np.empty((7, count)), -np.inf
    for i in range(n):
        log_floors[i], log_caps[i] = math.log(floors[i]), math.log(caps[i])
        log_cap = max(log_cap, log_caps[i])
    for row in range(len(losses)):
        for i in range(n):
            high[i], low[i] = losses[row, i], 0.0
        arms = Arms(high, low, floors, caps, log_floors, log_caps, p[row], log_p[row], inverse_curvature)
        w, beta = pick(weights, row)[0, 0], pick(weights, row)[1, 0]
        cliques = Cliques(
            starts, w, alpha, beta, log_cap, base, work[0], work[1], work[2], work[3], work[4], work[5], work[6]
        )
        started = w > 0 and start_cliques(arms, cliques, log_previous[row] if len(log_previous) else high[:0])
        if not (started and _find(arms, cliques, total) and well_conditioned(arms, cliques)):
            p[row, 0] = np.nan


@plain_kernel
def _respond_all(arms: Arms, cliques: Cliques, anchor: float, offset: float) -> tuple[float, float]:
    """Set every arm for this λ. Returns dΣp/dλ and the sensitivity max d(ln p)/dλ."""
    slope = sensitivity = 0.0
    for k in range(len(cliques.anchor)):
        mass_slope, own_sensitivity = respond_clique(arms, cliques, k, anchor, offset)
        slope, sensitivity = slope + mass_slope, max(sensitivity, own_sensitivity)
    return slope, sensitivity


@allocating_kernel
def _marginal(arms: Arms, costs: Array, total: float) -> int:
    """The arm that completes the total when cheaper arms are filled first."""
    spare, marginal = total - arms.lower.sum(), costs.argmin()
    if arms.upper[marginal] - arms.lower[marginal] < spare:
        for marginal in np.argsort(costs):
            spare -= arms.upper[marginal] - arms.lower[marginal]
            if spare <= FILLED * abs(total):
                break
    return int(marginal)


@allocating_kernel
def _centre_cliques(arms: Arms, cliques: Cliques, total: float) -> None:
    """Make both the marginal arm's cost and its clique's base 0."""
    costs, least = arms.high.copy(), cliques.base[:, HIGH].min()
    for k in range(len(cliques.anchor)):
        for i in range(cliques.starts[k], cliques.starts[k + 1]):
            costs[i] += (cliques.base[k, HIGH] - least) + cliques.base[k, LOW]
    marginal = _marginal(arms, costs, total)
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


@plain_kernel
def _predict(arms: Arms, cliques: Cliques, anchor: float, offset: float, change: float, sensitivity: float) -> None:
    """Start each clique's search near its answer, now that λ has moved by `change`."""
    for k in range(len(cliques.anchor)):
        if abs(change) * sensitivity < LINEAR_RANGE:
            cliques.offset[k] += cliques.multiplier_slope[k] * change
            predict_mass(cliques, k, cliques.multiplier_slope[k] * change)
        else:
            guess_clique(arms, cliques, k, anchor, offset)


@inner_kernel
def _excess(arms: Arms, total: float) -> tuple[float, bool]:
    """Σ p less the total, and whether some p has underflowed."""
    excess, error, underflow = -total, 0.0, False
    for i in range(len(arms.p)):
        excess, error = add(excess, error, arms.p[i])
        underflow |= arms.p[i] == 0 and math.isfinite(arms.log_p[i])
    return excess + error, underflow


@inner_kernel
def _free_arms(arms: Arms, excess: float) -> tuple[float, float, float]:
    """The mass of the arms that can move against the excess, the size of its rounding, and their share of the slope."""
    free = rounded = free_slope = whole_slope = 0.0
    for i in range(len(arms.p)):
        p, whole_slope = arms.p[i], whole_slope + arms.inverse_curvature[i]
        # An arm just on a bound can move only one way, and what it holds is exact.
        blocked = (excess < 0 and p == arms.upper[i]) or (excess > 0 and p == arms.lower[i])
        if arms.inverse_curvature[i] and not blocked:
            free, free_slope = free + abs(p), free_slope + arms.inverse_curvature[i]
            rounded += abs(p) * (1 + abs(arms.log_p[i]))
    return free, rounded, free_slope / whole_slope if free_slope else 0.0


@plain_kernel
def _find(arms: Arms, cliques: Cliques, total: float) -> bool:
    """Leave the answer in `arms`, and say whether it was found."""
    _centre_cliques(arms, cliques, total)
    scale = cliques.weight * cliques.alpha / (2 * math.sqrt(total)) + cliques.beta / total  # a whole clique's gradient
    anchor, offset = 0.0, -scale
    low, high, earlier, last = -np.inf, np.inf, np.inf, np.inf
    sensitivity = last_inverse_rate = np.nan
    for _ in range(MOST_ITERATIONS):
        _predict(arms, cliques, anchor, offset, last, sensitivity)
        slope, sensitivity = _respond_all(arms, cliques, anchor, offset)
        excess, underflow = _excess(arms, total)
        free, rounded, share_of_slope = _free_arms(arms, excess)
        slope *= share_of_slope
        if excess == 0 and free == 0 and underflow:
            excess = NEAR_UNDERFLOW  # the mass that has underflowed, which decides λ and so their logarithms
        step = -excess / slope
        if math.isnan(excess):
            return False
        if abs(excess) <= EXP_ROUNDING * rounded or (sensitivity > 0 and abs(step) * sensitivity < TOLERANCE):
            return True
        if (high - low) * sensitivity < TOLERANCE and abs(excess) < BRACKETED_EXCESS * free:
            return True
        low, high = (low, offset) if excess > 0 else (offset, high)
        if rounded and excess < free:
            # The free mass is taken to be a power of λ, whose exponent the last two points reveal.
            inverse_rate, log_ratio = free / slope, math.log1p(-excess / free)
            exponent = (inverse_rate - last_inverse_rate) / last
            if LEAST_EXPONENT < exponent < GREATEST_EXPONENT:
                step = inverse_rate * (math.expm1(exponent * log_ratio) / exponent)
            else:
                step = inverse_rate * log_ratio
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
