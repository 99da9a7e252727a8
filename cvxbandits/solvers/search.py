"""From a point near the minimiser to the correctly rounded minimiser.

The solvers propose witnesses, from the quickest to the most general, until a certificate accepts one. Every answer
that leaves this module was returned by `cvxbandits.proof`.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
from flint import arb, ctx, fmpq

from cvxbandits.balls import (
    balls,
    fraction,
    midpoints,
    precision,
    rational,
    rounded_ends,
)
from cvxbandits.errors import InputError, ProofError, UnsupportedError
from cvxbandits.limits import MAX_ORACLE_ARMS, MAX_ORACLE_MATRIX_ARMS
from cvxbandits.problem.domains import Ball, Box, Polytope
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Quadratic
from cvxbandits.proof import gap, rising, ties
from cvxbandits.proof.program import Program
from cvxbandits.proof.straight import Planes, is_straight
from cvxbandits.solvers import active_set, multiplier, nested, polish, sphere
from cvxbandits.solvers.refine import LOGARITHM_STEPS, MOST_BITS, UNDERFLOW_BITS, Refinement, Stalled
from cvxbandits.solvers.rounded import NORMAL, Proof, from_fractions, untied
from cvxbandits.solvers.start import DEEP, NEAR, feasible_near
from cvxbandits.validation import Array, shown

FIRST_ATTEMPT = 130  # bits of accuracy in the objective, which is about twice those in p
FLAT_BITS = 2000  # at this accuracy even a push or a curvature of 5e-324 would show
FLAT_STEPS = 100  # without curvature Newton's method gains only a bit or two a step, and would take too long
GROWTH = 1000  # if no proof is found, and the iterate has grown by this factor, there is no minimiser
LEAST_BITS = 192  # of precision: twice the 53 of a double, and room for rounding
LOGARITHM_ERROR = 1e-12  # a step this small leaves ln p right to the 13 digits that are promised
UNPROVED = "for the unproved conic answer, solve with certify=False"


def check_size(step: Step) -> None:
    dense = any(isinstance(term, Quadratic) for term in step.penalty.terms)
    if step.arms > (most := MAX_ORACLE_MATRIX_ARMS if dense else MAX_ORACLE_ARMS):
        beside = " with a quadratic term" * dense
        raise UnsupportedError(f"losses: the oracle takes up to {most:,} arms{beside}, got {step.arms:,}")


def prove(step: Step, start: Array, multipliers: Array | None = None) -> Proof:
    """Refine `start` and prove the result. The answer does not depend on `start`, only the time does.

    `step` is a single step without masked arms or terms of weight 0, as `Step.row` gives.
    """
    proof = _by_any_route(step, start, multipliers)
    if not (isinstance(domain := step.domain, Polytope) and (broken := domain.system.broken(proof.p)).size):
        return proof
    from cvxbandits.linear.presolve.dependence import largest_rows  # loads SciPy

    other = domain.without(largest_rows(domain.system, proof.p))
    proof = _by_any_route(step.replaced(domain=other), proof.p, None)
    if other.system.broken(proof.p).size:
        raise domain.system.in_doubt(domain.system.with_sources(broken))
    return proof


def _by_any_route(step: Step, start: Array, multipliers: Array | None) -> Proof:
    with np.errstate(all="ignore"):
        if (proof := _by_bracket(step, start)) is None:
            start = np.where(np.isfinite(start), start, 0.0)
            proof = _by_active_set(step, start) or _by_dual(step, start, multipliers) or _by_rising(step, start)
        return proof or _by_polishing(step, start) or _by_refinement(step, start)


def prove_near(step: Step, log_p: Array, p: Array | None = None) -> tuple[Array, Array]:
    """The proved p and ln p of each row of a batch, from the logarithms of answers that are right to twelve digits.

    Give the answers `p` too if they may be negative.
    """
    proved, logs = np.zeros(log_p.shape), np.full(log_p.shape, -np.inf)
    with np.errstate(all="ignore"):
        for index in np.ndindex(step.batch) if step.batch else [()]:
            row, kept = step.row(index).unmasked()
            near = log_p[index][kept]
            quick = multiplier.is_steep(row) and near.min() >= multiplier.TINY  # or its logarithms would be passed on
            proof = _from_estimate(row, multiplier.estimate_at(row, near)) if quick else None
            proof = proof or prove(row, np.exp(near) if p is None else p[index][kept])
            proved[index][kept], logs[index][kept] = proof[:2]
    return proved, logs


def enclosures(step: Step, start: Array) -> Iterator[Array]:
    """Ever narrower balls that hold the minimiser of a step as `prove` takes it. Call it inside `precision`."""
    bits = ctx.prec
    for witness in nested.witnesses(step, start, bits) if nested.applies(step) else []:
        if (ends := rising.enclose(step, witness.short, witness.over)) is not None:
            yield _within_floors(step, np.array(list(map(arb.union, *ends))))
    ctx.prec = bits
    program = Program(prove(step, start).step if isinstance(step.domain, Polytope) else step)
    if not program.free.size:
        yield program.lower[: step.arms]
        return
    for iterate in iterates(program, start):
        if (enclosure := gap.enclose(program, iterate.witness()).balls) is not None:
            yield _within_floors(step, enclosure[: step.arms])
        elif iterate.accuracy > FLAT_BITS or iterate.steps > 3 * FLAT_STEPS:
            return


def _within_floors(step: Step, enclosure: Array) -> Array:
    """An arm that cannot be negative gets a ball that is not, so that roots and powers of it are defined."""
    return np.where(step.bounds()[0] >= 0, [ball.nonnegative_part() for ball in enclosure], enclosure)


def _by_bracket(step: Step, start: Array) -> Proof | None:
    estimate = multiplier.newton(step, start) if multiplier.is_steep(step) else None
    return None if estimate is None else _from_estimate(step, estimate)


def _by_active_set(step: Step, start: Array) -> Proof | None:
    if active_set.has_lines(step):
        exact = active_set.along_lines(step, start)
        return None if exact is None else from_fractions(step, exact)
    if step.is_coordinatewise:
        return _by_kinds(step, start)
    if not (active_set.applies(step) and (planes := Planes(step)).definite):
        return None
    method = active_set.ActiveSet(planes, start)
    if planes.is_minimiser(*(found := method.exact())):
        return from_fractions(step, found[0])
    with precision(first_precision(step)):
        for point, shrink in method.on_sphere(ctx.prec) if isinstance(step.domain, Ball) else []:
            if (distance := planes.distance(point, shrink)) is not None:
                low, high = rounded_ends(balls(point) + arb(0, distance.upper()))
                if (low == high).all():
                    return Proof(high + 0.0, np.log(high), step)
    return None


def _by_kinds(step: Step, start: Array) -> Proof | None:
    """On a box the arms do not interact, so those with straight slopes, which often tie, are a step of their own."""
    if not isinstance(step.domain, Box):
        return None
    curved = np.full(step.arms, sum(term.weight > 0 for term in step.penalty.terms if not is_straight(term))) > 0
    if curved.all() or not curved.any():
        return None
    p, log_p = np.empty((2, step.arms))
    for arms in (curved, ~curved):
        p[arms], log_p[arms], _ = prove(step.of_arms(arms).row(), start[arms])
    return Proof(p, log_p, step)


def _by_dual(step: Step, start: Array, multipliers: Array | None) -> Proof | None:
    from cvxbandits.solvers.dual import search  # loads SciPy

    return search.prove(step, start, multipliers)


def _by_rising(step: Step, start: Array) -> Proof | None:
    if not nested.applies(step):
        return None
    with precision(first_precision(step)):
        for witness in nested.witnesses(step, start, ctx.prec):
            if (ends := rising.enclose(step, witness.short, witness.over)) is None:
                continue
            low, p = (end.astype(float) + 0.0 for end in ends)
            if not (low == p).all() and (p := untied(step, np.array(list(map(arb.union, *ends))), low, p)) is None:
                continue
            log_p = np.log(p)
            for j in np.flatnonzero((p >= 0) & (p < NORMAL)):
                log_p[j] = float(tiny.log()) if (tiny := witness.answers[j].p) > 0 else -np.inf
            return Proof(p, log_p, step)
    return None


def _from_estimate(step: Step, estimate: multiplier.Estimate) -> Proof | None:
    with precision(multiplier.BITS):
        tangents, *claim = multiplier.bracket(step, estimate)
        if (enclosure := tangents.enclose(*claim)) is None:
            return None
        low, high = rounded_ends(enclosure)
    if not (low == high).all():
        return None
    return Proof(high, np.where(estimate.log_p < multiplier.TINY, estimate.log_p, np.log(high)), step)


def _by_polishing(step: Step, start: Array) -> Proof | None:
    if not polish.applies(step):
        return None
    with precision(polish.BITS):
        program = Program(step)
        for witness in polish.witnesses(program, start):
            enclosure = gap.enclose(program, witness).balls
            if enclosure is not None and (p := _rounded(program, enclosure, witness)) is not None:
                return Proof(p, np.log(p), step)
    return None


def _by_refinement(step: Step, start: Array) -> Proof:
    with precision(first_precision(step)):
        program = Program(step)
        if not program.convex:
            raise InputError(
                "matrix: its rounded entries make it slightly indefinite, and no other term makes up for that on every "
                "arm; add a small euclidean term"
            )
        return _first_accepted(program, start) if program.free.size else _only_point(program)


def _only_point(program: Program) -> Proof:
    if not program.in_domain(program.lower):
        raise ProofError("the domain's only point is outside the domain of the custom term")
    p = program.form.lower[: program.arms].astype(float) + 0.0
    return Proof(p, np.log(p), program.step)


def _first_accepted(program: Program, start: Array) -> Proof:
    """Offer the iterates to the gap certificate. If it rounds none, raise with the last reason."""
    reason, flat_since = "the certificate accepts no point", np.inf
    for iterate in iterates(program, start):
        enclosure, flat = gap.enclose(program, witness := iterate.witness())
        if enclosure is not None:
            if (p := _rounded(program, enclosure, witness)) is not None:
                return Proof(p, _logarithms(iterate, p), program.step)
            reason = "a coordinate is too close to halfway between two doubles to round it"
        elif arms := [arm for arm in flat if arm < program.arms]:
            reason = f"the minimiser is not unique, or has no curvature, at arms {shown(arms)}"
            reason += ", or is too near the edge of the custom term's domain" * _curved(program)
            flat_since = min(flat_since, iterate.steps)
            if iterate.accuracy > FLAT_BITS or iterate.steps > flat_since + FLAT_STEPS:
                break
    iterate.refuse_if_unbounded(GROWTH)
    raise ProofError(f"{reason} (tried up to {ctx.prec} bits); {UNPROVED}")


def first_precision(step: Step) -> int:
    """Enough bits to tell the bounds apart from the points between them, and the losses from each other."""
    bounds = np.abs(np.concatenate(step.domain.bounds(step.arms)))
    previous = np.empty(0) if step.previous is None else step.previous
    logs = step.losses if step.log_previous is None else np.append(step.losses, step.log_previous)
    exponents = np.frexp(np.concatenate([[1.0], bounds[np.isfinite(bounds)], logs[abs(logs) > 1], previous]))[1]
    return LEAST_BITS + int(np.ptp(exponents))


def iterates(program: Program, start: Array) -> Iterator[Refinement]:
    """The iterate, each time that it is accurate enough for another attempt at a proof. Call it inside `precision`."""
    if program.radius < np.inf:
        return sphere.iterates(program, start, partial(_without_ball, program))
    return _without_ball(program, start)


def _without_ball(program: Program, start: Array) -> Iterator[Refinement]:
    bits = ctx.prec
    for cautious in (False, True):
        ctx.prec = bits
        iterate, attempt = Refinement(program, _feasible(program, start, cautious), cautious), FIRST_ATTEMPT
        try:
            while iterate.accuracy < MOST_BITS:
                iterate.advance()
                if iterate.accuracy >= attempt:
                    attempt = min(iterate.accuracy + iterate.accuracy // 4, UNDERFLOW_BITS)
                    yield iterate
        except Stalled as error:
            if cautious:
                iterate.refuse_if_unbounded(GROWTH)
                where = (
                    "; the minimiser may lie where the custom term is not smooth, or at the edge of its domain"
                    if program.tapes
                    else ""
                )
                raise ProofError(f"{error}{where}; {UNPROVED}") from None


def _curved(program: Program) -> bool:
    return any(tape.curved for tape in program.tapes)


def _feasible(program: Program, start: Array, deep: bool) -> Array:
    """Curved margins may exclude both the start and the middle of the domain. Then a conic solver finds a point."""
    curved = _curved(program)
    x = None if curved and deep else feasible_near(program, start, DEEP if deep else NEAR)
    if x is None and curved:
        from cvxbandits.solvers.conic.deepest import deepest_point

        x = feasible_near(program, deepest_point(program.step), DEEP)
    while x is None and not curved and ctx.prec < MOST_BITS:  # the domain is thinner than the precision
        ctx.prec *= 2
        x = feasible_near(program, start, DEEP)
    if x is None:
        raise ProofError("the custom term is finite on too thin a part of the domain, if any, to find a point of it")
    return x


def _rounded(program: Program, enclosure: Array, witness: gap.Witness) -> Array | None:
    low, high = gap.rounded(program, enclosure)
    if (low == high).all():
        return high
    if (p := ties.by_equations(program, enclosure, low, high)) is not None:
        return p
    guess = list(map(_simplest, enclosure, program.form.lower, program.form.upper))
    basics = {row.basic for row in program.equations}
    if any(value is None and j not in basics for j, value in enumerate(guess)):
        return None
    on_bound = np.array([value is not None for value in guess]) & ~(
        (program.lower < enclosure) & (enclosure < program.upper)
    )
    duals = midpoints(np.where(on_bound, witness.duals, arb(0)))
    return ties.by_exact_point(program, np.array([value or fmpq(0) for value in guess]), duals)


def _simplest(ball: arb, lower: float, upper: float) -> fmpq | None:
    """A bound that the ball holds, or else a fraction in it that is too simple to be there by chance."""
    for bound in (lower, upper):
        if abs(bound) < np.inf and ball.overlaps(arb(rational(bound))):
            return rational(bound)
    if not ball.rad() > 0:
        return rational(ball)
    largest = int(ball.rad().rsqrt().mid().floor().fmpz()) // 4096 + 1  # one ball in 4096² holds such a fraction
    guess = rational(fraction(ball).limit_denominator(largest))
    return guess if ball.contains(arb(guess)) else None


def _logarithms(iterate: Refinement, p: Array) -> Array:
    """ln p, taken from the iterate where p has underflowed, once that has stopped moving."""
    log_p, program = np.log(p), iterate.program
    tiny = np.flatnonzero((program.steep() & (program.form.lower == 0) & ~program.fixed)[: len(p)] & (p < NORMAL))
    if tiny.size:
        log_p[tiny] = np.log(iterate.x[tiny]).astype(float)  # if the rest fails, these are upper bounds
        iterate.release_bounds()
        with suppress(Stalled):
            for _ in range(LOGARITHM_STEPS):
                iterate.accuracy = 0  # the precision is ample already
                iterate.advance()
                if iterate.stride < LOGARITHM_ERROR:
                    log_p[tiny] = np.log(iterate.x[tiny]).astype(float)
                    break
    return log_p
