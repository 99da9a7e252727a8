"""Write a step's proof as a certificate that `verify.py` can check.

Nothing here is trusted. Certificates are drafted from the solvers' witnesses, from the shortest up, and the
verifier picks the first that proves the oracle's answer.
"""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from flint import arb, ctx, fmpq

from cvxbandits import verify
from cvxbandits.balls import ZERO, balls, bits, is_finite, lower_ends, precision, rational, rationals, upper_ends
from cvxbandits.errors import InputError, ProofError, UnsupportedError
from cvxbandits.oracle import general
from cvxbandits.oracle.interior.basis import Tableau, room
from cvxbandits.oracle.multiplier import nested, steep
from cvxbandits.oracle.search import check_size, deepest, first_precision, prove_as_used
from cvxbandits.problem.domains import DOMAINS, Polytope
from cvxbandits.problem.squares import split
from cvxbandits.problem.step import Step
from cvxbandits.problem.step_region import kinked_arms
from cvxbandits.problem.terms import TERMS, Quadratic, Regularizer, combined
from cvxbandits.proof import rising
from cvxbandits.proof.program import Program
from cvxbandits.validation import Array, shown

Record = dict[str, Any]
FEWEST_DIGITS = 50  # for most steps; large losses, tiny entries and ties take more
MOST_ATTEMPTS = 4  # at witnesses that the oracle would accept; the verifier needs at most a few more bits
STEEPEST = arb(10) ** 50_000  # past this slope a fraction that small would be too long to write
TIE_ROOM = arb(2) ** -900  # in a basis, an arm on a tie comes after those with room and before the underflowed


def has_certificate(step: Step) -> bool:
    """Does the verifier know the step's domain and terms? A user's subclass is not the one that its name says."""
    domain, terms = step.domain, step.penalty.terms
    known = domain.name in verify.DOMAIN_KEYS and type(domain) is DOMAINS[domain.name]
    return known and all(term.name in verify.TERM_KEYS and type(term) is TERMS[term.name] for term in terms)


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
    record = _strict(step.to_record())
    if not has_certificate(step):
        raise UnsupportedError("the verifier does not know this step's terms or domain, so it has no certificate")
    check_size(step)
    if p is None:
        from cvxbandits.oracle.steps import solve  # loads cvxpy

        p = solve(step).p
    shifts = _shifts(step)
    record["p"], (step, kept) = p.tolist(), step.row().unmasked()
    if step.domain.system is not None:
        step = prove_as_used(step, p[kept])[0]  # with the rows that the proof left out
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


def _strict(record: Record) -> Record:
    """Strict JSON has no Infinity. A masked arm's loss is that word in quotes, and its `log_previous` is idle."""
    record["losses"] = ["Infinity" if loss == math.inf else loss for loss in record["losses"]]
    if "log_previous" in record:
        record["log_previous"] = [0.0 if log == -math.inf else log for log in record["log_previous"]]
    return record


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
    for drafts in (_from_steep, _from_nested, _from_gap):
        ctx.prec = first
        yield from drafts(step, p)


def _brackets(over: Array, under: Array, wanted: int) -> Iterator[Record]:
    for digits in _ladder(wanted):
        yield {"argument": "bracket", "digits": digits, "over": _texts(over), "under": _texts(under)}


def _gaps(point: Array, multipliers: list[fmpq], rungs: Iterable[int]) -> Iterator[Record]:
    for digits in rungs:
        yield {"argument": "gap", "digits": digits, "point": _texts(point), "multipliers": _texts(multipliers)}


def _from_steep(step: Step, p: Array) -> Iterator[Record]:
    if steep.applies(step) and (estimate := steep.newton(step, p)) is not None:
        with precision(steep.BITS):
            _, short, over = steep.claims(step, estimate)
        if is_finite(points := np.array([over.low, short.high])).all():
            yield from _brackets(rationals(points[0]), rationals(points[1]), first_precision(step))


def _from_nested(step: Step, p: Array) -> Iterator[Record]:
    for short, over, _ in nested.witnesses(step, p, ctx.prec):
        if rising.enclose(rising.Slopes(step), short, over) is None:
            continue
        wanted = ctx.prec + nested.NEGLIGIBLE_BITS * any(term.cap < np.inf for term in step.penalty.terms)
        if step.domain.is_simplex:
            points = (np.clip(rationals(point), *_halfway(p)) for point in (over.low, short.high))  # for a tie
            yield from _brackets(next(points), next(points), wanted)
            continue
        if short.multiplier == 0:
            yield from _brackets(rationals(p), rationals(p), wanted)
        if step.domain.is_ball:
            middle = (rationals(short.low) + rationals(short.high)) / 2
            point = np.where((p == 0) & ~step.penalty.steep(step.arms), fmpq(0), middle)
            yield from _gaps(point, [rational(short.multiplier)], _digits(wanted))


def _from_gap(step: Step, p: Array) -> Iterator[Record]:
    program, plain = (
        Program.of(step),
        Program.of(step.replaced(regularizer=_smooth_part(step), fixed=None, previous=None, log_previous=None)),
    )
    rows = step.domain.standard_form(step.arms).rows.count
    if not program.free.size:
        only = _texts(rationals(program.form.lower[: step.arms]))
        multipliers = _by_row(step.domain, np.full(rows + program.curved.count, fmpq(0)))
        yield {"argument": "gap", "digits": FEWEST_DIGITS, "point": only, "multipliers": multipliers}
        return
    ends, tableau, attempts = _halfway(p), Tableau(plain), 0
    tie = (ends[1] - ends[0]) * rational(verify.TIE) / 1024
    for witness, enclosure in general.enclosed(program, p, partial(deepest, step)):
        arms = enclosure[: step.arms]
        low, high = np.maximum(lower_ends(arms), program.lower[: step.arms]), upper_ends(arms)
        if not ((low > ends[0] - tie) & (high < ends[1] + tie)).all():
            continue
        y, nu = np.split(witness.multipliers, [program.rows.count])
        slopes = program.at(witness.point).gradient(nu)[program.free]
        size = plain.size
        for digits in _ladder(ctx.prec + max(map(bits, abs(slopes)))):  # the multipliers must cancel those slopes
            point = _exact_point(step, tableau, witness.point[:size], enclosure[:size], ends, digits)[: step.arms]
            shortened = [_shortened(each, digits) for each in [*_of_domain(program, y, rows), *2 * nu]]
            multipliers = _by_row(step.domain, np.array(shortened, dtype=object))
            yield {"argument": "gap", "digits": digits, "point": _texts(point), "multipliers": multipliers}
        if (attempts := attempts + 1) == MOST_ATTEMPTS:
            return


def _smooth_part(step: Step) -> Regularizer:
    """The terms without ℓ₁, for which the verifier has no variables."""
    return combined(term.reweighted(0.0) if term.kinked else term for term in step.penalty.terms)


def _of_domain(program: Program, y: Array, rows: int) -> Array:
    """The multipliers of the domain's own rows, which come first. The region may have left some out."""
    system, whole = program.region.system, np.full(rows + program.rows.count, ZERO)
    whole[np.arange(len(y)) if system is None else np.flatnonzero(system.kept)] = y
    return whole[:rows]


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


def _shortened(value: arb, digits: int) -> fmpq:
    with precision(3 * digits):  # a little under what the verifier will work with
        return rational(+value)


def _exact_point(step: Step, tableau: Tableau, x: Array, enclosure: Array, ends: list[Array], digits: int) -> Array:
    """An exactly feasible point near x, with about so many digits, that lies between the `ends` if it can."""
    program = tableau.program
    form, space = program.form, room(program, x)
    on_cap = program.upper - x < x - program.lower
    nearer = np.where(on_cap, form.upper, form.lower)
    bounds = rationals(np.where(abs(nearer) < np.inf, nearer, 0.0))
    # Next to a bound it is the distance that must keep its digits.
    origins = np.where(space < abs(x), bounds, fmpq(0))
    # A steep variable that is this small, times its slope, has nothing to add to the gap.
    slopes = np.append(step.linear_costs(balls), np.full(program.size - program.arms, ZERO))
    tiniest = np.array([arb(10) ** -(400 + digits) / (abs(slope) + 1).min(STEEPEST) for slope in slopes])
    offsets = np.where(program.steep & (x < tiniest), tiniest, x - origins)
    point = np.where(program.fixed, bounds, origins + [_shortened(offset, digits) for offset in offsets])
    for j in kinked_arms(step):
        if enclosure[j].contains(0) and form.lower[j] < 0:  # on a kink only 0 itself has the right slope
            point[j], space[j] = fmpq(0), ZERO
    exact, arms = _completed(tableau, point, space), program.arms
    if ((ends[0] <= exact[:arms]) & (exact[:arms] <= ends[1])).all():
        return exact
    # A tie: put such arms exactly halfway and the pressed variables on their bounds, and let the others adjust.
    for j in np.flatnonzero(is_finite(enclosure) & ~program.fixed):
        if enclosure[j].overlaps(arb(bounds[j])) and (bounds[j] or not program.steep[j]):
            point[j], space[j] = bounds[j], ZERO
        elif j < arms and (halfway := [end[j] for end in ends if enclosure[j].overlaps(arb(end[j]))]):
            point[j], space[j] = halfway[0], TIE_ROOM
    return _completed(tableau, point, space)


def _completed(tableau: Tableau, point: Array, space: Array) -> Array:
    tableau.choose_basis(space)
    point = point.copy()
    for row in tableau.equations:
        point[row.basic] = row.total - row.coefficients.dot(point[row.others])
    return point


def _by_row(domain: Any, values: Array) -> list[str]:
    """Numbers for the rows of the standard form, as texts for the rows of the record."""
    if domain.system is None:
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
    table = rows.table(domain.arms)
    written: Record = {"name": domain.name}
    for kind, chosen in [("eq", used & ~system.unequal), ("ub", used & system.unequal)]:
        if chosen.any():
            written[f"A_{kind}"] = [_spread(row, kept, 0.0) for row in table[chosen, :-1].astype(float).tolist()]
            written[f"b_{kind}"] = table[chosen, -1].astype(float).tolist()
    return record | {"domain": written, "domain_as_given": given, "certificate": draft}
