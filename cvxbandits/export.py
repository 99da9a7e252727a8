"""Write a step's proof as a certificate that `verify.py` can check.

Nothing here is trusted. Certificates are drafted from the solvers' witnesses, from the shortest up, and the
verifier picks the first that proves the oracle's answer.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from flint import arb, ctx, fmpq

from cvxbandits import verify
from cvxbandits.errors import InputError, ProofError
from cvxbandits.problem.balls import ZERO, balls, lower_ends, precision, rational, rationals, upper_ends
from cvxbandits.problem.domains import Polytope
from cvxbandits.problem.domains.interior import echelon
from cvxbandits.problem.step import Step
from cvxbandits.proof import gap
from cvxbandits.proof.program import Program
from cvxbandits.solvers import multiplier
from cvxbandits.solvers.basis import choose_basis, room
from cvxbandits.solvers.refine import bits
from cvxbandits.solvers.search import check_size, first_precision, iterates, prove
from cvxbandits.validation import Array, shown

Record = dict[str, Any]
FEWEST_DIGITS = 50  # for most steps; large losses, tiny entries and ties take more
MOST_ATTEMPTS = 4  # at witnesses that the oracle would accept; the verifier needs at most a few more bits
STEEPEST = arb(10) ** 50_000  # past this slope a fraction that small would be too long to write
TIE_ROOM = arb(2) ** -900  # in a basis, an arm on a tie comes after those with room and before the underflowed


def certificate(step: Step, p: Array | None = None) -> Record:
    """The step's record, with its minimiser `p` and a `certificate` that `cvxbandits.verify` has accepted.

    If rounding in a polytope's rows was forgiven, the record has the rows that were used, and `domain_as_given`.
    Give `p` if the oracle has found it already.

    >>> import cvxbandits as cb
    >>> from cvxbandits.verify import rejection
    >>> record = cb.certificate(cb.Step([0, 1], cb.Shannon()))
    >>> rejection(record), rejection(record | {"losses": [0, 2]})
    (None, 'p[0] is not shown to be right')
    """
    if not isinstance(step, Step):
        raise InputError(f"expected a Step (for a record, use Step.from_record), got {shown(step)}")
    record = step.to_record()
    check_size(step)
    if p is None:
        from cvxbandits.oracle import solve  # loads cvxpy

        p = solve(step).p
    record["p"], step = p.tolist(), step.row()
    if isinstance(step.domain, Polytope):
        step = prove(step, p).step  # which rows are left out may depend on the answer
        exact = step.domain.as_read()  # type: ignore[attr-defined]
        step = Step.unchecked(step.losses, step.regularizer, exact, step.previous, step.log_previous)
        if exact.to_record() != record["domain"]:
            record |= {"domain": exact.to_record(), "domain_as_given": record["domain"]}
    reason: str | None = "no witness is accurate enough"
    with np.errstate(all="ignore"), precision(first_precision(step)):
        for draft in _drafts(step, p):
            if (reason := verify.rejection(record | {"certificate": draft})) is None:
                return record | {"certificate": draft}
    raise ProofError(f"the verifier accepts no certificate for the oracle's answer: {reason}")


def _drafts(step: Step, p: Array) -> Iterator[Record]:
    if (points := _bracket_points(step, p)) is not None:
        over, under = map(_texts, points)
        for digits in _ladder(first_precision(step)):
            yield {"argument": "bracket", "digits": digits, "over": over, "under": under}
    program, own = Program(step), Program(step)  # the iterates keep changing the basis of theirs
    zeros = _zeros(step.domain)
    if not program.free.size:
        point, rows = _texts(rationals(program.form.lower[: step.arms])), np.full(len(program.form.rows), fmpq(0))
        multipliers = _by_row(step.domain, rows)
        yield {"argument": "gap", "digits": FEWEST_DIGITS, "point": point, "multipliers": multipliers} | zeros
        return
    spacings = {side: np.minimum(abs(p), abs(np.nextafter(p, side * np.inf))) for side in (-1, 1)}
    ends = [rationals(p) + side * rationals(list(map(math.ulp, sizes))) / 2 for side, sizes in spacings.items()]
    tie = (ends[1] - ends[0]) * rational(verify.TIE) / 1024
    attempts = 0
    for iterate in iterates(program, p):
        witness = iterate.witness()
        if (enclosure := gap.enclose(program, witness).balls) is None:
            continue
        arms = enclosure[: step.arms]
        low, high = np.maximum(lower_ends(arms), program.lower[: step.arms]), upper_ends(arms)
        if not ((low > ends[0] - tie) & (high < ends[1] + tie)).all():
            continue
        extra = max(bits(abs(slope)) for slope in program.gradient(witness.point)[program.free])
        with precision(ctx.prec + extra):  # the multipliers must cancel those slopes
            y = _multipliers(program, witness)
        for digits in _ladder(ctx.prec // 2 + extra):
            point = _texts(_exact_point(own, witness.point, enclosure, ends, digits)[: step.arms])
            multipliers = _by_row(step.domain, np.array([_shortened(each, digits) for each in y]))
            yield {"argument": "gap", "digits": digits, "point": point, "multipliers": multipliers} | zeros
        if (attempts := attempts + 1) == MOST_ATTEMPTS:
            return


def _ladder(wanted: int) -> Iterator[int]:
    """Numbers of digits, doubling until they cover the wanted bits."""
    digits = FEWEST_DIGITS
    while digits <= verify.MOST_DIGITS:
        yield digits
        if digits > 0.3 * wanted:
            return
        digits *= 2


def _texts(values: Array) -> list[str]:
    return list(map(str, values))


def _bracket_points(step: Step, p: Array) -> tuple[Array, Array] | None:
    """The arms' answers to the two multipliers of the bracket certificate."""
    if multiplier.is_straight(step) and (exact := multiplier.exact_minimiser(step, p)) is not None:
        return exact, exact
    if not multiplier.is_steep(step) or (estimate := multiplier.newton(step, p)) is None:
        return None
    with precision(multiplier.BITS):
        tangents, theta, below, above = multiplier.bracket(step, estimate)
        if tangents.enclose(theta, below, above) is None:
            return None
        points = []
        for price, end in [(above, lower_ends), (below, upper_ends)]:
            moves = end((price - tangents.slopes) * tangents.compliances(theta))
            points.append(rationals(tangents.x) + rationals(np.where(tangents.underflowed, ZERO, moves)))
    lower, upper = step.domain.bounds(step.arms)
    points[0][tangents.underflowed] = fmpq(0)
    capped = [np.minimum(point, rationals(upper)) if upper.max() < np.inf else point for point in points]
    return np.maximum(capped[0], rationals(lower)), np.maximum(capped[1], rationals(lower))


def _shortened(value: arb, digits: int) -> fmpq:
    with precision(3 * digits):  # a little under what the verifier will work with
        return rational(+value)


def _exact_point(program: Program, x: Array, enclosure: Array, ends: list[Array], digits: int) -> Array:
    """An exactly feasible point near x, with about so many digits, that lies between the `ends` if it can."""
    form, space = program.form, room(program, x)
    on_cap = program.upper - x < x - program.lower
    bounds = rationals(np.where(on_cap, form.upper, form.lower))
    # Next to a bound it is the distance that must keep its digits.
    origins = np.where(space < abs(x), bounds, fmpq(0))
    # A steep variable that is this small, times its slope, has nothing to add to the gap.
    slopes = np.append(program.step.linear_costs(balls), np.full(program.size - program.arms, ZERO))
    tiniest = np.array([arb(10) ** -(400 + digits) / (abs(slope) + 1).min(STEEPEST) for slope in slopes])
    offsets = np.where(program.steep() & (x < tiniest), tiniest, x - origins)
    point = origins + [_shortened(offset, digits) for offset in offsets]
    choose_basis(program, space)
    exact, arms = program.completed_exactly(point), program.arms
    if ((ends[0] <= exact[:arms]) & (exact[:arms] <= ends[1])).all():
        return exact
    # A tie: put such arms exactly halfway and the pressed variables on their bounds, and let the others adjust.
    for j, ball in enumerate(enclosure):
        if ball.overlaps(arb(bounds[j])) and (bounds[j] or not program.steep()[j]):
            point[j], space[j] = bounds[j], ZERO
        elif j < arms and (halfway := [end[j] for end in ends if ball.overlaps(arb(end[j]))]):
            point[j], space[j] = halfway[0], TIE_ROOM
    choose_basis(program, space)
    return program.completed_exactly(point)


def _multipliers(program: Program, witness: gap.Witness) -> list[arb]:
    """The y for which ∇f + Aᵀy, at the basic variables, is the push of their bounds."""
    rows, basics = program.form.rows, [row.basic for row in program.equations]
    wanted = (witness.duals - program.gradient(witness.point))[basics]
    y = [ZERO] * len(rows)
    for row, pivot in zip(*echelon(rationals(np.column_stack([rows[:, basics].T, wanted]))), strict=True):
        y[pivot] = arb(row[-1])
    for slack in program.free[program.free >= program.arms]:  # an inequality's multiplier is what pushes on its slack
        row = np.flatnonzero(rows[:, slack])[0]
        y[row] = y[row].max(ZERO)
    return y


def _by_row(domain: Any, values: Array) -> list[str]:
    """Numbers for the rows of the standard form, as texts for the rows of the record."""
    if not isinstance(domain, Polytope):
        return _texts(values)
    texts = np.full(len(domain.order), "0", dtype=object)
    texts[domain.order[domain.reduction.table.kept]] = _texts(values)
    return texts.tolist()


def _zeros(domain: Any) -> Record:
    """The sums of a polytope's rows that hold variables at 0."""
    combinations = domain.reduction.combinations if isinstance(domain, Polytope) else []
    sums = [each.weights for each in combinations if each.row is None]
    return {"zeros": [{str(domain.order[i]): str(y[i]) for i in np.flatnonzero(y)} for y in sums]} if sums else {}
