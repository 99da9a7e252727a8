"""The oracle for anyone's cvxpy problem."""

from functools import partial

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solution import Solution as Answer

from cvxbandits.balls import fractions, precision
from cvxbandits.errors import UNBOUNDED, InputError, ProofError, UnsupportedError
from cvxbandits.linear import presolve
from cvxbandits.linear.system import System
from cvxbandits.oracle import general
from cvxbandits.oracle.conic.agreement import confirm_problem
from cvxbandits.oracle.conic.deepest import deepest_point
from cvxbandits.oracle.conic.run import SOLVERS, SolverFailure, run_problem
from cvxbandits.oracle.rounded import Proof
from cvxbandits.oracle.search import LEAST_BITS
from cvxbandits.problem.domains.base import reduced_form
from cvxbandits.problem.step_region import is_finite_somewhere
from cvxbandits.problem.whole import INFEASIBLE, WholeProblem
from cvxbandits.proof.program import Program
from cvxbandits.solution import ProblemSolution
from cvxbandits.validation import Array, choice

NAMES_SHOWN = 6


def solve_problem(problem: cp.Problem, solver: str | None = None, certify: bool = True) -> ProblemSolution:
    """Set each variable's value to the correctly rounded minimiser. After an error they have none."""
    try:
        with np.errstate(all="ignore"):
            return _solved(problem, solver, certify)
    except BaseException as error:
        problem._clear_solution()
        if isinstance(error, RecursionError):
            raise UnsupportedError("the problem's expressions are nested too deeply") from None
        raise


def _solved(problem: cp.Problem, solver: str | None, certify: bool) -> ProblemSolution:
    whole = WholeProblem(problem) if certify else None
    answered, failures = _conic(problem, solver)
    conic = [variable.value for variable in problem.variables()] if answered else None
    if whole is None:
        if conic is None:
            raise ProofError(f"no conic solver has an answer. {'; '.join(map(str, failures))}")
        return ProblemSolution(problem, conic, conic, answered)
    start = None if conic is None else np.concatenate([np.ravel(value) for value in conic])
    try:
        proof = presolve.meeting_every_row(partial(_attempt, whole, start))
    except ProofError:
        _raise_the_verdict(failures)
        raise
    confirm_problem(whole, proof.p)
    values = whole.split(proof.p)
    problem.unpack(Answer(cp.OPTIMAL, None, {v.id: x for v, x in zip(whole.variables, values, strict=True)}, {}, {}))
    solution = ProblemSolution(problem, values, conic, answered)
    solution.certify(proof.p)
    solution.solver_failures = () if answered else tuple(map(str, failures))
    if len(values) == 1:
        (solution.log_p,) = whole.split(proof.log_p)
    return solution


def _conic(problem: cp.Problem, first: str | None) -> tuple[str | None, list[SolverFailure]]:
    """The solver that has answered, if any, and what those before it reported."""
    failures: list[SolverFailure] = []
    for solver in dict.fromkeys([SOLVERS[0] if first is None else choice(first, SOLVERS, "solver"), *SOLVERS]):
        try:
            run_problem(problem, solver, careful=False)
        except SolverFailure as failure:
            failures.append(failure)
            if failure.status in (cp.INFEASIBLE, cp.UNBOUNDED):
                break
        else:
            return solver, failures
    return None, failures


def _raise_the_verdict(failures: list[SolverFailure]) -> None:
    """Raise if a conic solver found the problem unbounded.

    Bad scaling can mislead it, so call this only when no proof was found either. Its word on feasibility is not taken:
    the search for a point inside decides that from the constraints alone.
    """
    for failure in failures:
        if failure.status in (cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE):
            raise InputError(f"{UNBOUNDED} ({failure})") from None


def _attempt(whole: WholeProblem, start: Array | None, left_out: tuple[int, ...]) -> tuple[System, Array, Proof]:
    """The system without the rows `left_out`, its proved point, and the proof.

    Newton's method goes first without a point inside, since finding one takes a linear program and is seldom needed.
    """
    system = whole.system()
    for row in left_out:
        system.leave_out(row)
    presolve.tidy(system)
    proof = None if start is None else _by_newton(whole, _program(whole, system, None), start)
    if proof is None:
        program = _program(whole, system, fractions(presolve.reduce(system)))
        if not is_finite_somewhere(program.region):
            raise InputError(f"{INFEASIBLE} or degenerate: the argument of a logarithm or a divisor is always 0")
        start = program.form.inside[: program.arms].astype(float) if start is None else start
        proof = _by_newton(whole, program, start)
        with precision(_first_precision(program)):
            proof = proof or general.by_interior_point(program, start, partial(_names, whole), partial(_deepest, whole))
    return system, proof.x[: system.variables], proof


def program_of(whole: WholeProblem) -> Program:
    """The problem for evaluating its slopes, with its rows as they were given."""
    return _program(whole, whole.system(), None)


def _program(whole: WholeProblem, system: System, inside: Array | None) -> Program:
    return Program(whole.lifting.region(reduced_form(system, inside), system))


def _by_newton(whole: WholeProblem, program: Program, start: Array) -> Proof | None:
    with precision(_first_precision(program)):
        return general.by_newton(program, start, partial(_names, whole))


def _first_precision(program: Program) -> int:
    """Enough bits to tell the bounds apart from the points between them, and the costs from each other."""
    bounds = np.append(program.form.lower, program.form.upper).astype(float)
    costs = program.tape.outputs.linear.like(bounds).entries
    exponents = np.frexp(np.concatenate([[1.0], bounds[np.isfinite(bounds)], costs[abs(costs) > 1]]))[1]
    return LEAST_BITS + int(np.ptp(exponents))


def _deepest(whole: WholeProblem) -> Array:
    problem = whole.problem
    domains = [limit for part in (problem.objective, *problem.constraints) for limit in part.expr.domain]
    return deepest_point(whole.variables, [*problem.constraints, *domains], INFEASIBLE)


def _names(whole: WholeProblem, unknowns: list[int]) -> str:
    more = f" and {len(unknowns) - NAMES_SHOWN} more" if len(unknowns) > NAMES_SHOWN else ""
    return ", ".join(map(whole.name, unknowns[:NAMES_SHOWN])) + more
