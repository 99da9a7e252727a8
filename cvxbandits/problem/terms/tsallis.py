"""Negative Tsallis entropy."""

from __future__ import annotations

from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.limits import MAX_EXPONENT
from cvxbandits.problem.terms.base import like
from cvxbandits.problem.terms.separable import Separable
from cvxbandits.validation import Array, number

if TYPE_CHECKING:
    import cvxpy as cp


class Tsallis(Separable):
    r"""Tsallis entropy, $\sum_i w_i p_i^q / (q (q - 1))$ on $p ≥ 0$, for $q > 0$ other than 1.

    With $q = 1/2$ it is the regularizer of Tsallis-INF. With $q > 1$ entries can be exactly 0: $q = 2$ gives sparsemax,
    and $q = α$ gives α-entmax.
    """

    name = "tsallis"
    parameters = ("q",)

    def __init__(self, q: float = 0.5, weight: Any = 1.0) -> None:
        super().__init__(weight)
        self.q = number(q, "q")
        if not 0 < self.q <= MAX_EXPONENT or self.q == 1:
            wanted = f"above 0 and at most {MAX_EXPONENT}, other than 1, which is the shannon term"
            raise InputError(f"q: expected a number {wanted}, got {self.q!r}")

    def expression(self, p: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        q = self.q  # unless it is told otherwise, cvxpy replaces an exponent by a nearby fraction
        return self.summed(p, lambda x: cp.power(x, q, approx=q in (0.5, 2))) / (q * (q - 1))

    def f(self, p: Array) -> Array:
        q = like(p, self.q)
        return p**q / (q * (q - 1))

    def derivatives(self, p: Array) -> tuple[Array, Array]:
        exponent = like(p, self.q) - 1
        if self.q > 1 and p.dtype == object and isinstance(p, np.ndarray):
            from cvxbandits.balls import power  # a ball may reach down to 0, where the slope is still finite

            slope, curvature = (power(p, Fraction(self.q) - lowered) * self.weight for lowered in (1, 2))
            return slope / exponent, curvature
        powers = p**exponent * self.weight
        return powers / exponent, powers / p if self.q < 1 else p ** (exponent - 1) * self.weight

    def undefined(self, p: Array) -> Array:
        return super().undefined(p) & ((p < 0) | (self.q < 1))

    def latex(self) -> str:
        scale, sign = abs(self.q * (1 - self.q)), "-" if self.q < 1 else ""
        term = self.reweighted(self.weight if np.ndim(self.weight) else self.weight / scale)
        divisor = f" / {scale:g}" if np.ndim(self.weight) else ""
        return term._weighted_sum("i", rf"\big({sign}p_i^{{{self.q:g}}}{divisor}\big)")
