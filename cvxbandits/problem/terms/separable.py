"""The terms that treat each arm on its own."""

from abc import abstractmethod
from typing import Any

import numpy as np

from cvxbandits.problem.terms.base import Curvature, Term, like
from cvxbandits.validation import Array


class Separable(Term):
    """Σ w_i f(p_i) with f″(p) = p^(q−2).

    The log-barrier has q = 0, Tsallis entropy 0 < q < 1, Shannon entropy q = 1 and the square q = 2.
    """

    per_arm = True
    q: float

    @abstractmethod
    def f(self, p: Array) -> Array: ...

    @abstractmethod
    def derivatives(self, p: Array) -> tuple[Array, Array]:
        """w f′(p) and w f″(p), which share their costly part."""

    def value(self, p: Array) -> Any:
        return self._where_weighted(self.f(p) * self.weight).sum(axis=-1)

    def gradient(self, p: Array) -> Array:
        return self._where_weighted(self.derivatives(p)[0])

    def hessian(self, p: Array) -> Curvature:
        return Curvature(self._where_weighted(self.derivatives(p)[1]), [])

    def hessian_floor(self, lower: Array, upper: Array) -> Curvature:
        return self.hessian(upper)  # f″ never increases

    def steep(self, arms: int) -> Array:
        return np.full(arms, self.q <= 1) & (self.weight > 0)

    def _where_weighted(self, values: Array) -> Array:
        """An arm of weight 0 takes no part in the term, even where f is infinite."""
        if isinstance(self.weight, float) and self.weight:
            return values
        return np.where(np.asarray(self.weight) > 0, values, like(values, 0.0))
