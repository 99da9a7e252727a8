"""Solve a step by a conic solver, then refine and prove the answer."""

from functools import partial

import numpy as np

from cvxbandits.errors import ProofError
from cvxbandits.problem.step import Step
from cvxbandits.solution import Solution
from cvxbandits.solvers.conic.pose import posed_problems
from cvxbandits.solvers.conic.run import Answer, conic_answer, solver_order
from cvxbandits.solvers.conic.scaling import first_frame, frame_at_minimiser
from cvxbandits.solvers.search import Proof, check_size, prove

CONIC_ERROR = 5e-4  # an answer further than this from the truth is worth a second, better scaled solve


def solve(step: Step, solver: str | None = None, certify: bool = True) -> Solution:
    """The minimiser of each step of a batch."""
    check_size(step)
    solvers = solver_order(step, solver)
    with np.errstate(all="ignore"):
        rows = [(_proved if certify else _unproved)(row, solvers) for row in step.rows()]
    shape = step.losses.shape
    p, log_p = (np.array([proof[part] for proof, _ in rows]).reshape(shape) for part in (0, 1))
    solution = Solution(p, log_p)
    if certify:  # a correctly rounded number is within half the gap to the next double
        solution.certified = True
        solution.error_bound = max(float(np.spacing(np.abs(p).max())) / 2, 5e-324)
    answers = [answer for _, answer in rows if answer is not None]
    if len(answers) == len(rows):
        solution.conic_p = np.array([answer.p for answer in answers]).reshape(shape)
        solution.solver = ", ".join(dict.fromkeys(answer.solver for answer in answers))
        solution.pose = partial(posed_problems, [posing for answer in answers for posing in answer.posings])
    return solution


def _unproved(step: Step, solvers: list[str]) -> tuple[Proof, Answer | None]:
    answer = conic_answer(step, first_frame(step), solvers, careful=True)
    if answer is None:
        raise ProofError("no conic solver found a minimiser; the problem may be unbounded")
    return Proof(answer.p, np.log(answer.p)), answer


def _proved(step: Step, solvers: list[str]) -> tuple[Proof, Answer | None]:
    frame = first_frame(step)
    answer = conic_answer(step, frame, solvers[:1])
    proof = prove(step, frame.size if answer is None else answer.p)

    def error(answer: Answer | None) -> float:
        return np.inf if answer is None else float(np.abs(answer.p - proof.p).max())

    if error(answer) > CONIC_ERROR:
        again = conic_answer(step, frame_at_minimiser(step, proof.p), solvers, careful=True)
        answer = again if error(again) < error(answer) else answer
    return proof, answer
