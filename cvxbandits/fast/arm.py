"""One arm under a table of atoms: the regularizer's derivative g at a point, and the point at which g is the price.

An arm's *price* is the multiplier less the arm's cost: λ − cost on a simplex, and Aᵀy − cost on a polytope. At the
minimiser g equals the price, unless a bound holds the arm. A *bend* is the derivative of the logarithm of a slope.

The atoms are defined from `left` to `right`. The point is held by the coordinate u = ln(p − left), or by its logit
between the two if `right` is finite. So its distance from the nearer end keeps its digits, even after underflow.
"""

import math
from typing import Any

import numpy as np

from cvxbandits.fast.arithmetic import (
    ALLOWED,
    NEAR_UNDERFLOW,
    PAIR_ROUNDINGS,
    ROUNDINGS,
    add,
    fma,
    inner_kernel,
    plain_kernel,
)
from cvxbandits.fast.atoms import CONSTANT, EXPONENTIAL, LOGARITHM, POWER
from cvxbandits.validation import Array

ROUNDING = 1.2e-16  # of one operation on doubles
UNDERFLOWED = -680.0  # below this ln p, which is that of 1e-295, only ln p itself is promised
ALLOWED_IN_LOGARITHM = 1e-10  # relative to such a ln p
BY_LOGARITHM = 1e-280  # below this, a number is kept by its logarithm too, well before its products underflow
FAR_EDGE = 4.0  # an edge this many times as far from 0 as p can be would cost p digits, and is not measured from
NEARLY_STRAIGHT = 1e-3  # where a step changes the slope by less than this share, two terms of a series will do

ARM = np.dtype(
    [(name, np.int64) for name in ("first", "last")]  # its atoms
    + [("only", np.int64)]  # its one atom, if that is a power or the logarithm of p − left, and otherwise −1
    + [(name, float) for name in ("floor", "cap", "left", "right")]
    + [(name, float) for name in ("floor_error", "cap_error")]  # 0, unless the bound is an edge that is no double
    + [(name, float) for name in ("price", "price_low", "price_error")]  # what g must equal: multipliers less costs
    # The point: p = base + offset, where the base is the nearer end. `log_offset` is NaN unless it is at hand.
    + [(name, float) for name in ("u", "base", "offset", "log_offset", "dp_du", "dp_bend")]
    # g, its error, dg/du, and the derivative of ln(dg/du), as `dp_bend` is that of ln(dp/du).
    + [(name, float) for name in ("g", "g_error", "slope", "bend")]
    + [("step", float)]  # the last step in u, which is too short for g to be worked out again
)
Arm = Any  # a record of that type


@plain_kernel
def start_arms(
    arms: Array, atoms: Array, weights: Array, anchored: Array, floors: Array, caps: Array, own: Array, anchoring: Array
) -> None:
    """Cut the bounds down to the atoms' domains, and start each price at minus the constant part of g.

    `own` gets each atom's weight, and `anchoring` the same for the `anchored` terms alone. Their constants cancel.
    """
    k = 0
    for i in range(len(arms)):
        arm, count = arms[i], 0
        arm.first, arm.left, arm.right, rounded_left, rounded_right = k, -np.inf, np.inf, -np.inf, np.inf
        arm.price = arm.price_low = arm.price_error = 0.0
        while k < len(atoms) and atoms[k].arm == i:
            atom, weight = atoms[k], weights[atoms[k].term, i]
            if weight and atom.restricts:
                rounded_left, rounded_right = _restrict(arm, atom, rounded_left, rounded_right)
            if atom.kind == CONSTANT and not anchored[atom.term]:
                constant = weight * atom.coefficient
                raise_price(arm, -constant, -fma(weight, atom.coefficient, -constant) - weight * atom.coefficient_low)
                arm.price_error += PAIR_ROUNDINGS * abs(constant)
            own[k] = weight if atom.kind != CONSTANT else 0.0
            anchoring[k] = own[k] if anchored[atom.term] else 0.0
            if own[k]:
                arm.only, count = k, count + 1
            k += 1
        arm.last, arm.floor, arm.cap = k, max(floors[i], arm.left), min(caps[i], arm.right)
        arm.floor_error = 2 * ROUNDING * abs(arm.floor) if -np.inf < rounded_left == arm.floor else 0.0
        arm.cap_error = 2 * ROUNDING * abs(arm.cap) if arm.cap == rounded_right < np.inf else 0.0
        if not -FAR_EDGE * max(arm.floor, 1.0) < arm.left:
            arm.left = arm.floor
        if not arm.right < FAR_EDGE * max(arm.cap, 1.0):
            arm.right = np.inf
        atom = atoms[arm.only if count else 0]
        plain = atom.kind != EXPONENTIAL and atom.scale > 0 and atom.edge == arm.left and not atom.edge_low
        arm.only = arm.only if count == 1 and plain and arm.right == np.inf else -1


@inner_kernel
def _restrict(arm: Arm, atom: Any, rounded_left: float, rounded_right: float) -> tuple[float, float]:
    """Move `left` or `right` in to the atom's edge. Returns the innermost edges so far that had to be rounded."""
    edge = atom.edge
    if atom.edge_low * atom.scale > 0:  # an edge that is no double is rounded inwards
        edge = np.nextafter(edge, atom.scale * np.inf)
    if atom.scale > 0:
        arm.left = max(arm.left, edge)
        if atom.edge_low:
            rounded_left = max(rounded_left, edge)
    else:
        arm.right = min(arm.right, edge)
        if atom.edge_low:
            rounded_right = min(rounded_right, edge)
    return rounded_left, rounded_right


@inner_kernel
def at_previous(arm: Arm, atoms: Array, anchoring: Array, previous: float, given_as_logarithm: bool) -> None:
    """Go to the previous point of a mirror step, and work out the anchored terms' g there."""
    put(arm, 0.0, math.exp(previous) if given_as_logarithm else previous)
    if given_as_logarithm:
        arm.log_offset = previous
    differentiate(arm, atoms, anchoring)


@inner_kernel
def add_to_price(arm: Arm, source: Arm) -> None:
    """Add the g of `source`, and its error, to the price."""
    raise_price(arm, source.g, 0.0)
    arm.price_error += source.g_error


@inner_kernel
def raise_price(arm: Arm, high: float, low: float) -> None:
    """Add high + low to the price, which is held in two doubles."""
    high, low = add(arm.price, arm.price_low + low, high)
    arm.price, arm.price_low = add(high, 0.0, low)


@inner_kernel
def put(arm: Arm, base: float, offset: float) -> None:
    """Go to a point that has no coordinate, such as a bound. The slope there is with respect to p."""
    arm.u, arm.base, arm.offset, arm.log_offset = np.nan, base, offset, np.nan
    arm.dp_du, arm.dp_bend, arm.step = 1.0, 0.0, 0.0


@inner_kernel
def move(arm: Arm, u: float) -> None:
    """Go to the point with the coordinate u."""
    arm.u, arm.base, arm.step = u, arm.left, 0.0
    if arm.right == np.inf:
        arm.offset = arm.dp_du = math.exp(u)
        arm.log_offset, arm.dp_bend = u, 1.0
        return
    odds, width = math.exp(-abs(u)), arm.right - arm.left
    larger = 1 / (1 + odds)
    distance = width * odds * larger
    arm.log_offset = math.log(width) - abs(u) if distance < BY_LOGARITHM else np.nan
    arm.offset, arm.dp_du, arm.dp_bend = distance, distance * larger, (1 - odds) * larger
    if u > 0:
        arm.base, arm.offset, arm.dp_bend = arm.right, -distance, -arm.dp_bend


@inner_kernel
def coordinate(arm: Arm, above: float) -> float:
    """The u of the point that lies this far above the floor."""
    from_left = (arm.floor - arm.left) + above
    return math.log(from_left if arm.right == np.inf else from_left / ((arm.right - arm.floor) - above))


@inner_kernel
def log_distance(arm: Arm) -> float:
    return math.log(abs(arm.offset)) if math.isnan(arm.log_offset) else arm.log_offset


@inner_kernel
def distance_rate(arm: Arm) -> float:
    """The derivative of ln |offset| with respect to u."""
    return (arm.dp_bend + (-1.0 if arm.u > 0 else 1.0)) / 2 if arm.right < np.inf else 1.0


@plain_kernel
def differentiate(arm: Arm, atoms: Array, weights: Array) -> None:
    """Work out g, its error, its slope and its bend at the arm's point."""
    g = slope = bend = size = 0.0
    for k in range(arm.first, arm.last):
        if not weights[k]:
            continue
        atom = atoms[k]
        factor, exponent, gap = weights[k] * atom.coefficient, atom.exponent, (arm.base - atom.edge) - atom.edge_low
        distance = gap + arm.offset
        z, at_edge = atom.scale * distance, gap == 0 and not math.isnan(arm.log_offset)
        parts = abs(gap) + abs(arm.offset)  # the distance is rounded in proportion to these
        if z < 0 and atom.restricts:  # only a previous point can lie there
            value = own_slope = own_bend = np.nan
        elif atom.kind == EXPONENTIAL or exponent == 1:
            value = factor * (z if exponent == 1 else math.exp(z))
            dg_dp = atom.scale * (factor if exponent == 1 else value)
            own_slope, own_bend = dg_dp * arm.dp_du, 0.0 if exponent == 1 else atom.scale * arm.dp_du
            size += abs(value) + abs(dg_dp) * parts
        else:
            rate = distance_rate(arm) if at_edge and not math.isnan(arm.u) else arm.dp_du / distance  # of ln z
            roundings = 1.0 if gap == 0 else parts / abs(distance)  # that z has
            if exponent in (-1.0, -0.5, 0.5) and z > NEAR_UNDERFLOW:
                value = factor * (1 / z if exponent == -1 else math.sqrt(z) if exponent > 0 else 1 / math.sqrt(z))
            else:
                log_z = atom.log_scale + arm.log_offset if at_edge else math.log(abs(z))
                value = factor * (log_z if atom.kind == LOGARITHM else math.exp(exponent * log_z))
                value = -value if z < 0 else value  # only an odd power takes a negative z
                roundings += abs(atom.log_scale) + (abs(log_z) if atom.kind == POWER else 0.0)
            dg_dlog = factor if atom.kind == LOGARITHM else value * exponent
            own_slope, own_bend = dg_dlog * rate, (exponent - 1) * rate
            size += abs(value) + (abs(dg_dlog) * roundings if dg_dlog else 0.0)
        g, slope, bend = g + value, slope + own_slope, bend + own_slope * own_bend
    arm.g, arm.g_error = g, 2 * ROUNDING * size
    arm.slope, arm.bend = slope, bend / slope + arm.dp_bend


@inner_kernel
def invert(arm: Arm, atoms: Array, weights: Array) -> None:
    """Go to where g is the price, for an arm with `only` one atom."""
    atom = atoms[arm.only]
    factor, exponent, price = weights[arm.only] * atom.coefficient, atom.exponent, arm.price
    log_z = price / factor if atom.kind == LOGARITHM else math.log(price / factor) / exponent
    move(arm, log_z - atom.log_scale)
    arm.slope, arm.bend = factor if atom.kind == LOGARITHM else exponent * price, exponent
    arm.g_error = 2 * ROUNDING * (abs(price) + arm.slope * (1 + abs(log_z) + abs(atom.log_scale)))


@inner_kernel
def shortfall(arm: Arm) -> float:
    """The price less g."""
    return (arm.price - arm.g) + arm.price_low


@inner_kernel
def along_power_law(tangent: float, bend: float) -> float:
    """Newton's step, for a function whose slope grows as exp(bend·step). Where that has no root, the tangent's step."""
    growth = bend * tangent
    if abs(growth) < NEARLY_STRAIGHT:
        return tangent * (1 - growth / 2)
    return math.log1p(growth) / bend if growth > -1 else tangent


@inner_kernel
def accurate(arm: Arm, error: float) -> bool:
    """Whether this error in u is within what the engine promises."""
    if arm.base == 0 and arm.u <= 0 and arm.log_offset < UNDERFLOWED:
        return error <= ALLOWED_IN_LOGARITHM * abs(arm.log_offset)
    change = arm.dp_du * error if error < 1 else np.exp(log_distance(arm) + error)
    p = (arm.base + arm.offset) + offset_change(arm)  # near 0, the last step may cancel all the rest
    return change + ROUNDINGS * abs(arm.offset * arm.step) <= ALLOWED * abs(p)


@inner_kernel
def offset_change(arm: Arm) -> float:
    """What the arm's last `step` adds to p."""
    return arm.dp_du * arm.step * (1 + arm.dp_bend * arm.step / 2) if arm.step else 0.0


@inner_kernel
def answer(arm: Arm) -> tuple[float, float]:
    """p and ln p. The latter is NaN where it is left to p."""
    p = (arm.base + arm.offset) + offset_change(arm)
    log_p = arm.log_offset + arm.step if arm.base == 0 and arm.base == arm.left else np.nan
    return min(max(p, arm.floor), arm.cap), log_p
