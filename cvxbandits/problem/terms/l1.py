"""The ℓ₁ norm."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cvxbandits.problem.terms.base import Curvature, like
from cvxbandits.problem.terms.coordinatewise import Coordinatewise
from cvxbandits.validation import Array

if TYPE_CHECKING:
    import cvxpy as cp


class L1(Coordinatewise):
    r"""$\sum_i w_i |p_i|$, which sets entries to exactly 0. In a mirror step it belongs among the `fixed` terms."""

    name = "l1"
    kinked = True

    def expression(self, p: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return self.summed(p, cp.abs)

    def f(self, p: Array) -> Array:
        return abs(p)

    def derivatives(self, p: Array) -> tuple[Array, Array]:
        """w sign(p), and 0. At p = 0 the slope is given as 0, the middle of the subgradients from −w to w."""
        zeros = np.full(p.shape, like(p, 0.0))
        signs = zeros + np.where(p > 0, 1.0, np.where(p < 0, -1.0, 0.0))
        if p.dtype == object and (unsure := (signs == 0) & ~(p == 0)).any():  # a ball around 0 has either sign
            signs = np.where(unsure, like(p, 1.0).union(-1), signs)
        return signs * self.weight, zeros

    def gradient_size(self, p: Array) -> Array:
        return np.zeros(p.shape) + self.weight

    def hessian_floor(self, lower: Array, upper: Array) -> Curvature:
        return self.hessian(upper)

    def signed(self, arms: int) -> bool:
        return True

    def undefined(self, p: Array) -> Array:
        return (p == 0) & (np.asarray(self.weight) > 0)

    def latex(self) -> str:
        return self._weighted_sum("i", r"|p_i|")
