"""The logarithmic barrier on clique masses."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cvxbandits.problem.terms.base import Curvature, Outer, like
from cvxbandits.problem.terms.cliques import CliqueTerm
from cvxbandits.validation import Array

if TYPE_CHECKING:
    import cvxpy as cp


class CliqueBarrier(CliqueTerm):
    r"""The log-barrier on whole `cliques`: $-w \sum_k \ln s_k$, where $s_k$ is the probability of clique $k$.

    `cliques` is a list of lists that holds each arm once. This is the term $Φ$ of Erez and Koren.
    """

    name = "clique_barrier"
    parameters = ("cliques",)

    def expression(self, p: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return -self.weight * cp.sum(cp.log(self.members @ p))

    def value(self, p: Array) -> Any:
        return -(np.log(self.masses(p)) * self.weight).sum(axis=-1)

    def gradient(self, p: Array) -> Array:
        return (-self.weight / self.masses(p))[..., self.clique_of]

    def hessian(self, p: Array) -> Curvature:
        masses = self.masses(p)
        diagonal = np.full(p.shape, like(p, 0.0))
        outers = []
        for clique, coefficient in zip(self.cliques, self.weight / (masses * masses), strict=True):
            if len(clique) == 1:
                diagonal[clique[0]] = coefficient
            else:
                outers.append(Outer(coefficient, clique, [like(p, 1.0)] * len(clique)))
        return Curvature(diagonal, outers)

    def hessian_floor(self, lower: Array, upper: Array) -> Curvature:
        return self.hessian(upper)

    def steep(self, arms: int) -> Array:
        return np.diff(self.starts)[self.clique_of] == 1

    def undefined(self, p: Array) -> Array:
        empty = (self.masses(p) <= 0)[..., self.clique_of]
        return (empty | (p < 0)) & (np.asarray(self.weight) > 0)

    def infinite(self, zero: Array) -> Array:
        return self.undefined(1.0 - zero)

    def latex(self) -> str:
        return self._weighted_sum("k", r"\ln \frac{1}{p(V_k)}")
