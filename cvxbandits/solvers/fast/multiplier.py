"""Any built-in step, by a safeguarded root-find on the multiplier λ of Σ p = total.

λ is held as the unevaluated sum anchor + offset. Moving the anchor next to the costs that matter
keeps their differences exact, however large the costs are.
"""

import math

import numpy as np

from cvxbandits.solvers.fast.arithmetic import add, kernel, safeguard
from cvxbandits.solvers.fast.arms import MOST_ITERATIONS, Arms, fill_costs, lower_costs, price_of, respond
from cvxbandits.solvers.fast.cliques import (
    Cliques,
    fill_clique,
    guess_clique,
    respond_clique,
    start_cliques,
    subtract_gradients,
)
from cvxbandits.validation import Array


@kernel
def solve_rows(
    losses: Array,
    exponents: Array,
    weights: Array,
    previous: Array,
    log_previous: Array,
    lower: Array,
    upper: Array,
    total: float,
    starts: Array | None,
    clique_numbers: Array,
    p: Array,
    log_p: Array,
) -> bool:
    """Fill p and ln p for each row, and say whether every root was found.

    `total` is NaN on the box. `previous` has no rows for FTRL. `weights` has the shape (rows, terms,
    arms), with one row if all share it, and so has `clique_numbers`.
    """
    n, mirror, found = losses.shape[1], len(previous) > 0, True
    high, low, compliance = np.empty(n), np.empty(n), np.empty(n)
    log_lower, log_upper = np.log(np.maximum(lower, 0.0)), np.log(upper)
    for row in range(len(losses)):
        own = weights[min(row, len(weights) - 1)]
        arms = Arms(exponents, own, high, low, lower, upper, log_lower, log_upper, p[row], log_p[row], compliance)
        log_p[row] = log_upper - math.log(n)
        before, log_before = (previous[row], log_previous[row]) if mirror else (high, high)
        fill_costs(arms, losses[row], before, log_before, mirror)
        if starts is None:
            found &= _find(arms, None, total)
        else:
            count = len(starts) - 1
            numbers = np.append(
                clique_numbers[min(row, len(clique_numbers) - 1)],
                np.array([log_upper.max(), own.max() if own.size else 0.0]),
            )
            work = np.empty((4, count))
            cliques = Cliques(starts, numbers, np.empty((count, 2)), work[0], work[1], work[2], work[3])
            if mirror:
                subtract_gradients(arms, cliques, before, log_before)
            found &= _find(arms, cliques, total)
    return found


@kernel
def _respond_all(arms: Arms, cliques: Cliques | None, anchor: float, offset: float) -> tuple[float, float, float]:
    """Set every arm for this λ. Returns dΣp/dλ, the largest d(ln p)/dλ, and the rounding error of the p."""
    slope = keenest = error = 0.0
    if cliques is None:
        for i in range(len(arms.p)):
            price, price_low = add(anchor, -arms.low[i], -arms.high[i])
            price, price_low = add(price, price_low, offset)
            error += respond(arms, i, price, price_low, 0.0)
            if arms.compliance[i] and arms.p[i]:
                keenest = max(keenest, arms.compliance[i] / abs(arms.p[i]))
            slope += arms.compliance[i]
    else:
        barrier_alone = cliques.numbers[0] == 0 and cliques.numbers[4] == 0
        for k in range(len(cliques.anchor)):
            if barrier_alone:
                growth, keen = fill_clique(arms, cliques, k, anchor, offset)
            else:
                growth, keen = respond_clique(arms, cliques, k, anchor, offset)
            slope, keenest = slope + growth, max(keenest, keen)
    return slope, keenest, error


@kernel
def _first_guess(arms: Arms, total: float) -> tuple[int, float]:
    """The arm that completes the total when cheaper arms are filled first, and its price at its ceiling."""
    least, spare = arms.high.min(), total - arms.lower.sum()
    prices = np.empty(len(arms.p))
    for i in range(len(prices)):
        roomy = arms.upper[i] > arms.lower[i]
        prices[i] = (arms.high[i] - least) + price_of(arms, i, arms.upper[i]) if roomy else np.inf
    marginal = prices.argmin()
    if arms.upper[marginal] - arms.lower[marginal] < spare:
        for marginal in np.argsort(prices):
            spare -= arms.upper[marginal] - arms.lower[marginal]
            if spare <= 1e-15 * abs(total):
                break
    ceiling = min(arms.upper[marginal], arms.lower[marginal] + total - arms.lower.sum())
    return int(marginal), price_of(arms, marginal, ceiling)


@kernel
def _predict(arms: Arms, cliques: Cliques, anchor: float, offset: float, change: float, keenest: float) -> None:
    """Start each clique's search near its answer, now that λ has moved by `change`."""
    for k in range(len(cliques.anchor)):
        if abs(change) * keenest < 0.01:
            cliques.offset[k] += cliques.gain[k] * change
        else:
            guess_clique(arms, cliques, k, anchor, offset)


@kernel
def _find(arms: Arms, cliques: Cliques | None, total: float) -> bool:
    if math.isnan(total):
        if cliques is not None:
            start_cliques(arms, cliques)
        _respond_all(arms, cliques, 0.0, 0.0)
        return True
    marginal, offset = _first_guess(arms, total)
    for _ in range(2):  # make the marginal arm's cost 0, so that even its low part cannot swamp the price
        lower_costs(arms, 0, len(arms.p), arms.high[marginal])
    anchor = 0.0
    if cliques is not None:
        start_cliques(arms, cliques)
    scale = arms.weights.max() if arms.weights.size else 0.0
    if cliques is not None:
        w, alpha, beta = cliques.numbers[:3]
        pull = w * alpha / (2 * math.sqrt(abs(total))) + beta / abs(total)
        offset, scale = offset - pull, max(scale, pull)
    low, high, earlier, last = -np.inf, np.inf, np.inf, np.inf
    keenest = last_reach = np.nan
    for _ in range(MOST_ITERATIONS):
        if cliques is not None:
            _predict(arms, cliques, anchor, offset, last, keenest)
        slope, keenest, error = _respond_all(arms, cliques, anchor, offset)
        excess = -total
        for p in arms.p:
            excess, error = add(excess, error, p)
        excess += error
        free = rounded = give = 0.0
        for i, p in enumerate(arms.p):
            # An arm just on a bound can move only one way, and what it holds is exact.
            if arms.compliance[i] and p != (arms.upper[i] if excess < 0 else arms.lower[i] if excess > 0 else np.nan):
                free, give = free + abs(p), give + arms.compliance[i]
                if cliques is not None or not math.isnan(arms.log_p[i]):
                    rounded += abs(p) * (1 + (0.0 if math.isnan(arms.log_p[i]) else abs(arms.log_p[i])))
        slope *= give / arms.compliance.sum() if give else 0.0
        if excess == 0 and free == 0 and np.any((arms.p == 0) & np.isfinite(arms.log_p)):
            excess = 1e-300  # the mass that has underflowed, which decides λ and so their logarithms
        step = -excess / slope
        if math.isnan(excess):
            return False
        if abs(excess) <= 3e-16 * rounded or (keenest > 0 and abs(step) * keenest < 1e-14):
            return True
        if (high - low) * keenest < 1e-14 and abs(excess) < 1e-13 * free:
            return True
        low, high = (low, offset) if excess > 0 else (offset, high)
        if rounded and excess < free:
            # The free mass is taken to be a power of λ, whose exponent the last two points reveal.
            reach, growth = free / slope, math.log1p(-excess / free)
            bend = (reach - last_reach) / last
            step = reach * (math.expm1(bend * growth) / bend if -1.1 < bend < -1e-6 else growth)
            last_reach = reach
        guess = safeguard(offset, step, low, high, earlier, scale)
        earlier, last = last, guess - offset
        if guess != offset:
            offset = guess
            continue
        anchor, offset = add(anchor, 0.0, guess)  # the offset has no digits left
        if offset == guess or abs(guess) * keenest < 10:
            return abs(excess) <= 1e-12 * max(abs(total), free)
        low, high, earlier, last = offset - 4e-16 * abs(guess), offset + 4e-16 * abs(guess), np.inf, np.inf
    return False
