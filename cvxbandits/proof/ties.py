"""Round an arm that lies exactly, or all but exactly, halfway between two doubles.

An enclosure can never decide those. They are common: with one arm on a floor γ, the other is 1 − γ.
"""

from typing import Any

import numpy as np
from flint import fmpq

from cvxbandits.balls import ZERO, balls, fractions, is_finite, nearest_double, rational
from cvxbandits.errors import ProofError
from cvxbandits.linear.forms import CONSTANT, Forms
from cvxbandits.proof.program import Program, stationary
from cvxbandits.proof.symbolic import Symbolic
from cvxbandits.validation import Array

symbolic: Any = np.frompyfunc(Symbolic, 1, 1)


def by_equations(
    program: Program, basis: Array, enclosure: Array, pinned: Array, low: Array, high: Array
) -> Array | None:
    """Round each arm that lies between `low` and the next double `high`, by the equations alone.

    This works when all the others in an equation are at or next to a bound, or equal to the arm by symmetry. Those that
    are marked in `pinned` are known to be on their bound.
    """
    twins, p = _twins(program), high.copy()
    for twin in set(twins[: program.arms][low != high].tolist()):
        arms, basics = np.flatnonzero(twins == twin), basis[twins[basis] == twin]
        if not basics.size:
            return None
        unit = np.where(np.arange(program.size) == basics[0], fmpq(-1), fmpq(0))
        if (weights := stationary(program.rows, basis, unit)) is None:
            return None
        rows = np.arange(len(weights))
        (row,) = (Forms(1, 0 * rows, rows, weights) @ program.rows).without_zeros().dicts()
        ends = low[arms].min(), high[arms].max()
        if (answer := _by_row(program, row, enclosure, twins == twin, pinned | program.fixed, *ends)) is None:
            return None
        p[arms] = answer
    return p


def _by_row(
    program: Program, row: dict[int, fmpq], enclosure: Array, is_twin: Array, pinned: Array, low: float, high: float
) -> float | None:
    """The double that the twins round to, if this equation puts them halfway between `low` and `high`, or None."""
    weight, rest, leanings = fmpq(0), -row.pop(CONSTANT, fmpq(0)), set()
    for j, coefficient in row.items():
        if is_twin[j]:
            weight += coefficient  # this is 1, since an arm has twins only on the simplex
            continue
        at_cap = program.upper[j] - enclosure[j] < enclosure[j] - program.lower[j]
        if abs(bound := (program.form.upper if at_cap else program.form.lower)[j]) == np.inf:
            return None
        rest -= coefficient * rational(bound)
        if not pinned[j]:  # if it leaves that bound, the arm goes up (True) or down (False)
            leanings.add((coefficient > 0) == at_cap)
    halfway = (rational(low) + rational(high)) / 2
    if rest != weight * halfway or len(leanings) > 1 or np.nextafter(low, np.inf) != high:
        return None
    if not leanings:
        return nearest_double(halfway)
    return high if leanings.pop() else low


def _twins(program: Program) -> Array:
    """A label for each variable, shared by arms with the same data, which a unique minimiser treats alike."""
    step = program.step
    if step is None or not step.is_coordinatewise or any(term.kinked for term in step.penalty.terms):
        return np.arange(program.size)
    data = [step.losses, step.previous, step.log_previous, program.form.lower, program.form.upper]
    data += [np.broadcast_to(term.weight, step.arms) for term in step.penalty.terms]
    columns = np.stack([column for column in data if column is not None])
    return np.unique(columns, axis=1, return_inverse=True)[1].ravel()


def by_exact_point(program: Program, basis: Array, enclosure: Array, guess: list[fmpq | None], duals: Array) -> Array:
    """Each arm's double if a `guess` at some variables meets their optimality conditions exactly, and else NaN.

    A variable without a guess is a symbol, which stands for its value in a minimiser. If the conditions hold whatever
    that is, then putting the guesses into that minimiser gives another. `duals` are exact numbers, which are
    taken as the multipliers of the basic variables' bounds.
    """
    nothing, form = np.full(program.arms, np.nan), program.form
    guess = [
        rational(floor) if fixed else each for each, fixed, floor in zip(guess, program.fixed, form.lower, strict=True)
    ]
    symbols = [Symbolic.symbol("x", j) if each is None else Symbolic(each) for j, each in enumerate(guess)]
    in_balls = np.array([ball if each is None else balls(each) for each, ball in zip(guess, enclosure, strict=True)])
    x, near = program.completed(np.array(symbols), basis), program.completed(in_balls, basis)
    if x is None or near is None or program.fixed[basis].any():
        return nothing
    is_exact, is_basic = np.array([each.rational is not None for each in x]), np.isin(np.arange(len(x)), basis)
    point = fractions(np.array([each.rational or fmpq(0) for each in x]))
    near[is_exact] = balls(np.array([each.rational for each in x[is_exact]], dtype=object))
    inside = np.where(is_exact, (form.lower <= point) & (point <= form.upper), ~is_basic)
    local, no_multipliers = program.at(near), np.full(program.curved.count, ZERO)
    if not (inside | ((program.lower < near) & (near < program.upper))).all() or not local.is_feasible:
        return nothing

    slopes = _reduced(program, basis, local.gradient(no_multipliers), duals)
    is_held = is_exact & (((point == form.lower) & (slopes > 0)) | ((point == form.upper) & (slopes < 0)))
    others = (is_exact | is_basic) & ~is_held & ~program.fixed
    # A symbol stands for a number only where the gradient exists. The test also spares most symbolic work.
    if not (is_finite(slopes[others]).all() and all(slope.contains(0) for slope in slopes[others])):
        return nothing
    try:
        gradient = program.at(x, symbolic).gradient(symbolic(no_multipliers))
    except ProofError:  # the sign of a symbol is needed
        return nothing
    if not (_reduced(program, basis, gradient, symbolic(duals))[others] == 0).all():
        return nothing
    return np.where(is_exact, point.astype(float) + 0.0, np.nan)[: program.arms]


def _reduced(program: Program, basis: Array, gradient: Array, duals: Array) -> Array:
    """The gradient plus the multiples of the equations that make it the `duals` at the basic variables."""
    slopes = program.rows.add_gradient(stationary(program.rows, basis, gradient - duals), gradient)  # type: ignore[arg-type]
    slopes[basis] = duals[basis]
    return slopes
