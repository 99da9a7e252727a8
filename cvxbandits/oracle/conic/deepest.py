"""A point that is as far inside the curved constraints as can be."""

import cvxpy as cp
import numpy as np

from cvxbandits.errors import InputError, ProofError
from cvxbandits.oracle.conic.run import SOLVERS, SolverFailure, run_problem
from cvxbandits.validation import Array

CLEARLY = 1e-6  # further below 0 than the solvers' tolerances


def deepest_point(variables: list[cp.Variable], constraints: list[cp.Constraint], empty: str) -> Array:
    """The deepest point, with one variable's entries after another's. `empty` begins the message if there is none."""
    depth = cp.Variable()
    deepened = [depth <= 1]
    for constraint in (constraint for constraint in constraints if constraint.is_dcp()):
        limit = -constraint.expr if isinstance(constraint, cp.constraints.NonNeg) else constraint.expr
        deepened.append(constraint if limit.is_pwl() else limit + depth <= 0)
    problem, failures = cp.Problem(cp.Maximize(depth), deepened), []
    for solver in SOLVERS:
        try:
            run_problem(problem, solver)
        except SolverFailure as failure:
            failures.append(str(failure))
            continue
        if depth.value < -CLEARLY:
            raise InputError(
                f"{empty}: at best a curved constraint or an atom's domain is missed by {-depth.value:.3g}"
            )
        used = {variable.id for variable in problem.variables()}
        return np.concatenate([np.ravel(each.value) if each.id in used else np.zeros(each.size) for each in variables])
    raise ProofError(f"no point was found inside the curved constraints: {'; '.join(failures)}")
