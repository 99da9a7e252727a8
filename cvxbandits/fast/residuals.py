"""How far a point is from meeting a polytope's equations.

Each equation is written as left = right, with only positive terms on both sides, and its residual is ln(left/right).
So an equation whose terms are all 1e-400 counts like any other, and Newton's method needs few steps on the way there.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.fast.arithmetic import ERROR, HIGH, LOW, ROUNDINGS, add, fma, inner_kernel, plain_kernel
from cvxbandits.fast.arm import BY_LOGARITHM, distance_rate, log_distance
from cvxbandits.fast.equations import Equations
from cvxbandits.validation import Array

RESOLVED = 1e-13  # relative: a residual or a step below this share of a huge logarithm is lost in its rounding
LEFT, RIGHT = 0, 1


class Sides(NamedTuple):
    """The two sides of each equation, at the point that was last balanced."""

    sums: Array  # (equations, 2): each side, over exp(shift)
    shifts: Array  # 0, unless the side has underflowed
    constants: Array  # (equations, 3): b less what the variables' bases contribute, in two doubles, and its error
    residuals: Array
    linear: bool  # whether there are slack variables, for which small residuals are taken as 1 − right/left


@inner_kernel
def _log_term(variable: Any, entry: Any) -> float:
    return math.log(abs(entry.value)) + log_distance(variable)


@inner_kernel
def _side(variable: Any, entry: Any) -> int:
    return LEFT if entry.value * math.copysign(1.0, variable.offset) > 0 else RIGHT


@inner_kernel
def _term(sides: Sides, variable: Any, entry: Any) -> float:
    """The variable's part of its side of the equation, over exp(shift)."""
    shift = sides.shifts[entry.row, _side(variable, entry)]
    return math.exp(_log_term(variable, entry) - shift) if shift else abs(entry.value * variable.offset)


@plain_kernel
def balance(sides: Sides, variables: Array, equations: Equations) -> float:
    """Work out the residuals, and return the largest."""
    sums, shifts = sides.sums, sides.shifts
    for row in range(len(shifts)):
        shifts[row, LEFT] = shifts[row, RIGHT] = 0.0
    _fill_constants(sides.constants, variables, equations)
    _fill_sums(sides, variables, equations)
    if _shift_underflows(sides, variables, equations):
        _fill_sums(sides, variables, equations)
    largest = 0.0
    for row in range(len(sums)):
        residual = math.log(sums[row, LEFT] / sums[row, RIGHT]) + (shifts[row, LEFT] - shifts[row, RIGHT])
        sides.residuals[row] = residual
        if sides.linear and abs(residual) < 1:  # a slack's step to 0 is too long for the logarithm's tangent
            sides.residuals[row], sums[row, RIGHT] = -math.expm1(-residual), sums[row, RIGHT] * math.exp(residual)
        largest = max(largest, abs(residual) + RESOLVED * shifts[row, LEFT]) if abs(residual) < np.inf else np.inf
    return largest


@inner_kernel
def _fill_constants(constants: Array, variables: Array, equations: Equations) -> None:
    """Work out b less what the variables' bases contribute."""
    starts, entries, _ = equations
    for row in range(len(constants)):
        constants[row, HIGH] = constants[row, LOW] = constants[row, ERROR] = 0.0
    for j in range(len(variables) + 1):
        base = -variables[j].base if j < len(variables) else 1.0  # the last column is b
        if not base:
            continue
        for entry in entries[starts[j] : starts[j + 1]]:
            product = entry.value * base
            low = constants[entry.row, LOW] + fma(entry.value, base, -product) + entry.low * base
            constants[entry.row, HIGH], constants[entry.row, LOW] = add(constants[entry.row, HIGH], low, product)
            constants[entry.row, ERROR] += entry.error * abs(base) + ROUNDINGS * abs(low)


@inner_kernel
def _fill_sums(sides: Sides, variables: Array, equations: Equations) -> None:
    """Add up each side of each equation."""
    starts, entries, _ = equations
    sums = sides.sums
    for row in range(len(sums)):
        constant = sides.constants[row, HIGH] + sides.constants[row, LOW]
        sums[row, LEFT], sums[row, RIGHT] = max(-constant, 0.0), max(constant, 0.0)
    for j in range(len(variables)):
        for entry in entries[starts[j] : starts[j + 1]]:
            sums[entry.row, _side(variables[j], entry)] += _term(sides, variables[j], entry)


@inner_kernel
def _shift_underflows(sides: Sides, variables: Array, equations: Equations) -> bool:
    """Give each side that has underflowed the logarithm of its largest term as a shift. Says whether there is one."""
    found = False
    for row in range(len(sides.sums)):
        for side in (LEFT, RIGHT):
            if sides.sums[row, side] < BY_LOGARITHM:
                sides.shifts[row, side], found = -np.inf, True
    if not found:
        return False
    for j in range(len(variables)):
        variable = variables[j]
        for entry in equations.entries[equations.starts[j] : equations.starts[j + 1]]:
            side = _side(variable, entry)
            if sides.shifts[entry.row, side]:
                sides.shifts[entry.row, side] = max(sides.shifts[entry.row, side], _log_term(variable, entry))
    return True


@inner_kernel
def error_of_constant(sides: Sides, row: int) -> float:
    """What the constant's error adds to the residual. That is much where the bases cancel b, and leave tiny terms."""
    error = sides.constants[row, ERROR]
    return math.exp(math.log(error / sides.sums[row, LEFT]) - sides.shifts[row, LEFT]) if error else 0.0


@inner_kernel
def influence(sides: Sides, variable: Any, entry: Any) -> float:
    """The derivative of the entry's residual with respect to the variable's u."""
    side = _side(variable, entry)
    share = _term(sides, variable, entry) / sides.sums[entry.row, side]
    return (share if side == LEFT else -share) * distance_rate(variable)
