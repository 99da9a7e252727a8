"""Separable steps on a simplex or a box, by a safeguarded root-find on the multiplier λ of Σ p = total.

Each arm takes the p at which its derivative g equals its price, λ − cost. Only the prices are kept, in two doubles
each, so costs that are large and close keep their differences. A row that is not `accurate` enough is given up.
"""

import math
from typing import Any

import numpy as np

from cvxbandits.fast.arithmetic import (
    ALLOWED,
    MOST_ITERATIONS,
    PAIR_ROUNDINGS,
    ROUNDINGS,
    add,
    inner_kernel,
    kernel,
    pick,
    plain_kernel,
    safeguard,
)
from cvxbandits.fast.arm import (
    ARM,
    ROUNDING,
    Arm,
    accurate,
    add_to_price,
    along_power_law,
    answer,
    at_previous,
    coordinate,
    differentiate,
    invert,
    move,
    offset_change,
    put,
    raise_price,
    shortfall,
    start_arms,
)
from cvxbandits.fast.atoms import atoms_of
from cvxbandits.fast.layout import Unfinished, answered, is_masked, lay_out, terms_of
from cvxbandits.solution import Solution
from cvxbandits.validation import Array

LAST_POWER_STEP = 4e-6  # a step along the power law leaves the cube of its length, which from here on is rounding
NEARLY_FULL = 0.75  # the share of its range that an arm starts with, where it cannot be at its cap
LAST_DIGITS = 1e-12  # relative to λ: a shorter step is taken as it is, since a bracket in doubles cannot follow it
MOST_BENT = 2.0  # the free mass goes as λ^(1/a). An estimate of |a| above this would send the next step far astray.
MOST_SEARCHES = 200  # about five values of λ are the rule, and halving a bracket's exponent and digits takes 130

# g at a bound, its error, and dg/dp there. An arm stays at its floor up to that price, and at its cap from that price.
END = np.dtype([(name, float) for name in ("g", "g_error", "slope")])
FLOOR, CAP = 0, 1


def solve(step: Any) -> Solution | Unfinished | None:
    total = step.domain.total
    if total is not None and not step.domain.plain and is_masked(step):  # the other arms' bounds may leave one point
        return None
    layout = lay_out(step)
    if (atoms := atoms_of(terms_of(step), layout)) is None:
        return None
    p, log_p = np.empty(layout.losses.shape), np.empty(layout.losses.shape)
    _solve_rows(*layout, atoms, np.nan if total is None else total, p, log_p)
    return answered(step, p, log_p)


@kernel
def _solve_rows(
    losses: Array,
    anchored: Array,
    weights: Array,
    previous: Array,
    given_as_logarithm: bool,
    lower: Array,
    upper: Array,
    atoms: Array,
    total: float,
    p: Array,
    log_p: Array,
) -> None:
    """Fill in each row, or put NaN there. The first arguments are those of a `Layout`. On a box the total is NaN."""
    n, spare, levels = losses.shape[1], 0.0, np.empty(losses.shape[1])
    starts, arms, scratch, ends = np.empty(n, ARM), np.empty(n, ARM), np.empty(n, ARM), np.empty((n, 2), END)
    own, anchoring = np.empty(len(atoms)), np.empty(len(atoms))
    shared = len(weights) == len(lower) == len(upper) == 1
    for row in range(len(losses)):
        if row == 0 or not shared:
            start_arms(starts, atoms, pick(weights, row), anchored, pick(lower, row), pick(upper, row), own, anchoring)
            _fill_ends(starts, ends, atoms, own)
            spare = _place(starts, atoms, own, total)
        for i in range(n):
            arms[i] = starts[i]
            if len(previous) and arms[i].floor < arms[i].cap:
                scratch[i] = starts[i]
                at_previous(scratch[i], atoms, anchoring, previous[row, i], given_as_logarithm)
                add_to_price(arms[i], scratch[i])
        found = spare > 0
        if found:
            level, scale = _first_prices(arms, losses[row], total, spare, levels)
            found = _search(arms, ends, atoms, own, total, level, scale)
        for i in range(n):
            p[row, i], log_p[row, i] = answer(arms[i]) if found else (np.nan, np.nan)


@plain_kernel
def _fill_ends(arms: Array, ends: Array, atoms: Array, own: Array) -> None:
    """Work out g at each arm's floor and cap."""
    for i in range(len(arms)):
        arm = arms[i]
        for end in (FLOOR, CAP):
            put(arm, arm.cap if end == CAP else arm.floor, 0.0)
            arm.g, arm.g_error, arm.slope = np.inf, 0.0, np.inf
            if arm.floor < arm.cap and arm.base < np.inf:
                differentiate(arm, atoms, own)
            record = ends[i, end]
            record.g, record.slope = arm.g, arm.slope
            record.g_error = arm.g_error if math.isfinite(arm.g) else 0.0


@plain_kernel
def _place(arms: Array, atoms: Array, own: Array, total: float) -> float:
    """Start each arm with nearly all that it can hold. Returns the total less the floors, 1 on a box, or NaN."""
    spare = total
    for i in range(len(arms)):
        if not -np.inf < arms[i].floor <= arms[i].cap:
            return np.nan
        spare -= arms[i].floor
    spare = 1.0 if math.isnan(total) else spare
    for i in range(len(arms)):
        arm = arms[i]
        if arm.floor < arm.cap:
            move(arm, coordinate(arm, min(spare, NEARLY_FULL * (arm.cap - arm.floor))))
            differentiate(arm, atoms, own)
    return spare


@plain_kernel
def _first_prices(arms: Array, losses: Array, total: float, spare: float, levels: Array) -> tuple[float, float]:
    """Take the losses off the prices, and add the λ at which the marginal arm stays where it starts.

    Returns that λ, measured from the marginal arm's cost, and a change of it that matters. `levels` is room to work in.
    """
    loss = price = price_low = level = scale = 0.0
    if not math.isnan(total):
        for i in range(len(arms)):
            levels[i] = losses[i] - shortfall(arms[i])
        marginal = _marginal(arms, levels, spare)
        arm = arms[marginal]
        loss, price, price_low, level, scale = losses[marginal], arm.price, arm.price_low, arm.g, arm.slope
    base, base_low = add(level, -price_low, -price)
    for i in range(len(arms)):
        arm = arms[i]
        difference, rounding = add(loss, 0.0, -losses[i])
        arm.price_error += PAIR_ROUNDINGS * (abs(arm.price) + abs(price) + abs(level) + abs(difference))
        raise_price(arm, base, base_low)
        raise_price(arm, difference, rounding)
    return level, scale


@plain_kernel
def _search(arms: Array, ends: Array, atoms: Array, own: Array, total: float, level: float, scale: float) -> bool:
    """Move λ from `level` to the root, and leave the answer in `arms`. Says whether it is accurate."""
    change, low, high, earlier, last = 0.0, -np.inf, np.inf, np.inf, np.inf
    for _ in range(MOST_SEARCHES):
        excess, excess_low, noise = -total, 0.0, 0.0
        free, mass, slope, curvature = 0, 0.0, 0.0, 0.0  # of the free arms: their offsets, and two derivatives of Σ p
        for i in range(len(arms)):
            arm = arms[i]
            raise_price(arm, change, 0.0)
            arm.price_error += PAIR_ROUNDINGS * abs(change)
            if not _respond(arm, ends[i], atoms, own):
                return False
            if arm.base:
                excess, excess_low = add(excess, excess_low, arm.base)
            if not math.isnan(arm.u):
                excess, excess_low = add(excess, excess_low, arm.offset)
                excess_low += offset_change(arm)
                inverse = 1 / arm.slope
                free, mass, slope = free + 1, mass + abs(arm.offset), slope + arm.dp_du * inverse
                curvature += arm.dp_du * inverse * inverse * (arm.dp_bend - arm.bend)
                noise += arm.dp_du * ((arm.g_error + arm.price_error) * inverse + _error_of_step(arm))
            else:
                noise += _error_of_bound(arm)
        if math.isnan(total):
            return _accurate(arms, ends, 0.0)
        noise += ROUNDING * abs(excess_low)
        excess += excess_low
        if abs(excess) <= noise:
            error = _multiplier_error(arms, ends, noise + abs(excess)) if free or noise else 0.0
            return _accurate(arms, ends, error)
        low, high = (low, level) if excess > 0 else (level, high)
        change = _power_step(excess, mass, slope, curvature)
        if not abs(change) < LAST_DIGITS * abs(level):
            change = safeguard(level, change, low, high, earlier, scale) - level
        if not change or math.isnan(excess):
            break
        level, earlier, last = level + change, last, change
    return False


@inner_kernel
def _marginal(arms: Array, levels: Array, spare: float) -> int:
    """The arm that completes the total when those with lower levels are filled first, found as quickselect does."""
    marginal = 0
    for i in range(len(arms)):
        marginal = i if levels[i] < levels[marginal] else marginal
    below, above, trial = -np.inf, np.inf, marginal
    while trial >= 0:
        room = 0.0
        for i in range(len(arms)):
            room += arms[i].cap - arms[i].floor if levels[i] <= levels[trial] else 0.0
        if room >= spare:
            marginal, above = trial, levels[trial]
        else:
            below = levels[trial]
        if below == -np.inf:  # the cheapest arms have room enough
            break
        start, trial = trial + len(arms) // 2, -1
        for i in range(start, start + len(arms)):
            if below < levels[i % len(arms)] < above:
                trial = i % len(arms)
                break
    return marginal


@inner_kernel
def _power_step(excess: float, mass: float, slope: float, curvature: float) -> float:
    """The change of λ that takes the excess off the mass, were that a power of λ with these derivatives."""
    if not excess < mass:
        return -excess / slope
    inverse_power = min(max(1 - (mass / slope) * (curvature / slope), -MOST_BENT), MOST_BENT)
    log_ratio = math.log1p(-excess / mass)
    growth = inverse_power * log_ratio
    return mass / slope * (math.expm1(growth) / inverse_power if abs(growth) > ROUNDING else log_ratio)


@inner_kernel
def _beyond(arm: Arm, end: Arm) -> float:
    """The price less g at a bound."""
    return (arm.price - end.g) + arm.price_low


@inner_kernel
def _respond(arm: Arm, ends: Array, atoms: Array, own: Array) -> bool:
    """Go to where g is the price, or to a bound, by Newton's method from the last point. Says whether that worked."""
    if _beyond(arm, ends[FLOOR]) <= 0 or _beyond(arm, ends[CAP]) >= 0:
        put(arm, arm.floor if _beyond(arm, ends[FLOOR]) <= 0 else arm.cap, 0.0)
        return True
    if arm.only >= 0:
        invert(arm, atoms, own)
        return True
    low, high, earlier, last = -np.inf, np.inf, np.inf, np.inf
    u = coordinate(arm, min((arm.cap - arm.floor) / 2, 1.0)) if math.isnan(arm.u) else arm.u
    for _ in range(MOST_ITERATIONS):
        if u != arm.u:
            move(arm, u)
            differentiate(arm, atoms, own)
        missing = shortfall(arm)
        step = along_power_law(missing / arm.slope, arm.bend)
        short = abs(step) * (1 + abs(arm.bend)) < LAST_POWER_STEP
        if arm.slope < np.inf and (short or abs(missing) <= arm.g_error < np.inf):
            arm.step = step if abs(step) < 1 else 0.0
            return True
        if math.isnan(missing):
            return False
        low, high = (u, high) if missing > 0 else (low, u)
        if step > 1 and high == arm.right == np.inf:
            high = math.log(arm.cap - arm.left) + 1
        u = safeguard(u, step, low, high, earlier, 1.0)
        if u == arm.u:  # it has no more digits
            arm.step = step
            return abs(step) <= ROUNDINGS * abs(u)
        earlier, last = last, u - arm.u
    return False


@inner_kernel
def _error_of_bound(arm: Arm) -> float:
    """The rounding of the bound that holds the arm."""
    return (arm.floor_error if arm.base == arm.floor else 0.0) + (arm.cap_error if arm.base == arm.cap else 0.0)


@inner_kernel
def _error_of_step(arm: Arm) -> float:
    """What the arm's last step leaves of its error in u."""
    step = abs(arm.step)
    return step * (ROUNDINGS + (step * (1 + abs(arm.bend))) ** 2) if step < 1 else step


@inner_kernel
def _multiplier_error(arms: Array, ends: Array, noise: float) -> float:
    """The error of λ, where Σ p has this noise. An arm that the error could put on a bound does not help to fix λ."""
    error, earlier = 0.0, -1.0
    while error > 2 * earlier:
        slope = 0.0
        for i in range(len(arms)):
            arm = arms[i]
            room = min(_beyond(arm, ends[i, FLOOR]), -_beyond(arm, ends[i, CAP]))
            if room > 2 * error + arm.g_error + arm.price_error:
                slope += arm.dp_du / arm.slope
        error, earlier = noise / slope, error
    return error


@inner_kernel
def _accurate(arms: Array, ends: Array, multiplier_error: float) -> bool:
    """Whether every arm is within what the engine promises, when λ has this error."""
    for i in range(len(arms)):
        arm = arms[i]
        if not math.isnan(arm.u):
            if not accurate(arm, (arm.g_error + arm.price_error + multiplier_error) / arm.slope + _error_of_step(arm)):
                return False
        elif arm.floor < arm.cap:  # could the errors free it, and by how much?
            end = ends[i, FLOOR if arm.base == arm.floor else CAP]
            error = end.g_error + arm.price_error + multiplier_error
            if not (error <= abs(_beyond(arm, end)) or error <= ALLOWED * abs(arm.base) * end.slope):
                return False
    return True
