"""Write a step's proof as a certificate that `verify.py` can check.

Nothing here is trusted. Certificates are drafted from the solvers' witnesses, from the shortest up, and the
verifier picks the first that proves the oracle's answer.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from flint import arb, ctx, fmpq

from cvxbandits import verify
from cvxbandits.balls import ZERO, balls, lower_ends, precision, rational, rationals, upper_ends
from cvxbandits.errors import InputError, ProofError
from cvxbandits.linear.elimination import echelon
from cvxbandits.problem.domains import Ball, Box, Polytope, Simplex
from cvxbandits.problem.squares import split
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Quadratic
from cvxbandits.proof import gap, rising
from cvxbandits.proof.program import Program
from cvxbandits.proof.straight import Planes
from cvxbandits.solvers import active_set, multiplier, nested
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

    If a polytope's rows were left out or loosened, the record has the rows that were used, and `domain_as_given`.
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
    shifts = _shifts(step)
    record["p"], (step, kept) = p.tolist(), step.row().unmasked()
    if isinstance(step.domain, Polytope):
        step = prove(step, p[kept]).step  # with the rows that the proof left out
    reason: str | None = "no witness is accurate enough"
    with np.errstate(all="ignore"), precision(first_precision(step)):
        for draft in _drafts(step, p[kept]):
            draft |= {key: _spread(draft[key], kept, "0") for key in draft.keys() & {"over", "under", "point"}} | shifts
            proved = record | {"certificate": draft}
            if isinstance(step.domain, Polytope):
                proved = _with_rows_used(proved, step.domain, kept)
            if (reason := verify.rejection(proved)) is None:
                return proved
    raise ProofError(f"the verifier accepts no certificate for the oracle's answer: {reason}")


def _spread(values: list[Any], kept: Any, filler: Any) -> list[Any]:
    """The values, with `filler` for each masked arm."""
    given = iter(values)
    return values if kept is ... else [next(given) if live else filler for live in kept]


def _shifts(step: Step) -> Record:
    kept = step.losses < np.inf
    forms = [term.row(kept.shape, ()) for term in step.penalty.terms if isinstance(term, Quadratic)]
    return {"shifts": [str(rational(split(term.of_arms(kept).matrix)[0])) for term in forms]} if forms else {}


def _drafts(step: Step, p: Array) -> Iterator[Record]:
    """From the quickest solver to the most general."""
    first = ctx.prec
    for drafts in (_from_bracket, _from_active_set, _from_nested, _from_refinement):
        ctx.prec = first
        yield from drafts(step, p)


def _brackets(over: Array, under: Array, wanted: int) -> Iterator[Record]:
    for digits in _ladder(wanted):
        yield {"argument": "bracket", "digits": digits, "over": _texts(over), "under": _texts(under)}


def _gaps(point: Array, multipliers: list[fmpq], rungs: Iterable[int]) -> Iterator[Record]:
    for digits in rungs:
        yield {"argument": "gap", "digits": digits, "point": _texts(point), "multipliers": _texts(multipliers)}


def _from_bracket(step: Step, p: Array) -> Iterator[Record]:
    if (points := _bracket_points(step, p)) is not None:
        yield from _brackets(*points, first_precision(step))


def _from_active_set(step: Step, p: Array) -> Iterator[Record]:
    wanted = first_precision(step) + active_set.ZERO_BITS
    if active_set.has_lines(step):
        if (exact := active_set.along_lines(step, p)) is not None:
            ball = isinstance(step.domain, Ball)
            yield from _gaps(exact, [fmpq(0)], _ladder(wanted)) if ball else _brackets(exact, exact, wanted)
    elif active_set.applies(step) and not step.is_coordinatewise and (planes := Planes(step)).definite:
        method = active_set.ActiveSet(planes, p)
        point, price = method.exact()
        if planes.is_minimiser(point, price):
            yield from _gaps(point, [] if isinstance(step.domain, Box) else [-price], _ladder(wanted))
        elif isinstance(step.domain, Ball):
            for point, shrink in method.on_sphere(ctx.prec):
                yield from _gaps(point, [shrink], _digits(ctx.prec))


def _from_nested(step: Step, p: Array) -> Iterator[Record]:
    for short, over, _ in nested.witnesses(step, p, ctx.prec) if nested.applies(step) else []:
        if rising.enclose(step, short, over) is None:
            continue
        wanted = ctx.prec + nested.NEGLIGIBLE_BITS * any(term.cap < np.inf for term in step.penalty.terms)
        if isinstance(step.domain, Simplex):
            points = (np.clip(rationals(point), *_halfway(p)) for point in (over.low, short.high))  # for a tie
            yield from _brackets(next(points), next(points), wanted)
            continue
        if short.multiplier == 0:
            yield from _brackets(rationals(p), rationals(p), wanted)
        if isinstance(step.domain, Ball):
            middle = (rationals(short.low) + rationals(short.high)) / 2
            point = np.where((p == 0) & ~step.penalty.steep(step.arms), fmpq(0), middle)
            yield from _gaps(point, [rational(short.multiplier)], _digits(wanted))


def _from_refinement(step: Step, p: Array) -> Iterator[Record]:
    program, own = Program(step), Program(step)  # the iterates keep changing the basis of theirs
    rows = len(program.form.rows) - len(program.split)
    if not program.free.size:
        point = _texts(rationals(program.form.lower[: step.arms]))
        multipliers = _by_row(step.domain, np.full(rows, fmpq(0)))
        yield {"argument": "gap", "digits": FEWEST_DIGITS, "point": point, "multipliers": multipliers}
        return
    ends = _halfway(p)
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
            y = [program.shrink] if isinstance(step.domain, Ball) else _multipliers(program, witness)[:rows]
        for digits in _ladder(ctx.prec // 2 + extra):
            point = _texts(_exact_point(own, witness.point, enclosure, ends, digits)[: step.arms])
            multipliers = _by_row(step.domain, np.array([_shortened(each, digits) for each in y]))
            yield {"argument": "gap", "digits": digits, "point": point, "multipliers": multipliers}
        if (attempts := attempts + 1) == MOST_ATTEMPTS:
            return


def _halfway(p: Array) -> list[Array]:
    """The ends of the interval that rounds to each entry."""
    spacings = {side: np.minimum(abs(p), abs(np.nextafter(p, side * np.inf))) for side in (-1, 1)}
    return [rationals(p) + side * rationals(list(map(math.ulp, sizes))) / 2 for side, sizes in spacings.items()]


def _ladder(wanted: int) -> Iterator[int]:
    """Numbers of digits, doubling until they cover the wanted bits."""
    digits = FEWEST_DIGITS
    while digits <= min(0.3 * wanted, verify.MOST_DIGITS - 1):
        yield digits
        digits *= 2
    yield min(digits, verify.MOST_DIGITS)


def _digits(wanted: int) -> list[int]:
    """The fewest digits, and those that cover the wanted bits."""
    return sorted({FEWEST_DIGITS, min(max(wanted // 3, FEWEST_DIGITS), verify.MOST_DIGITS)})


def _texts(values: Iterable[Any]) -> list[str]:
    return list(map(str, values))


def _bracket_points(step: Step, p: Array) -> tuple[Array, Array] | None:
    """The arms' answers to the two multipliers of the bracket certificate."""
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
    nearer = np.where(on_cap, form.upper, form.lower)
    bounds = rationals(np.where(abs(nearer) < np.inf, nearer, 0.0))
    # Next to a bound it is the distance that must keep its digits.
    origins = np.where(space < abs(x), bounds, fmpq(0))
    # A steep variable that is this small, times its slope, has nothing to add to the gap.
    slopes = np.append(program.step.linear_costs(balls), np.full(program.size - program.arms, ZERO))
    tiniest = np.array([arb(10) ** -(400 + digits) / (abs(slope) + 1).min(STEEPEST) for slope in slopes])
    offsets = np.where(program.steep() & (x < tiniest), tiniest, x - origins)
    point = origins + [_shortened(offset, digits) for offset in offsets]
    for j, a, b in program.parts:
        if enclosure[j].contains(0):  # on a kink only 0 itself has the right slope
            point[[j, a, b]] = fmpq(0)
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
    slacks = program.free[(program.free >= program.arms) & (program.free < program.size - 2 * len(program.split))]
    for slack in slacks:  # an inequality's multiplier is what pushes on its slack
        row = np.flatnonzero(rows[:, slack])[0]
        y[row] = y[row].max(ZERO)
    return y


def _by_row(domain: Any, values: Array) -> list[str]:
    """Numbers for the rows of the standard form, as texts for the rows of the record."""
    if not isinstance(domain, Polytope):
        return _texts(values)
    texts = np.full(len(domain.system.kept), "0", dtype=object)
    texts[domain.system.kept] = _texts(values)
    return texts.tolist()


def _with_rows_used(record: Record, domain: Polytope, kept: Any) -> Record:
    """The record with the rows as they were loosened, and without those that its exact point misses."""
    system, draft, given = domain.system, record["certificate"], record["domain"]
    rows = system.rows.where(system.rows.columns < domain.arms)
    excess = rows.at(np.array(list(map(fmpq, draft["point"])))[kept])
    used = system.kept | (excess == 0) | (system.unequal & (excess < 0))
    zeros = [weights for weights in system.holds if used[list(weights)].all()]
    numbers = np.cumsum(used) - 1
    draft = draft | {"multipliers": np.array(draft["multipliers"])[used].tolist()}
    if zeros:
        draft["zeros"] = [{str(numbers[row]): str(weight) for row, weight in weights.items()} for weights in zeros]
    if used.all() and not system.loosened.any():
        return record | {"certificate": draft}
    table, written = rows.table(domain.arms), {"name": domain.name}
    for kind, chosen in [("eq", used & ~system.unequal), ("ub", used & system.unequal)]:
        if chosen.any():
            written[f"A_{kind}"] = [_spread(row, kept, 0.0) for row in table[chosen, :-1].astype(float).tolist()]
            written[f"b_{kind}"] = table[chosen, -1].astype(float).tolist()
    return record | {"domain": written, "domain_as_given": given, "certificate": draft}
