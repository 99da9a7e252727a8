"""Half the squared Euclidean norm."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cvxbandits.problem.terms.base import like
from cvxbandits.problem.terms.separable import Separable
from cvxbandits.validation import Array

if TYPE_CHECKING:
    import cvxpy as cp


class Euclidean(Separable):
    r"""The squares $\frac{1}{2} \sum_i w_i p_i^2$. Its mirror step is projected gradient descent."""

    name = "euclidean"
    q = 2.0

    def expression(self, p: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return self.summed(p, cp.square) / 2

    def f(self, p: Array) -> Array:
        return p * p / 2

    def derivatives(self, p: Array) -> tuple[Array, Array]:
        return p * self.weight, np.full_like(p, like(p, 1.0)) * self.weight

    def signed(self, arms: int) -> bool:
        return True

    def latex(self) -> str:
        return self._weighted_sum("i", r"\tfrac12 p_i^2")
