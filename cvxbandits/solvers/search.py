"""From a point near the minimiser to the correctly rounded minimiser."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from flint import arb, ctx

from cvxbandits.errors import ProofError, UnsupportedError
from cvxbandits.limits import MAX_ORACLE_ARMS
from cvxbandits.problem.balls import ZERO, precision, rounded_ends
from cvxbandits.problem.step import Step
from cvxbandits.proof import ties
from cvxbandits.proof.certify import certify
from cvxbandits.proof.program import Program
from cvxbandits.solvers import polish
from cvxbandits.solvers.conic.scaling import is_separable
from cvxbandits.solvers.quadratic import prove_quadratic
from cvxbandits.solvers.refine import MOST_BITS, UNDERFLOW_BITS, Refinement
from cvxbandits.solvers.separable import certify_logarithms, prove_separable
from cvxbandits.validation import Array, shown

FIRST_ATTEMPT = 110  # bits of accuracy in the objective


class Proof(NamedTuple):
    """A minimiser and its logarithm."""

    p: Array
    log_p: Array


def check_size(step: Step) -> None:
    if step.arms > MAX_ORACLE_ARMS:
        raise UnsupportedError(f"losses: the oracle takes up to {MAX_ORACLE_ARMS:,} arms, got {step.arms:,}")


def prove(step: Step, start: Array) -> Proof:
    """Refine `start` and prove the result. The answer does not depend on `start`, only the time does.

    `step` is a single step without terms of weight 0, as `Step.row` gives.
    """
    with np.errstate(all="ignore"):
        if is_separable(step) and (proof := prove_separable(step, start)):
            return Proof(*proof)
        if is_separable(step) and (p := prove_quadratic(step, start)) is not None:
            return Proof(p, np.log(p))
        if (p := _prove_polished(step, start)) is not None:
            return Proof(p, np.log(p))
        with precision(_first_precision(step)):
            return _prove_general(Program(step), start)


def prove_near(step: Step, log_p: Array) -> Proof:
    """`prove` for each row of a batch, from the logarithms of answers that are right to about twelve digits."""
    if step.batch:
        proofs = [prove_near(row, logs) for row, logs in zip(step.rows(), log_p.reshape(-1, step.arms), strict=True)]
        return Proof(*(np.reshape(part, log_p.shape) for part in zip(*proofs, strict=True)))
    step = step.row()
    with np.errstate(all="ignore"):
        if is_separable(step) and (proof := certify_logarithms(step, log_p)):
            return Proof(*proof)
        return prove(step, np.nan_to_num(np.exp(log_p)))


def _first_precision(step: Step) -> int:
    """Enough bits to tell the bounds apart from the points between them, and the losses from each other."""
    bounds = np.abs(np.concatenate(step.domain.bounds(step.arms)))
    previous = np.empty(0) if step.previous is None else step.previous
    exponents = np.frexp(np.concatenate([bounds[np.isfinite(bounds)], step.losses[abs(step.losses) > 1], previous]))[1]
    return 192 + int(np.ptp(exponents))


def _prove_polished(step: Step, start: Array) -> Array | None:
    with precision(polish.BITS):
        program = Program(step)
        for point in polish.polish(program, start) if program.free.size == step.arms else ():
            enclosure = certify(program, point, np.full(step.arms, ZERO), arb(polish.REACH)).enclosure
            if enclosure is not None and (p := _rounded(program, enclosure)) is not None:
                return p
    return None


def _prove_general(program: Program, start: Array) -> Proof:
    if not program.free.size:
        point = program.form.lower[: program.arms] + 0.0
        return Proof(point, np.log(point))
    iterate = Refinement(program, start)
    attempt = FIRST_ATTEMPT
    reason: object = None
    while iterate.accuracy < MOST_BITS and ctx.prec < 8 * MOST_BITS:
        iterate.advance()
        if iterate.accuracy < attempt:
            continue
        attempt = min(iterate.accuracy + iterate.accuracy // 4, UNDERFLOW_BITS)
        reach = (arb(2) ** (-iterate.accuracy // 3)).max(arb(iterate.stride if iterate.stride < 1e-3 else 0) ** 3).mid()
        enclosure, flat = certify(program, iterate.x, iterate.forces(iterate.s), reach)
        if enclosure is None:
            arms = [arm for arm in flat if arm < program.arms]
            reason = arms and f"the minimiser is not unique, or has no curvature, at arms {shown(arms)}"
        elif (p := _rounded(program, enclosure)) is not None:
            return Proof(p, _logarithms(iterate, p))
        else:
            reason = "a coordinate is too close to halfway between two doubles to round it"
    raise ProofError(
        f"{reason or 'the certificate fails'} (tried up to {ctx.prec} bits); "
        "for the unproved conic answer, solve with certify=False"
    )


def _rounded(program: Program, enclosure: Array) -> Array | None:
    arms, form = program.arms, program.form
    low, high = (np.clip(end, form.lower, form.upper)[:arms] + 0.0 for end in rounded_ends(enclosure))
    undecided = np.flatnonzero(low != high)
    if not undecided.size:
        return high
    if (decided := ties.from_equations(program, enclosure, undecided, low, high)) is not None:
        high[undecided] = decided
        return high
    return ties.rational_minimiser(program, enclosure)


def _logarithms(iterate: Refinement, p: Array) -> Array:
    """ln p, taken from the iterate where p has underflowed, once that has stopped moving."""
    log_p = np.log(p)
    tiny = [arm for arm in iterate.soft if arm < len(p) and p[arm] < 1e-300]
    if tiny:
        log_p[tiny] = np.log(iterate.x[tiny]).astype(float)  # if the rest fails, these are upper bounds
        iterate.release_bounds()
        with suppress(ProofError):
            for _ in range(200):
                if iterate.stride < 1e-12:
                    log_p[tiny] = np.log(iterate.x[tiny]).astype(float)
                    break
                iterate.accuracy = 0  # the precision is ample already
                iterate.advance()
    return log_p
