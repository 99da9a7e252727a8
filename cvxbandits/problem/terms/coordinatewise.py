"""The terms that treat each arm on its own."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxbandits.problem.terms.base import Curvature, Term, like
from cvxbandits.validation import Array

if TYPE_CHECKING:
    import cvxpy as cp


class Coordinatewise(Term):
    """Σ w_i f(p_i), for a convex f. A subclass writes `expression`, `f` and `derivatives`."""

    per_arm = True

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
        """f″ on balls that hold each arm's interval. A term whose f″ is monotone can do with one end."""
        from cvxbandits.balls import lower_ends, unions  # loads python-flint

        return Curvature(lower_ends(self.hessian(unions(lower, upper)).diagonal), [])

    def latex(self) -> str:
        return self._weighted_sum("i", "f(p_i)")

    def summed(self, p: cp.Expression, f: Callable[[cp.Expression], cp.Expression]) -> cp.Expression:
        """Σ w_i f(p_i) in cvxpy. An arm of weight 0 is left out, so that f does not restrict it."""
        if hasattr(self.weight, "is_dcp"):  # a parameter
            return self.weight @ f(p)
        if np.size(self.weight) == 1:
            return f(p).sum() if self.weight == 1 else np.asarray(self.weight).item() * f(p).sum()
        arms = np.flatnonzero(self.weight)
        return self.weight @ f(p) if len(arms) == p.size else self.weight[arms] @ f(p[arms])

    def _where_weighted(self, values: Array) -> Array:
        """The values, with 0 for an arm of weight 0. It takes no part in the term, even where f is infinite."""
        if isinstance(self.weight, float) and self.weight:
            return values
        return np.where(np.asarray(self.weight) > 0, values, like(values, 0.0))
