"""The oracle for a step."""

from functools import partial
from typing import Any

import numpy as np
from flint import arb

from cvxbandits.balls import precision
from cvxbandits.errors import InputError, ProofError
from cvxbandits.limits import MAX_ENCLOSED_DIGITS
from cvxbandits.oracle.conic.agreement import confirm_custom_terms, confirm_none_better, confirm_power_laws
from cvxbandits.oracle.conic.pose import posed_problems
from cvxbandits.oracle.conic.run import CAREFUL, ConicAnswer, conic_answer, first_tolerance, solver_order
from cvxbandits.oracle.conic.scaling import first_frame, frame_at_minimiser
from cvxbandits.oracle.rough import middle
from cvxbandits.oracle.rounded import Proof
from cvxbandits.oracle.search import check_size, enclosures, first_precision, prove_as_used
from cvxbandits.problem.step import Step
from cvxbandits.solution import Solution
from cvxbandits.validation import Array, integer, shown

CONIC_ERROR = 5e-4  # an answer further than this from the truth is worth a second, better scaled solve
SECOND_TOLERANCE = 1e-7  # about the least that Clarabel reaches with its quick settings


def solve(step: Step, solver: str | None = None, certify: bool = True) -> Solution:
    """The minimiser of each step of a batch."""
    check_size(step)
    solvers = solver_order(step, solver)
    with np.errstate(all="ignore"):
        steps = [row.unmasked() for row in step.rows()]
        rows = [(_proved if certify else _unproved)(row, solvers) for row, _ in steps]
    live, any_masked = step.losses < np.inf, any(kept is not ... for _, kept in steps)

    def spread(parts: list[Any], masked: float) -> Array:
        if not any_masked:
            return np.array(parts).reshape(live.shape)
        whole = np.full(live.shape, masked)
        whole[live] = np.concatenate(parts)
        return whole

    p = spread([proof.p for proof, _ in rows], 0.0)
    solution = Solution(p, spread([proof.log_p for proof, _ in rows], -np.inf))
    solution.engine = "oracle"
    if certify:
        solution.certify(p)
    answers = [answer for _, answer in rows]
    posings = [(answer.posings, kept) for answer, (_, kept) in zip(answers, steps, strict=True)]
    solution.pose = partial(posed_problems, posings)
    if failures := [failure for answer in answers for failure in answer.failures]:
        solution.solver_failures = tuple(dict.fromkeys(failures))
    else:
        solution.conic_p = spread([answer.p for answer in answers], 0.0)
        solution.solver = ", ".join(dict.fromkeys(str(answer.solver) for answer in answers))
    return solution


def enclose(step: Step, digits: int = 30) -> Array:
    """Balls, of python-flint's type `arb`, that hold the minimiser of one step and have radii under 10^−digits.

    >>> from cvxbandits import Shannon
    >>> enclose(Step([0, 1], Shannon()))[1].str(25, radius=False)
    '0.2689414213699951207488408'
    """
    if not isinstance(step, Step) or step.batch:
        raise InputError(f"expected one Step (for a batch, use rows()), got {shown(step)}")
    widest = arb(10) ** -integer(digits, "digits", 1, MAX_ENCLOSED_DIGITS)
    start, (row, kept) = solve(step).p, step.row().unmasked()
    whole = np.full(step.arms, arb(0))
    with np.errstate(all="ignore"), precision(first_precision(row)):
        for enclosure in enclosures(row, start[kept]):
            if all(ball.rad() < widest for ball in enclosure):
                whole[kept] = enclosure
                return whole
    raise ProofError(f"the minimiser could not be enclosed to {digits} digits")


def _unproved(step: Step, solvers: list[str]) -> tuple[Proof, ConicAnswer]:
    answer = conic_answer(step, first_frame(step), solvers, CAREFUL)
    if answer.p is None:
        raise ProofError(f"no conic solver has an answer. {'; '.join(answer.failures)}")
    return Proof(answer.p, np.log(answer.p), answer.p), answer


def _proved(step: Step, solvers: list[str]) -> tuple[Proof, ConicAnswer]:
    """The proved minimiser, and the conic answer nearest to it. One that is far off is solved again, better scaled."""
    frame = first_frame(step)
    answer = conic_answer(step, frame, solvers[:1], first_tolerance(step))
    used, proof = prove_as_used(step, middle(step) if answer.p is None else answer.p)
    confirm_custom_terms(used, proof.p)

    def error(answer: ConicAnswer) -> float:
        return np.inf if answer.p is None else float(np.abs(answer.p - proof.p).max())

    if error(answer) <= CONIC_ERROR:
        return proof, answer
    confirm_power_laws(used, proof.p)
    answers = [answer]
    for choices, tolerance in [(solvers[:1], SECOND_TOLERANCE), (solvers, CAREFUL)]:
        answers.append(conic_answer(step, frame_at_minimiser(step, proof.p), choices, tolerance, proof.p))
        if error(answers[-1]) <= CONIC_ERROR:
            return proof, answers[-1]
    confirm_none_better(used, proof.p, [each.p for each in answers if each.p is not None])
    return proof, min(reversed(answers), key=error)
