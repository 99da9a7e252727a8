"""The logarithmic barrier."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cvxbandits.problem.terms.separable import Separable
from cvxbandits.validation import Array

if TYPE_CHECKING:
    import cvxpy as cp


class LogBarrier(Separable):
    r"""$-\sum_i w_i \ln p_i$, which keeps probabilities away from 0 more strongly than entropy does."""

    name = "log_barrier"
    q = 0.0

    def expression(self, p: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return -self.summed(p, cp.log)

    def f(self, p: Array) -> Array:
        return -np.log(p)

    def derivatives(self, p: Array) -> tuple[Array, Array]:
        ratio = self.weight / p
        return -ratio, ratio / p

    def infinite(self, zero: Array) -> Array:
        return zero & (np.asarray(self.weight) > 0)

    def latex(self) -> str:
        return self._weighted_sum("i", r"\ln \frac{1}{p_i}")
