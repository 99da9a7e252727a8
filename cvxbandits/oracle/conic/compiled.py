"""Hand cvxpy's compiled form of a problem straight to Clarabel.

cvxpy compiles a parametrised problem to a linear map from the parameters to the conic data. Applying
that map here, and not through `Problem.solve`, saves most of the time of a small solve. This is the
only module that reaches beneath cvxpy's public interface, and a test holds the two routes together.
"""

import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import clarabel
import cvxpy as cp
import numpy as np
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import dims_to_solver_cones
from scipy import sparse

from cvxbandits.validation import Array

ONE = np.ones(1)


class Matrix(NamedTuple):
    """Compressed sparse columns, under the names by which Clarabel reads a SciPy matrix; lists cross fastest."""

    shape: tuple[int, int]
    indptr: list[int]
    indices: list[int]
    data: list[float]
    has_canonical_format: bool = True


class CompiledProblem:
    """Minimise ½ xᵀPx + qᵀx subject to b − Ax in the cones, with P, q, A and b linear in the parameters."""

    def __init__(self, problem: cp.Problem, variable: cp.Variable) -> None:
        data = problem.get_problem_data(cp.CLARABEL, enforce_dpp=True, canon_backend=cp.COO_CANON_BACKEND)[0]
        program = data[cp.settings.PARAM_PROB]
        rows, columns = data["A"].shape
        self._lock = threading.Lock()
        self._solvers: dict[int, Any] = {}  # by settings. The next solve starts afresh, but saves the set-up.
        self._cones = dims_to_solver_cones(data["dims"])
        self._names = [p.name() for p in sorted(program.parameters, key=lambda p: program.param_id_to_col[p.id])]
        start = program.var_id_to_col[variable.id]
        self._answer = slice(start, start + variable.size)

        # Each tensor has a column a parameter entry, then one for the constant, and a row an entry of
        # its matrix, column by column. That of A holds [−A | b].
        constraints = sparse.coo_array(program.A)
        in_a = constraints.row < rows * columns
        self._a, a_map = _pattern(constraints, in_a, (rows, columns))
        b_entries = (constraints.row[~in_a] - rows * columns, constraints.col[~in_a])
        b_map = sparse.csr_array((constraints.data[~in_a], b_entries), shape=(rows, constraints.shape[1]))
        empty = sparse.coo_array((columns * columns, constraints.shape[1]))
        quadratic = empty if program.P is None else sparse.coo_array(program.P)
        upper_triangle = quadratic.row % columns <= quadratic.row // columns
        self._p, p_map = _pattern(quadratic, upper_triangle, (columns, columns))
        maps = [p_map, sparse.csr_array(program.q)[:columns], -a_map, b_map]
        self._map = sparse.vstack(maps, format="csr")
        self._ends = np.cumsum([part.shape[0] for part in maps]).tolist()

    def data(self, values: Mapping[str, Array]) -> tuple[Matrix, list[float], Matrix, list[float]]:
        """P, q, A and b at these values of the parameters."""
        flat = (self._map @ np.concatenate([*(values[name].ravel("F") for name in self._names), ONE])).tolist()
        p, q, a, b = self._ends
        return Matrix(*self._p, flat[:p]), flat[p:q], Matrix(*self._a, flat[q:a]), flat[a:b]

    def solve(self, values: Mapping[str, Array], settings: Any) -> tuple[Any, Array | None]:
        """Clarabel's status, and its answer if it has found one."""
        quadratic, costs, matrix, totals = self.data(values)
        with self._lock:
            solver, _ = self._solvers.get(id(settings), (None, None))
            if solver is not None and solver.is_data_update_allowed():
                solver.update(P=quadratic.data, q=costs, A=matrix.data, b=totals)
            else:
                solver = clarabel.DefaultSolver(quadratic, costs, matrix, totals, self._cones, settings)
                if not settings.equilibrate_enable:  # or else its scaling would go stale
                    self._solvers[id(settings)] = solver, settings
            solution = solver.solve()
        if solution.status not in (clarabel.SolverStatus.Solved, clarabel.SolverStatus.AlmostSolved):
            return solution.status, None
        return solution.status, np.array(solution.x[self._answer])


def _pattern(
    tensor: sparse.coo_array, keep: Array, shape: tuple[int, int]
) -> tuple[tuple[tuple[int, int], list[int], list[int]], sparse.csr_array]:
    """Where the matrix can be nonzero, and the map from the parameters to those entries."""
    entries, position = np.unique(tensor.row[keep], return_inverse=True)
    starts = np.searchsorted(entries // shape[0], np.arange(shape[1] + 1))
    to_entries = sparse.csr_array((tensor.data[keep], (position, tensor.col[keep])), (len(entries), tensor.shape[1]))
    return (shape, starts.tolist(), (entries % shape[0]).tolist()), to_entries
