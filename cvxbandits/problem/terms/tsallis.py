"""Negative Tsallis entropy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.problem.terms.base import like
from cvxbandits.problem.terms.separable import Separable
from cvxbandits.validation import Array, number

if TYPE_CHECKING:
    import cvxpy as cp


class Tsallis(Separable):
    """−Σ w_i p_i^q / (q(1−q)), for q in (0, 1). With q = ½ it is the regularizer of Tsallis-INF."""

    name = "tsallis"
    parameters = ("q",)

    def __init__(self, q: float = 0.5, weight: Any = 1.0) -> None:
        super().__init__(weight)
        self.q = number(q, "q")
        if not 0 < self.q < 1:
            raise InputError(f"q: expected a number strictly between 0 and 1, got {self.q!r}")

    def expression(self, p: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        q = self.q  # unless it is told otherwise, cvxpy replaces an exponent by a nearby fraction
        return -self._weighted(p, lambda x: cp.power(x, q, approx=q == 0.5)) / (q * (1 - q))

    def f(self, p: Array) -> Array:
        q = like(p, self.q)
        return p**q / (q * (q - 1))

    def derivatives(self, p: Array) -> tuple[Array, Array]:
        exponent = like(p, self.q) - 1
        power = p**exponent * self.weight
        return power / exponent, power / p

    def latex(self) -> str:
        term = self.reweighted(self.weight if np.ndim(self.weight) else self.weight / (self.q * (1 - self.q)))
        divisor = f" / {self.q * (1 - self.q):g}" if np.ndim(self.weight) else ""
        return term._weighted_sum("i", rf"\big(-p_i^{{{self.q:g}}}{divisor}\big)")
