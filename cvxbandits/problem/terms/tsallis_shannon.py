"""The Tsallis–Shannon regularizer of Erez and Koren."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.problem.terms.base import Curvature, Outer, like, x_log_x
from cvxbandits.problem.terms.cliques import CliqueTerm
from cvxbandits.validation import Array, number

if TYPE_CHECKING:
    import cvxpy as cp


class TsallisShannon(CliqueTerm):
    r"""Tsallis entropy between `cliques`, and Shannon entropy inside them: the term $Ψ$ of Erez and Koren.

    With $s_k$ the probability of clique $V_k$, it is

    $$w \sum_k (\frac{1}{\sqrt{s_k}} \sum_{i ∈ V_k} p_i \ln(p_i / s_k) - α \sqrt{s_k}).$$

    So a clique contributes $-w \sqrt{s} (H + α)$, where $H$ is the entropy of its arms' shares $p_i / s$. The term is
    convex when $α ≥ 1 + (\ln m)^2 / 4$ for a largest clique of $m$ arms; docs/proofs.md has the proof.
    """

    name = "tsallis_shannon"
    parameters = ("cliques", "alpha")
    modelled = True

    def __init__(self, cliques: Any, alpha: float, weight: Any = 1.0) -> None:
        super().__init__(cliques, weight)
        self.alpha = number(alpha, "alpha")
        least = 1 + math.log(self.largest) ** 2 / 4
        if self.alpha < least * (1 - 1e-15):  # the limit itself passes however it was rounded
            raise InputError(
                f"alpha: convexity on a clique of {self.largest} arms needs at least "
                f"1 + ¼ ln² {self.largest} = {least!r}, got {self.alpha!r}"
            )

    @property
    def largest(self) -> int:
        return max(map(len, self.cliques))

    def entropies(self, p: Array) -> Array:
        """The entropy H of the shares inside each clique."""
        return -self.masses(x_log_x(self._shares(p)))

    def expression(self, p: cp.Expression) -> cp.Expression:
        raise UnsupportedError("tsallis_shannon has no known form within cvxpy's rules; use model(p, at)")

    def model(self, p: cp.Expression, at: Array) -> cp.Expression:
        """With s̄ and H̄ the masses and entropies at `at`: w Σ_k (Σ p_i ln(p_i/s) + H̄ s)/√s̄ − (α + H̄) √s.

        It has the true value and gradient at `at`, and the true curvature along each s.
        """
        return self.weighted_model(p, self.model_weights(at))

    def model_weights(self, at: Array) -> Array:
        """For each clique, the weights of the model's three parts. None is negative."""
        masses, entropies = self.masses(at), np.maximum(self.entropies(at), 0.0)
        scales = np.divide(1, np.sqrt(masses), out=np.zeros(len(masses)), where=masses > 0)
        return self.weight * np.array([scales, scales * entropies, self.alpha + entropies])

    def weighted_model(self, p: cp.Expression, weights: Any) -> cp.Expression:
        import cvxpy as cp

        s = self.members @ p
        return (
            weights[0] @ (self.members @ cp.rel_entr(p, s[self.clique_of])) + weights[1] @ s - weights[2] @ cp.sqrt(s)
        )

    def value(self, p: Array) -> Any:
        return -(np.sqrt(self.masses(p)) * (self.entropies(p) + self.alpha) * self.weight).sum(axis=-1)

    def gradient(self, p: Array) -> Array:
        scale, log_shares, entropies = self._parts(p)
        return scale[..., self.clique_of] * (log_shares + ((entropies - self.alpha) / 2)[..., self.clique_of])

    def hessian(self, p: Array) -> Curvature:
        """Each block is w s^(−3/2) (δ_ij/y_i − (v_i + v_j)/2), with v = ln y + 1 − (α − 3H)/4."""
        scale, log_shares, entropies = self._parts(p)
        v = log_shares + (1 - (self.alpha - 3 * entropies) / 4)[self.clique_of]
        diagonal = scale[self.clique_of] / p
        outers = []
        for clique, coefficient in zip(self.cliques, scale / self.masses(p) / 4, strict=True):
            if len(clique) == 1:
                diagonal[clique[0]] -= 4 * coefficient * v[clique[0]]
            else:  # −(v 1ᵀ + 1 vᵀ)/2 = ((v − 1)(v − 1)ᵀ − (v + 1)(v + 1)ᵀ)/4
                outers.append(Outer(coefficient, clique, list(v[clique] - 1)))
                outers.append(Outer(-coefficient, clique, list(v[clique] + 1)))
        return Curvature(diagonal, outers)

    def hessian_floor(self, lower: Array, upper: Array) -> Curvature:
        """A multiple of the curvature of Shannon entropy in each clique; docs/proofs.md derives the `modulus`."""
        log_size = np.log(np.array([like(upper, self.largest)]))[0]
        modulus = (self.alpha - log_size * log_size / 4 - 0.8) / (log_size + self.alpha + 4)
        scale = modulus * self.weight / np.sqrt(self.masses(upper))
        return Curvature(scale[self.clique_of] / upper, [])

    def steep(self, arms: int) -> Array:
        return np.ones(arms, dtype=bool)

    def _shares(self, p: Array) -> Array:
        masses = self.masses(p)
        return p / np.where(masses == 0, like(p, 1.0), masses)[..., self.clique_of]

    def _parts(self, p: Array) -> tuple[Array, Array, Array]:
        """w/√s, ln y and H."""
        shares = self._shares(p)
        log_shares = np.log(shares)
        entropies = -self.masses(np.where(shares == 0, shares, _down_to_zero(shares, shares * log_shares)))
        return self.weight / np.sqrt(self.masses(p)), log_shares, entropies

    def latex(self) -> str:
        entropy = r"\frac{1}{\sqrt{p(V_k)}} \sum_{i \in V_k} p_i \ln \frac{p_i}{p(V_k)}"
        return self._weighted_sum("k", rf"\Big({entropy} - {self.alpha:g} \sqrt{{p(V_k)}}\Big)")


def _down_to_zero(y: Any, products: Array) -> Array:
    """y ln y for balls that reach down to 0, where the logarithm alone is not finite. Up to ¼ it falls from 0."""
    if y.dtype == object and hasattr(y.flat[0], "upper"):
        for i in [i for i, product in enumerate(products) if not product.is_finite()]:
            if 0 < (top := y[i].upper()) < 0.25:
                products[i] = (top * top.log()).union(0)
    return products
