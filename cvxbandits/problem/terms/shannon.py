"""Negative Shannon entropy."""

import numpy as np

from cvxbandits.problem.terms.base import like, x_log_x
from cvxbandits.problem.terms.separable import Separable
from cvxbandits.validation import Array


class Shannon(Separable):
    """Σ w_i p_i ln p_i, the regularizer of Hedge and Exp3."""

    name = "shannon"
    q = 1.0

    def f(self, p: Array) -> Array:
        return x_log_x(p)

    def derivatives(self, p: Array) -> tuple[Array, Array]:
        return (np.log(p) + like(p, 1.0)) * self.weight, self.weight / p

    def latex(self) -> str:
        return self._weighted_sum("i", r"p_i \ln p_i")
