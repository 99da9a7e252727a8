"""Round an arm that lies exactly, or all but exactly, halfway between two doubles.

An enclosure can never decide those. They are common: with one arm on a floor γ, the other is 1 − γ.
"""

from typing import Any

import numpy as np
from flint import arb, fmpq

from cvxbandits.balls import balls, fractions, nearest_double, rational
from cvxbandits.proof.program import Equation, Program
from cvxbandits.proof.symbolic import Symbolic
from cvxbandits.validation import Array

symbolic: Any = np.frompyfunc(Symbolic, 1, 1)


def by_equations(program: Program, enclosure: Array, low: Array, high: Array) -> Array | None:
    """Round each arm that lies between `low` and the next double `high`, by the equations alone.

    This works when all the others in an equation are at or next to a bound, or equal to the arm by symmetry.
    """
    pinned, twins, p = _pinned(program, enclosure), _twins(program), high.copy()
    for twin in set(twins[: program.arms][low != high].tolist()):
        arms = np.flatnonzero(twins == twin)
        rows = (row for row in program.equations if twins[row.basic] == twin)
        ends = low[arms].min(), high[arms].max()
        answers = (_by_row(program, row, enclosure, twins, pinned, *ends) for row in rows)
        if (answer := next((answer for answer in answers if answer is not None), None)) is None:
            return None
        p[arms] = answer
    return p


def _by_row(
    program: Program, row: Equation, enclosure: Array, twins: Array, pinned: Array, low: float, high: float
) -> float | None:
    weight, rest, leanings = fmpq(1), row.total, set()
    for j, coefficient in zip(row.others, row.coefficients, strict=True):
        if twins[j] == twins[row.basic]:
            weight += coefficient  # twins exist only on the simplex, so this is 1
            continue
        at_cap = _nearer_its_cap(program, enclosure, j)
        rest -= coefficient * rational((program.form.upper if at_cap else program.form.lower)[j])
        if not pinned[j]:  # if it leaves that bound, the arm goes up (True) or down (False)
            leanings.add((coefficient > 0) == at_cap)
    halfway = (rational(low) + rational(high)) / 2
    if rest != weight * halfway or len(leanings) > 1 or np.nextafter(low, np.inf) != high:
        return None
    return (high if leanings.pop() else low) if leanings else nearest_double(halfway)


def _nearer_its_cap(program: Program, enclosure: Array, j: Any) -> Any:
    return program.upper[j] - enclosure[j] < enclosure[j] - program.lower[j]


def _pinned(program: Program, enclosure: Array) -> Array:
    """The variables that are certainly on their nearer bound, since leaving it would cost more."""
    gradient = program.gradient(enclosure)
    for row in program.equations:
        if not program.lower[row.basic] < enclosure[row.basic] < program.upper[row.basic]:
            gradient[row.basic] = arb.nan()  # it may not be able to follow
    slopes = program.reduced(gradient)
    return np.where(_nearer_its_cap(program, enclosure, ...), slopes < 0, slopes > 0) & program.in_domain(enclosure)


def _twins(program: Program) -> Array:
    """A label for each variable, shared by arms with the same data, which a unique minimiser treats alike."""
    step = program.step
    if not step.is_coordinatewise or any(term.kinked for term in step.penalty.terms):
        return np.arange(program.size)
    data = [step.losses, step.previous, step.log_previous, program.form.lower, program.form.upper]
    data += [np.broadcast_to(term.weight, step.arms) for term in step.penalty.terms]
    columns = np.stack([column for column in data if column is not None])
    return np.unique(columns, axis=1, return_inverse=True)[1].ravel()


def by_exact_point(program: Program, guess: Array, duals: Array) -> Array | None:
    """The rounded minimiser, if the rational point `guess` meets the optimality conditions exactly.

    `duals` are exact numbers that say how hard the bounds push on the basic variables.
    """
    form, x = program.form, program.completed_exactly(guess)
    point = fractions(x)
    if not (((form.lower <= point) & (point <= form.upper)).all() and program.in_domain(balls(x))):
        return None
    p = x[: program.arms]
    if program.radius < np.inf and not (program.shrink == 0 and p.dot(p) <= rational(program.radius) ** 2):
        return None
    slopes = program.reduced(program.gradient(balls(x)) - duals) + duals
    held = ((point == form.lower) & (slopes > 0)) | ((point == form.upper) & (slopes < 0))
    others = program.free[~held[program.free]]
    # A symbol stands for a number only where the gradient exists. The test also spares most symbolic work.
    if not all(slope.is_finite() and slope.contains(0) for slope in slopes[others]):
        return None
    gradient, pushes = program.gradient(symbolic(point), symbolic), symbolic(fractions(duals))
    for row in program.equations:
        gradient[row.others] -= symbolic(fractions(row.coefficients)) * (gradient[row.basic] - pushes[row.basic])
        gradient[row.basic] = pushes[row.basic]
    return point[: program.arms].astype(float) + 0.0 if (gradient[others] == 0).all() else None
