"""From witnesses for the gap argument to the correctly rounded minimiser of any program."""

from collections.abc import Callable, Iterator

import numpy as np
from flint import arb, ctx, fmpq

from cvxbandits.balls import ZERO, fraction, is_finite, midpoints, rational
from cvxbandits.errors import InputError, ProofError
from cvxbandits.linear.presolve.basis import roomy_basis
from cvxbandits.oracle import kkt
from cvxbandits.oracle.interior import refine
from cvxbandits.oracle.logarithms import are_resolved, logarithms
from cvxbandits.oracle.rounded import Proof
from cvxbandits.oracle.witness import LEAST_ROOM
from cvxbandits.proof import gap, pinning, ties
from cvxbandits.proof.program import Program
from cvxbandits.validation import Array

FLAT_BITS = 2000  # at this accuracy even a slope or a curvature of 5e-324 would show
FLAT_STEPS = 100  # without curvature Newton's method gains only a bit or two a step, and would take too long
TIE_BITS = 4000  # an entry that this accuracy cannot round is taken for a tie
ZERO_BITS = 1200  # an enclosure at less precision is too wide to round to 0
CHANCE = 4096  # a fraction is guessed only if about one ball in this many squared holds one that is so simple

Names = Callable[[list[int]], str]  # what a message calls some of the variables that were asked for
Deepest = Callable[[], Array]  # a point that is well inside the curved constraints


def by_newton(program: Program, start: Array, names: Names) -> Proof | None:
    """The proof from Newton's method, or None if it finds none. Call it inside `precision`."""
    if (proof := _without_choice(program)) is not None:
        return proof
    flat: list[int] = []
    for witness in kkt.witnesses(program, start):
        enclosure, flat = gap.enclose(program, witness)
        if enclosure is not None and (p := _rounded(program, enclosure, witness)) is not None:
            return _proof(program, witness, enclosure, p) if are_resolved(program, witness, enclosure) else None
    if ctx.prec > FLAT_BITS and (arms := [arm for arm in flat if arm < program.arms]):
        raise ProofError(_not_unique(names(arms)))
    return None


def by_interior_point(program: Program, start: Array, names: Names, deepest: Deepest) -> Proof:
    """The proof from the interior-point method, or an error with the last reason. Call it inside `precision`."""
    if (proof := _without_choice(program)) is not None:
        return proof
    reason, flat_since = "the problem is degenerate, and the proof accepts no point", np.inf
    for iterate in refine.iterates(program, start, deepest):
        enclosure, flat = gap.enclose(program, witness := iterate.witness())
        if enclosure is not None:
            if (p := _rounded(program, enclosure, witness)) is not None:
                return _proof(program, witness._replace(point=iterate.with_true_sizes(p)), enclosure, p)
            reason = "a coordinate is too close to halfway between two doubles to round it"
            if iterate.accuracy > TIE_BITS:
                break
        elif flat:
            arms = [arm for arm in flat if arm < program.arms]
            reason = _not_unique(names(arms)) if arms else reason
            flat_since = min(flat_since, iterate.steps)
            if iterate.accuracy > FLAT_BITS or iterate.steps > flat_since + FLAT_STEPS:
                break
    iterate.refuse_if_unbounded(refine.GROWTH)
    raise ProofError(f"{reason} (tried up to {ctx.prec} bits)")


def enclosed(program: Program, start: Array, deepest: Deepest) -> Iterator[tuple[gap.Witness, Array]]:
    """The witnesses of both methods that the gap argument accepts, with their enclosures."""
    bits = ctx.prec
    for witness in kkt.witnesses(program, start):
        if (enclosure := gap.enclose(program, witness).balls) is not None:
            yield witness, enclosure
    ctx.prec = bits
    for iterate in refine.iterates(program, start, deepest):
        enclosure, flat = gap.enclose(program, witness := iterate.witness())
        if enclosure is not None:
            yield witness, enclosure
        elif flat and (iterate.accuracy > FLAT_BITS or iterate.steps > 3 * FLAT_STEPS):
            return


def _not_unique(where: str) -> str:
    return f"the minimiser is not unique, or has no curvature, at {where}"


def _without_choice(program: Program) -> Proof | None:
    """The domain's only point, if it has just one. It raises first if the program is not convex."""
    if not program.convex:
        raise InputError(
            "matrix: its rounded entries make it slightly indefinite, and no other term makes up for that on every "
            "arm; add a small euclidean term"
        )
    if program.free.size:
        return None
    if not program.at(program.lower).is_feasible:
        raise ProofError(
            "the bounds and equations leave one point, which may break a curved constraint or an atom's domain"
        )
    x = program.form.lower.astype(float) + 0.0
    return Proof(x[: program.arms], np.log(x[: program.arms]), x)


def _proof(program: Program, witness: gap.Witness, enclosure: Array, p: Array) -> Proof:
    x = np.append(p, np.where(is_finite(enclosure), enclosure, witness.point)[program.arms :].astype(float))
    return Proof(p, logarithms(program, witness, enclosure, p), x)


def _rounded(program: Program, enclosure: Array, witness: gap.Witness) -> Array | None:
    """The correctly rounded arms, or None. It tries the enclosure, then pinning, then the two arguments for ties."""
    low, high = gap.rounded(program, enclosure)
    if (low == high).all():
        return high
    pinned, narrowed = pinning.pinned(program, witness, enclosure)
    low, high = gap.rounded(program, narrowed)
    if (low == high).all():
        return high
    if (p := ties.by_equations(program, witness.basis, narrowed, pinned, low, high)) is not None:
        return p
    if ctx.prec < ZERO_BITS and not (np.sign(low) * np.sign(high) > 0)[low != high].any():
        return None  # more accuracy is the quicker way to round to 0
    p = np.where(low == high, high, _by_guessing(program, witness, enclosure, np.flatnonzero(low != high)))
    return None if np.isnan(p).any() else p


def _by_guessing(program: Program, witness: gap.Witness, enclosure: Array, undecided: Array) -> Array:
    """Each arm's double if fractions guessed from the enclosure are shown to be optimal, and else NaN."""
    lower, upper, is_limited = program.form.lower, program.form.upper, is_finite(enclosure)
    if any(_simplest(enclosure[j], lower[j], upper[j]) is None for j in undecided):
        return np.full(program.arms, np.nan)
    guess = list(map(_simplest, np.where(is_limited, enclosure, midpoints(witness.point)), lower, upper))
    y, nu = np.split(witness.multipliers, [program.rows.count])
    slopes = program.rows.add_gradient(y, program.at(witness.point).gradient(nu))
    on_bound = is_limited & is_finite(slopes) & ~((program.lower < enclosure) & (enclosure < program.upper))
    is_pressed = on_bound & (abs(slopes) > witness.reach)
    # A bound's multiplier is only known roughly, so as few of the pressed variables as can be are basic.
    room = np.where(program.fixed, 0.0, np.where(is_pressed, LEAST_ROOM, np.where(on_bound, np.sqrt(LEAST_ROOM), 1.0)))
    basis = roomy_basis(program.rows.matrix(program.size), room)
    return ties.by_exact_point(
        program,
        basis,
        np.where(is_limited, enclosure, witness.point),
        guess,
        midpoints(np.where(is_pressed, slopes, ZERO)),
    )


def _simplest(ball: arb, lower: float, upper: float) -> fmpq | None:
    """A bound that the ball holds, or else a fraction in it that is too simple to be there by chance."""
    for bound in (lower, upper):
        if abs(bound) < np.inf and ball.overlaps(arb(rational(bound))):
            return rational(bound)
    if ball.contains(0) or not ball.rad() > 0:
        return fmpq(0) if ball.contains(0) else rational(ball)
    largest = int(ball.rad().rsqrt().mid().floor().fmpz()) // CHANCE + 1
    guess = rational(fraction(ball).limit_denominator(largest))
    return guess if ball.contains(arb(guess)) else None
