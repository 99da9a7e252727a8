"""Negative Shannon entropy of 1 − p."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cvxbandits.problem.terms.base import Curvature, like, x_log_x
from cvxbandits.problem.terms.coordinatewise import Coordinatewise
from cvxbandits.validation import Array

if TYPE_CHECKING:
    import cvxpy as cp


class ComplementShannon(Coordinatewise):
    r"""$\sum_i w_i (1 - p_i) \ln(1 - p_i)$, which keeps each $p_i$ below 1, as `SemiBanditHybrid` needs."""

    name = "complement_shannon"
    cap = 1.0

    def expression(self, p: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return -self.summed(p, lambda x: cp.entr(1 - x))

    def f(self, p: Array) -> Array:
        return x_log_x(1 - p)

    def derivatives(self, p: Array) -> tuple[Array, Array]:
        return (np.log(1 - p) + like(p, 1.0)) * -self.weight, self.weight / (1 - p)

    def hessian_floor(self, lower: Array, upper: Array) -> Curvature:
        return self.hessian(lower)  # f″ rises

    def signed(self, arms: int) -> bool:
        return True

    def undefined(self, p: Array) -> Array:
        return (p >= 1) & (np.asarray(self.weight) > 0)

    def latex(self) -> str:
        return self._weighted_sum("i", r"(1 - p_i) \ln (1 - p_i)")
