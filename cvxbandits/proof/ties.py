"""Round coordinates that lie exactly, or all but exactly, halfway between two doubles.

An enclosure can never decide those. They are common: with one arm on a floor γ, the other is 1 − γ.
"""

from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb, fmpq

from cvxbandits.problem.balls import balls, linear_costs, nearest_double, rational
from cvxbandits.proof.exact import Exact
from cvxbandits.proof.program import Equation, Program
from cvxbandits.solvers.conic.scaling import is_separable
from cvxbandits.validation import Array

exact: Any = np.frompyfunc(Exact, 1, 1)


def from_equations(program: Program, enclosure: Array, arms: Array, low: Array, high: Array) -> Array | None:
    """Round each of `arms`, which lie between `low` and the next double `high`, by the equations alone.

    This works when all the others in an equation are at or next to a bound, or equal to the arm by symmetry.
    """
    pinned = _pinned(program, enclosure)
    twins = _twins(program)
    rounded: dict[int, float | None] = {}
    for arm in arms:
        if twins[arm] not in rounded:
            rows = (row for row in program.equations if twins[row.basic] == twins[arm])
            answers = (_by_row(program, row, enclosure, twins, pinned, low[arm], high[arm]) for row in rows)
            rounded[twins[arm]] = next((answer for answer in answers if answer is not None), None)
    result = [rounded[twins[arm]] for arm in arms]
    return None if None in result else np.array(result)


def _by_row(
    program: Program, row: Equation, enclosure: Array, twins: Array, pinned: Array, low: float, high: float
) -> float | None:
    weight, rest, leanings = fmpq(1), row.total, set()
    for j, coefficient in zip(row.others, row.coefficients, strict=True):
        if twins[j] == twins[row.basic]:
            weight += coefficient
            continue
        at_cap = program.upper[j] - enclosure[j] < enclosure[j] - program.lower[j]
        rest -= coefficient * rational((program.upper if at_cap else program.lower)[j])
        if not pinned[j]:  # if it leaves that bound, the arm goes up (True) or down (False)
            leanings.add((coefficient > 0) == at_cap)
    halfway = (rational(low) + rational(high)) / 2
    if not weight > 0 or rest != weight * halfway or len(leanings) > 1 or np.nextafter(low, np.inf) != high:
        return None
    return (high if leanings.pop() else low) if leanings else nearest_double(halfway)


def _pinned(program: Program, enclosure: Array) -> Array:
    """The variables that are certainly on their nearer bound, since leaving it would cost more."""
    gradient = program.gradient(enclosure)
    for row in program.equations:
        if not program.lower[row.basic] < enclosure[row.basic] < program.upper[row.basic]:
            gradient[row.basic] = arb.nan()
    slopes = program.reduced(gradient)
    return np.where(program.upper - enclosure < enclosure - program.lower, slopes < 0, slopes > 0)


def _twins(program: Program) -> Array:
    """A label for each variable, shared by arms with the same data, which a unique minimiser treats alike."""
    step = program.step
    if not is_separable(step):
        return np.arange(len(program.lower))
    data = [step.losses, step.previous, step.log_previous, program.form.lower, program.form.upper]
    data += [np.broadcast_to(term.weight, step.arms) for term in step.regularizer.terms]
    return np.unique(np.stack([column for column in data if column is not None]), axis=1, return_inverse=True)[1]


def rational_minimiser(program: Program, enclosure: Array) -> Array | None:
    """The rounded minimiser, if it is a simple fraction in each coordinate and exact arithmetic confirms that."""
    form = program.form
    guesses = [_simplest(ball, form.lower[j], form.upper[j]) for j, ball in enumerate(enclosure)]
    x = np.array(guesses, dtype=object)
    basics = [row.basic for row in program.equations]
    x[basics] = fmpq(0)
    if any(value is None for value in x):
        return None
    for row in program.equations:
        x[row.basic] = row.total - row.coefficients.dot(x[row.others])
    point = np.array([_fraction(value) for value in x], dtype=object)
    if not ((form.lower <= point) & (point <= form.upper)).all():
        return None

    slopes = program.reduced(program.gradient(balls(x)))
    held = ((point == form.lower) & (slopes > 0)) | ((point == form.upper) & (slopes < 0))
    unsettled = program.free[~held[program.free]]
    if not all(slope.is_finite() and slope.contains(0) for slope in slopes[unsettled]):
        return None
    gradient = exact(np.zeros(len(x)))
    step = program.step
    gradient[: step.arms] = linear_costs(step, exact) + step.regularizer.gradient(exact(point[: step.arms]))
    for row in program.equations:
        gradient[row.others] -= exact([_fraction(c) for c in row.coefficients]) * gradient[row.basic]
    gradient[basics] = Exact(0)
    return point[: step.arms].astype(float) if (gradient[unsettled] == 0).all() else None


def _simplest(ball: arb, lower: float, upper: float) -> fmpq | None:
    """A bound that the ball holds, or else a fraction in it that is too simple to be there by chance."""
    for bound in (lower, upper):
        if ball.contains(arb(bound)):
            return rational(float(bound))
    if not ball.rad() > 0:
        return rational(ball)
    guess = rational(
        _fraction(rational(ball)).limit_denominator(int(ball.rad().rsqrt().mid().floor().fmpz()) // 4096 + 1)
    )
    return guess if ball.contains(arb(guess)) else None


def _fraction(value: fmpq) -> Fraction:
    return Fraction(int(value.p), int(value.q))
