"""A polytope's rows as the conic solver gets them, worked out once for the domain."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cvxbandits.problem.domains import Polytope
from cvxbandits.validation import Array


class RowBlock(NamedTuple):
    """The equalities or the inequalities, each divided by its largest entry. `name` is that of their totals."""

    name: str
    rows: sparse.csr_array
    totals: Array


class PolytopeRows:
    def __init__(self, domain: Polytope) -> None:
        self._equalities = domain.equalities[0]
        self.blocks, norms = [], []
        for name, rows, totals in [("b_eq", *domain.equalities), ("b_ub", *domain.inequalities)]:
            if totals.size:
                largest = abs(rows).max(axis=1)
                norms.append(np.where(largest > 0, largest, 1.0))
                self.blocks.append(RowBlock(name, sparse.csr_array(rows / norms[-1][:, None]), totals / norms[-1]))
        self._norms = np.concatenate([np.empty(0), *norms])
        self.key = self._equalities.tobytes(), domain.inequalities[0].tobytes()  # the totals are parameters

    @cached_property
    def _pseudoinverse(self) -> Array:
        return np.linalg.pinv(self._equalities.T / self._norms[: len(self._equalities)])

    def reduced(self, costs: Array) -> Array:
        """The costs less the multiples of the equalities that fit them best."""
        if not len(self._equalities):
            return costs
        return costs - self._fitted(costs) @ self._equalities

    def _fitted(self, costs: Array) -> Array:
        return self._pseudoinverse @ np.clip(costs, -1e300, 1e300) / self._norms[: len(self._equalities)]

    def multipliers(self, duals: Array, taken_out: Array) -> Array:
        """For the rows of the standard form, from the blocks' duals and what was taken out of the costs."""
        y = -duals / self._norms
        y[: len(self._equalities)] += self._fitted(taken_out)
        return y


@lru_cache(maxsize=8)
def polytope_rows(domain: Polytope) -> PolytopeRows:
    return PolytopeRows(domain)
