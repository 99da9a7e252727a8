"""Steep separable terms on a polytope, by Newton's method on the multipliers of its equations.

Each arm's derivative g must equal its price, which is Aᵀy less its cost, and each equation's residual must be 0. The
arms and the multipliers y take one step together, which is halved until no residual is large. While that leaves only
short steps, they aim at the whole of each residual, but only at the share `damping` of each arm's shortfall.

An inequality has a slack s ≥ 0 with a price −z ≤ 0, and s·z is driven to 0 as in an interior-point method.
An answer is kept only if each arm is `accurate` under random errors of the size of the rounding.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.fast import band
from cvxbandits.fast.arithmetic import (
    NEAR_UNDERFLOW,
    PAIR_ROUNDINGS,
    allocating_kernel,
    fma,
    inner_kernel,
    kernel,
    pick,
    plain_kernel,
)
from cvxbandits.fast.arm import (
    ARM,
    ROUNDING,
    accurate,
    add_to_price,
    along_power_law,
    answer,
    at_previous,
    coordinate,
    differentiate,
    log_distance,
    move,
    put,
    raise_price,
    shortfall,
    start_arms,
)
from cvxbandits.fast.atoms import atoms_of, steep
from cvxbandits.fast.equations import Equations, equations_of, solved_for
from cvxbandits.fast.layout import Unfinished, answered, is_masked, lay_out, terms_of
from cvxbandits.fast.residuals import LEFT, RESOLVED, Sides, balance, error_of_constant, influence
from cvxbandits.solution import Solution
from cvxbandits.validation import Array

RADII = (2.0, 0.25)  # the largest residual that a step may leave: e² between the sides, and less at a second attempt
MOST_STEPS = 150  # about 8 are the rule, and 20 with inequalities
MOST_HALVINGS = 40  # a step that is cut to 1e-12 of itself gets nowhere
DOUBTS_PER_BASIS = 3  # answers that fail the test of accuracy: another step mends most, and then a basis is tried
MOST_DOUBTS = DOUBTS_PER_BASIS + 1
MOST_DOUBTS_WITH_SLACKS = 60  # each step takes 7 digits off a slack, which may have to fall below an arm of 1e-300
LAST_JOINT_STEP = 1e-7  # in u: Newton's method squares the error, so a step this short leaves about 1e-14
SINGULAR = 1e-6  # a pivot below this share of its diagonal entry calls for equations that are solved for a basis
TRIALS = 3  # of random errors. One may miss the worst direction by a factor of 100 once in 100 times, but not all.
SAFETY_FACTOR = 3.0  # the errors that they cause are multiplied by this, since the true signs may line up better
CENTRING = 0.2  # the most that is kept of the mean s·z in one step
DAMPING_GROWTH = 8.0  # a step aims this many times as far as the last one got, so 1e12 takes a dozen steps
FIRST_GAP = 1000.0  # in u: a longer way does not count towards the first s·z, which every z would have to lose again
BLOCKED = 0.5  # a step that is cut below this share calls for more centring
PROGRESS = 0.25  # beyond the radius, a step must bring this share of the fall in the residual that it promises
OVERFLOWING_STEP = 100  # after an overflow, a step in u is cut to this, whose exponential is a double
TO_BOUNDARY = 0.95  # the least share of the way to s = 0 or z = 0 that a step may go
ROW_ERROR = 1e-12  # of a row's terms: a tenth of the accuracy that is promised
SETTLED_SLACK = 1e-6  # the last step may overshoot s = 0 or z = 0 by this share, of a step that is itself short


class Work(NamedTuple):
    """The variables of one row of a batch, which are the arms and then the slacks, and room to work in."""

    variables: Array  # a slack has `offset` s and `slope` z
    arms: int
    atoms: Array
    weights: Array  # one for each atom
    start: Array  # each variable's u when the step began
    tangent: Array  # Newton's step in u
    rise: Array  # and in the price
    sides: Sides
    multipliers: Array  # their change
    errors: Array  # and its error
    jacobian: Array


def solve(step: Any) -> Solution | Unfinished | None:
    if is_masked(step):
        return None
    layout = lay_out(step)
    atoms = atoms_of(terms_of(step), layout)
    if atoms is None or not (steep(atoms, layout.weights) | (layout.upper == 0)).all():
        return None
    p, log_p = np.full(layout.losses.shape, np.nan), np.empty(layout.losses.shape)
    objective = layout.losses, layout.anchored, layout.weights, layout.previous, layout.given_as_logarithm, atoms
    _solve_rows(*objective, *equations_of(step.domain), p, log_p)
    p[_misses_a_row(step.domain, p)] = np.nan
    return answered(step, p, log_p)


def _misses_a_row(domain: Any, p: Array) -> Array:
    """For each point, whether it misses one of the rows that were left out by more than this engine's accuracy."""
    equal, at_most = domain.implied
    rows, totals = np.r_[domain.A_eq[equal], domain.A_ub[at_most]], np.r_[domain.b_eq[equal], domain.b_ub[at_most]]
    with np.errstate(all="ignore"):
        excess = p @ rows.T - totals
        excess[:, : len(equal)] = abs(excess[:, : len(equal)])
        return np.asarray((excess > ROW_ERROR * ((p + NEAR_UNDERFLOW) @ abs(rows.T) + abs(totals))).any(axis=-1))


@kernel
def _solve_rows(
    losses: Array,
    anchored: Array,
    weights: Array,
    previous: Array,
    given_as_logarithm: bool,
    atoms: Array,
    equations: Equations,
    inside: Array,
    p: Array,
    log_p: Array,
) -> None:
    """Fill in each row that can be solved accurately. The first arguments are those of a `Layout`."""
    n, size, count = losses.shape[1], len(inside), len(equations.reach)
    start, tangent, rise, floors, caps = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size)
    sides = Sides(np.zeros((count, 2)), np.zeros((count, 2)), np.zeros((count, 3)), np.zeros(count), n < size)
    multipliers, errors, jacobian = np.zeros(count), np.zeros(count), np.zeros((count, count))
    variables, own, anchoring = np.zeros(size, ARM), np.zeros(len(atoms)), np.zeros(len(atoms))
    work = Work(variables, n, atoms, own, start, tangent, rise, sides, multipliers, errors, jacobian)
    no_point = own[:0]  # numba needs one type, so an empty array stands for None
    for j in range(size):
        caps[j] = work.variables[j].cap = np.inf if inside[j] else 0.0
        work.variables[j].right = np.inf
    for row in range(len(losses)):
        before, arms = previous[row] if len(previous) else no_point, work.variables[:n]
        for attempt in range(len(RADII)):
            start_arms(arms, atoms, pick(weights, row), anchored, floors, caps, own, anchoring)
            for i in range(len(before)):
                if arms[i].floor < arms[i].cap:
                    at_previous(arms[i], atoms, anchoring, before[i], given_as_logarithm)
                    add_to_price(arms[i], arms[i])
            _start(work, equations, inside, losses[row], before if attempt == 0 else no_point, given_as_logarithm)
            if _newton(work, equations, RADII[attempt]):
                for i in range(n):
                    p[row, i], log_p[row, i] = answer(arms[i])
                break


@plain_kernel
def _start(
    work: Work, equations: Equations, inside: Array, losses: Array, previous: Array, given_as_logarithm: bool
) -> None:
    """Start from the previous point if it nearly meets the equations, and otherwise from the point inside."""
    _place(work, inside, previous, given_as_logarithm)
    if not balance(work.sides, work.variables, equations) < RADII[0] and len(previous):
        _place(work, inside, previous[:0], given_as_logarithm)
        balance(work.sides, work.variables, equations)
    gap = 0.0
    for i in range(work.arms):
        arm = work.variables[i]
        raise_price(arm, -losses[i], 0.0)
        if not math.isnan(arm.u):
            differentiate(arm, work.atoms, work.weights)
            gap += abs(arm.offset) * (arm.slope + min(abs(shortfall(arm)), FIRST_GAP * arm.slope)) / work.arms
    for j in range(work.arms, len(inside)):
        slack = work.variables[j]
        slack.slope = gap / slack.offset
        slack.price = slack.price_low = slack.price_error = 0.0


@plain_kernel
def _place(work: Work, inside: Array, previous: Array, given_as_logarithm: bool) -> None:
    """Put the arms at the previous point, unless that is empty, and all other variables at the point inside."""
    for j in range(len(inside)):
        variable, warm = work.variables[j], j < len(previous)
        if variable.floor >= variable.cap:
            put(variable, variable.floor, 0.0)
        elif warm and given_as_logarithm and variable.left == 0 and variable.right == np.inf:
            move(variable, previous[j])  # u is ln p itself
        else:
            x = inside[j]
            if warm:
                x = math.exp(previous[j]) if given_as_logarithm else previous[j]
            above, width = x - variable.floor, variable.cap - variable.floor
            move(variable, coordinate(variable, above if 0 < above < width else min(width, 1) / 2))


@allocating_kernel
def _newton(work: Work, original: Equations, radius: float) -> bool:
    """Leave the answer in `work`, and say whether it is accurate. No step may leave a residual above `radius`."""
    equations, new_basis, length, taken, doubts = original, False, np.inf, 1.0, 0
    residual = balance(work.sides, work.variables, equations)
    for _ in range(MOST_STEPS):
        _aim_slacks(work, min(CENTRING, max(length, LAST_JOINT_STEP)) if taken > BLOCKED else 1 - taken)
        damping = min(1.0, DAMPING_GROWTH * taken)
        needs_basis = _linearise(work, equations, damping) < SINGULAR and not new_basis
        if not needs_basis:
            length = _direction(work, equations, damping)
            if damping == 1 and length < LAST_JOINT_STEP and _slacks_settled(work):
                if _accurate(work, equations):
                    return True
                doubts += 1
                needs_basis = doubts % DOUBTS_PER_BASIS == 0 and not new_basis
        if needs_basis:
            _fill_log_inverse_curvatures(work, work.start)
            equations, new_basis = solved_for(original, work.start)
            residual, stuck = balance(work.sides, work.variables, equations), not new_basis
        else:
            residual, share = _advance(work, equations, residual, radius, length)
            new_basis, stuck, taken = False, not share, damping * share
        if stuck or doubts > (MOST_DOUBTS_WITH_SLACKS if work.arms < len(work.variables) else MOST_DOUBTS):
            break
    return False


@inner_kernel
def _fill_log_inverse_curvatures(work: Work, out: Array) -> None:
    """For each variable, the logarithm of how far it moves when its price does."""
    for j in range(len(work.variables)):
        variable = work.variables[j]
        out[j] = -np.inf if math.isnan(variable.u) else log_distance(variable) - math.log(variable.slope)


@plain_kernel
def _aim_slacks(work: Work, centring: float) -> None:
    """Aim every s·z at this share of their mean, by giving each slack the derivative of such a barrier."""
    gap, slacks = 0.0, work.variables[work.arms :]
    for slack in slacks:
        gap += slack.offset * slack.slope / len(slacks) if slack.offset else 0.0
    for slack in slacks:
        slack.g = -centring * gap / slack.offset


@plain_kernel
def _linearise(work: Work, equations: Equations, damping: float) -> float:
    """Factorise the residuals' Jacobian in the multipliers, and leave the right-hand side in `work.multipliers`."""
    starts, entries, reach = equations
    first = 0
    for row in range(len(reach)):
        while reach[first] <= row:
            first += 1
        for k in range(first, reach[row]):
            work.jacobian[row, k] = 0.0
        work.multipliers[row] = -work.sides.residuals[row]
    for j in range(len(work.variables)):
        variable, column = work.variables[j], entries[starts[j] : starts[j + 1]]
        for entry in column:
            rate, line = influence(work.sides, variable, entry) / variable.slope, work.jacobian[entry.row]
            work.multipliers[entry.row] -= rate * shortfall(variable) * (damping if j < work.arms else 1.0)
            for other in column:
                line[np.uint64(other.row)] += rate * other.value
    return band.factorise(work.jacobian, reach, work.rise)


@inner_kernel
def _price_change(multipliers: Array, equations: Equations, j: int) -> float:
    change = 0.0
    for entry in equations.entries[equations.starts[j] : equations.starts[j + 1]]:
        change += entry.value * multipliers[entry.row]
    return change


@plain_kernel
def _direction(work: Work, equations: Equations, damping: float) -> float:
    """Find Newton's step, and return the longest that an arm takes."""
    band.solve(work.jacobian, equations.reach, work.multipliers)
    length = 0.0
    for j in range(len(work.variables)):
        variable = work.variables[j]
        work.start[j], work.rise[j], work.tangent[j] = variable.u, _price_change(work.multipliers, equations, j), 0.0
        if not math.isnan(variable.u):
            missing = shortfall(variable) * (damping if j < work.arms else 1.0)
            step = work.tangent[j] = (missing + work.rise[j]) / variable.slope
            if not abs(step) < np.inf:
                return np.inf
            if j < work.arms:
                length = max(length, abs(step) - RESOLVED * abs(variable.u))
    return length


@inner_kernel
def _dual_change(work: Work, j: int) -> float:
    """The share by which a whole step changes a slack's z."""
    slack = work.variables[j]
    return -((slack.price + work.rise[j]) + slack.price_low) / slack.slope - 1 if slack.offset else 0.0


@plain_kernel
def _slacks_settled(work: Work) -> bool:
    for j in range(work.arms, len(work.variables)):
        if min(work.tangent[j], _dual_change(work, j)) < -1 - SETTLED_SLACK:
            return False
    return True


@plain_kernel
def _advance(work: Work, equations: Equations, residual: float, radius: float, length: float) -> tuple[float, float]:
    """Take as much of the step as keeps the residuals small. Returns the largest residual and the share taken."""
    if not length < np.inf:
        return np.inf, 0.0
    share, to_boundary = 1.0, max(TO_BOUNDARY, 1 - max(length, LAST_JOINT_STEP))
    for j in range(work.arms, len(work.variables)):
        share = min(share, to_boundary / max(-work.tangent[j], -_dual_change(work, j), to_boundary))
    crossed = False
    for _ in range(MOST_HALVINGS):
        crossed |= _move_variables(work, share)
        reached = balance(work.sides, work.variables, equations)
        if reached <= max(radius, (1 - PROGRESS * share) * residual):
            _accept(work, equations, share, crossed)
            return balance(work.sides, work.variables, equations) if crossed else reached, share
        share *= min(0.5, max(radius, residual) / reached if reached < np.inf else OVERFLOWING_STEP / (share * length))
    return np.inf, 0.0


@inner_kernel
def _move_variables(work: Work, share: float) -> bool:
    """Move the variables by this share of the step. Says whether an arm has crossed to be nearer its other end."""
    crossed = False
    for j in range(len(work.variables)):
        step, variable = share * work.tangent[j], work.variables[j]
        if j >= work.arms:
            step = math.log1p(step)
        elif step * variable.bend > 0:  # the tangent overshoots
            step = along_power_law(step, variable.bend)
        if not math.isnan(variable.u):
            move(variable, work.start[j] + step)
            crossed |= _keep_base(variable, work.start[j])
    return crossed


@inner_kernel
def _accept(work: Work, equations: Equations, share: float, crossed: bool) -> None:
    """Work out the derivatives where the variables now are, and move the prices by the same share of their step."""
    for j in range(len(work.variables)):
        variable = work.variables[j]
        if math.isnan(variable.u):
            continue
        if j < work.arms:
            if crossed:
                move(variable, variable.u)
            differentiate(variable, work.atoms, work.weights)
        else:
            variable.slope *= 1 + share * _dual_change(work, j)
        for entry in equations.entries[equations.starts[j] : equations.starts[j + 1]]:
            change = share * work.multipliers[entry.row]
            product = entry.value * change
            raise_price(variable, product, fma(entry.value, change, -product) + entry.low * change)
            variable.price_error += PAIR_ROUNDINGS * (abs(product) + abs(variable.price))


@inner_kernel
def _keep_base(arm: Any, start: float) -> bool:
    """Measure the arm from the same end as at `start`, so that no residual jumps. Says whether that is the far end."""
    base = arm.right if start > 0 and arm.right < np.inf else arm.left
    if base == arm.base:
        return False
    arm.base, arm.offset, arm.log_offset = base, (arm.base - base) + arm.offset, np.nan
    return True


@inner_kernel
def _random(seed: int) -> float:
    """A number of either sign and of a size from ½ to 3/2, which looks random and is the same on every run."""
    uniform = (seed * seed * 2654435761 + seed * 40503) % 1000003 / 1000003 * 2 - 1
    return uniform + math.copysign(0.5, uniform)


@inner_kernel
def _price_error(work: Work, equations: Equations, j: int) -> float:
    """The price's error, with the rounding of the last step, which may be short only as large multipliers cancel."""
    size = abs(shortfall(work.variables[j]))
    for entry in equations.entries[equations.starts[j] : equations.starts[j + 1]]:
        size += abs(entry.value * work.multipliers[entry.row])
    return work.variables[j].price_error + 2 * ROUNDING * size


@plain_kernel
def _accurate(work: Work, equations: Equations) -> bool:
    """Take the last step, and say whether errors of the size of the rounding, with random signs, move no arm much."""
    variables, errors, size = work.variables, work.errors, len(work.variables)
    for trial in range(TRIALS):
        seed = (trial + 1) * (size + len(errors))
        for row in range(len(errors)):
            rounding = 2 * ROUNDING * (1 + abs(work.sides.shifts[row, LEFT])) + error_of_constant(work.sides, row)
            errors[row] = rounding * _random(seed + size + row)
        for j in range(size):
            variable, step = variables[j], work.tangent[j]
            if j < work.arms:
                error = (variable.g_error + _price_error(work, equations, j)) / variable.slope + step * step
            else:
                # What is left of s or of z counts in full, since even a tiny s may be more than the arms beside it.
                error = abs(step) + abs((1 + step) * (1 + _dual_change(work, j)))
                error += _price_error(work, equations, j) / variable.slope
            for entry in equations.entries[equations.starts[j] : equations.starts[j + 1]]:
                errors[entry.row] += influence(work.sides, variable, entry) * error * _random(seed + j)
        band.solve(work.jacobian, equations.reach, errors)
        for i in range(work.arms):
            arm = variables[i]
            if not math.isnan(arm.u):
                error = (
                    SAFETY_FACTOR * abs(_price_change(errors, equations, i))
                    + arm.g_error
                    + _price_error(work, equations, i)
                )
                arm.step = work.tangent[i]
                if not accurate(arm, error / arm.slope):
                    return False
    return True
