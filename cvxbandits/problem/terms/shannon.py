"""Negative Shannon entropy."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cvxbandits.problem.terms.base import like, x_log_x
from cvxbandits.problem.terms.separable import Separable
from cvxbandits.validation import Array

if TYPE_CHECKING:
    import cvxpy as cp


class Shannon(Separable):
    r"""The negative entropy $\sum_i w_i p_i \ln p_i$, which is the regularizer of Hedge and Exp3."""

    name = "shannon"
    q = 1.0

    def expression(self, p: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return -self.summed(p, cp.entr)

    def f(self, p: Array) -> Array:
        return x_log_x(p)

    def derivatives(self, p: Array) -> tuple[Array, Array]:
        return (np.log(p) + like(p, 1.0)) * self.weight, self.weight / p

    def latex(self) -> str:
        return self._weighted_sum("i", r"p_i \ln p_i")
