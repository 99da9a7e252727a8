"""One round of backward induction, min_p max_ℓ p·ℓ + c(ℓ), solved exactly for many costs c at once.

The constraints have the same left sides whatever c is, so a basis that cvxpy finds for one state is optimal for
thousands of others, and gives their answers in whole numbers. Nothing here is trusted: `induction` confirms it.
"""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from flint import fmpz_mat

from cvxbandits.errors import ProofError
from cvxbandits.experiments.independence import independent_rows
from cvxbandits.experiments.minimax.vertices import ZERO, solve_for_vertex
from cvxbandits.validation import Array


class Strategies(NamedTuple):
    """For each state, in whole numbers: the learner plays p/(scale·unit), and the adversary plays `vectors[j]` with
    chance q[j]/scale. The costs were given in multiples of 1/unit."""

    p: Array
    vectors: Array
    q: Array
    scale: Array


class ExactBasis(NamedTuple):
    """Constraints that hold with equality, and the inverse of their matrix, times `scale`."""

    rows: Array
    inverse: Array
    scale: int


class OneRound:
    """Minimise v over z = (p, v), where `matrix` @ z ≥ (1, c, 0) says Σp = 1, v − p·ℓ ≥ c(ℓ) and p ≥ 0."""

    def __init__(self, vectors: Array) -> None:
        self.count, self.arms = vectors.shape
        on_p = np.vstack([np.ones(self.arms, dtype=int), -vectors, np.eye(self.arms, dtype=int)])
        self.matrix = np.column_stack([on_p, np.repeat([0, 1, 0], [1, self.count, self.arms])])
        p, v, self.right = cp.Variable(self.arms, name="p"), cp.Variable(name="v"), cp.Parameter(len(self.matrix))
        total, costs, floor = self.right[0], self.right[1 : -self.arms], self.right[-self.arms :]
        self.problem = cp.Problem(cp.Minimize(v), [cp.sum(p) == total, vectors @ p + costs <= v, p >= floor])
        self.bases: list[ExactBasis] = []

    def solve(self, costs: Array, unit: int) -> Strategies:
        """Both plays in each state. The costs, of shape (states, vectors), are whole multiples of 1/unit."""
        states = len(costs)
        right = np.zeros((states, len(self.matrix)), dtype=object)
        right[:, 0], right[:, 1 : -self.arms] = unit, costs - costs[:, :1]
        rough = (right / unit).astype(float)
        vectors, q = np.zeros((2, states, self.arms), dtype=np.int32)
        strategies = Strategies(np.zeros((states, self.arms), dtype=object), vectors, q, np.zeros(states, dtype=int))

        waiting, known, served = np.arange(states), iter(self.bases), []
        while len(waiting):
            basis = next(known, None) or self._optimal_basis(right[waiting[0]], unit)
            slack = rough[:, basis.rows] @ (self.matrix @ basis.inverse / basis.scale).T - rough
            likely = np.flatnonzero(slack.min(axis=1) > -ZERO)  # doubles spare most of the exact work
            z, exact_slack = self._vertex(basis, right[waiting[likely]])
            fits = (exact_slack >= 0).all(axis=1)
            if fits.any():
                self._write(strategies, waiting[likely[fits]], basis, z[fits])
                waiting, rough = np.delete(waiting, likely[fits]), np.delete(rough, likely[fits], axis=0)
                served.append((fits.sum(), basis))
        self.bases = [basis for _, basis in sorted(served, key=lambda pair: -pair[0])]
        return strategies

    def _vertex(self, basis: ExactBasis, right: Array) -> tuple[Array, Array]:
        """z and the slack of every constraint, both times the basis's scale."""
        z = right[..., basis.rows] @ basis.inverse.T
        return z, z @ self.matrix.T - right * basis.scale

    def _write(self, strategies: Strategies, states: Array, basis: ExactBasis, z: Array) -> None:
        """Note both plays. The adversary's chances are the loss vectors' multipliers, in the inverse's last row."""
        rows, multipliers = basis.rows[1:], basis.inverse[-1, 1:]
        is_vector = rows <= self.count
        strategies.p[states], strategies.scale[states] = z[:, :-1], basis.scale
        strategies.vectors[states] = np.where(is_vector, rows - 1, 0)
        strategies.q[states] = np.where(is_vector, multipliers, 0)

    def _optimal_basis(self, right: Array, unit: int) -> ExactBasis:
        """The solver's basis, mended by exact steps of the dual simplex method.

        Costs may differ by far less than a solver sees, so its basis may violate a constraint by a hair. The steps take
        the first of equal choices, so by Bland's rule they end.
        """
        basis = self._solver_basis((right / unit).astype(float))
        if basis.inverse[-1, 1:].min() < 0:
            raise ProofError("the solver's answer for one state of the game has a negative multiplier")
        while len(violated := np.flatnonzero(self._vertex(basis, right)[1] < 0)):
            rows, multipliers = basis.rows.copy(), basis.inverse[-1].tolist()
            parts = (self.matrix[violated[0]] @ basis.inverse).tolist()
            ratios = {j: (Fraction(multipliers[j], parts[j]), rows[j]) for j in range(1, len(rows)) if parts[j] > 0}
            rows[min(ratios, key=ratios.__getitem__)] = violated[0]
            basis = self._basis(rows)
        return basis

    def _solver_basis(self, right: Array) -> ExactBasis:
        """The equation, the constraints that have a multiplier, and then the tightest of the others."""
        self.right.value = right
        solve_for_vertex(self.problem)
        inequalities = self.problem.constraints[1:]
        slack = np.concatenate([-each.expr.value for each in inequalities])
        multipliers = np.concatenate([each.dual_value for each in inequalities])
        rows = np.append(0, 1 + np.lexsort([slack, multipliers < ZERO]))
        return self._basis(rows[independent_rows(self.matrix[rows])])

    def _basis(self, rows: Array) -> ExactBasis:
        inverse, scale = fmpz_mat(self.matrix[rows].tolist()).inv().numer_denom()
        return ExactBasis(rows, np.array(inverse.tolist(), dtype=int), int(scale))
