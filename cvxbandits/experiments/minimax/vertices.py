"""From a linear program's answer in doubles to the exact vertex that it stands for."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np
from flint import fmpz_mat

from cvxbandits.errors import ProofError
from cvxbandits.experiments.independence import filled, independent_rows
from cvxbandits.validation import Array

ZERO = 1e-9  # a vertex's slacks and multipliers are right to about 1e-12, and the least true ones are far larger


def solve_for_vertex(problem: cp.Problem, method: str = "simplex") -> None:
    """Solve it with HiGHS, which ends on a vertex with either method, and takes no tolerance below 1e-10."""
    options = {"solver": method, "primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    try:
        problem.solve(solver=cp.HIGHS, warm_start=False, highs_options=options)
    except cp.SolverError as error:
        raise ProofError(f"the game's linear program was not solved: {error}") from None
    if problem.status != cp.OPTIMAL:
        raise ProofError(f"the game's linear program was not solved: the solver calls it {problem.status}")


def exact_solution(matrix: Any, right: Array) -> Array | None:
    """The fractions that solve as many of these equations as there are unknowns, or None if too few are independent."""
    rows = independent_rows(matrix)
    if len(rows) < matrix.shape[1]:
        return None
    square = filled(fmpz_mat(len(rows), len(rows)), matrix[rows])
    return np.array(square.solve(fmpz_mat(right[rows, None].tolist())).entries(), dtype=object)
