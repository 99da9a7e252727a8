"""Erez and Koren, Appendix A: the Tsallis-perspective of a scalar function, and Lemmas 1, 2 and 6."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.limits import MAX_DIMENSION
from cvxbandits.problem.terms import TsallisShannon
from cvxbandits.theory.inequality import Sides, compared, unmet_of
from cvxbandits.theory.results import InequalityResult
from cvxbandits.validation import Array, number, numbers, require

SUM_ERROR = 1e-12  # relative, of a sum over up to MAX_DIMENSION entries


@dataclass(frozen=True)
class TsallisPerspective:
    """H(x) = √s Σ h(y_i), with s = ‖x‖₁ and y = x/s. `first` and `second` are h′ and h″, on arrays.

    >>> square = TsallisPerspective(lambda y: y * y, lambda y: 2 * y, lambda y: 2 + 0 * y)
    >>> square.value([1, 3])
    1.25
    """

    h: Callable[[Array], Array]
    first: Callable[[Array], Array]
    second: Callable[[Array], Array]

    @staticmethod
    def of_entropy(alpha: float) -> TsallisPerspective:
        """h(y) = y ln y − αy, which gives one clique of the Tsallis–Shannon regularizer. Its c_h is 1 − α."""
        alpha = number(alpha, "alpha")
        return TsallisPerspective(lambda y: y * (np.log(y) - alpha), lambda y: np.log(y) + 1 - alpha, np.reciprocal)

    def value(self, x: Any) -> float:
        s, y = _shares(x)
        return float(np.sqrt(s) * np.sum(self.h(y)))

    def hessian(self, x: Any) -> Array:
        """Lemma 6: s^(−3/2) Σ_i (−¼ h zzᵀ + y_i² h″ z_i z_iᵀ + ½ y_i h′ (z z_iᵀ + z_i zᵀ)), with z = 1."""
        s, y = _shares(x)
        cross = np.outer(np.ones(len(y)), (y * self.first(y)) @ _directions(y))
        return s**-1.5 * (-np.sum(self.h(y)) / 4 + self._second_order_part(y) + (cross + cross.T) / 2)

    def margin(self, x: Any, c: float) -> float:
        """The largest λ_h for which Lemma 1's condition Σ h(y_i) + 2 Σ (h′(y_i) − c)²/h″(y_i) ≤ −λ_h holds at x."""
        y = _shares(x)[1]
        with np.errstate(divide="ignore", invalid="ignore"):
            return -float(np.sum(self.h(y) + 2 * (self.first(y) - number(c, "c")) ** 2 / self.second(y)))

    def lemma_1(self, x: Any, c: float, margin: float = 0.0) -> InequalityResult:
        """∇²H ⪰ s^(−3/2) (¼ λ_h zzᵀ + ½ Σ y_i² h″ z_i z_iᵀ) for λ_h = `margin`, so H is convex if λ_h ≥ 0.

        The sides are the two quadratic forms in the direction where they are nearest, among the directions
        v with Σ v_i²/y_i = 1.
        """
        (s, y), margin = _shares(x), number(margin, "margin")
        scale = np.sqrt(np.outer(y, y))
        hessian, floor = scale * self.hessian(x), scale * s**-1.5 * (margin / 4 + self._second_order_part(y) / 2)
        require(np.isfinite(hessian).all(axis=0), y, "x", "a share at which h, h′ and h″ are finite")
        v = np.linalg.eigh(hessian - floor)[1][:, 0]
        conditions = {
            "h″ > 0": bool(np.all(self.second(y) > 0)),
            "Σ h + 2 Σ (h′ − c_h)²/h″ ≤ −λ_h": self.margin(x, c) >= margin - SUM_ERROR * abs(margin),
        }
        return compared(
            "erez-koren-lemma-1",
            "s^(−3/2) (¼ λ_h zzᵀ + ½ Σ y_i² h″ z_i z_iᵀ) ⪯ ∇²H",
            "Erez and Koren, Lemma 1",
            Sides(v @ floor @ v, v @ hessian @ v, SUM_ERROR * len(y) * abs(hessian).max()),
            unmet_of(conditions),
        )

    def _second_order_part(self, y: Array) -> Array:
        scaled = y[:, None] * _directions(y)
        return (scaled.T * self.second(y)) @ scaled


def _directions(y: Array) -> Array:
    """Row i is z_i = 1 − e_i/y_i."""
    return 1 - np.diag(1 / y)


def _shares(x: Any) -> tuple[float, Array]:
    point = numbers(x, "x")
    if point.ndim != 1 or not 1 <= point.size <= MAX_DIMENSION:
        raise InputError(f"x: expected a list of 1 to {MAX_DIMENSION:,} numbers, got shape {point.shape}")
    require(point > 0, point, "x", "a positive number")
    return point.sum(), point / point.sum()


def least_curvature(term: TsallisShannon, p: Array) -> Array:
    """For each clique, the largest m with ∇²Ψ(p) ⪰ m·diag(1/(p_i √p(V_k))). Lemma 2 says m ≥ ½.

    Scaled by that diagonal, a block is I − (abᵀ + baᵀ)/2 with a = √y and b = √y·v, for the v of
    `TsallisShannon.hessian`. Its least eigenvalue is 1 − (a·b + ‖b‖)/2, or 1 − v for one arm.
    """
    y = p / term.masses(p)[..., term.clique_of]
    v = np.log(y) + (1 - (term.alpha - 3 * term.entropies(p)) / 4)[..., term.clique_of]
    mean, square = term.masses(y * v), term.masses(y * v * v)
    return np.where(np.diff(term.starts) == 1, 1 - mean, 1 - (mean + np.sqrt(square)) / 2)
